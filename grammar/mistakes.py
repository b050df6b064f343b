"""Why a statement does not parse, and what to write instead."""

import unicodedata
from itertools import pairwise

from pdekern.errors import ModelError
from pdekern.grammar.tokens import KEYWORDS, OPERAND_ENDS, Token

_FORMS = {
    "domain": "domain t in [0, 1], x",
    "field": "field u, v",
    "periodic": "periodic x",
    "param": "param a, b in [0, 1] = 0.5 ~ normal(0.5, 0.1)",
    "const": "const K = 1.7e-3, or: const Q per run",
    "let": "let q = -k*u_x",
    "input": "input f(t), or: input f(t) steps, or: input f(t) lines",
    "noise": "noise u ~ normal(0.1), or: noise u ~ student(sd, df=4)",
    "runs": "runs by sample",
    "where": "where x^2 + y^2 <= 1 and y > 0",
    "shape": "shape lake, island",
}
_STRAY_FIXES = {
    **dict.fromkeys("{}", "Write u_xx for a subscript, and round brackets for grouping."),
    "∂": "Write ∂u/∂x, or ∂/∂x(k*u_x) for the derivative of an expression.",
    "|": "Write abs(u).",
    "√": "Write sqrt(u).",
    "∫": "Write an integral in a 'let': let m = integral(u, x, 0, 1)",
    "\\": "LaTeX is not read: write nu*u_xx. A statement stays on one line.",
    "_": "A name starts with a letter, and a subscript touches it: u_x. For an expression write d(k*u, x).",
    "&": "Write 'and'.",
    "%": "Write a fraction such as 0.05; a comment starts with #.",
    '"': "Close the quotation marks of a date. For a second derivative write T'' with two primes.",
    "°": "Leave units out, or put them in a comment after #.",
    ".": "Write * for a product, and no full stop at the end.",
}


def check_tokens(tokens: list[Token]) -> None:
    """Refuse what the tokens alone show to be wrong, more precisely than the parser could."""
    for token, following in pairwise(tokens):
        _check_token(token, following)
    opened = []
    for token in tokens:
        if token.kind in ("(", "["):
            opened.append(token)
        elif token.kind in (")", "]"):
            if not opened:
                raise token.span.error(
                    f"this '{token.text}' closes nothing", "Remove it, or open it earlier."
                )
            opened.pop()
    if opened:
        raise opened[-1].span.error(
            f"this '{opened[-1].text}' is never closed", "Close it: a statement stays on one line."
        )


def _check_token(token: Token, following: Token) -> None:
    span = token.span
    if token.kind == "STRAY":
        character = span.text[0]
        shown = f"'{character}'" if character.isprintable() else f"U+{ord(character):04X}"
        named = "" if character.isascii() else f" ({unicodedata.name(character, 'unnamed').lower()})"
        raise span.error(
            f"the character {shown}{named} has no meaning here",
            _STRAY_FIXES.get(token.text, "Remove it, or spell it with letters, digits and + - * / ^."),
        )
    if token.order != sum(step.times for step in token.steps):
        raise span.error(
            f"the orders above and below the stroke of '{span.text}' differ",
            "Write d2u/dx2 for a second derivative, or (du/dx)^2 for a square.",
        )
    if span.touches(following.span):
        if token.kind in ("PRIMES", "LEIBNIZ") and following.kind == "(":
            raise following.span.error(
                "a derivative takes no arguments",
                "Write its value at a place as a condition: u_x = 0 at x = 0. For a product write *.",
            )
        if token.kind == "NAME" and following.kind == "[":
            raise span.error(f"'{token.text}[' reads as an index", f"Write {token.text}*[...] for a product.")


def explain(tokens: list[Token], index: int) -> ModelError:
    """The error for a statement that the parser followed up to `tokens[index]`."""
    token, word = tokens[index], tokens[0].kind
    before = tokens[index - 1] if index else tokens[-1]
    kinds = [earlier.kind for earlier in tokens[:index]]
    in_brackets = sum(map(kinds.count, "([")) > sum(map(kinds.count, ")]"))
    if word in ("param", "input") and kinds[1:2] == ["CALL"] and ")" not in kinds:
        return token.span.error(
            _unexpected(token), f"A function is declared with its coordinates: {word} {tokens[1].text}(x)"
        )
    if "SHAPE_TEST" in (token.kind, *kinds[-3:]):
        return token.span.error(_unexpected(token), "A shape is named in a test, as in: where inside(lake)")
    keyword = before if before.kind == "if" else token
    if keyword.kind in KEYWORDS and (keyword is before or before.kind not in OPERAND_ENDS):
        fix = "Write if(x < 1, a, b)" if keyword.kind == "if" else "Complete what stands before it"
        return keyword.span.error(
            f"'{keyword.text}' is a reserved word, and cannot stand here", f"{fix}, or choose another name."
        )
    cause, fix = (
        _in_expression(token, before, kinds)
        or (_in_brackets(token, kinds) if in_brackets else None)
        or (_in_declaration(token, word) if word in _FORMS else _in_equation(token, kinds))
    )
    if token.kind == "END":
        return (tokens[0].span.through(before.span) if before.kind in OPERAND_ENDS else before.span).error(
            cause, fix
        )
    return token.span.error(cause, fix)


def _unexpected(token: Token) -> str:
    return "the statement ends too early" if token.kind == "END" else f"'{token.span.text}' cannot stand here"


def _in_expression(token: Token, before: Token, kinds: list[str]) -> tuple[str, str] | None:
    if before.kind == "D_BY":
        return f"'{before.span.text}' needs brackets around what it acts on", f"Write {before.span.text}(u)."
    if token.kind == "PRIMES":
        return "a prime may only follow a name", "Write d(k*T', x) for the derivative of an expression."
    if token.kind in ("^", "SUPERSCRIPT") and "NABLA" in kinds:
        return "it is unclear what this applies to", "Write lap(u)^2, lap(u^2) or lap(lap(u))."
    if before.kind in ("+", "-", "*", "/", "^"):
        return f"a value is missing after '{before.span.text}'", "Add one: a statement stays on one line."
    if token.kind == before.kind == "=":
        return "'==' is not used", "Write a single '='."
    return None


def _in_brackets(token: Token, kinds: list[str]) -> tuple[str, str] | None:
    if "if" in kinds:
        return _unexpected(token), "A piecewise value is written if(0 < t < 3 and x < 1, then, otherwise)."
    if "in" in kinds:
        return None
    if token.kind in (")", "]") and kinds[-1] in OPERAND_ENDS:
        return f"'{token.text}' closes a bracket of the other kind", "Pair ( with ), and [ with ]."
    if token.kind == ",":
        return _unexpected(
            token
        ), "Write decimals with a point. A function's name touches its bracket: max(a, b)."
    return _unexpected(token), "Brackets hold one complete expression; comparisons belong in if(...)."


def _in_declaration(token: Token, word: str) -> tuple[str, str]:
    if token.kind == "," and word in ("param", "const", "let"):
        return _unexpected(token), (
            f"Write decimals with a point, and start a new '{word}' for a name with values of its own."
        )
    return _unexpected(token), f"This declaration is written as in: {_FORMS[word]}"


def _in_equation(token: Token, kinds: list[str]) -> tuple[str, str]:
    if "at" in kinds:
        return _unexpected(
            token
        ), "A place is written as in: at x = 0 and y < 0.5. Give each its own statement."
    if token.kind in ("END", "at") and "=" not in kinds:
        return "this statement has no '='", "Write both sides on one line, as in: u_t - D*u_xx = 0"
    if token.kind == "=" and "=" in kinds:
        return "this is a second '='", "Part equations with ';', and put 'at' before a place: u = 0 at x = 0"
    if token.kind == ",":
        return _unexpected(token), "Write decimals with a point, and part statements with ';'."
    return _unexpected(
        token
    ), "An equation is written as in u_t = D*u_xx, and a condition as in u = 0 at x = 0."
