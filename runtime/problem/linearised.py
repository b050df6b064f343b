"""A relation's values and derivatives at some points."""

from dataclasses import dataclass

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.splines import Stencil, matrix_of


@dataclass(frozen=True)
class Linearised:
    """A relation at n points, with its derivatives there."""

    value: Array  # (n,)
    by_terms: Array  # (terms, n)
    by_params: Array  # (parameters, n)
    by_coefficients: Stencil | None = None  # of the unknown functions, if it reads any
    by_parts: Array | None = None  # (parts, n), of a `let` whose parts were given
    impulsive: Array | None = None  # flags for the points that lie in an impulse, or within a smoothed jump

    def times(self, factor: Array | float) -> "Linearised":
        chain = self.by_coefficients
        chain = chain and (chain[0], chain[1] * np.reshape(factor, (-1, 1)))
        scaled = factor * self.value, factor * self.by_terms, factor * self.by_params
        return Linearised(*scaled, chain, impulsive=self.impulsive)

    def equals(self, other: "Linearised") -> bool:
        """In its value and its derivatives by the terms, but for rounding."""
        mine, theirs = (np.vstack([one.value, one.by_terms]) for one in (self, other))
        return np.allclose(mine, theirs, 1e-9, 0)

    def by_unknowns(self, count: int) -> Array:
        """The (n, count) derivatives by the parameters, then by the coefficients."""
        shape = len(self.value), count - len(self.by_params)
        chain = self.by_coefficients
        return np.hstack(
            [self.by_params.T, matrix_of(chain, shape[1]).toarray() if chain else np.zeros(shape)]
        )

    def scales(self, values: Array, typical: Array) -> Array:
        """How far each parameter must move to change the relation by the size of its terms.

        No term counts as less than its `typical` size, so that a flat field does not make a scale vanish.
        """
        if self.impulsive is not None:  # an impulse would dwarf everything else
            each = [
                Linearised(self.value[own], self.by_terms[:, own], self.by_params[:, own]).scales(
                    values[:, own], typical
                )
                for own in (self.impulsive, ~self.impulsive)
            ]
            return np.minimum(*each)
        source = self.value - (self.by_terms * values).sum(axis=0)
        terms = np.abs(self.by_terms) * np.maximum(np.abs(values), typical[:, None])
        sizes = terms.sum(axis=0) + np.abs(source)
        size, rates = np.sqrt(sizes @ sizes), np.sqrt(np.einsum("ki,ki->k", self.by_params, self.by_params))
        return np.divide(size, rates, out=np.full(len(rates), np.inf), where=(rates > 0) & (size > 0))
