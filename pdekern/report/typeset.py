"""A model's statements as MathML, which browsers typeset with no script and no download.

It follows the syntax tree, not the compiler's algebra, so that people see their terms in their own order.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, tostring

from pdekern.grammar import tree
from pdekern.grammar.parser import parse
from pdekern.grammar.tree import Node, ungrouped

_GREEK = {
    "alpha": "α", "beta": "β", "gamma": "γ", "delta": "δ", "epsilon": "ε", "zeta": "ζ", "eta": "η",
    "theta": "θ", "kappa": "κ", "lambda": "λ", "mu": "μ", "nu": "ν", "xi": "ξ", "pi": "π", "rho": "ρ",
    "sigma": "σ", "tau": "τ", "phi": "φ", "chi": "χ", "psi": "ψ", "omega": "ω",
}  # fmt: skip
_LETTERS = {**_GREEK, **{name.title(): letter.upper() for name, letter in _GREEK.items()}, "inf": "∞"}
_SIGNS = {"<=": "≤", ">=": "≥"}
_THIN_SPACE, _WORD_SPACE = "0.17em", "0.5em"


@dataclass(frozen=True)
class Statement:
    kind: str  # "equation", "condition", "let" or "declaration"
    text: str  # as it was written
    formula: str = ""  # MathML; a declaration has none
    place: str = ""  # MathML of what follows `at`


def typeset(text: str) -> list[Statement]:
    return [_statement(node) for node in parse(text)]


def _statement(node: Node) -> Statement:
    if isinstance(node, tree.Equation):
        kind, left, right = "condition" if node.region else "equation", node.left, node.right
    elif isinstance(node, tree.Let):
        kind, left, right = "let", node.name, node.value
    else:
        return Statement("declaration", node.span.text.strip())
    formula = _markup(_row(_shown(left), _sign("="), _shown(right)))
    return Statement(
        kind, node.span.text.strip(), formula, _markup(_tests(node.region)) if node.region else ""
    )


def _markup(formula: Element) -> str:
    return tostring(_element("math", formula, displaystyle="true"), "unicode", short_empty_elements=False)


def _shown(node: Node) -> Element:
    match node:
        case tree.Name(text=text):
            return _name(text)
        case tree.Number():
            return _number(node.span.text)
        case tree.Group(inner=inner):
            return _shown(inner) if node.span.text[0] == "+" else _bracketed(_shown(inner))
        case tree.Vector(components=components):
            return _bracketed(_joined([_shown(each) for each in components], _sign(",")))
        case tree.Negation(operand=operand):
            return _row(_sign("−"), _shown(operand))
        case tree.Sum(terms=terms):
            return _row(_shown(terms[0]), *(part for term in terms[1:] for part in _later_term(term)))
        case tree.Product(factors=factors):
            return _product(factors)
        case tree.Power(base=base, exponent=exponent):
            is_compound = isinstance(base, tree.Derivative) or _is_scientific(base)
            below = _bracketed(_shown(base)) if is_compound else _shown(base)
            return _element("msup", below, _shown(ungrouped(exponent)))
        case tree.Derivative():
            return _derivative(node)
        case tree.Call():
            return _call(node)
        case tree.Choice():
            return _row(_sign("{"), _element("mtable", *_branches(node)), _sign("}"))
    return _token("mtext", node.span.text)


def _later_term(term: Node) -> tuple[Element, Element]:
    """The tree holds each term after the first with its sign: a negation, or a group for a plus."""
    (operand,) = term.children()
    is_signed = isinstance(operand, tree.Negation) or operand.span.text[0] in "-−"
    shown = _bracketed(_shown(operand)) if is_signed else _shown(operand)
    return _sign("−" if isinstance(term, tree.Negation) else "+"), shown


def _product(factors: Sequence[Node]) -> Element:
    """Whatever precedes a run of divisors goes above them, so `a/b*c` keeps its `c` beside the fraction."""
    first = factors[0]
    if isinstance(first, tree.Negation):
        return _row(_sign("−"), _product([first.operand, *factors[1:]]))
    done: list[Element] = []
    above: list[Node] = []
    below: list[Node] = []
    for factor in (*factors, None):
        if isinstance(factor, tree.Divisor):
            below.append(factor.operand)
            continue
        if below:
            parts = (
                _shown(ungrouped(part[0])) if len(part) == 1 else _factors(part) for part in (above, below)
            )
            done += [_sign("·")] * bool(done) + [_element("mfrac", *parts)]
            above, below = [], []
        above += [factor] if factor else []
    if done and above:
        done.append(_sign("·") if above[0].span.text[0].isdigit() else _space(_THIN_SPACE))
    return _row(*done, _factors(above))


def _factors(factors: Sequence[Node]) -> Element:
    parts = []
    for index, factor in enumerate(factors):
        if index:
            # Side by side, a derivative would seem to act on what follows it.
            needs_dot = factor.span.text[0] in "0123456789." or _is_open_derivative(factors[index - 1])
            parts.append(_sign("·") if needs_dot else _space(_THIN_SPACE))
        parts.append(_bracketed(_shown(factor)) if isinstance(factor, tree.Negation) else _shown(factor))
    return _row(*parts)


def _is_open_derivative(node: Node) -> bool:
    if isinstance(node, tree.Derivative):
        return not isinstance(ungrouped(node.operand), tree.Name)
    return isinstance(node, tree.Call) and node.function in ("lap", "grad", "div")


def _derivative(node: tree.Derivative) -> Element:
    operand = ungrouped(node.operand)
    order = sum(step.times for step in node.steps)
    if node.steps[0].coordinate is None:
        return _row(_shown(operand), _token("mtext", "′" * order))
    above = _raised(_partial(), order)
    below = _row(
        *(_row(_partial(), _raised(_name(step.coordinate or ""), step.times)) for step in node.steps)
    )
    if isinstance(operand, tree.Name):
        return _element("mfrac", _row(above, _shown(operand)), below)
    return _row(_element("mfrac", above, below), _bracketed(_shown(operand)))


def _call(node: tree.Call) -> Element:
    arguments = [_shown(ungrouped(each)) for each in node.arguments]
    is_bare = isinstance(ungrouped(node.arguments[0]), tree.Name)
    operand = arguments[0] if is_bare else _bracketed(arguments[0])
    nabla = _token("mi", "∇", mathvariant="normal")
    match node.function:
        case "sqrt":
            return _element("msqrt", arguments[0])
        case "abs":
            return _bracketed(arguments[0], "||")
        case "grad":
            return _row(nabla, operand)
        case "lap":
            return _row(_raised(nabla, 2), operand)
        case "div":
            return _row(nabla, _sign("·"), operand)
        case "curl":
            return _row(nabla, _sign("×"), operand)
        case "dot" if len(arguments) == 2:
            return _row(
                operand,
                _sign("·"),
                _bracketed(arguments[1]) if isinstance(node.arguments[1], tree.Sum) else arguments[1],
            )
        case "dn":
            return _element("mfrac", _row(_partial(), operand), _row(_partial(), _name("n")))
        case "integral" if len(arguments) == 4:
            is_sum = isinstance(ungrouped(node.arguments[0]), tree.Sum)
            sign = _element("msubsup", _sign("∫"), *arguments[2:])
            measure = _space(_THIN_SPACE), _token("mi", "d", mathvariant="normal"), arguments[1]
            return _row(sign, operand if is_sum else arguments[0], *measure)
    return _row(_name(node.function), _bracketed(_joined(arguments, _sign(","))))


def _branches(node: Node) -> Iterator[Element]:
    def line(value: Node, *test: Element) -> Element:
        return _element("mtr", _element("mtd", _shown(ungrouped(value))), _element("mtd", *test))

    while isinstance(node, tree.Choice):
        yield line(node.then, _token("mtext", "if"), _space(_WORD_SPACE), _tests(node.tests))
        node = ungrouped(node.otherwise)
    yield line(node, _token("mtext", "otherwise"))


def _tests(tests: Sequence[tree.Test]) -> Element:
    """The tree turns `x > 1` round and splits `0 < t < 3`. Both are put back as they were written."""
    parts: list[Element] = []
    last = None
    for test in tests:
        if not isinstance(test, tree.Comparison):
            shown = (
                _bracketed(_place(test)) if isinstance(test, tree.Either) and len(tests) > 1 else _place(test)
            )
            parts, last = [*parts, *[_word("and")] * bool(parts), shown], None
            continue
        is_turned = test.left.span.column > test.right.span.column
        left, right = (test.right, test.left) if is_turned else (test.left, test.right)
        sign = test.operator.replace("<", ">") if is_turned else test.operator
        if left is not last:
            parts += [_word("and")] * bool(parts)
            parts.append(_shown(left))
        parts += [_sign(_SIGNS.get(sign, sign)), _shown(right)]
        last = right
    return _row(*parts)


def _place(test: tree.Either | tree.ShapeTest | tree.Boundary) -> Element:
    if isinstance(test, tree.Either):
        return _joined((_tests(option.tests) for option in test.options), _word("or"))
    if isinstance(test, tree.Boundary):
        return _token("mtext", "the boundary")
    return _token("mtext", f"{'the edge of' if test.word == 'edge' else test.word} {test.shape}")


def _word(text: str) -> Element:
    return _row(_space(_WORD_SPACE), _token("mtext", text), _space(_WORD_SPACE))


def _name(text: str) -> Element:
    """`theta_D` and `k1` get subscripts, and the names of Greek letters become letters."""
    parts = re.fullmatch(r"([^_]+)_(.*[^_])|(\D)(\d+)", text)
    if not parts:
        return _token("mi", _LETTERS.get(text, text))
    base, below = parts[1] or parts[3], parts[2] or parts[4]
    symbols = [each for word in below.split("_") for each in ([_LETTERS[word]] if word in _LETTERS else word)]
    return _element("msub", _name(base), _row(*(_token("mn" if s.isdigit() else "mi", s) for s in symbols)))


def _is_scientific(node: Node) -> bool:
    return isinstance(node, tree.Number) and "e" in node.span.text.lower()


def _number(text: str) -> Element:
    digits, _, power = unicodedata.normalize("NFKC", text).lower().replace("−", "-").partition("e")
    if "⁄" in digits:
        return _element("mfrac", *(_token("mn", part) for part in digits.split("⁄")))
    if not power:
        return _token("mn", digits)
    scale = _element("msup", _token("mn", "10"), _token("mn", str(int(power)).replace("-", "−")))
    return scale if digits == "1" else _row(_token("mn", digits), _sign("×"), scale)


def _raised(base: Element, power: int) -> Element:
    return base if power == 1 else _element("msup", base, _token("mn", str(power)))


def _partial() -> Element:
    return _token("mi", "∂", mathvariant="normal")


def _bracketed(inner: Element, pair: str = "()") -> Element:
    is_tall = any(part.tag in ("mfrac", "mtable", "msubsup") for part in inner.iter())
    left, right = (_token("mo", mark, stretchy=str(is_tall).lower()) for mark in pair)
    return _row(left, inner, right)


def _joined(parts: Iterable[Element], between: Element) -> Element:
    return _row(*[each for part in parts for each in (between, part)][1:])


def _row(*parts: Element) -> Element:
    return parts[0] if len(parts) == 1 else _element("mrow", *parts)


def _sign(text: str) -> Element:
    return _token("mo", text)


def _space(width: str) -> Element:
    return _element("mspace", width=width)


def _token(tag: str, text: str, **attributes: str) -> Element:
    token = _element(tag, **attributes)
    token.text = text
    return token


def _element(tag: str, *children: Element, **attributes: str) -> Element:
    element = Element(tag, attributes)
    element.extend(children)
    return element
