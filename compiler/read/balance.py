"""A nonlinear equation in time and one coordinate as a balance of what is stored, carried and made.

The text is evaluated again, with each outer derivative left standing. The equation, each condition at a wall
and each vessel's equation become sums of pieces: a law of the field, times a factor that holds no field.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import sympy as sp

from pdekern.compiler.calculus import JumpError, order_in, slope, total_derivative
from pdekern.compiler.continuity import own_tests
from pdekern.compiler.read.deferred import Deferred, Flux
from pdekern.compiler.read.expressions import Evaluator
from pdekern.compiler.system import Jet, Relation, System, axes_of, coordinate_symbol, givens_in, jets_in
from pdekern.errors import ModelError
from pdekern.grammar import tree
from pdekern.grammar.tree import Node, Span

MAX_PIECES = 24  # of one coefficient

_MULTIPLES = "through", "level", "rate"  # the roles whose laws are plain coefficients

Pieces = dict[sp.Expr, sp.Expr]  # the law that each factor multiplies
Roles = dict[tuple[str, int | None], sp.Expr]  # by a role, and the vessel if it is one's


class _NoBalance(Exception):
    """The model is not of this form."""


class _Standing(Deferred):
    """Defers the derivative of anything that holds the field, but for a derivative of it."""

    def derivative(self, value: sp.Expr, axis: int, span: Span) -> sp.Expr:
        value = self.carried_out(value)
        if not jets_in(value):
            return total_derivative(value, axis, within_cases=True)
        flux = Flux(value, axis, sp.S.Zero, span)
        if value.is_Symbol and not any(jets_in(value)[0].orders):
            return total_derivative(value, axis)
        return self._fluxes.setdefault(flux, sp.Symbol(f"j{len(self._fluxes)}", real=True))

    def check_pointwise(self, value: sp.Expr, role: str, span: Span) -> None:
        """The first reading has made the checks."""

    def held(self, value: sp.Expr) -> list[tuple[Flux, sp.Symbol]]:
        return [(flux, symbol) for flux, symbol in self._fluxes.items() if value.has(symbol)]

    def carried_out(self, value: sp.Expr) -> sp.Expr:
        return value.xreplace({s: total_derivative(f.expression, f.axis, True) for f, s in self.held(value)})


def with_balance(
    system: System, stated: Sequence[tree.Equation], evaluator: Evaluator, statements: Sequence[Node]
) -> System:
    """With its `laws` and `factors`, if it has that form. `stated` is as for `weak_form`."""
    names, relations = evaluator.names, system.equations + system.conditions
    if len(system.coordinates) != 2 or len(names.space) != 1 or system.wheres:
        return system
    vessels = [field for field, lacking in enumerate(names.lacking) if tuple(lacking) == names.space]
    whole = [
        k for k, one in enumerate(system.equations) if {j.field for j in jets_in(one.expression)} - {*vessels}
    ]
    if (
        len(system.fields) != len(vessels) + 1
        or len(whole) != 1
        or _is_linear(relations[whole[0]].expression)
    ):
        return system
    if any(evaluator.functionals.held(relation.expression) for relation in relations):
        return system
    try:
        balance = _Balance(system, Evaluator(names, statements, _Standing), vessels)
        pieces = list(balance.pieces(whole[0], stated[whole[0]]))
    except (_NoBalance, JumpError, ModelError):
        return system
    return replace(system, laws=tuple(law for law, _ in pieces), factors=tuple(f for _, f in pieces))


class _Balance:
    def __init__(self, system: System, evaluator: Evaluator, vessels: list[int]) -> None:
        assert isinstance(evaluator.deferred, _Standing)
        self._system, self._evaluator, self._standing = system, evaluator, evaluator.deferred
        self._axis, field = (
            evaluator.names.space[0],
            Jet(min({*range(len(vessels) + 1)} - {*vessels}), (0, 0)),
        )
        self._x = coordinate_symbol(self._axis)
        self._gradient, self._rate = (field.along(axis).symbol for axis in (self._axis, 1 - self._axis))
        # The symbol of each vessel's level and of its rate, by that role and the vessel.
        self._linked = {
            (role, vessel): Jet(vessel, (0, 0)).along(1 - self._axis, order).symbol
            for vessel in vessels
            for order, role in enumerate(("level", "rate"))
        }

    def pieces(self, main: int, statement: tree.Equation) -> Iterator[tuple[Relation, Relation]]:
        """Each law, named for its role, with its factor. `main` is the number of the field's own equation."""
        system = self._system
        flux, own = self._equation(self._evaluator.parts(statement)[""])
        for number, relation in enumerate(system.equations + system.conditions):
            if any(axis != self._axis and lower == upper for axis, lower, upper in relation.region):
                continue
            # Each vessel will gain an equation, which goes before the conditions.
            of = number + len(self._linked) // 2 * (number >= len(system.equations))
            for (role, vessel), part in (
                own if number == main else self._wall(relation.expression, *flux)
            ).items():
                for factor, law in self._separated(part).items():
                    timed = role in ("storage", "capacity") and 1 - self._axis in axes_of(factor)
                    if timed or law.has(*self._linked.values()) or (role in _MULTIPLES and jets_in(law)):
                        raise _NoBalance
                    piece = Relation(role, law, relation.place, across=vessel, of=of)
                    yield piece, replace(piece, expression=factor)

    def _equation(self, value: sp.Expr) -> tuple[tuple[sp.Expr, sp.Expr], Roles]:
        """The flux at no gradient and its slope by the gradient, then what stands in each role."""
        held = [(flux, symbol, slope(value, symbol)) for flux, symbol in self._standing.held(value)]
        diffusive = [
            f for flux, _, f in held if flux.axis == self._axis and order_in(flux.expression, [0, 1])
        ]
        if not diffusive or any(self._standing.held(f) or order_in(f, [0, 1]) for *_, f in held):
            raise _NoBalance
        # Whatever multiplies the flux's derivative is divided out, so that the flux is the one written.
        whole = stored = sp.S.Zero
        rest = _times(1 / diffusive[0], value.xreplace({symbol: sp.S.Zero for _, symbol, _ in held}))
        for flux, _, factor in held:
            factor, inner = _quotient(factor, diffusive[0]), flux.expression
            plain = not jets_in(factor) and flux.axis not in axes_of(factor)
            if (
                plain
                and flux.axis != self._axis
                and not order_in(inner, [0, 1])
                and flux.axis not in axes_of(inner)
            ):
                stored += _times(factor, inner)
            elif not jets_in(factor) and flux.axis == self._axis:
                whole += _times(factor, inner)
                rest -= _times(total_derivative(factor, flux.axis), inner)
            else:
                rest += _times(factor, total_derivative(inner, flux.axis))
        carried, conductance = self._linear(whole, self._gradient)
        source, drift, capacity = self._linear(rest, self._gradient, self._rate)
        # Times a power of the radius, an equation in polar coordinates is the derivative of one flux.
        if (power := self._x * _quotient(drift, conductance)) in (1, 2):
            weight = self._x**power
            source, drift = source - power * carried / self._x, sp.S.Zero
            stored, capacity, carried, conductance, source = (
                _times(weight, part) for part in (stored, capacity, carried, conductance, source)
            )
        roles = {"storage": stored, "capacity": capacity, "conductance": conductance, "carried": carried}
        roles |= {"drift": drift, "source": source}
        return (carried, conductance), {(role, None): part for role, part in roles.items()}

    def _wall(self, value: sp.Expr, carried: sp.Expr, conductance: sp.Expr) -> Roles:
        """A condition, or a vessel's equation, with the flux in the place of the gradient."""
        rest, by_gradient, by_rate, *linked = self._linear(
            value, self._gradient, self._rate, *self._linked.values()
        )
        if by_rate != 0 and (linked or by_gradient == 0):
            raise _NoBalance
        if by_gradient == 0 or any(part != 0 for part in linked):
            through = _quotient(by_gradient, conductance)
            roles: Roles = {("through", None): through, ("value", None): rest - _times(through, carried)}
            return roles | dict(zip(self._linked, linked, strict=True))
        if any(0 in (case for case, _ in node.args) for node in _fixed_cases(by_gradient)):
            raise _NoBalance  # it is a value at some times
        ratio = -_quotient(conductance, by_gradient)
        parts = {"through": -sp.S.One, "value": carried + _times(ratio, rest), "capacity": ratio * by_rate}
        return {(role, None): part for role, part in parts.items()}

    def _linear(self, value: sp.Expr, *symbols: sp.Symbol) -> list[sp.Expr]:
        """Its value where these derivatives are zero, then its slope by each. None may hold a derivative."""
        slopes = [slope(value, symbol) for symbol in symbols]
        if any(test.has(*symbols) for test in value.atoms(sp.Rel)):
            raise _NoBalance
        parts = [value.xreplace(dict.fromkeys(symbols, sp.S.Zero)), *slopes]
        if any(order_in(part, [0, 1]) for part in parts):
            raise _NoBalance
        return parts

    def _separated(self, value: sp.Expr) -> Pieces:
        pieces: Pieces = {}
        for factor, law in self._products(value):
            fixed, varying = factor.as_independent(*_varying(factor), as_Add=False)
            pieces[varying] = pieces.get(varying, sp.S.Zero) + fixed * law
        return {factor: law for factor, law in pieces.items() if law != 0}

    def _products(self, value: sp.Expr) -> list[tuple[sp.Expr, sp.Expr]]:
        """Factors and laws whose products sum to it. A law may differ between layers."""
        if self._is_law(value):
            return [(sp.S.One, value)]
        if not jets_in(value):
            return [(value, sp.S.One)]
        if value.is_Add:
            found = [pair for term in value.args for pair in self._products(term)]
        elif value.is_Mul:
            found = [(sp.S.One, sp.S.One)]
            for part in map(self._products, value.args):
                found = [(f * g, a * b) for f, a in found for g, b in part][: MAX_PIECES + 1]
        elif isinstance(value, sp.Piecewise):
            found = []
            for k, (case, _) in enumerate(value.args):
                taken = sp.Piecewise(*((int(j == k), test) for j, (_, test) in enumerate(value.args)))
                if jets_in(taken) and not self._is_law(taken):
                    raise _NoBalance
                ((f, a),) = self._products(taken)
                found += [(f * g, a * b) for g, b in self._products(case)]
        else:
            raise _NoBalance
        if len(found) > MAX_PIECES:
            raise _NoBalance
        return found

    def _is_law(self, value: sp.Expr) -> bool:
        """Whether it reads no coordinate, but to tell which layer it is in."""
        layers = [t for t in value.atoms(sp.Rel) if axes_of(t) == (self._axis,) and not jets_in(t)]
        return not axes_of(value.xreplace({test: sp.Dummy("d") > 0 for test in layers}))


def _times(factor: sp.Expr, value: sp.Expr) -> sp.Expr:
    """Term by term, so that what cancels does."""
    return sp.Add(*(factor * term for term in sp.Add.make_args(value)))


def _quotient(above: sp.Expr, below: sp.Expr) -> sp.Expr:
    """SymPy inverts an `if` case by case, and would then not cancel it."""
    shared = set(sp.Mul.make_args(above)) & set(sp.Mul.make_args(below))
    above, below = (sp.Mul(*(f for f in sp.Mul.make_args(v) if f not in shared)) for v in (above, below))
    return above / below


def _varying(value: sp.Expr) -> list[sp.Symbol]:
    return [*map(coordinate_symbol, (0, 1)), *(given.symbol for given in givens_in(value) if given.axes)]


def _fixed_cases(value: sp.Expr) -> list[sp.Piecewise]:
    return [node for node in value.atoms(sp.Piecewise) if not any(map(jets_in, own_tests(node)))]


def _is_linear(value: sp.Expr) -> bool:
    switched = any(map(jets_in, value.atoms(sp.Rel)))
    return not switched and not any(jets_in(slope(value, jet.symbol)) for jet in jets_in(value))
