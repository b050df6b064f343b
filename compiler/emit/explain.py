"""What the compiler made of a model, as text or LaTeX."""

from collections.abc import Iterator

import sympy as sp

from pdekern.compiler.calculus import slope
from pdekern.compiler.derive.augmentation import Row, needs_augmenting
from pdekern.compiler.derive.blocks import VARIANCE, Block, distance_symbols, scale_symbol
from pdekern.compiler.derive.formulas import Formulas, Residual
from pdekern.compiler.derive.kernels import Q, factor
from pdekern.compiler.derive.operators import has_coordinates, has_parameters
from pdekern.compiler.system import (
    Function,
    Jet,
    Noise,
    coordinate_symbol,
    givens_in,
    jets_in,
    parameter_symbol,
)

Line = str | tuple[sp.Expr, sp.Expr]  # a sentence, or the two sides of a formula
_WEAK_KINDS = ("weak", "source", "place", "curve", "law", "factor")
_STATISTICS = ("noise", "mean", "spread")


def explain(formulas: Formulas, latex: bool = False) -> str:
    page = _Page(formulas, latex)
    sections = [("Model", page.model()), ("Augmented system", page.augmented()), ("Kernel", page.kernel())]
    if formulas.system.weak.terms:
        sections.insert(1, ("Weak form", page.weak()))
    if not formulas.composition:  # whose blocks run to pages
        sections += [(f"Covariance of {b.left} with {b.right}", page.block(b)) for b in formulas.blocks]
    return "\n\n".join(page.section(title, list(lines)) for title, lines in sections) + "\n"


class _Page:
    def __init__(self, formulas: Formulas, latex: bool) -> None:
        self.formulas, self.system, self.latex = formulas, formulas.system, latex
        self.coordinates = [self._symbol(c.name) for c in self.system.coordinates]
        self.names = {coordinate_symbol(axis): symbol for axis, symbol in enumerate(self.coordinates)}
        self.names |= {
            parameter_symbol(k): self._symbol(p.name) for k, p in enumerate(self.system.parameters)
        }
        self.names |= {jet.symbol: self._jet(jet) for jet in formulas.jets + formulas.augmented.fields}
        self.names |= {
            given.symbol: self._derivative(self.system.functions[given.function].name, given.orders)
            for given in self.system.givens
        }
        self.names[VARIANCE] = sp.Symbol(r"\sigma^{2}" if latex else "variance")
        for axis, c in enumerate(self.system.coordinates):
            for letter, symbol in zip("rqw", (*distance_symbols(axis), scale_symbol(axis)), strict=True):
                self.names[symbol] = self._symbol(f"{letter}_{c.name}")

    def section(self, title: str, lines: list[Line]) -> str:
        if self.latex:
            shown = [
                _escaped(x) + "\n" if isinstance(x, str) else rf"\[ {self._formula(x)} \]" for x in lines
            ]
            return "\n".join([rf"\subsection*{{{_escaped(title)}}}", *shown])
        return "\n".join(
            [title, *("  " + x if isinstance(x, str) else "    " + self._formula(x) for x in lines)]
        )

    def model(self) -> Iterator[Line]:
        yield "Coordinates: " + ", ".join(c.name for c in self.system.coordinates)
        yield "Fields: " + ", ".join(self.system.fields)
        parameters = [
            p.name + " (per run)" * p.per_run + " (optional)" * p.optional for p in self.system.parameters
        ]
        yield "Parameters: " + (", ".join(parameters) or "none")
        yield from map(self._function, self.system.functions)
        if self.system.runs:
            yield "Runs by: " + ", ".join(self.system.runs)
        yield from map(self._noise, self.system.noises)
        yield from dict.fromkeys(f"Population: {mean.name}." for mean in self.system.means)
        for residual in (r for r in self.formulas.residuals if r.kind not in _WEAK_KINDS + _STATISTICS):
            title = f"{residual.kind.capitalize()} {residual.number}{self._region(residual)}"
            yield f"{title}: {self._meaning(residual)}."
            yield self._sides(residual)

    def weak(self) -> Iterator[Line]:
        weak, names = self.system.weak, [c.name for c in self.system.coordinates]
        yield "For every test function v, the integral of v*f + grad(v).F over the domain, plus v*s at each"
        yield "point source, equals the integral of v*F.n over the boundary."
        for number in range(len(self.system.equations)):
            yield f"Equation {number + 1}:"
            for term in (term for term in weak.terms if term.of == number):
                yield self._symbol("f" if term.across is None else f"F_{names[term.across]}"), term.expression
        for number, source in enumerate(weak.sources):
            yield f"Point source {number + 1}, of '{source.name}':"
            yield sp.Symbol("s"), source.expression
            yield from (
                (self.coordinates[p.across or 0], p.expression) for p in weak.places if p.of == number
            )

    def augmented(self) -> Iterator[Line]:
        if not needs_augmenting(self.system):
            yield "None is needed: the operators are linear and free of parameters."
            return
        yield "Each of these is a field: " + ", ".join(
            map(self.system.jet_name, self.formulas.augmented.fields)
        )
        for row in self.formulas.augmented.rows:
            yield self._left_side(row), row.right

    def kernel(self) -> Iterator[Line]:
        if self.formulas.composition:
            yield from self.formulas.composition.summary
            yield "Hyperparameters: " + ", ".join(self.formulas.hyperparameters)
            return
        kernel = self.formulas.kernel
        yield f"'{kernel.name}': for each field, its variance times one factor k for each coordinate."
        r, w, k, length = sp.symbols("r w k length")
        yield w, kernel.rate / (sp.Symbol(r"\ell") if self.latex else length)
        yield r, w * (sp.Symbol("x") - sp.Symbol("x'"))
        yield Q, r**2 if kernel.power == 2 else sp.Abs(r)
        yield k, factor(kernel, 0).as_expr() * sp.exp(-kernel.decay * Q)

    def block(self, block: Block) -> Iterator[Line]:
        primed = {coordinate_symbol(axis): sp.Symbol(f"{c}'") for axis, c in enumerate(self.coordinates)}
        primed |= {g.symbol: self._at_right_point(self.names[g.symbol]) for g in self.system.givens}
        entry = block.entry.xreplace({symbol: sp.expand(value) for symbol, value in block.factors})
        for symbol, value in [
            *block.rows[::-1],
            *((s, value.xreplace(primed)) for s, value in block.columns),
        ]:
            entry = entry.xreplace({symbol: value})
        total = sum(distance_symbols(axis)[1] for axis in range(len(self.coordinates)))
        yield sp.Symbol("K"), sp.Mul(entry, sp.exp(-self.formulas.kernel.decay * total), evaluate=False)

    def _function(self, function: Function) -> str:
        if function.kind == "const":
            return f"Const {function.name}: one known value for each run."
        if function.kind == "normal":
            return f"{function.name}: a component of the boundary's outward normal."
        if function.kind == "shape":
            return f"Shape {function.name}: in formulas, the distance outside it, which is negative inside."
        if function.argument is not None:
            called = "delta" if function.base is None else self.system.functions[function.base].name
            what = "the value of" if function.kind == "part" else called + "'" * function.order + " at"
            return f"{function.name}: {what} argument {function.argument + 1}."
        of = function.over or ", ".join(self.system.coordinates[axis].name for axis in function.axes)
        call = f"{function.name}({of})"
        if function.pulses:
            return f"Input {call}: an impulse at each row."
        if function.kind == "unknown":
            return f"Unknown function {call}: from {function.lower:g} to {function.upper:g}."
        if function.steps or function.lines:
            course = "each value is held" if function.steps else "straight lines between values"
            return f"Input {call}: {course}."
        return f"Input {call}: a sampled signal."

    def _noise(self, noise: Noise) -> str:
        if noise.family == "poisson":
            return f"Noise of {noise.name}: Poisson counts."
        match noise.size:
            case ("formula", int(index)):
                size = f"as in '{self.system.sizes[index].name}', at the true value"
            case ("param", int(index)):
                size = f"the parameter {self.system.parameters[index].name}"
            case (_, column):
                size = f"in the column {column}"
            case float(number):
                size = f"{number:g}"
            case _:
                size = "estimated"
        family = noise.family + f" with {noise.df:g} degrees of freedom" * (noise.family == "student")
        return f"Noise of {noise.name}: {family}; its size is {size}."

    def _meaning(self, residual: Residual) -> str:
        if residual.kind == "where":
            return "the domain is where this level is at most zero"
        if residual.kind == "edge":
            return "a curved edge"
        if residual.kind == "value":
            return "a known value of an unknown function"
        if residual.kind == "argument":
            return residual.relation.name
        if residual.relation.of is not None:
            return f"added by the compiler, for {residual.relation.name}"
        if (axis := residual.relation.across) is not None:
            places = ", ".join(f"{place:g}" for place in residual.switches[axis]) or "each switch"
            return f"continuous across {self.system.coordinates[axis].name} = {places}"
        return self._character(residual)

    def _sides(self, residual: Residual) -> tuple[sp.Expr, sp.Expr]:
        relation, value = residual.relation, residual.relation.expression
        for axis, *limits in filter(None, (relation.inner, relation.integral)):
            value = sp.Integral(value, (coordinate_symbol(axis), *(sp.Float(end, 6) for end in limits)))
        names = {"let": relation.name, "where": "level", "flux": "flux", "argument": "argument"}
        return (self._symbol(names[residual.kind]), value) if residual.kind in names else (value, sp.S.Zero)

    def _at_right_point(self, symbol: sp.Symbol) -> sp.Symbol:
        """A prime on the name itself would read as a derivative."""
        return sp.Symbol(f"{symbol}(" + ", ".join(f"{c}'" for c in self.coordinates) + ")")

    def _character(self, residual: Residual) -> str:
        expression = residual.relation.expression
        partials = [(self.system.jet_name(jet), slope(expression, jet.symbol)) for jet in jets_in(expression)]
        parts = ["linear" if residual.linear else "nonlinear"]
        source = expression.xreplace({jet.symbol: sp.S.Zero for jet in jets_in(expression)})
        tests = {"parameters": has_parameters, "coordinates": has_coordinates, "given values": givens_in}
        for what, holds in tests.items():
            places = [f"the coefficient of {name}" for name, coefficient in partials if holds(coefficient)]
            places += ["the source"] * bool(holds(source))
            if places:
                parts.append(f"{what} enter {' and '.join(places)}")
        return "; ".join(parts)

    def _region(self, residual: Residual) -> str:
        names = [c.name for c in self.system.coordinates]
        parts = [
            f"{names[axis]} = {lower:g}" if lower == upper else f"{names[axis]} from {lower:g} to {upper:g}"
            for axis, lower, upper in residual.relation.region
        ]
        if residual.relation.edge is not None:
            parts.insert(0, f"edge {residual.relation.edge + 1}")
        if residual.relation.boundary:
            parts.insert(0, "the boundary")
        return " at " + " and ".join(parts) if parts else ""

    def _left_side(self, row: Row) -> sp.Expr:
        if row.field is None:
            return sp.S.Zero
        field, along = self._jet(row.field), self.coordinates[row.axis]
        return sp.Symbol(rf"\partial_{{{along}}} {field}" if self.latex else f"d({field}, {along})")

    def _symbol(self, name: str) -> sp.Symbol:
        return sp.Symbol(sp.latex(sp.Symbol(name.strip("_") or name)) if self.latex else name)

    def _jet(self, jet: Jet) -> sp.Symbol:
        return self._derivative(self.system.fields[jet.field], jet.orders)

    def _derivative(self, name: str, orders: tuple[int, ...]) -> sp.Symbol:
        if not self.latex or not any(orders):
            return self._symbol(self.system.subscripted(name, orders))
        along = " ".join(
            str(c) for c, order in zip(self.coordinates, orders, strict=True) for _ in range(order)
        )
        return sp.Symbol(f"{{{self._symbol(name)}}}_{{{along}}}")

    def _formula(self, sides: tuple[sp.Expr, sp.Expr]) -> str:
        shown = [side.xreplace(self.names) for side in sides]
        if self.latex:
            verbatim = {symbol: symbol.name for side in shown for symbol in side.free_symbols}
            return " = ".join(sp.latex(side, symbol_names=verbatim) for side in shown)
        return " = ".join(str(side).replace("**", "^") for side in shown)


def _escaped(text: str) -> str:
    return text.replace("_", r"\_").replace("^", r"\^{}")
