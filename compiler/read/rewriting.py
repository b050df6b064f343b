"""A model's text with numbers in the place of some of its parameters."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress

import sympy as sp

from pdekern.compiler.read.reader import read
from pdekern.compiler.system import System, parameter_symbol, parameters_in
from pdekern.errors import ModelError
from pdekern.grammar import parse, tree
from pdekern.grammar.tree import Node, Span

_IDLE = "0.37"  # for a parameter that has no effect: any number at which a formula is unlikely to be singular


def with_numbers(text: str, numbers: Mapping[str, str]) -> str:
    """No parameter stays optional. One that only ever opens a term is written in, and that term goes if it
    is zero. Any other becomes a `const`, as all do if the model would otherwise lose a field or an input.
    A parameter that stood only in such a term goes with it.
    """
    system = read(text)
    numbers = {**numbers, **dict.fromkeys(_left_idle(system, numbers), _IDLE)}
    declared = [name.text for one in parse(text) if isinstance(one, tree.Param) for name in one.names]
    if set(declared) - set(numbers):  # a line that is no longer optional obliges the rest to be declared
        implied = [one.name for one in system.parameters if one.name not in declared]
        text = f"param {', '.join(implied)}\n{text}" if implied else text
    written, whole = _rewritten(text, numbers, True), _names(system)
    for candidate in (written, f"domain {', '.join(whole[0])}\n{written}"):
        with suppress(ModelError):
            if _names(read(candidate)) == whole:
                return candidate
    return _rewritten(text, numbers, False)


def _left_idle(system: System, numbers: Mapping[str, str]) -> list[str]:
    """The other parameters that have no effect once those of the `numbers` that are zero are written in."""
    names = [one.name for one in system.parameters]
    zeros = {
        parameter_symbol(k): sp.S.Zero for k, name in enumerate(names) if float(numbers.get(name, 1)) == 0
    }
    before, after = (
        {k for one in system.relations for k in parameters_in(one.expression.xreplace(own))}
        for own in ({}, zeros)
    )
    return [names[k] for k in sorted(before - after) if names[k] not in numbers]


def _names(system: System) -> tuple:
    return [one.name for one in system.coordinates], system.fields


def _rewritten(text: str, numbers: Mapping[str, str], inline: bool) -> str:
    statements = parse(text)
    sides = [side for one in statements if isinstance(one, tree.Equation) for side in (one.left, one.right)]
    opening = Counter(name.text for side in sides for _, _, name in _terms(side) if name)
    mentions = Counter(
        node.function if isinstance(node, tree.Call) else node.text
        for one in statements
        for node in one.walk()
        if isinstance(node, tree.Name | tree.Call) and not (isinstance(one, tree.Param) and node in one.names)
    )
    written = {name: number for name, number in numbers.items() if inline and mentions[name] == opening[name]}
    edits = {side.span: _side(side, written) for side in sides}
    edits |= {one.span: _declaration(one, numbers) for one in statements if isinstance(one, tree.Param)}
    edited: dict[int, str] = {}
    for span in sorted(edits, key=lambda one: -one.column):
        line, start = edited.get(span.line, span.excerpt), span.column - 1
        after = line[start + span.width :]
        edited[span.line] = line[:start] + edits[span] + (after if edits[span] else after.lstrip("; "))
    whole = {one.span.line: one.span.excerpt for one in statements} | edited
    lines = [whole[number].rstrip("; ") for number in sorted(whole)]
    left = "\n".join(lines)
    held = (name for name in numbers if name not in written and (numbers[name] != _IDLE or name in left))
    lines[:0] = [f"const {name} = {numbers[name]}" for name in held]
    return "\n".join(line for line in lines if line.partition("#")[0].strip())


def _terms(side: Node) -> Iterator[tuple[bool, Span, tree.Name | None]]:
    """For each term of a sum: whether it is subtracted, its place, and any name that it opens with."""
    for term in side.terms if isinstance(side, tree.Sum) else (side,):
        negative, term = _unsigned(term)
        opposite, first = _unsigned(term.factors[0]) if isinstance(term, tree.Product) else (False, term)
        body = first.span.through(term.span)
        apart = body.text[first.span.width :].lstrip()[:1] in ("", "*", "/")
        yield negative != opposite, body, first if isinstance(first, tree.Name) and apart else None


def _unsigned(node: Node) -> tuple[bool, Node]:
    if isinstance(node, tree.Negation):
        return True, node.operand
    return False, node.inner if isinstance(node, tree.Group) and node.span.text[0] == "+" else node


def _side(side: Node, numbers: Mapping[str, str]) -> str:
    terms, parts = list(_terms(side)), list[str]()
    if not any(name and name.text in numbers for *_, name in terms):
        return side.span.text
    for negative, body, name in terms:
        text = body.text
        if name and (number := numbers.get(name.text)):
            if not float(number):
                continue
            negative, text = negative != number.startswith("-"), number.lstrip("-") + text[name.span.width :]
        parts.append(("- " if negative else "+ ") + text if parts else "-" * negative + text)
    return " ".join(parts) or "0"


def _declaration(statement: tree.Param, numbers: Mapping[str, str]) -> str:
    """Of the parameters that are left."""
    names, whole = statement.names, statement.span
    ends = [one.coordinates[-1].span if isinstance(one, tree.Signature) else one.span for one in names]
    kept = [
        one.span.through(end).text + ")" * (end is not one.span)
        for one, end in zip(names, ends, strict=True)
        if one.text not in numbers
    ]
    stop = (statement.optional.column if statement.optional else whole.column + whole.width) - 1
    rest = whole.excerpt[ends[-1].column + ends[-1].width - 1 : stop].rstrip()
    rest = rest.partition(")")[2] if isinstance(names[-1], tree.Signature) else rest
    return f"param {', '.join(kept)}{rest}" if kept else ""
