"""Conditioning the coefficients of unknown functions on linear rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import blas, block_diag, cholesky, qr, solve_triangular

from pdekern.runtime.gp.prior import FunctionPrior
from pdekern.runtime.numerics.arrays import Array, slices
from pdekern.runtime.numerics.scoring import score
from pdekern.runtime.numerics.steps import compressed

_STEP_SCORE = 10.0  # the squared score of a step, from which a locally rough prior is tried
_LOCAL_GAIN = 5.0  # the log evidence that it must add
_LOCAL_GAIN_EACH = 0.15  # and more for each degree of freedom, since each can be flattered
_LOCAL_PASSES = 12
_SQUARED = 1e10  # prior over noise variance, past which forming their sum would round the noise away


class LinearPosterior:
    """Of c, where design @ c + columns @ (step, 1) is noise with an sd for each row, and c has these priors.

    `white` is the columns times a root of the inverse covariance, with c integrated out.
    """

    def __init__(
        self, design: Array, columns: Array, sd: Array, priors: Sequence[FunctionPrior], hyper: Array
    ):
        self.design, self.columns, self.sd, self.priors, self.hyper = design, columns, sd, priors, hyper
        self._hypers = [hyper[own] for own in slices(prior.count for prior in priors)]
        self._own = slices(prior.size for prior in priors)
        if not priors:
            self.white, self.log_det = columns / sd[:, None], float(np.log(sd).sum())
            return
        roots = [np.linalg.cholesky(p.covariance(h)) for p, h in zip(priors, self._hypers, strict=True)]
        self._root = roots[0] if len(roots) == 1 else block_diag(*roots)
        self._seen = _times_lower(design, self._root)
        self._squared = np.max(np.einsum("ij,ij->i", self._seen, self._seen) / sd**2) < _SQUARED
        if self._squared:
            covariance = self._seen @ self._seen.T
            covariance[np.diag_indices_from(covariance)] += sd**2
            self._lower = cholesky(covariance, lower=True, check_finite=False)
        else:
            upper = qr(np.vstack([self._seen.T, np.diag(sd)]), mode="r", check_finite=False)[0][: len(sd)]
            self._lower = upper.T * np.sign(upper.diagonal())
        self.white, self.log_det = self.whiten(columns), float(np.log(self._lower.diagonal()).sum())

    def whiten(self, columns: Array, transposed: bool = False) -> Array:
        if not self.priors:
            return columns / self.sd[:, None]
        return solve_triangular(self._lower, columns, int(transposed), lower=True, check_finite=False)

    def unwhitened(self, columns: Array) -> Array:
        return self._lower @ columns

    @cached_property
    def means(self) -> Array:
        """The mean of c is this times (step, 1)."""
        if not self.priors:
            return np.zeros((0, self.columns.shape[1]))
        return -self._root @ (self._seen.T @ self.whiten(self.white, transposed=True))

    @cached_property
    def root(self) -> Array:
        """A square root of the covariance of c, at a known step."""
        if not self.priors:
            return np.zeros((0, 0))
        if self._squared:  # Andrews' update of a square root, whose cost follows the rows
            shifted = solve_triangular(
                self._lower + np.diag(self.sd), self._seen, lower=True, check_finite=False
            )
            return self._root - self._gain @ shifted
        upper = qr(
            np.vstack([self._seen / self.sd[:, None], np.eye(len(self._root))]), mode="r", check_finite=False
        )[0]
        return solve_triangular(upper[: len(self._root)], self._root.T, trans="T", check_finite=False).T

    @cached_property
    def _gain(self) -> Array:
        """The covariance of c with the whitened rows."""
        return _times_lower(self.whiten(self._seen), self._root, transposed=True).T

    def prior_cost(self, coefficients: Array) -> float:
        if not self.priors:
            return 0.0
        return 0.5 * float(
            np.sum(solve_triangular(self._root, coefficients, lower=True, check_finite=False) ** 2)
        )

    def derivatives(self, directions: Array, groups: Array) -> tuple[Array, Array, Array]:
        """As a `Marginal`'s: by the log sd of each of the (groups, rows) `groups`, then by `hyper`."""
        if self.priors:
            whitener = self.whiten(np.eye(len(self.sd)))
            weights, diagonal = whitener.T @ (self.white @ directions), np.sum(whitener**2, axis=0)
        else:
            weights, diagonal = self.white @ directions / self.sd[:, None], self.sd**-2.0
        variances = groups * self.sd**2
        gradient = list(variances @ (diagonal - np.sum(weights**2, axis=1)))
        changes = list(2 * variances * weights[:, 0])
        for prior, hyper, own in zip(self.priors, self._hypers, self._own, strict=False):
            if prior.count:
                design = prior.at_nodes(self.design[:, own], hyper)
                seen, pulled = whitener @ design, design.T @ weights
                traces, products = prior.rates(hyper, seen.T @ seen - pulled @ pulled.T, pulled[:, 0])
                gradient += list(0.5 * traces)
                changes += list(products @ design.T)
        vectors = self.whiten(np.reshape(changes, (-1, len(self.sd))).T)
        return np.array(gradient), vectors, variances @ weights[:, 0] ** 2

    def adapted(self) -> tuple[list[FunctionPrior], Array] | None:
        """Priors and hyperparameters that follow sharp features, or None if these need no change.

        The random walks' local variances are raised where the evidence asks for it, and nodes are added where
        the readings fix most of what the present ones can hold.
        """
        if not any(prior.count for prior in self.priors):
            return None
        rows = np.column_stack([self.design, self.columns]) / self.sd[:, None]
        size, flat = self.design.shape[1], rows[:, self.design.shape[1] : -1]
        flat = flat / np.maximum(np.linalg.norm(flat, axis=0), 1e-300)
        rows = np.column_stack([rows[:, :size], rows[:, -1]])
        rows = compressed(rows - flat @ np.linalg.lstsq(flat, rows, rcond=1e-6)[0])
        before = best = _Alone(rows, self.priors, self.hyper)
        local = any(prior.is_local for prior in self.priors)
        if local or max(p.step_scores(*before.statistics(own)).max() for p, own in before.each) > _STEP_SCORE:
            tuned = before.tuned(4)  # the gain must be the walk's own
            after = tuned.with_local_variances()
            needed = 2.0 if local else flattery(before.leverage.sum())
            best = after if after.objective < tuned.objective - needed else before
        priors = [prior.refined(best.leverage[own]) for prior, own in best.each]
        return None if all(a is b for a, b in zip(priors, self.priors, strict=True)) else (priors, best.hyper)


def flattery(freedom: float) -> float:
    """The log evidence that local variances may gain by chance, in a fit of so many degrees of freedom."""
    return _LOCAL_GAIN + _LOCAL_GAIN_EACH * freedom


def _times_lower(rows: Array, lower: Array, transposed: bool = False) -> Array:
    return blas.dtrmm(1.0, lower.T, rows.T, lower=False, trans_a=transposed).T


class _Alone:
    """The evidence for some priors, where rows @ (c, 1) is standard normal."""

    def __init__(self, rows: Array, priors: Sequence[FunctionPrior], hyper: Array) -> None:
        self.rows, self.priors, self.hyper = rows, priors, hyper
        self.posterior = posterior = LinearPosterior(
            rows[:, :-1], rows[:, -1:], np.ones(len(rows)), priors, hyper
        )
        self.objective = 0.5 * float(np.sum(posterior.white**2)) + posterior.log_det
        self.each = list(zip(priors, posterior._own, strict=True))

    def derivatives(self) -> tuple[Array, Array]:
        gradient, vectors, _ = self.posterior.derivatives(np.ones((1, 1)), np.zeros((0, len(self.rows))))
        return gradient, 0.5 * vectors.T @ vectors

    @cached_property
    def _white_design(self) -> Array:
        return self.posterior.whiten(self.rows[:, :-1])

    @cached_property
    def leverage(self) -> Array:
        """For each coefficient, the share of it that the rows fix."""
        return np.einsum("ji,ij->j", self.posterior._gain, self._white_design)

    def statistics(self, own: slice) -> tuple[Array, Array]:
        return self._white_design[:, own], self.posterior.white[:, 0]

    def tuned(self, steps: int) -> "_Alone":
        return score(
            partial(_Alone, self.rows, self.priors),
            self,
            FunctionPrior.hyperprior_of(self.priors),
            steps,
            0.1,
        )[0]

    def with_local_variances(self) -> "_Alone":
        current = self
        for _ in range(_LOCAL_PASSES):
            priors = [replace(p, traces=p.rewalked(*current.statistics(own))) for p, own in current.each]
            last, current = current, _Alone(self.rows, priors, current.hyper).tuned(1)
            if abs(last.objective - current.objective) < 0.2:
                break
        return current
