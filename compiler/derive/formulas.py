"""Everything that a target prints, derived once. A target holds no mathematics of its own."""

from dataclasses import dataclass, replace
from functools import partial

import sympy as sp

from pdekern.compiler.calculus import period, slope, switches, switching_functions
from pdekern.compiler.derive.algebra import Composition
from pdekern.compiler.derive.augmentation import Augmented, augment
from pdekern.compiler.derive.blocks import (
    Block,
    Factors,
    Steps,
    derive_block,
    derive_slopes,
    multiplied_out,
    nested_sum,
    scale_of,
    shared_fields,
)
from pdekern.compiler.derive.composed import compose, composed_block, require_smooth
from pdekern.compiler.derive.exact import exact_family, exact_kernel
from pdekern.compiler.derive.kernels import Kernel, factor, is_plain, kernel_for, length_factor
from pdekern.compiler.derive.operators import (
    Operator,
    derivative_jets,
    field_jets,
    linear_terms,
    model_jets,
    model_orders,
    named_operators,
)
from pdekern.compiler.system import (
    Jet,
    Relation,
    System,
    axes_of,
    coordinate_symbol,
    givens_in,
    jets_in,
    parameter_symbol,
    parameters_in,
)


@dataclass(frozen=True)
class Routine:
    """Numbers computed at one point from its coordinates, the jets there and the parameters."""

    steps: Steps
    results: tuple[sp.Expr, ...]


@dataclass(frozen=True)
class Residual:
    kind: str  # a key of `System.by_kind`
    number: int  # among its kind, from 1
    relation: Relation
    whole: sp.Tuple  # its expression, with the arguments of its functions
    uses: tuple[int, ...]  # which of the model's jets it holds
    linear: bool
    switches: tuple[tuple[float, ...], ...]  # for each coordinate, where it changes branch
    first: Routine  # the value, its derivative by each of the model's jets, each parameter and each given
    mixed: Routine  # for each parameter and given, the derivatives by it of the derivatives by the jets

    @property
    def axes(self) -> tuple[int, ...]:
        return axes_of(self.whole)

    @property
    def params(self) -> tuple[int, ...]:
        return parameters_in(self.whole)

    @property
    def coefficient_axes(self) -> tuple[int, ...]:
        """Those that its derivatives by the jets read."""
        expression, *arguments = self.whole
        if arguments and not self.linear:
            return self.axes
        slopes = sp.Tuple(*(slope(expression, jet.symbol) for jet in jets_in(expression)))
        called = any(not given.axes for given in givens_in(slopes))
        return axes_of(sp.Tuple(slopes, *(arguments if called else ())))


@dataclass(frozen=True)
class Switch:
    """A function whose zero marks where a relation is not smooth."""

    relation: int  # its index among the residuals
    kind: str  # "jump", "kink" or "pole"
    moves: bool  # whether it holds a field or a parameter
    on_field: bool
    straight: bool  # whether it is linear in the coordinates
    axes: tuple[int, ...]
    params: tuple[int, ...]
    first: Routine  # the value, and its derivative by each of the model's jets


@dataclass(frozen=True)
class FieldSum:
    """How the field k(., X) @ alpha feeds the equations. Each expression lacks the exponential."""

    field: int
    weights: tuple[tuple[int, sp.Symbol, sp.Expr], ...]  # a jet's index, a name for its weight, its scale
    factors: Steps
    values: tuple[sp.Expr, ...]  # of each jet, before its scale
    reverse_factors: Steps
    weighted: sp.Expr  # the sum of weight * value
    by_length: tuple[sp.Expr, ...]  # of that sum, by the logarithm of each length


@dataclass(frozen=True)
class Formulas:
    system: System
    kernel_name: str
    kernel: Kernel  # beside a composition, "se": its exponential and a fit's other priors use that
    composition: Composition | None
    hyperparameters: tuple[str, ...]
    exact: str | None  # the kind of exact kernel that the equations have
    table: tuple[tuple[sp.Expr, ...], ...]  # P_m for each order m, from the constant term up
    length_table: tuple[tuple[sp.Expr, ...], ...]
    degrees: tuple[int, ...]  # the highest degree of P_m between two listed derivatives, by coordinate
    jets: tuple[Jet, ...]
    derivatives: tuple[Jet, ...]
    operators: tuple[Operator, ...]
    blocks: tuple[Block, ...]  # in factored form, which reads best
    loops: tuple[Block, ...]  # the same, in the form that is fastest for each entry
    slopes: tuple[Block, ...]  # their derivatives, but for a block that is another's transpose
    residuals: tuple[Residual, ...]
    switches: tuple[Switch, ...]
    periods: tuple[float | None, ...]  # of the model, in each parameter
    sums: tuple[FieldSum, ...]
    augmented: Augmented
    augmented_rows: tuple[Routine, ...]  # each right side, by each augmented field, by each parameter


def derive(system: System, kernel_name: str) -> Formulas:
    if is_plain(kernel_name):
        return _derive_plain(system, kernel_name)
    composition = exact_kernel(system) if kernel_name == "exact" else compose(system, kernel_name)
    require_smooth(system, composition)
    formulas = _derive_plain(system, "se", blocks_wanted=False)
    pairs = _pairs(system, formulas.operators, crossed=True)
    blocks = tuple(block for pair in pairs if (block := composed_block(composition, *pair)))
    return replace(
        formulas,
        kernel_name=kernel_name,
        composition=composition,
        hyperparameters=tuple(one.name for one in composition.hyperparameters),
        derivatives=tuple(filter(composition.serves, formulas.derivatives)),
        blocks=blocks,
        loops=blocks,
    )


def _derive_plain(system: System, kernel_name: str, blocks_wanted: bool = True) -> Formulas:
    kernel = kernel_for(system, kernel_name)
    orders = range(2 * kernel.highest_order + 1)
    jets, operators, augmented = model_jets(system), named_operators(system), augment(system)
    parameters = [parameter_symbol(index) for index in range(len(system.parameters))]
    parameters += [given.symbol for given in system.givens]
    kinds = system.by_kind
    wanted = _pairs(system, operators) if blocks_wanted else []
    pairs = [(a, b, shared[0]) for a, b in wanted if len(shared := shared_fields(a, b)) == 1]
    blocks = tuple(derive_block(kernel, *pair) for pair in pairs)
    return Formulas(
        system=system,
        kernel_name=kernel_name,
        kernel=kernel,
        composition=None,
        hyperparameters=tuple(
            f"{field}.{name}"
            for field in system.fields
            for name in ["variance", *(f"length.{c.name}" for c in system.coordinates)]
        ),
        exact=exact_family(system),
        table=tuple(tuple(factor(kernel, m).all_coeffs()[::-1]) for m in orders),
        length_table=tuple(tuple(length_factor(kernel, m).all_coeffs()[::-1]) for m in orders),
        degrees=tuple(
            max(factor(kernel, m).degree() for m in range(2 * n + 1)) for n in model_orders(system)
        ),
        jets=jets,
        derivatives=derivative_jets(system),
        operators=operators,
        blocks=blocks,
        loops=tuple(multiplied_out(block, len(system.coordinates)) for block in blocks),
        slopes=tuple(
            derive_slopes(kernel, a, b, field, len(system.parameters))
            for a, b, field in pairs
            if a.relation or a is b
        ),
        residuals=tuple(
            _residual(kind, number, relation, system.with_arguments(relation.expression), jets, parameters)
            for kind, relations in kinds.items()
            for number, relation in enumerate(relations, 1)
        ),
        switches=_switches(system, jets),
        periods=tuple(
            period([r.expression for relations in kinds.values() for r in relations], symbol)
            for symbol in parameters[: len(system.parameters)]
        ),
        sums=_field_sums(system, kernel, jets) if blocks_wanted else (),
        augmented=augmented,
        augmented_rows=tuple(
            _routine(_with_slopes(row.right, augmented.fields, parameters)) for row in augmented.rows
        ),
    )


def _pairs(
    system: System, operators: tuple[Operator, ...], crossed: bool = False
) -> list[tuple[Operator, Operator]]:
    """The pairs worth a loop of their own: each field, and each operator with itself and with the fields."""
    fields = [Operator(system.fields[jet.field], ((jet, sp.S.One),)) for jet in field_jets(system)]
    pairs = [(operator, operator) for operator in [*fields, *operators]]
    pairs += [(a, b) for a in fields for b in fields if crossed and a is not b]
    return pairs + [pair for a in operators for b in fields for pair in ((a, b), (b, a))]


def _with_slopes(expression: sp.Expr, jets: tuple[Jet, ...], parameters: list[sp.Symbol]) -> list[sp.Expr]:
    return [expression, *(slope(expression, s) for s in [*(jet.symbol for jet in jets), *parameters])]


def _residual(
    kind: str,
    number: int,
    relation: Relation,
    whole: sp.Tuple,
    jets: tuple[Jet, ...],
    parameters: list[sp.Symbol],
) -> Residual:
    first = _with_slopes(relation.expression, jets, parameters)
    mixed = [slope(by_jet, parameter) for parameter in parameters for by_jet in first[1 : 1 + len(jets)]]
    uses = tuple(sorted(jets.index(jet) for jet in jets_in(whole)))
    linear = linear_terms(relation.expression) is not None and not jets_in(sp.Tuple(*whole[1:]))
    places = tuple(switches(relation.expression, axis) for axis in range(len(jets[0].orders)))
    return Residual(kind, number, relation, whole, uses, linear, places, _routine(first), _routine(mixed))


def _switches(system: System, jets: tuple[Jet, ...]) -> tuple[Switch, ...]:
    found = []
    for index, relation in enumerate(system.relations):
        if relation not in system.equations + system.conditions + system.fluxes:
            continue
        for kind, level in switching_functions(relation.expression, len(system.coordinates)):
            whole = system.with_arguments(level)
            if jets_in(sp.Tuple(*whole[1:])):  # a kink in a function of a field, which error control finds
                continue
            on_field, axes = bool(jets_in(level)), axes_of(whole)
            curved = len(whole) > 1 or level.has(sp.floor) or any(given.axes for given in givens_in(level))
            straight = not (curved or any(axes_of(slope(level, coordinate_symbol(axis))) for axis in axes))
            params = parameters_in(whole)
            routine = _routine(_with_slopes(level, jets, []))
            found.append(
                Switch(index, kind, on_field or bool(params), on_field, straight, axes, params, routine)
            )
    return tuple(found)


def _routine(results: list[sp.Expr]) -> Routine:
    """Share the costly parts, the function calls, and leave the arithmetic as it was written."""
    shared: dict[sp.Expr, sp.Symbol] = {}
    steps: list[tuple[sp.Symbol, sp.Expr]] = []
    for result in results:
        for part in sp.postorder_traversal(result):
            root = part.is_Pow and not part.exp.is_Integer
            if (isinstance(part, sp.Function) or root) and part.free_symbols and part not in shared:
                steps.append((sp.Symbol(f"e{len(steps)}"), part.xreplace(shared)))
                shared[part] = steps[-1][0]
    return Routine(tuple(steps), tuple(result.xreplace(shared) for result in results))


def _field_sums(system: System, kernel: Kernel, jets: tuple[Jet, ...]) -> tuple[FieldSum, ...]:
    used = {jet for equation in system.equations for jet in jets_in(equation.expression)}
    sums = []
    for field in sorted({jet.field for jet in used}):
        own = [jet for jet in jets if jet in used and jet.field == field]
        names = {jet.orders: sp.Symbol(f"v{jets.index(jet)}") for jet in own}
        forward, reverse = Factors(kernel), Factors(kernel)
        values = tuple(nested_sum({jet.orders: sp.S.One}, forward.value) for jet in own)
        weighted = nested_sum(names, reverse.value)
        axes = range(len(system.coordinates))
        by_length = tuple(nested_sum(names, partial(reverse.stretched, axis)) for axis in axes)
        weights = tuple((jets.index(jet), names[jet.orders], scale_of(jet.orders)) for jet in own)
        sums.append(FieldSum(field, weights, forward.steps, values, reverse.steps, weighted, by_length))
    return tuple(sums)
