"""What is not a formula at one point, written as what is.

A field that lacks a coordinate gains the equation that it does not vary along it. An integral or a value at a
place becomes such a field in an equation, and a given value in a `let`. A call becomes a given value too.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import sympy as sp

from pdekern.compiler.calculus import DELTA, Call, slope
from pdekern.compiler.read.declarations import place_of
from pdekern.compiler.read.expressions import RESCALE, Evaluator
from pdekern.compiler.read.functionals import Functional
from pdekern.compiler.read.regions import Region, check_limits
from pdekern.compiler.system import (
    Function,
    Jet,
    Relation,
    System,
    axes_of,
    given_value,
    jets_in,
)

MAX_AUXILIARY = 12  # fields. The cost of a solution grows as the cube of their number


def lowered(system: System, evaluator: Evaluator) -> System:
    return _with_calls(_Lowering(system, evaluator).system(), evaluator)


class _Lowering:
    def __init__(self, system: System, evaluator: Evaluator) -> None:
        self._system, self._evaluator, self._functionals = system, evaluator, evaluator.functionals
        self._axes = set(range(len(system.coordinates)))
        self._lacks = [set(axes) for axes in evaluator.names.lacking]  # by field, the auxiliary ones too
        self._equations, self._conditions = list[Relation](), list[Relation]()
        self._arguments, self._functions = list[Relation](), list(system.functions)
        self._as_field: dict[Functional, sp.Expr] = {}
        self._as_part: dict[Functional, sp.Expr] = {}

    def system(self) -> System:
        system = self._system
        for one in self._functionals.symbols:
            for limits in one.limits:
                check_limits(limits, (), system.coordinates[limits[0]], one.span)
        self._check_places()
        for field, name in enumerate(system.fields):
            self._level(
                field,
                Relation(
                    name, sp.S.Zero, system.equations[0].place if system.equations else system.lets[0].place
                ),
            )
        equations, conditions, fluxes = (
            tuple(replace(r, expression=self._with(r.expression, self._field)) for r in relations)
            for relations in (system.equations, system.conditions, system.fluxes)
        )
        lets = tuple(map(self._let, system.lets))
        auxiliary = len(self._lacks) - len(system.fields)
        return replace(
            system,
            fields=(*system.fields, *(f"_{k + 1}" for k in range(auxiliary))),
            field_regions=tuple(self._stand_ins(axes) for axes in self._lacks[: len(system.fields)]),
            equations=(*equations, *self._equations),
            conditions=(*conditions, *self._conditions),
            fluxes=fluxes,
            lets=lets,
            functions=tuple(self._functions),
            arguments=tuple(self._arguments),
        )

    def _check_places(self) -> None:
        """What holds only fields of fewer coordinates may not vary along the others, nor the reverse."""
        system, names = self._system, self._evaluator.names.coordinates
        whole = []
        for relation in system.equations + system.conditions:
            fields = [self._lacks[jet.field] for jet in jets_in(relation.expression)]
            fields += [
                self._axes - self._reads(self._functionals.symbols[one])
                for one in self._functionals.held(relation.expression)
            ]
            lacks = self._axes.intersection(*fields) - {
                a for a, lower, upper in relation.region if lower == upper
            }
            for axis in sorted(lacks & set(axes_of(relation.expression))):
                raise system.error(
                    relation.place,
                    f"this varies with {names[axis]}, and none of its fields does",
                    f"Say where it holds, as in: at {names[axis]} = 0",
                )
            whole += [relation] * (not lacks and relation in system.equations)
        if len(whole) > sum(not lacks for lacks in self._lacks):
            for relation, jet in ((r, jet) for r in whole[::-1] for jet in jets_in(r.expression)):
                if self._lacks[jet.field] and any(jet.orders):
                    name, along = system.fields[jet.field], names[min(self._lacks[jet.field])]
                    raise system.error(
                        relation.place,
                        f"'{name}' does not vary with {along}, and the rest of its equation does",
                        f"Say where it holds, as in 'at {along} = 0', or integrate along {along}.",
                    )

    def _reads(self, value: sp.Expr) -> set[int]:
        """The coordinates that it varies with."""
        axes = set(axes_of(value)).union(*(self._axes - self._lacks[jet.field] for jet in jets_in(value)))
        for one in self._functionals.held(value):
            axes |= (self._reads(one.expression) - one.axes).union(*map(axes_of, one.formulas.values()))
        return axes

    def _stand_ins(self, axes: set[int]) -> Region:
        """For each of these coordinates, a place in the domain to read what does not vary with it."""
        fixed: list[tuple[Any, Any]] = [
            (a, lo) for r in self._system.conditions for a, lo, up in r.region if lo == up
        ]
        fixed += [(a, end) for a, c in enumerate(self._system.coordinates) for end in (c.lower, c.upper)]
        fixed += [
            (a, end)
            for one in self._functionals.symbols
            for a, *ends in (*one.places, *one.limits)
            for end in ends
        ]
        usable = [(axis, end) for axis, end in fixed if isinstance(end, float) and math.isfinite(end)]
        places = {axis: next((end for own, end in usable if own == axis), 0.0) for axis in sorted(axes)}
        return tuple((axis, place, place) for axis, place in places.items())

    def _with(self, value: sp.Expr, stand_in: Callable[[Functional], sp.Expr]) -> sp.Expr:
        held = self._functionals.held(value)
        return (
            value.xreplace({self._functionals.symbols[one]: stand_in(one) for one in held}) if held else value
        )

    def _inside(self, one: Functional, stand_in: Callable[[Functional], sp.Expr]) -> sp.Expr:
        return self._with(self._evaluator.deferred.away_from_switches(one.expression, one.span), stand_in)

    def _level(self, field: int, own: Relation) -> None:
        """Adds the equations that a field does not vary along the coordinates that it lacks."""
        for axis in sorted(self._lacks[field]):
            name = f"{own.name} does not vary with {self._system.coordinates[axis].name}"
            self._equations.append(
                Relation(name, self._jet(field).along(axis).symbol, own.place, across=axis, of=field)
            )

    def _jet(self, field: int) -> Jet:
        return Jet(field, (0,) * len(self._axes))

    def _field(self, one: Functional) -> sp.Expr:
        """A new field that equals it. An integral takes a second, which runs along its coordinate."""
        if one in self._as_field:
            return self._as_field[one]
        if one.formulas or len(one.axes) > 1:
            raise one.span.error(
                "in an equation, this may only set one coordinate to a number, or integrate along one",
                RESCALE.format(name="L"),
            )
        (axis,), value = one.axes, self._inside(one, self._field)
        if one.limits and axis not in self._evaluator.names.space:
            raise one.span.error(
                "an equation cannot hold an integral over time",
                "Give a running total a field: field u, M(t); M_t = u at x = 1; M = 0 at t = 0",
            )
        own = Relation(one.span.text, value, place_of(one.span))
        if one.limits:
            _, lower, place = one.limits[0]
            total = self._new_field(set(), one)
            self._equations.append(
                replace(own, expression=total.along(axis).symbol - value, across=axis, of=total.field)
            )
            self._conditions.append(
                replace(own, expression=total.symbol, region=((axis, lower, lower),), of=total.field)
            )
            value = total.symbol
        else:
            place = float(one.places[0][1])
        jet = self._new_field({axis}, one)
        self._level(jet.field, own)
        self._conditions.append(
            replace(own, expression=jet.symbol - value, region=((axis, place, place),), of=jet.field)
        )
        return self._as_field.setdefault(one, jet.symbol)

    def _new_field(self, lacks: set[int], one: Functional) -> Jet:
        if len(self._lacks) >= len(self._system.fields) + MAX_AUXILIARY:
            raise one.span.error(
                f"the equations hold more than {MAX_AUXILIARY} values at places, counting an integral as two",
                "Sum what stands at one place in one 'let'.",
            )
        self._lacks.append(lacks)
        return self._jet(len(self._lacks) - 1)

    def _let(self, let: Relation) -> Relation:
        if not (jets_in(let.expression) or self._functionals.held(let.expression)):
            return let
        fixed = {axis for axis, *_ in (*let.region, *filter(None, (let.integral, let.inner)))}
        region = sorted([*let.region, *self._stand_ins(self._axes - self._reads(let.expression) - fixed)])
        return replace(let, expression=self._with(let.expression, self._part), region=tuple(region))

    def _part(self, one: Functional) -> sp.Expr:
        """A given value, with the relation that says how to read it, and one for each place that moves."""
        if one not in self._as_part:
            value, place = self._inside(one, self._part), place_of(one.span)
            region = [(axis, at, at) for axis, at in one.places if isinstance(at, float)]
            outer, inner = (*one.limits, None, None)[:2]
            number, text = len(self._arguments), one.span.text
            self._arguments.append(Relation(text, value, place, tuple(region), integral=outer, inner=inner))
            self._arguments += [
                Relation(text, at, place, across=a, of=number) for a, at in one.formulas.items()
            ]
            self._as_part[one] = given_value(len(self._functions), (), len(self._axes)).symbol
            self._functions.append(Function(f"[{text}]", "part", (), place, argument=number))
        return self._as_part[one]


def _with_calls(system: System, evaluator: Evaluator) -> System:
    functions, arguments, symbols = list(system.functions), list(system.arguments), dict[Call, sp.Symbol]()
    for relation in system.relations:
        for call in sorted(relation.expression.atoms(Call).difference(symbols), key=sp.default_sort_key):
            name = "delta" if call.function == DELTA else functions[call.function].name
            name, kind = name + "'" * call.order, "impulse" if evaluator.is_impulse(call) else "call"
            taken = {one.name for one in functions}
            name = next(each for k in count(1) if (each := f"{name}[{k}]") not in taken)
            if (number := _index_of(call.argument, arguments)) == len(arguments):
                arguments.append(Relation(f"the argument of {name}", call.argument, relation.place))
            symbols[call] = given_value(len(functions), (), len(system.coordinates)).symbol
            base = None if call.function == DELTA else call.function
            functions.append(
                Function(name, kind, (), relation.place, base=base, order=call.order, argument=number)
            )
    if not symbols:
        return system
    for relation in system.equations + system.conditions:
        _check_impulses(relation, {c: s for c, s in symbols.items() if evaluator.is_impulse(c)}, system)

    def plain(relations: Sequence[Relation]) -> tuple[Relation, ...]:
        return tuple(replace(r, expression=r.expression.xreplace(symbols)) for r in relations)

    weak = system.weak
    return replace(
        system,
        equations=plain(system.equations),
        conditions=plain(system.conditions),
        lets=plain(system.lets),
        fluxes=plain(system.fluxes),
        laws=plain(system.laws),
        factors=plain(system.factors),
        functions=tuple(functions),
        arguments=plain(arguments),
        weak=replace(
            weak,
            terms=plain(weak.terms),
            sources=plain(weak.sources),
            places=plain(weak.places),
            curves=plain(weak.curves),
        ),
    )


def _index_of(argument: sp.Expr, arguments: Sequence[Relation]) -> int:
    plain = (
        not (r.region or r.integral or r.across is not None) and r.expression == argument for r in arguments
    )
    return next((k for k, same in enumerate(plain) if same), len(arguments))


def _check_impulses(relation: Relation, impulses: dict[Call, sp.Symbol], system: System) -> None:
    value = relation.expression.xreplace(impulses)
    for call, symbol in ((call, symbol) for call, symbol in impulses.items() if value.has(symbol)):
        (axis,), factor = axes_of(call), slope(value, symbol)
        name = system.coordinates[axis].name
        if any(factor.has(other) for each, other in impulses.items() if axes_of(each) == (axis,)):
            raise system.error(
                relation.place, "this is not linear in its impulse", "Add a term such as Q*delta(t - 1)."
            )
        if any(own == axis and lower == upper for own, lower, upper in relation.region):
            raise system.error(
                relation.place,
                f"this holds at one value of {name}, so it cannot hold an impulse along {name}",
                "Add the impulse to the equation.",
            )
        highest = {
            jet.field: jet.orders[axis] for jet in sorted(jets_in(value), key=lambda j: j.orders[axis])
        }
        for jet in (jet for jet in jets_in(factor) if 0 < highest[jet.field] <= jet.orders[axis] + 1):
            raise system.error(
                relation.place,
                f"'{system.jet_name(jet)}' jumps at the impulse that it multiplies, so its value is unclear",
                f"Let the term act for a short while: if(1 < {name} < 1.001, 1000, 0) for delta({name} - 1).",
            )
