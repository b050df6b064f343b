"""The text of a kernel, such as `se(t)*periodic(x) + rq(t, x)`, multiplied out."""

from dataclasses import dataclass
from functools import cache
from itertools import chain, product
from math import prod
from typing import Any

import lark

from pdekern.errors import ModelError

MOST_SUMMANDS, MOST_CHARACTERS = 12, 1000
_GRAMMAR = r"""
start: sum | own (";" own)*
own: NAME ":" sum
sum: product ("+" product)*
product: (factor | "(" sum ")") ("*" (factor | "(" sum ")"))*
factor: NAME ("(" NAME ("," NAME)* ["," "period" "=" NUMBER] ")")?
NAME: /[^\W\d]\w*/
%import common.NUMBER
%ignore /\s+/
"""
_EXAMPLE = "Write sums and products of se, matern52, periodic and rq, as in 'se(t)*periodic(x) + rq(t, x)'."


@dataclass(frozen=True, eq=False)
class Factor:
    """One place in the text. Summands that share it share its hyperparameters."""

    family: str
    coordinates: tuple[str, ...]  # none for a bare name
    period: float | None


Summands = list[tuple[Factor, ...]]


def parse_kernel(text: str) -> dict[str | None, Summands]:
    """By field, for `u: ...; v: ...`. The key None stands for every field."""
    if len(text) > MOST_CHARACTERS or text.count("(") > MOST_CHARACTERS // 10:
        raise ModelError("the kernel is too long", "Use fewer factors.")
    try:
        parts: list[Any] = _parser().parse(text).children
    except lark.UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        place = "ends too soon" if ended else f"cannot be read from {text[error.pos_in_stream :]!r} on"
        raise ModelError(f"the kernel {text!r} {place}", _EXAMPLE) from None
    if parts[0].data == "sum":
        return {None: _summands(parts[0])}
    kernels: dict[str | None, Summands] = {str(p.children[0]): _summands(p.children[1]) for p in parts}
    if len(kernels) < len(parts):
        raise ModelError(f"the kernel {text!r} names a field twice", "Give each field one kernel.")
    return kernels


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, parser="lalr")


def _summands(node: Any) -> Summands:
    if node.data == "factor":
        family, *names = (str(token) for token in node.children if token and token.type == "NAME")
        period = node.children[-1] if names else None
        return [(Factor(family, tuple(names), None if period is None else float(period)),)]
    parts = [_summands(child) for child in node.children]
    if (sum if node.data == "sum" else prod)(map(len, parts)) > MOST_SUMMANDS:
        raise ModelError(f"the kernel multiplies out to more than {MOST_SUMMANDS} summands", "Use fewer.")
    return list(chain(*parts)) if node.data == "sum" else [sum(each, ()) for each in product(*parts)]
