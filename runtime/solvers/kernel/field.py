"""The fields of several windows, joined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from pdekern.runtime.gp.covariance import Covariance, Expansion
from pdekern.runtime.gp.dense import Factor, KernelField, Rows
from pdekern.runtime.gp.fields import Mean
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.threads import distributed
from pdekern.runtime.problem.spec import Side, Spec
from pdekern.runtime.solvers.kernel.tiling import Tiling

_SEAM_NUGGET = 1e-5  # of the variance at a seam, which is nearly all that of the level


@dataclass(frozen=True, eq=False)
class Joined:
    """The weighted mean of the windows' own means. Those that it lacks must not be asked for."""

    tiling: Tiling
    means: Mapping[int, Mean]

    def values(self, terms: Array, points: Array) -> Array:
        out = np.zeros((len(terms), len(points)))
        for k, own, places, weights in self.tiling.shares(points):
            out[:, own] += weights * self.means[k].values(terms, places)
        return out

    def within(self, box: Array) -> Mean:
        """What a window on this box needs of it."""
        for k in np.flatnonzero(np.all(self.tiling.boxes == box, axis=(1, 2))).tolist():
            return self.means[k]
        return Joined(self.tiling, {k: self.means[k] for k in self.tiling.touching(box).tolist()})


@dataclass(frozen=True, eq=False)
class Piece:
    """One window's field, without its factor, which is made again when it is needed."""

    spec: Spec
    rows: Rows
    factor: Sequence  # `Factor`'s other arguments
    means: Array
    floating: Array
    weights: Array  # of the rows

    @property
    def mean(self) -> Expansion:
        covariance = Covariance(self.spec, self.factor[0], self.rows.periods)
        return Expansion(covariance, self.means, self.rows.coefficients * self.weights, self.rows.points)

    def factorised(self) -> Factor:
        return Factor(self.spec, self.rows, *self.factor)

    def variance(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        field = KernelField(
            self.factorised(), self.means, np.zeros(self.rows.jacobian.shape[1]), self.floating
        )
        return field.variance(terms, coefficients, points)

    def at_seams(self, side: Side) -> tuple[Array, Array]:
        """The mean and the covariance of these values of the fields."""
        factor = self.factorised()
        white = factor.whiten(factor.covariance(side, factor.side).T)
        mean = np.sum(side[1] * self.mean.values(side[0], side[2]), axis=0)
        return mean, factor.covariance(side, side) - white.T @ white

    def pulled(self, side: Side, forces: Array) -> Expansion:
        """Its mean, plus its covariance with those values times these."""
        factor = self.factorised()
        change = factor.whiten(factor.whiten(forces @ factor.covariance(side, factor.side)), transposed=True)
        coefficients = np.hstack([self.rows.coefficients * (self.weights - change), side[1] * forces])
        return Expansion(factor.covariance, self.means, coefficients, np.vstack([self.rows.points, side[2]]))


class WindowedField:
    """Each window finds its own level for a field that it has no readings of, as it does for a pressure. So
    before such a field is predicted, the windows are conditioned on agreeing about it where they meet.
    """

    def __init__(self, tiling: Tiling, pieces: Sequence[Piece]) -> None:
        self.tiling, self.pieces, self.spec = tiling, pieces, pieces[0].spec
        self._joined = Joined(tiling, {k: piece.mean for k, piece in enumerate(pieces)})
        fields, data = len(self.spec.fields), [p.rows.coefficients[:, p.rows.constraints :] for p in pieces]
        self._unread = np.flatnonzero(~np.all([own[:fields].any(axis=1) for own in data], axis=0))

    def values(self, terms: Array, points: Array) -> Array:
        out, unread = np.empty((len(terms), len(points))), np.isin(terms[:, 0], self._unread)
        out[~unread] = self._joined.values(terms[~unread], points)
        if unread.any():
            out[unread] = self._agreed.values(terms[unread], points)
        return out

    def variance(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        """The mean of the windows' variances, which bounds that of their mean."""
        shares = self.tiling.shares(points)
        each = distributed(
            [partial(self.pieces[k].variance, terms, coefficients[:, own], at) for k, own, at, _ in shares]
        )
        total = np.zeros((1 + self.pieces[0].rows.jacobian.shape[1], len(points)))
        for (_, own, _, weights), found in zip(shares, each, strict=True):
            total[:, own] += weights * np.vstack(found)
        return total[0], total[1:]

    @cached_property
    def _agreed(self) -> Joined:
        from scipy import sparse
        from scipy.sparse.linalg import spsolve

        # For each window, blocks of: a point, a field, a sign, and the index of that difference.
        blocks: list[list[Array]] = [[] for _ in self.pieces]
        count = 0
        for first, second, points in self.tiling.seams():
            for field in self._unread:
                for k, sign in ((first, 1), (second, -1)):
                    labels = np.broadcast_arrays(field, sign, count + np.arange(len(points)))
                    blocks[k].append(np.column_stack([self.tiling.beside(k, points), *labels]))
                count += len(points)
        if not count:
            return self._joined
        tables, terms = [np.vstack(own) for own in blocks], self.spec.terms
        sides = [(terms, (np.arange(len(terms))[:, None] == t[:, -3]) * t[:, -2], t[:, :-3]) for t in tables]
        pairs, places = list(zip(self.pieces, sides, strict=True)), [t[:, -1].astype(int) for t in tables]
        means, covariances = zip(*distributed([partial(p.at_seams, side) for p, side in pairs]), strict=True)
        index = np.concatenate(places)
        gather = sparse.csr_array((np.ones(len(index)), (index, np.arange(len(index)))))
        total = gather @ sparse.block_diag(covariances, "csr") @ gather.T
        total = total + sparse.diags(_SEAM_NUGGET * total.diagonal())
        forces = -spsolve(total.tocsc(), gather @ np.concatenate(means))
        pulls = [partial(p.pulled, side, forces[own]) for (p, side), own in zip(pairs, places, strict=True)]
        return Joined(self.tiling, dict(enumerate(distributed(pulls))))
