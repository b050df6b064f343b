"""The conditioned method on dense covariance matrices, with the equation imposed at collocation points."""

from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import lapack

from pdekern.errors import FitError
from pdekern.runtime.gauss_newton import Local, Probe, Solution, settle
from pdekern.runtime.kernel_algebra import KernelField, Rows
from pdekern.runtime.kernel_evidence import LEAST_SLACK, Design, Evidence, Trial
from pdekern.runtime.measurements import Array
from pdekern.runtime.observed import subset
from pdekern.runtime.problem import Linearised, Problem
from pdekern.runtime.shapes import places_of
from pdekern.runtime.starts import guess_parameters

FEW_READINGS = 60
_SCOUTED = 130  # sites of each series, in a first plain fit that starts a larger one
MAX_COLLOCATION = 2500  # rows of the equations, and as many again of the conditions

Places = list[tuple[int, Array]]  # a relation, and the points where it is imposed


class KernelSolver:
    """With no places it is a plain Gaussian-process fit."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.means, self.evidence = problem.scales[:, 0], Evidence(problem, problem.scales[:, 1])
        self.hyper = self.evidence.scaled(1, 0.25, 0.1, LEAST_SLACK)
        self.params = guess_parameters(problem, np.random.default_rng(0), wildness=0)
        self.places: Places = []
        self.field: KernelField
        self.trial: Trial
        self.plain_noise = np.full(len(problem.observed), np.inf)  # see Solution
        self.tolerance = 0.2
        self._radius = 1.0

    @property
    def lengths(self) -> Array:
        """The shortest over the fields, along each coordinate."""
        return np.exp(self.hyper[self.evidence.lengths]).min(axis=0)

    @property
    def noise(self) -> Array:
        return np.exp(self.hyper[self.evidence.noise] / 2)

    def fit_plain(self, steps: int = 25) -> None:
        design, evidence, radius = self._design()[0], self.evidence, 1.0
        guesses = [evidence.scaled(1, length, 0.1, LEAST_SLACK) for length in (0.03, 0.1, 0.3, 1.0)]
        if len(design.counts) >= 3 * _SCOUTED * len(
            self.problem.observed
        ):  # most steps are then taken cheaply
            scout = KernelSolver(
                self.problem.with_series([subset(o, _SCOUTED) for o in self.problem.observed])
            )
            scout.fit_plain()
            guesses.append(scout.hyper.clip(evidence.lower, evidence.upper))
        self.trial = min((evidence.trial(design, guess) for guess in guesses), key=lambda trial: trial.cost)
        for _ in range(steps):
            before = self.trial.cost
            self.trial, radius = evidence.improve(design, self.trial, radius, self.tolerance)
            if before - self.trial.cost < self.tolerance:
                break
        self.hyper = self.trial.hyper
        self.advance(0 * self.params, 1.0)

    def converge(self, iterations: int, tolerance: float) -> tuple[Local, bool]:
        self.tolerance, self._radius = tolerance, 1.0
        return settle(self, iterations, tolerance)

    def linearise(self) -> Local:
        design, reach = self._design()
        room, sparse = design.room, self.problem.readings <= FEW_READINGS and np.isfinite(reach).any()
        if sparse:
            design = replace(design, room=(0 * self.params, 0 * self.params))
        first, self.reach = self.evidence.trial(design, self.hyper), reach
        self.trial, self._radius = self.evidence.improve(design, first, self._radius, self.tolerance)
        self.hyper = self.trial.hyper
        white = self.trial.factor.whitened[design.rows.constraints :]
        residual, slopes = white[:, 0], -white[:, 1:]
        if sparse:  # the log-determinant then counts as much as the residuals, and must steer the step too
            units = np.where(np.isfinite(reach), reach, 0.0)
            lacking = self._gradient(1e-3 * units) * units - residual @ (slopes * units)
            residual = residual + np.linalg.lstsq((slopes * units).T, lacking, rcond=1e-4)[0]
        return Local(residual, slopes, reach, room, first.cost - self.trial.cost)

    def _gradient(self, steps: Array) -> Array:
        """Of minus the log evidence, by the parameters, with the hyperparameters and the
        linearisation held.
        """
        first, other, gradient = self.trial.factor.rows.constraints, copy(self), np.zeros(len(steps))
        here = self.trial.factor.surprise(first, 0 * steps)
        for k in np.flatnonzero(steps):
            other.params = self.params + steps * (np.arange(len(steps)) == k)
            factor = self.evidence.trial(other._design()[0], self.hyper).factor
            gradient[k] = (factor.surprise(first, 0 * steps) - here) / steps[k]
        return gradient

    def advance(self, step: Array, caution: float) -> bool:
        self.params = self.params + step
        self.field = KernelField(self.trial.factor, self.means, step)
        return True

    def impose(self, places: Places, slack: float | None = None) -> None:
        """Collocate here, and let the lengths shrink no further than these points can follow."""
        evidence, self.places = self.evidence, places
        evidence.lower[evidence.lengths] = self.hyper[evidence.lengths] + np.log(0.6)
        # Holding the model much closer than the noise costs points and gains nothing.
        noise = np.min(self.noise / evidence.sizes) ** 2
        # Slack is a part of the prior's variance, which for a smooth field is far above the field's own.
        excess = np.max(np.exp(self.hyper[evidence.lengths[:, 0] - 1]) / self.problem.scales[:, 1] ** 2)
        least = np.log(
            np.maximum([slack or 1e-4 * noise, slack or 0.1 * noise / max(excess, 1)], LEAST_SLACK).clip(
                max=0.01
            )
        )
        evidence.lower[-2:], evidence.upper[-2] = least, least[0]
        self.hyper = self.hyper.clip(evidence.lower, evidence.upper)

    def collocation(self, density: float, skip: int = 0, most: int = MAX_COLLOCATION) -> Places:
        """Points for each relation, in proportion to the number of kernel lengths in its region."""
        problem, wanted = self.problem, {}
        for index in problem.constraints:
            widths = np.ptp(problem.region(index), axis=0)
            along = (3 * widths / self.lengths + 7)[widths > 0]
            if problem.module.RELATIONS[index]["edge"] is not None:
                along = np.sort(along)[1:] * 3 ** (
                    1 / max(len(along) - 1, 1)
                )  # an edge goes all the way round
            # With more coordinates, points serve several directions at once.
            wanted[index] = density * np.prod(along) * (2.0, 2.0, 1.0, 0.4, 0.1)[len(along)]
        places = []
        for index, count in wanted.items():
            kind = sum(n for i, n in wanted.items() if problem.is_equation(i) == problem.is_equation(index))
            count = int(np.ceil(count * min(1.0, most / kind)))
            places.append((index, places_of(problem, index, count, skip, crowding=0.5)))
        return places

    def fresh_residual(self) -> tuple[float, int]:
        """The worst relation's residual at new points, relative to its terms, and which relation it is."""
        problem, worst = self.problem, []
        inside = self.field.values(problem.terms, places_of(problem, problem.constraints[0], 200))
        typical = np.sqrt(np.mean((inside - self._prior_values()) ** 2, axis=1))
        for index, points in self.collocation(0.2, skip=10 * MAX_COLLOCATION):
            values = self.field.values(problem.terms, points)
            relation = problem.relation(index, points, values, self.params)
            size = np.linalg.norm(typical @ np.abs(relation.by_terms)) or 1.0
            worst.append((float(np.linalg.norm(relation.value) / size), index))
        return max(worst)

    def fitted(self) -> float:
        """The degrees of freedom that the field takes from the data."""
        factor = self.trial.factor
        first = factor.rows.constraints
        inverse = lapack.dtrtri(factor.lower[first:, first:].T)[0].T
        return float(len(inverse) - factor.noise[first:] @ (inverse**2).sum(axis=0))

    def solution(self, local: Local, shift: Array) -> Solution:
        factor = self.trial.factor
        first, white = factor.rows.constraints, np.zeros_like(factor.whitened[:, 1:])
        white[first:] = local.slopes
        residuals = factor.noise[first:] * self.field.weights[first:]
        gain = -factor.unwhiten(white)[first:]
        return Solution(
            "kernel",
            self.params,
            local,
            gain,
            residuals,
            self.noise,
            self.fitted(),
            shift,
            self.field,
            self.probe,
            self.phantom,
            0.01,
            plain_noise=self.plain_noise,
            resume=partial(self.resumed, shift),
        )

    def resumed(self, shift: Array, problem: Problem, params: Array) -> Solution:
        other, noise = self._moved(params), self.evidence.noise
        other.problem, other.evidence = problem, Evidence(problem, self.problem.scales[:, 1])
        for new, old in (
            (other.evidence.lower, self.evidence.lower),
            (other.evidence.upper, self.evidence.upper),
        ):
            new[: noise.start], new[noise.stop :] = old[: noise.start], old[noise.stop :]
        other.hyper = self.hyper.clip(other.evidence.lower, other.evidence.upper)
        return other.solution(other.converge(25, 0.05)[0], shift)

    def phantom(self, noise: Array) -> Array:
        factor, other = self.trial.factor, copy(self)
        first, slopes, total = (
            factor.rows.constraints,
            self._design()[0].rows.slopes,
            np.zeros(2 * self.params.shape),
        )
        for draw in noise.T:
            other.field = copy(self.field)
            other.field.weights = self.field.weights + factor.unwhiten(
                factor.whiten(np.r_[np.zeros(first), draw])
            )
            white = factor.whiten(other._design()[0].rows.slopes - slopes)[first:]
            total += white.T @ white
        return total / noise.shape[1]

    def probe(self, params: Array) -> Probe | None:
        other = self._moved(params)
        with suppress(FitError):
            for _ in range(1 if self.problem.linear else 2):
                design, reach = other._design()
                other.trial = self.evidence.trial(design, self.hyper)
                other.advance(0 * params, 1.0)
            if (
                self.problem.readings <= FEW_READINGS
            ):  # so few let the lengths trade off against the parameters
                return other._retuned_probe(design, reach)
            factor, first = other.trial.factor, design.rows.constraints
            local = Local(factor.whitened[first:, 0], -factor.whitened[first:, 1:], reach, design.room, 0.0)
            return Probe(factor.surprise(first, 0 * params), local, other.field)
        return None

    def _retuned_probe(self, design: Design, reach: Array) -> Probe:
        held, radius = replace(design, room=(0 * self.params, 0 * self.params)), 1.0
        self.trial = self.evidence.trial(held, self.hyper)
        for _ in range(6):
            self.trial, radius = self.evidence.improve(held, self.trial, radius, 0.05)
        self.advance(0 * self.params, 1.0)
        white = self.trial.factor.whitened[design.rows.constraints :]
        return Probe(self.trial.cost, Local(white[:, 0], -white[:, 1:], reach, design.room, 0.0), self.field)

    def _moved(self, params: Array) -> "KernelSolver":
        other, step = copy(self), params - self.params
        if np.all(np.abs(step) < self.reach):  # further off, the tangent is no guide
            other.advance(step, 1.0)
        other.params = params
        return other

    def _prior_values(self) -> Array:
        terms = self.problem.terms
        return (self.means[terms[:, 0]] * ~terms[:, 1:].any(axis=1))[:, None]

    def _design(self) -> tuple[Design, Array]:
        problem, prior, series = self.problem, self._prior_values(), len(self.problem.observed)
        parts: list[tuple[Array, Array, Linearised, int, Array]] = []
        reach = np.full(len(self.params), np.inf)
        for index, points in self.places:
            values = self.field.values(problem.terms, points)
            relation = problem.monic(index, points, values, self.params)
            reach = np.minimum(reach, relation.reach(values, problem.slight_terms))
            parts.append(
                (points, values, relation, series + (not problem.is_equation(index)), np.ones(len(points)))
            )
        constraints = sum(len(points) for _, points in self.places)
        for source, observed in enumerate(problem.observed):
            if observed.name in problem.lets and not self.places:
                continue  # a plain fit has no parameters to read a `let` with
            points, plain = observed.points, observed.name not in problem.lets and not observed.logged
            values = np.tile(prior, len(points)) if plain else self.field.values(problem.terms, points)
            quantity = problem.measured(observed, points, values, self.params)
            parts.append(
                (
                    points,
                    values,
                    replace(quantity, value=quantity.value - observed.values),
                    source,
                    observed.counts,
                )
            )
        rows = Rows(
            np.vstack([points for points, *_ in parts]),
            np.hstack([row.by_terms for _, _, row, *_ in parts]),
            np.concatenate(
                [np.sum(row.by_terms * (values - prior), axis=0) - row.value for _, values, row, *_ in parts]
            ),
            np.hstack([row.by_params for _, _, row, *_ in parts]).T,
            constraints,
        )
        if not np.isfinite(rows.target).all():
            raise FitError(_not_finite(problem, rows))
        sources = np.concatenate([np.full(len(points), source) for points, *_, source, _ in parts])
        room = (
            np.maximum(-0.3 * reach, problem.lower - self.params),
            np.minimum(0.3 * reach, problem.upper - self.params),
        )
        counts = np.concatenate([counts for *_, counts in parts])
        return Design(rows, int(np.sum(sources == series)), sources, counts, room), reach


def _not_finite(problem: Problem, rows: Rows) -> str:
    point = rows.points[np.flatnonzero(~np.isfinite(rows.target))[0]]
    place = ", ".join(
        f"{name} = {value:.4g}" for name, value in zip(problem.module.COORDINATES, point, strict=True)
    )
    return (
        f"the model is not finite at {place}. Check it for a division by zero, or a root or logarithm of a "
        "negative value."
    )
