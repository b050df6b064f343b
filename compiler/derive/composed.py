"""Sums and products of kernel families, and the blocks of any `Composition`."""

from collections import Counter, defaultdict
from math import isfinite

import sympy as sp

from pdekern.compiler.derive import families
from pdekern.compiler.derive.algebra import Algebra, Composition, Limit
from pdekern.compiler.derive.blocks import Block, Orders, Weights, horner
from pdekern.compiler.derive.kernels import Kernel, smoothness_of
from pdekern.compiler.derive.operators import Operator
from pdekern.compiler.system import System, jets_in
from pdekern.errors import ModelError
from pdekern.grammar.kernel import Factor, Summands, parse_kernel

_MOST_TERMS = 300  # in a block with a loop of its own; a longer one takes more time to compile than it saves
_FORMULAS = {
    "se": "exp(-r^2 / 2)",
    "periodic": "exp(-(period * sin(pi * distance / period) / (pi * length))^2 / 2) along each coordinate",
    "rq": "(1 + r^2 / (2 * alpha))^-alpha",
}


def compose(system: System, text: str) -> Composition:
    given, wholes = parse_kernel(text), [name.partition(".")[0] for name in system.fields]
    for name in given.keys() - {None, *wholes}:
        raise ModelError(
            f"a kernel is given for '{name}', which is no field", _choices(list(dict.fromkeys(wholes)))
        )
    algebra, kernels, summary = Algebra(system), {}, []
    for field, name in enumerate(system.fields):
        summands = given.get(wholes[field]) or given.get(None) or parse_kernel("se")[None]
        kernels[field, field] = _Field(algebra, field).kernel(summands)
        products = ("*".join(_written(factor) for factor in summand) for summand in summands)
        summary.append(f"{name}: {' + '.join(products)}, with a variance for each summand.")
    used = dict.fromkeys(f.family for summands in given.values() for summand in summands for f in summand)
    summary += [f"{family} is {_FORMULAS[family]}." for family in used if family in _FORMULAS]
    summary.append(
        "r^2 sums (distance / length)^2 over a factor's coordinates. A bare name is a factor for each."
    )
    return algebra.finished(kernels, summary)


def require_smooth(system: System, composition: Composition) -> None:
    for relation in system.relations:
        for jet in jets_in(relation.expression):
            if limit := composition.broken_by(jet):
                order = sum(jet.orders[axis] for axis in limit.axes)
                smoother = (
                    f"Use 'matern{2 * order + 1}2', the least that serves, or a smoother one such as 'se'."
                )
                raise system.error(
                    relation.place,
                    f"the kernel '{limit.family}' does not serve {system.jet_name(jet)}, of order {order} in "
                    + ", ".join(system.coordinates[axis].name for axis in limit.axes),
                    smoother if limit.family.startswith("matern") else "Use the kernel 'se'.",
                )


def composed_block(composition: Composition, left: Operator, right: Operator) -> Block | None:
    """None where the general loop serves better."""
    weights, count = Weights(), len(composition.constants)
    groups: dict[sp.Expr, dict[Orders, list[sp.Expr]]] = defaultdict(lambda: defaultdict(list))
    for a, b, row, column in weights.products(left, right):
        for powers, weight in composition.between(a, b).items():
            constants = (
                atom**power for atom, power in zip(composition.constants, powers, strict=False) if power
            )
            groups[column][powers[count:]].append(sp.Mul(weight, row, *constants))
    terms = [powers for group in groups.values() for powers in group]
    poles = [composition.varying.index(atom) for atom in composition.poles]
    if (
        not 0 < len(terms) <= _MOST_TERMS
        or max(sum(m[k] for k in poles) for m in terms) > families.MOST_POLES
    ):
        return None
    entry = sp.S.Zero
    for column, group in groups.items():
        totals = {powers[::-1]: sp.Add(*parts) for powers, parts in sorted(group.items())}
        named = {powers: weights.named(total) for powers, total in totals.items() if total != 0}
        entry += column * horner(named, list(composition.varying[::-1]))  # exponentials come out first
    return Block(left.name, right.name, 0, weights.columns, weights.rows, composition.pair_steps, entry)


class _Field:
    """Builds one field's kernel."""

    def __init__(self, algebra: Algebra, field: int) -> None:
        self.algebra, self.field, self.name = algebra, field, algebra.system.fields[field]
        self.coordinates = [coordinate.name for coordinate in algebra.system.coordinates]
        self._uses: Counter[str] = Counter()
        self._built: dict[Factor, tuple[sp.Expr, sp.Expr]] = {}

    def kernel(self, summands: Summands) -> sp.Expr:
        total = sp.S.Zero
        for number, summand in enumerate(summands, 1):
            name = f"{self.name}.variance" + f".{number}" * (len(summands) > 1)
            variance = self.algebra.hyperparameter(name, "variance", (self.field,))
            squares, others = zip(*map(self._factor, summand), strict=True)
            total += variance * families.exponential(self.algebra, sp.Add(*squares)) * sp.Mul(*others)
        covered = {axis for factor in self._built for axis in self._axes(factor)}
        for name in (name for axis, name in enumerate(self.coordinates) if axis not in covered):
            raise ModelError(
                f"the kernel of '{self.name}' leaves out {name}, so the field could not vary along it",
                f"Multiply by a factor such as se({name}).",
            )
        return total

    def _axes(self, factor: Factor) -> list[int]:
        for name in factor.coordinates:
            if name not in self.coordinates:
                raise ModelError(f"'{name}' in the kernel is no coordinate", _choices(self.coordinates))
            if factor.coordinates.count(name) > 1:
                raise ModelError(f"'{_written(factor)}' names {name} twice", "Name each coordinate once.")
        return [self.coordinates.index(name) for name in factor.coordinates or self.coordinates]

    def _factor(self, factor: Factor) -> tuple[sp.Expr, sp.Expr]:
        """What it adds to the squared distance in the summand's one exponential, and its other factor."""
        if factor not in self._built:
            if factor.period is not None and not (factor.family == "periodic" and 0 < factor.period < 1e300):
                raise ModelError(
                    f"'{_written(factor)}' cannot have that period", "Write periodic(t, period=24)."
                )
            self._uses[factor.family] += 1
            count = self._uses[factor.family]
            label, axes = f"{self.name}.{factor.family}" + f"_{count}" * (count > 1), self._axes(factor)
            groups = [axes] if factor.coordinates else [[axis] for axis in axes]
            squares, others = zip(*(self._radial(factor, label, group) for group in groups), strict=True)
            self._built[factor] = sp.Add(*squares), sp.Mul(*others)
        return self._built[factor]

    def _radial(self, factor: Factor, label: str, axes: list[int]) -> tuple[sp.Expr, sp.Expr]:
        algebra, family = self.algebra, factor.family

        def hyper(kind: str, axis: int | None) -> sp.Expr:
            return algebra.hyperparameter(f"{label}.{kind}", kind, (self.field,), axis)

        kernel = Kernel(family, None if family in _FORMULAS else smoothness_of(family))
        lengths = {axis: hyper("length", axis) for axis in axes}
        if family == "periodic":
            periods = {axis: self._period(factor, axis) or hyper("period", axis) for axis in axes}
            return sum(families.chord(algebra, d, lengths[d], periods[d]) ** 2 for d in axes), sp.S.One
        gaps = [algebra.gap(axis, kernel.rate / length) for axis, length in lengths.items()]
        if family == "se":
            return sum(gap**2 for gap in gaps), sp.S.One
        if family == "rq":
            alpha = hyper("alpha", None if factor.coordinates else axes[0])
            return families.rational_squares(algebra, gaps, alpha), sp.S.One
        if kernel.highest_order > families.MOST_SMOOTHNESS:
            most = f"matern{2 * families.MOST_SMOOTHNESS + 1}2"
            raise ModelError(
                f"'{family}' serves only alone, for every field", f"Use '{most}' at most, or 'se'."
            )
        algebra.limits.append(Limit(self.field, tuple(sorted(axes)), kernel.highest_order, family))
        return sp.S.Zero, families.matern(algebra, gaps, kernel)

    def _period(self, factor: Factor, axis: int) -> sp.Expr | None:
        """If it is known."""
        own = self.algebra.system.coordinates[axis]
        if factor.period is None and own.periodic and own.lower is not None and own.upper is not None:
            return sp.Rational(own.upper - own.lower) if isfinite(own.upper - own.lower) else None
        return factor.period and sp.Rational(factor.period)


def _written(factor: Factor) -> str:
    arguments = [*factor.coordinates, *([] if factor.period is None else [f"period={factor.period:g}"])]
    return factor.family + f"({', '.join(arguments)})" * bool(arguments)


def _choices(names: tuple[str, ...] | list[str]) -> str:
    return f"Choose from: {', '.join(names)}."
