"""The scanner: lines to statements, each a list of tokens."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from pdekern.grammar.characters import FRACTIONS, SUPERSCRIPT_DIGITS, Line, lines_of
from pdekern.grammar.tree import Span, Step

MAX_CHARACTERS = 100_000
MAX_TOKENS = 4000
MAX_TOKEN_LENGTH = 64

DEFAULT_COORDINATES = ("t", "x", "y", "z", "r", "s")
_NAMING = ("domain", "field", "periodic", "param", "const", "let", "input")
DECLARATIONS = (*_NAMING, "noise", "runs", "where")
KEYWORDS = ("at", "in", "and", "per", "if")
OPERAND_ENDS = ("NAME", "NUMBER", "LEIBNIZ", "PRIMES", "SUPERSCRIPT", ")", "]", "boundary")

_RAISED_LETTERS = "ªºʰ-ʸˠ-ˤᴬ-ᵡᶛ-ᶿ⁰-ⁿ"
_LETTER = rf"[^\W\d_πΔ¹²³{_RAISED_LETTERS}¼-¾⅐-⅟]"
_IN_NAME = rf"(?:{_LETTER}|[0-9_])"
_NAME = rf"{_LETTER}{_IN_NAME}*"
_ORDER = rf"(?:\^|\*\*)?[0-9]{{1,9}}|[{SUPERSCRIPT_DIGITS}]{{1,9}}"
_TOKEN = re.compile(
    rf"""(?P<NUMBER>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[{FRACTIONS}])
    |(?P<NAME>Δ?{_NAME}|[π∞])
    |(?P<NABLA>Δ|∇(?:²|\^2|\*\*2|\ *\*)?)
    |(?P<SUPERSCRIPT>[⁺⁻]?[{SUPERSCRIPT_DIGITS}]+)
    |(?P<PRIMES>'+)
    |(?P<STRING>"[^"]*")
    |(?P<COMPARE>[<>]=?)
    |(?P<SIGN>\*\*|[-+*/^=~,;()\[\]])
    |(?P<STRAY>.)""",
    re.VERBOSE,
)
_NUMERATOR = re.compile(rf"[d∂](?P<order>{_ORDER})? ?(?P<operand>{_NAME})? */")
_WORD = re.compile(rf" *({_IN_NAME}*)")
_SPELLINGS = {"π": "pi", "∞": "inf", "**": "^"}


@dataclass(frozen=True)
class Token:
    kind: str  # a terminal that model.lark declares; for a sign or a keyword, its own text
    text: str  # of a LEIBNIZ token, the name that is differentiated
    span: Span
    steps: tuple[Step, ...] = ()  # of a derivative: what stands below the stroke
    order: int = 0  # and the order written above it


def scan(text: str) -> list[list[Token]]:
    """The statements of a model. Each ends in an END token."""
    lines = lines_of(text[: MAX_CHARACTERS + 1])
    if len(text) > MAX_CHARACTERS:
        last = lines[-1]
        raise Span(last.number, max(len(last.original), 1), 1, last.original).error(
            f"the model is longer than {MAX_CHARACTERS} characters",
            "Check that this is a model, not a table.",
        )
    # Whether delta/depth is a quotient or a derivative depends on the declarations, so they are found first.
    declared = [pair for tokens in _Scanner(set(), ()).statements(lines) for pair in _declared_in(tokens)]
    coordinates = tuple(name for word, name in declared if word == "domain")
    return list(
        _Scanner({name for _, name in declared}, coordinates or DEFAULT_COORDINATES).statements(lines)
    )


def _declared_in(tokens: list[Token]) -> Iterator[tuple[str, str]]:
    word, depth = tokens[0].kind, 0
    if word in (*_NAMING, "shape"):
        for before, token in pairwise(tokens):
            depth += (token.kind in ("(", "[")) - (token.kind in (")", "]"))
            if depth == 0 and before.kind in (word, ",") and token.kind in ("NAME", "CALL"):
                yield word, token.text


class _Scanner:
    def __init__(self, declared: set[str], coordinates: tuple[str, ...]) -> None:
        self.declared, self.coordinates = declared, coordinates
        self.count = 0
        known = "".join(re.escape(name) + "|" for name in sorted(coordinates, key=len, reverse=True))
        self.denominator = re.compile(
            rf" *[d∂] ?(?P<name>{known}{_LETTER}|(?<=∂){_LETTER}+)(?P<order>{_ORDER})?(?=d|(?!{_IN_NAME}))"
        )

    def statements(self, lines: list[Line]) -> Iterator[list[Token]]:
        for line in lines:
            tokens: list[Token] = []
            for token in [*self._tokens(line), None]:
                if token and token.kind != ";":
                    opens = not tokens and token.kind in ("NAME", "CALL") and token.text in DECLARATIONS
                    tokens.append(Token(token.text, token.text, token.span) if opens else token)
                elif tokens:
                    last = tokens[-1].span
                    yield [
                        *self._in_context(tokens),
                        Token("END", "", Span(last.line, last.column + last.width, 1, last.excerpt)),
                    ]
                    tokens = []

    def _in_context(self, tokens: list[Token]) -> list[Token]:
        """With the words that are special only where they could not be names."""
        first, *rest = tokens
        if first.text == "shape" and rest and all(token.kind in ("NAME", ",") for token in tokens):
            return [replace(first, kind="shape"), *rest]
        if first.kind == "param" and rest[1:] and rest[-1].text == "optional" not in self.declared:
            rest[-1] = replace(rest[-1], kind="optional") if rest[-2].kind in OPERAND_ENDS else rest[-1]
        marked, seen = [first], {first.kind}
        for token in rest:
            kind, before = token.kind, marked[-1].kind
            if kind in ("NAME", "CALL") and token.text not in self.declared and seen & {"where", "at", "if"}:
                if token.text == "or" and before in OPERAND_ENDS:
                    kind = "or"
                elif token.text in ("inside", "outside", "edge") and kind == "CALL":
                    kind = "SHAPE_TEST"
                elif token.text == "boundary" and "at" in seen and before in ("at", "and", "or", "("):
                    kind = "boundary"
            if kind == ")" and marked[-1].text == "∇" and marked[-2:][0].kind == "*":  # as in (w·∇)u
                marked[-2:] = [replace(marked[-1], kind="ALONG")]
            marked.append(replace(token, kind=kind))
            seen.add(kind)
        return marked

    def _tokens(self, line: Line) -> Iterator[Token]:
        start = 0
        while start < len(line.text) and line.text[start] != "#":
            if line.text[start] == " ":
                start += 1
                continue
            token, start = self._derivative(line, start) or self._token(line, start)
            self.count += 1
            if self.count > MAX_TOKENS:
                raise token.span.error(
                    f"the model has more than {MAX_TOKENS} names, numbers and signs",
                    "Name the parts that repeat with 'let'.",
                )
            if len(token.text) > MAX_TOKEN_LENGTH:
                raise token.span.error(f"this is longer than {MAX_TOKEN_LENGTH} characters", "Shorten it.")
            yield token

    def _token(self, line: Line, start: int) -> tuple[Token, int]:
        match = _TOKEN.match(line.text, start)
        assert match and match.lastgroup  # STRAY matches anything
        kind, text, end = match.lastgroup, _SPELLINGS.get(match[0], match[0]), match.end()
        if kind == "NAME" and text[0] == "Δ" and self._is_laplacian(text):
            kind, text, end = "NABLA", "Δ", start + 1
        elif kind == "SIGN" or (kind == "NAME" and text in KEYWORDS):
            kind = text
        elif kind == "NAME" and line.text.startswith("(", end):
            kind = "CALL"
        return Token(kind, text, line.span(start, end)), end

    def _is_laplacian(self, name: str) -> bool:
        first_pass = not self.coordinates
        return not first_pass and self.declared.isdisjoint((name, name.rpartition("_")[0]))

    def _derivative(self, line: Line, start: int) -> tuple[Token, int] | None:
        """The whole of `d2u/dx2`, or the `d/dx` before a bracket, if one starts here."""
        top = _NUMERATOR.match(line.text, start)
        if not top:
            return None
        order, end, steps = _order(top["order"]), top.end(), list[Step]()
        while sum(step.times for step in steps) < order and (part := self.denominator.match(line.text, end)):
            steps.append(Step(line.span(*part.span("name")), part["name"], _order(part["order"])))
            end = part.end()
        if not steps or (line.text[start] == "d" and self._is_quotient(top, steps[0], end)):
            return None
        kind = "LEIBNIZ" if top["operand"] else "D_BY"
        return Token(kind, top["operand"] or "", line.span(start, end), tuple(steps), order), end

    def _is_quotient(self, top: re.Match[str], first: Step, end: int) -> bool:
        text = top.string
        above, below = _word_at(text, top.start()), _word_at(text, top.end())
        runs_on = re.match(_IN_NAME, text[end : end + 1]) is not None
        if runs_on or below in self.declared or (above != "d" and above in self.declared):
            return True
        spelt_apart = "d" in (above, below) and not top["order"]
        return spelt_apart and first.coordinate not in self.coordinates


def _word_at(text: str, start: int) -> str:
    match = _WORD.match(text, start)
    return match[1] if match else ""


def _order(text: str | None) -> int:
    return int(unicodedata.normalize("NFKC", text).lstrip("^*")) if text else 1
