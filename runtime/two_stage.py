"""The two-stage method: a plain Gaussian-process fit, then least squares on its derivatives."""

from dataclasses import replace
from functools import partial

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.runtime.diagnosis import conclude
from pdekern.runtime.gauss_newton import Local, Solution, settle
from pdekern.runtime.kernel_algebra import Factor, KernelField
from pdekern.runtime.measurements import Array
from pdekern.runtime.options import Options
from pdekern.runtime.outcome import Notice, Outcome
from pdekern.runtime.plain_fit import PlainFit, plain_fit, refuse_unsuited
from pdekern.runtime.points import spread_points, thinned
from pdekern.runtime.problem import Problem
from pdekern.runtime.unobserved import unobserved_fields

_EQUATION_POINTS, _CONDITION_POINTS = 1000, 20
_WIDER = 30.0  # times the fitted variance
_MISFIT = 25.0  # the mean square of the residuals, in units of the first stage's doubt

MAX_SITES = 4000  # distinct sites, over all series

Sample = tuple[int, Array, Array]  # a relation, points, and the values of the terms there


def fit(problem: Problem, options: Options) -> Outcome:
    _refuse_unsuited(problem)
    options.progress("fitting the data alone")
    plain = plain_fit(problem, np.random.default_rng(options.seed), MAX_SITES)
    plain = replace(plain, field=_undersmoothed(plain.field))
    options.progress("fitting the equation to its derivatives")
    stage = _SecondStage(problem, plain, options.collocation)
    local, converged = settle(stage, 50, 1e-3)
    if not converged:
        raise FitError("least squares on the equation did not settle. Give starts, as in 'param k = 0.5'.")
    sites, count = sum(len(observed.points) for observed in problem.observed), len(stage.params)
    solution = Solution(
        solver="kernel",
        params=stage.params,
        local=local,
        gain=np.zeros((sites, count)),
        residuals=np.zeros(sites),  # the data's residuals say nothing of the equation
        noise=plain.noise,
        fitted=0.0,
        shift=np.zeros(count),
        field=plain.field,
        probe=lambda params: None,
        phantom=lambda noise: np.zeros((count, count)),
        trusted=np.inf,
    )
    outcome = conclude(problem, solution, "two-stage")
    if stage.excess > _MISFIT:
        message = (
            f"the model's residuals are {np.sqrt(stage.excess):.0f} times what the doubt in the derivatives "
            "explains. The intervals are widened to allow for it. A term may be missing."
        )
        outcome = replace(outcome, warnings=(*outcome.warnings, Notice("misfit", message)))
    return outcome


def _undersmoothed(field: KernelField) -> KernelField:
    """The prior that best fits the values flattens their derivatives, and no interval shows that bias.

    A wider one trades it for scatter, which an interval does show.
    """
    factor = field.factor
    hyper = factor.hyper.reshape(len(field.means), -1).copy()
    hyper[:, 0] *= _WIDER
    wider = Factor(factor.module, factor.rows, hyper.ravel(), factor.slack, factor.noise)
    return KernelField(wider, field.means, np.zeros(factor.rows.slopes.shape[1]))


class _SecondStage:
    """Solves the normal equations, and judges them by their covariance under the first stage's posterior.

    Each residual is weighted by its own doubt, which frees the sum from units and discounts the edges.
    """

    def __init__(self, problem: Problem, plain: PlainFit, collocation: int | Array | None) -> None:
        self.problem, self.field, self.params, self.excess = problem, plain.field, plain.params, 1.0
        if collocation is None:
            sites = np.unique(np.vstack([observed.points for observed in problem.observed]), axis=0)
            collocation = sites[thinned(len(sites), _EQUATION_POINTS)]
        elif isinstance(collocation, int):
            collocation = spread_points(problem.box, collocation)
        self.samples = []
        for index in problem.constraints:
            points = (
                collocation
                if problem.is_equation(index)
                else spread_points(problem.region(index), _CONDITION_POINTS)
            )
            values = self.field.values(problem.terms, points)
            finite = np.isfinite(
                problem.relation(index, points, values, self.params).value
            )  # not so at r = 0
            if not finite.any():
                raise FitError(
                    f"'{problem.module.RELATIONS[index]['name']}' is not finite at the first stage's field. "
                    "Check it for a division by zero, or a root or logarithm of a negative value."
                )
            self.samples.append((index, points[finite], values[:, finite]))
        self.doubts = [self._doubt(points) for _, points, _ in self.samples]

    def linearise(self) -> Local:
        problem, reach = self.problem, np.full(len(self.params), np.inf)
        residuals, slopes, by_terms, shared = [], [], [], np.zeros(len(self.params))
        for sample, doubt in zip(self.samples, self.doubts, strict=True):
            relation = problem.monic(*sample, self.params)
            variance = np.einsum("ai,abi,bi->i", relation.by_terms, doubt, relation.by_terms)
            weights = 1 / np.sqrt(np.where(variance > 0, variance, np.inf))
            reach = np.minimum(reach, relation.reach(sample[2], problem.slight_terms))
            residuals.append(weights * relation.value)
            slopes.append(weights * relation.by_params)
            by_terms.append(weights * relation.by_terms)
            shared += self._shared_error(sample, doubt)
        residual, jacobian = np.concatenate(residuals), np.hstack(slopes).T
        self.excess = max(float(np.mean(residual**2)), 1.0)
        # Only the part of the residuals that lies along the Jacobian's columns moves the estimates.
        along, triangle = np.linalg.qr(jacobian)
        norms = np.maximum(np.linalg.norm(triangle, axis=0), 1e-300)
        bias = np.linalg.lstsq((triangle / norms).T, shared / norms, rcond=1e-6)[0]
        covariance = self.excess * self._covariance(np.hstack(by_terms), along) + np.outer(bias, bias)
        whitener = np.linalg.inv(np.linalg.cholesky(covariance))
        room = (
            np.maximum(-0.3 * reach, problem.lower - self.params),
            np.minimum(0.3 * reach, problem.upper - self.params),
        )
        return Local(whitener @ (residual @ along), whitener @ triangle, reach, room, 0.0)

    def advance(self, step: Array, caution: float) -> bool:
        params = self.params + step
        finite = all(
            np.isfinite(self.problem.relation(*sample, params).value).all() for sample in self.samples
        )
        self.params = params if finite else self.params
        return finite

    def _doubt(self, points: Array) -> Array:
        """The (terms, terms, points) covariance of the derivatives at each point, given the data."""
        factor, terms = self.field.factor, self.problem.terms
        covariance = partial(factor.module.sum_covariance, hyper=factor.hyper, threads=False)
        side = (terms, np.eye(len(terms)), np.zeros((len(terms), points.shape[1])))
        white = np.array(
            [factor.whiten(covariance((term[None], 1.0, points), factor.side).T) for term in terms]
        )
        return covariance(side, side)[..., None] * (1 + 1e-13) - np.einsum("aji,bji->abi", white, white)

    def _shared_error(self, sample: Sample, doubt: Array) -> Array:
        """Each regressor's covariance with the residual. The same errors are in both, which is a bias."""
        index, points, values = sample
        by_terms = self.problem.relation(index, points, values, self.params).by_terms
        with np.errstate(all="ignore"):
            mixed = self.problem.module.residual_mixed(index, points, values, self.params)
        with_residual = np.einsum("abi,bi->ai", doubt, by_terms)
        variance = np.sum(by_terms * with_residual, axis=0)
        return np.einsum("kai,ai->k", mixed, with_residual / np.where(variance > 0, variance, np.inf))

    def _covariance(self, by_terms: Array, sums: Array) -> Array:
        """Of weighted sums of the residuals, given the data."""
        factor = self.field.factor
        side = (self.problem.terms, by_terms, np.vstack([points for _, points, _ in self.samples]))
        prior, cross = (
            sums.T @ factor.module.sum_covariance(side, other, factor.hyper, threads=False)
            for other in (side, factor.side)
        )
        prior, white = prior @ sums, factor.whiten(cross.T)
        return prior - white.T @ white + np.diag(1e-12 * prior.diagonal() + 1e-6)


def _refuse_unsuited(problem: Problem) -> None:
    refuse_unsuited(problem, "two-stage")
    for field in unobserved_fields(problem):
        raise DataError(
            f"the method 'two-stage' needs readings of every field, and '{problem.module.FIELDS[field]}' is "
            "unobserved. Add its column, or use method='pigpi'."
        )
    for observed in problem.observed:
        if observed.name in problem.lets:
            raise DataError(
                f"the method 'two-stage' cannot use readings of the 'let' {observed.name}. "
                "Drop that column, or use method='pigpi'."
            )
    sites = sum(len(observed.points) for observed in problem.observed)
    if sites > MAX_SITES:
        raise DataError(
            f"the table has {sites} distinct sites, and 'two-stage' takes at most {MAX_SITES}. "
            "Average neighbouring readings, or take a subset."
        )
