"""The linear Gaussian problem in the parameters and the free face values, and its evidence."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, cholesky, qr, solve_triangular

from pdekern.runtime.measurements import Array
from pdekern.runtime.problem import Problem
from pdekern.runtime.spline.faces import Faces

LEAST_NOISE = 1e-6  # of a series' spread


@dataclass(frozen=True)
class Response:
    """One series: reading - field = by_free @ (change in face values) + by_params @ step + noise."""

    residual: Array
    by_free: Array
    by_params: Array


class Inference:
    """The data, compressed by QR to a few rows for each unknown."""

    def __init__(self, problem: Problem, faces: Faces, responses: list[Response], free: Array) -> None:
        self.problem, self.faces, self.responses = problem, faces, responses
        blocks = []
        for observed, one in zip(problem.observed, responses, strict=True):
            columns = np.column_stack([one.by_free, one.by_params, one.residual + one.by_free @ free])
            blocks.append(
                qr(columns * np.sqrt(observed.counts)[:, None], mode="r", check_finite=False)[0][
                    : columns.shape[1]
                ]
            )
        self.series = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
        matrix = np.vstack(blocks)
        self.by_free, self.columns = matrix[:, : faces.size], matrix[:, faces.size :]
        self.readings = np.array([observed.counts.sum() for observed in problem.observed])
        self.scatter = np.array([observed.scatter for observed in problem.observed])
        # The least and the greatest noise of each series.
        self.limits = np.array([o.spread * np.array([LEAST_NOISE, 10]) for o in problem.observed])
        for limits, observed in zip(self.limits, problem.observed, strict=True):
            if observed.known is not None:
                limits[:] = max(observed.known, limits[0])

    def plain_noise(self, noise: Array) -> Array:
        """With nothing free: each series' own residual, after the best step."""
        matrix = self.columns / noise[self.series, None]
        left = np.bincount(self.series, (after_best_step(matrix) * noise[self.series]) ** 2) + self.scatter
        freedom = self.readings - (matrix.shape[1] - 1) * self.readings / self.readings.sum()
        return np.sqrt(left / np.maximum(freedom, 1)).clip(*self.limits.T)

    def tune(
        self, hyper: Array, noise: Array, bounds: Array, centre: Array, tolerance: float
    ) -> tuple[Array, Array, float]:
        """Climb the evidence. Returns the prior's hyperparameters, the noise, and the gain."""
        from scipy.optimize import minimize  # slow to import, and complete conditions need none

        # About one standard deviation each.
        units = np.r_[np.full(len(hyper), 0.3), 1 / np.sqrt(self.readings)]
        widths = np.r_[np.tile(np.r_[3.0, [1.5] * len(self.faces.counts)], len(self.faces.levels)), 6.0]
        costs = []

        def objective(scaled: Array) -> tuple[float, Array]:
            here = scaled * units
            cost, gradient = self.surprise(here[: len(hyper)], np.exp(here[len(hyper) :]))
            away = (here[: len(hyper)] - centre) / widths
            gradient[: len(hyper)] += away / widths
            costs.append(cost + 0.5 * away @ away)
            return costs[-1] - costs[0], gradient * units

        limits = np.vstack([bounds, np.log(self.limits)]) / units[:, None]
        start = (np.r_[hyper, np.log(noise)] / units).clip(*limits.T)
        options = {"gtol": np.sqrt(tolerance) / 2, "ftol": 1e-9, "maxfun": 25}
        found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=limits, options=options)
        best = found.x * units
        return best[: len(hyper)], np.exp(best[len(hyper) :]), -float(found.fun)

    def surprise(self, hyper: Array, noise: Array) -> tuple[float, Array]:
        """Minus the log evidence at the best step, with its gradient by `hyper` and by log noise."""
        posterior = Posterior(self, hyper, noise)
        white = after_best_step(posterior.white)
        rest = self.readings - np.bincount(self.series)
        whitener = solve_triangular(posterior.lower, np.eye(len(white)), lower=True, check_finite=False)
        weights, seen = whitener.T @ white, whitener @ self.by_free
        pulled = self.by_free.T @ weights
        by_hyper = 0.5 * np.tensordot(
            self.faces.covariance(hyper, gradient=True), seen.T @ seen - np.outer(pulled, pulled)
        )
        by_noise = (
            noise**2 * np.bincount(self.series, (whitener**2).sum(axis=0) - weights**2)
            + rest
            - self.scatter / noise**2
        )
        return posterior.surprise(white), np.r_[by_hyper, by_noise]


class Posterior:
    """The face values given the data, at known hyperparameters."""

    def __init__(self, inference: Inference, hyper: Array, noise: Array) -> None:
        self.inference, self.noise = inference, noise
        self.root = (
            cholesky(inference.faces.covariance(hyper), lower=True)
            if inference.faces.size
            else np.zeros((0, 0))
        )
        self._seen = inference.by_free @ self.root
        covariance = self._seen @ self._seen.T
        covariance[np.diag_indices_from(covariance)] += (
            noise[inference.series] ** 2 + 1e-14 * covariance.diagonal()
        )
        self.lower = cholesky(covariance, lower=True, check_finite=False)
        self.white = solve_triangular(
            self.lower, inference.columns, lower=True, check_finite=False
        )  # slopes, then target

    @cached_property
    def means(self) -> Array:
        """Face values are means[:, -1] - means[:, :-1] @ step."""
        return self.root @ (self._seen.T @ solve_triangular(self.lower, self.white, lower=True, trans="T"))

    @cached_property
    def spread(self) -> Array:
        """A square root of the face values' covariance."""
        seen = self._seen / self.noise[self.inference.series, None]
        upper = qr(np.vstack([seen, np.eye(len(self.root))]), mode="r")[0][: len(self.root)]
        return solve_triangular(upper, self.root.T, trans="T").T

    @cached_property
    def weights(self) -> Array:
        """The inverse variance of the noise at each site."""
        return np.concatenate(
            [o.counts / sd**2 for o, sd in zip(self.inference.problem.observed, self.noise, strict=True)]
        )

    @cached_property
    def by_free(self) -> Array:
        return np.vstack([one.by_free for one in self.inference.responses])

    def absorbed(self, changes: Array) -> Array:
        """How the face values would follow (sites, columns) changes in the data."""
        return self.spread @ (self.spread.T @ (self.by_free.T @ (self.weights[:, None] * changes)))

    def precision(self, changes: Array) -> Array:
        """The inverse covariance of the data, applied to (sites, columns)."""
        return self.weights[:, None] * (changes - self.by_free @ self.absorbed(changes))

    def surprise(self, white: Array) -> float:
        """Minus the log evidence, from the whitened residual."""
        data = self.inference
        rest = (data.readings - np.bincount(data.series)) @ np.log(
            self.noise
        ) + 0.5 * data.scatter @ self.noise**-2
        return float(0.5 * white @ white + np.log(self.lower.diagonal()).sum() + rest)

    def penalty(self, free: Array) -> float:
        return float(0.5 * free @ cho_solve((self.root, True), free)) if len(free) else 0.0


def after_best_step(matrix: Array) -> Array:
    """What is left of the last column after least squares on the others."""
    slopes = matrix[:, :-1] / np.maximum(np.linalg.norm(matrix[:, :-1], axis=0), 1e-300)
    return matrix[:, -1] - slopes @ np.linalg.lstsq(slopes, matrix[:, -1], rcond=1e-6)[0]
