"""What the compiler made of a model, as text or LaTeX."""

from collections.abc import Iterator

import sympy as sp

from pdekern.compiler.augmentation import Row, needs_augmenting
from pdekern.compiler.blocks import VARIANCE, Block, distance_symbols, scale_symbol
from pdekern.compiler.calculus import slope
from pdekern.compiler.formulas import Formulas, Residual
from pdekern.compiler.kernels import Q, factor
from pdekern.compiler.operators import has_coordinates, has_parameters
from pdekern.compiler.system import Jet, coordinate_symbol, jets_in, parameter_symbol

Line = str | tuple[sp.Expr, sp.Expr]  # a sentence, or the two sides of a formula


def explain(formulas: Formulas, latex: bool = False) -> str:
    page = _Page(formulas, latex)
    sections = [("Model", page.model()), ("Augmented system", page.augmented()), ("Kernel", page.kernel())]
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
        yield "Parameters: " + (", ".join(p.name for p in self.system.parameters) or "none")
        for residual in self.formulas.residuals:
            relation = residual.relation
            yield f"{residual.kind.capitalize()} {residual.number}{self._region(residual)}: {self._character(residual)}."
            if residual.kind == "let":
                yield self._symbol(relation.name), relation.expression
            else:
                yield relation.expression, sp.S.Zero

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
        kernel = self.formulas.kernel
        yield f"'{kernel.name}': for each field, its variance times one factor k for each coordinate."
        r, w, k, length = sp.symbols("r w k length")
        yield w, kernel.rate / (sp.Symbol(r"\ell") if self.latex else length)
        yield r, w * (sp.Symbol("x") - sp.Symbol("x'"))
        yield Q, r**2 if kernel.power == 2 else sp.Abs(r)
        yield k, factor(kernel, 0).as_expr() * sp.exp(-kernel.decay * Q)

    def block(self, block: Block) -> Iterator[Line]:
        primed = {coordinate_symbol(axis): sp.Symbol(f"{c}'") for axis, c in enumerate(self.coordinates)}
        entry = block.entry.xreplace({symbol: sp.expand(value) for symbol, value in block.factors})
        for symbol, value in [
            *block.rows[::-1],
            *((s, value.xreplace(primed)) for s, value in block.columns),
        ]:
            entry = entry.xreplace({symbol: value})
        total = sum(distance_symbols(axis)[1] for axis in range(len(self.coordinates)))
        yield sp.Symbol("K"), sp.Mul(entry, sp.exp(-self.formulas.kernel.decay * total), evaluate=False)

    def _character(self, residual: Residual) -> str:
        expression = residual.relation.expression
        slopes = [(self.system.jet_name(jet), slope(expression, jet.symbol)) for jet in jets_in(expression)]
        parts = ["linear" if residual.linear else "nonlinear"]
        source = expression.xreplace({jet.symbol: sp.S.Zero for jet in jets_in(expression)})
        for what, holds in (("parameters", has_parameters), ("coordinates", has_coordinates)):
            places = [f"the coefficient of {name}" for name, coefficient in slopes if holds(coefficient)]
            places += ["the source"] * holds(source)
            if places:
                parts.append(f"{what} enter {' and '.join(places)}")
        return "; ".join(parts)

    def _region(self, residual: Residual) -> str:
        names = [c.name for c in self.system.coordinates]
        parts = [
            f"{names[axis]} = {lower:g}" if lower == upper else f"{names[axis]} from {lower:g} to {upper:g}"
            for axis, lower, upper in residual.relation.region
        ]
        return " at " + " and ".join(parts) if parts else ""

    def _left_side(self, row: Row) -> sp.Expr:
        if row.field is None:
            return sp.S.Zero
        field, along = self._jet(row.field), self.coordinates[row.axis]
        return sp.Symbol(rf"\partial_{{{along}}} {field}" if self.latex else f"d({field}, {along})")

    def _symbol(self, name: str) -> sp.Symbol:
        return sp.Symbol(sp.latex(sp.Symbol(name.strip("_") or name)) if self.latex else name)

    def _jet(self, jet: Jet) -> sp.Symbol:
        if not self.latex or not any(jet.orders):
            return self._symbol(self.system.jet_name(jet))
        along = " ".join(
            str(c) for c, order in zip(self.coordinates, jet.orders, strict=True) for _ in range(order)
        )
        return sp.Symbol(f"{{{self._symbol(self.system.fields[jet.field])}}}_{{{along}}}")

    def _formula(self, sides: tuple[sp.Expr, sp.Expr]) -> str:
        shown = [side.xreplace(self.names) for side in sides]
        if self.latex:
            verbatim = {symbol: symbol.name for side in shown for symbol in side.free_symbols}
            return " = ".join(sp.latex(side, symbol_names=verbatim) for side in shown)
        return " = ".join(str(side).replace("**", "^") for side in shown)


def _escaped(text: str) -> str:
    return text.replace("_", r"\_")
