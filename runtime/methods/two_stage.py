"""The two-stage method: a plain Gaussian-process fit, then least squares on its derivatives."""

from dataclasses import replace
from functools import partial

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.runtime.gp.dense import Factor, KernelField
from pdekern.runtime.methods.first_stage import FirstStage, first_stage, unobserved_fields
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.least_squares import Quadratic, gauss_newton
from pdekern.runtime.numerics.points import spread_points, thinned
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.estimates import normal_findings
from pdekern.runtime.results.outcome import Findings

_EQUATION_POINTS, _CONDITION_POINTS = 1000, 20
_WIDER = 30.0  # times the fitted variance
_MISFIT = 25.0  # the mean square of the residuals, in units of the first stage's uncertainty

MAX_SITES = 4000  # distinct sites, over all series

Sample = tuple[int, Array, Array]  # a relation, points, and the values of the terms there


def fit(study: Study, options: Options) -> Findings:
    _refuse_unsuited(problem := study.first)
    options.progress("fitting the data alone")
    first = first_stage(study, problem, np.random.default_rng(options.seed), MAX_SITES)
    options.progress("fitting the equation to its derivatives")
    second = _SecondStage(problem, replace(first, field=_undersmoothed(first.field)), options.collocation)
    local, converged = gauss_newton(second, 50, 1e-3)
    if not converged:
        reached = study.parameters.describe(second.params)
        raise FitError(f"least squares on the equation did not converge, and reached {reached}.")
    message = (
        f"the model's residuals are {np.sqrt(second.excess):.0f} times what the uncertainty in the "
        "derivatives explains. The intervals are widened to allow for it. A term may be missing."
    )
    params, misfit = second.params + local.best_step, message if second.excess > _MISFIT else None
    return normal_findings(study, "two-stage", params, local, second.field, first.noise, misfit=misfit)


def _undersmoothed(field: KernelField) -> KernelField:
    """The prior that best fits the values flattens their derivatives, and no interval shows that bias.

    A wider one trades it for scatter, which an interval does show.
    """
    factor = field.factor
    hyper = factor.hyper.reshape(len(field.means), -1).copy()
    hyper[:, 0] *= _WIDER
    wider = Factor(factor.spec, factor.rows, hyper.ravel(), factor.nugget, factor.noise)
    return KernelField(wider, field.means, np.zeros(0))


class _SecondStage:
    """Solves the normal equations, and judges them by their covariance under the first stage's posterior.

    Each residual is weighted by its own variance, which frees the sum from units and discounts the edges.
    """

    def __init__(self, problem: Problem, stage: FirstStage, collocation: int | Array | None) -> None:
        self.problem, self.field, self.params, self.excess = problem, stage.field, stage.params, 1.0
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
                    f"'{problem.spec.relations[index].name}' is not finite at the first stage's field. "
                    "Check it for a division by zero, or a root or logarithm of a negative value."
                )
            self.samples.append((index, points[finite], values[:, finite]))
        self.variances = [self._variance(points) for _, points, _ in self.samples]

    def linearise(self) -> Quadratic:
        problem, scales = self.problem, np.full(len(self.params), np.inf)
        residuals, jacobians, by_terms, shared = [], [], [], np.zeros(len(self.params))
        for sample, among_terms in zip(self.samples, self.variances, strict=True):
            relation = problem.monic(*sample, self.params)
            variance = np.einsum("ai,abi,bi->i", relation.by_terms, among_terms, relation.by_terms)
            weights = 1 / np.sqrt(np.where(variance > 0, variance, np.inf))
            scales = np.minimum(scales, relation.scales(sample[2], problem.slight_terms))
            residuals.append(weights * relation.value)
            jacobians.append(weights * relation.by_params)
            by_terms.append(weights * relation.by_terms)
            shared += self._shared_error(sample, among_terms)
        residual, jacobian = np.concatenate(residuals), np.hstack(jacobians).T
        self.excess = max(float(np.mean(residual**2)), 1.0)
        # Only the part of the residuals that lies along the Jacobian's columns moves the estimates.
        along, triangle = np.linalg.qr(jacobian)
        norms = np.maximum(np.linalg.norm(triangle, axis=0), 1e-300)
        bias = np.linalg.lstsq((triangle / norms).T, shared / norms, rcond=1e-6)[0]
        covariance = self.excess * self._covariance(np.hstack(by_terms), along) + np.outer(bias, bias)
        whitener = np.linalg.inv(np.linalg.cholesky(covariance))
        return problem.parameters.quadratic(
            self.params, whitener @ (residual @ along), whitener @ triangle, scales, 0.3
        )

    def advance(self, step: Array, length: float) -> bool:
        params = self.params + step
        finite = all(
            np.isfinite(self.problem.relation(*sample, params).value).all() for sample in self.samples
        )
        self.params = params if finite else self.params
        return finite

    def _variance(self, points: Array) -> Array:
        """The (terms, terms, points) covariance of the derivatives at each point, given the data."""
        factor, terms = self.field.factor, self.problem.terms
        covariance = partial(factor.spec.covariance, hyper=factor.hyper)
        side = (terms, np.eye(len(terms)), np.zeros((len(terms), points.shape[1])))
        white = np.array(
            [factor.whiten(covariance((term[None], 1.0, points), factor.side).T) for term in terms]
        )
        return covariance(side, side)[..., None] * (1 + 1e-13) - np.einsum("aji,bji->abi", white, white)

    def _shared_error(self, sample: Sample, among_terms: Array) -> Array:
        """Each regressor's covariance with the residual. The same errors are in both, which is a bias."""
        index, points, values = sample
        by_terms = self.problem.relation(index, points, values, self.params).by_terms
        mixed = self.problem.mixed(index, points, values, self.params)
        with_residual = np.einsum("abi,bi->ai", among_terms, by_terms)
        variance = np.sum(by_terms * with_residual, axis=0)
        return np.einsum("kai,ai->k", mixed, with_residual / np.where(variance > 0, variance, np.inf))

    def _covariance(self, by_terms: Array, sums: Array) -> Array:
        """Of weighted sums of the residuals, given the data."""
        factor = self.field.factor
        side = (self.problem.terms, by_terms, np.vstack([points for _, points, _ in self.samples]))
        prior, cross = (
            sums.T @ factor.spec.covariance(side, other, factor.hyper) for other in (side, factor.side)
        )
        prior, white = prior @ sums, factor.whiten(cross.T)
        return prior - white.T @ white + np.diag(1e-12 * prior.diagonal() + 1e-6)


def _refuse_unsuited(problem: Problem) -> None:
    for field in unobserved_fields(problem):
        raise DataError(
            f"the method 'two-stage' needs readings of every field, and '{problem.spec.fields[field]}' is "
            "unobserved. Add its column, or use method='pigpi'."
        )
    for observed in problem.observed:
        if observed.name in problem.spec.lets:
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
