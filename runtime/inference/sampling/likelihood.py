"""The likelihood about a peak, with each size of noise as one unknown."""

from dataclasses import replace
from functools import partial

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.inference.objective import FAILURES
from pdekern.runtime.inference.peak import Peak
from pdekern.runtime.inference.sampling.response import Group, ResponseSurface
from pdekern.runtime.inference.tuning import LEAST_NOISE
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.noise import NoiseModel, log_prior
from pdekern.runtime.problem.spec import Parameter
from pdekern.runtime.sampler.metric import Metric

_MOST_ERRORS = 20_000  # readings whose errors are emulated one by one
_DEEPEST = 300.0  # in log density: states further below the top are left out of that emulator
_WALL = 0.02  # the relative width of a noise parameter's bound, since an emulator needs a smooth function


class Likelihood:
    """With the field integrated out and its hyperparameters held. `keys` names the sizes that are not stated."""

    def __init__(self, peak: Peak) -> None:
        self.peak, study = peak, peak.study
        self._models = [noise for part in study.parts for noise in part.noises]
        self.keys = [key for key in study.keys if not peak.noises[key][0][0].stated]
        if not self.keys and not peak.count:
            raise DataError("the model has no parameter and no unknown noise, so there is nothing to sample.")
        self._places = [study.keys.index(key) for key in self.keys]
        self.sizes = np.array([peak.noise_sizes[key] for key in self.keys])
        self.spreads = np.maximum(study.spreads[self._places], self.sizes)
        self._parameters = [peak.noises[key][0][0].parameter for key in self.keys]
        counts = np.array([sum(len(errors) for _, errors in peak.noises[key]) for key in self.keys])
        self.freedom = counts * max(1 - peak.spent / max(counts.sum(), 1), 0.05)
        heavy = any(model.df < np.inf for model in self._models)
        complete = peak.count and not any(sites.root.size for sites in peak.laplace.sites)
        if heavy and not complete:
            raise DataError("'sample' serves 'student' noise only with parameters and complete conditions.")
        self.by_errors = bool(
            complete and (heavy or sum(len(m.weights) for m in self._models) <= _MOST_ERRORS)
        )
        self._errors: list[Array | None] = []  # at each state that was asked for
        freed = [
            part.problem.with_series(
                [
                    o if n.stated else replace(o, known=None)
                    for o, n in zip(part.problem.observed, part.noises, strict=True)
                ]
            )
            for part in study.parts
        ]
        self._laplace = peak.laplace.iterate.with_study(study.with_problems(freed)).linearised()
        # What the rows of a long table say of the noise, beyond their bins: degrees of freedom and squares.
        self._within = np.array([
            (count - sum(len(f.residuals) + f.observed.repeats for f in own), sum(e @ e for _, e in peak.noises[key]) - sum(f.sd**2 * f.residuals @ f.residuals + f.observed.scatter for f in own))
            for key, count in zip(self.keys, counts, strict=True)
            for own in [[fit for fit in peak.series if fit.key == key]]
        ]).reshape(-1, 2).T * any(bins.active for bins in peak.bins)  # fmt: skip

    def __call__(self, params: Array, noise: Array) -> float:
        """Up to a constant, with the prior of any noise parameter and no other."""
        peak, hyper, total = (
            self.peak,
            self._laplace.hyper.copy(),
            _noise_prior(self._parameters, np.log(noise))[0],
        )
        hyper[self._places] = np.log(noise)
        self._errors.append(None)
        try:
            other = self._laplace.at(params, None if self.by_errors else hyper)
        except FAILURES:
            return -np.inf
        if not self.by_errors:
            within = self._within[0] @ np.log(noise) + 0.5 * self._within[1] @ noise**-2.0
            return total - other.cost + peak.study.parameters.cost(params) - within
        errors = []
        for k, (part, bins, marginal) in enumerate(
            zip(peak.study.parts, peak.bins, other.marginals, strict=True)
        ):
            changes = (
                peak.laplace.sites[k].residuals - marginal.at_sites(np.zeros(len(part.columns))).residuals
            )
            each = zip(part.noises, bins.cells, peak.fitted[k], part.problem.by_series(changes), strict=True)
            errors += [
                model.errors(fitted + (change if cells is None else change[cells.of]))
                for model, cells, fitted, change in each
            ]
        sizes = dict(zip(self.keys, noise, strict=True))
        self._errors[-1] = np.concatenate(errors)
        return total + sum(
            m.log_density(e, sizes.get(m.key) or self._stated(m))
            for m, e in zip(self._models, errors, strict=True)
        )

    def surface(self, metric: Metric, states: Array, values: Array, depths: Array) -> ResponseSurface:
        """An emulator from every call so far, whose states these are."""
        solved = [k for k, errors in enumerate(self._errors) if errors is not None and depths[k] < _DEEPEST]
        ends, count = np.cumsum([len(model.weights) for model in self._models]), self.peak.count
        groups = [
            Group(
                np.arange(end - len(m.weights), end),
                m.df,
                *((None, np.log(self._stated(m))) if m.stated else (count + self.keys.index(m.key), 0.0)),
            )
            for m, end in zip(self._models, ends, strict=True)
        ]
        errors = np.array([self._errors[k] for k in solved])
        return ResponseSurface(
            metric, count, states[solved], errors, groups, partial(_noise_prior, self._parameters)
        )

    def _stated(self, model: NoiseModel) -> float:
        return max(
            model.size or 0.0, LEAST_NOISE * self.peak.study.spreads[self.peak.study.keys.index(model.key)]
        )


def _noise_prior(parameters: list[Parameter | None], logs: Array) -> tuple[float, Array]:
    total, gradient = 0.0, np.zeros(len(logs))
    for k, one in enumerate(parameters):
        if one:
            size = np.exp(logs[k])
            beyond = (
                0.0
                if one.lower <= size <= one.upper
                else logs[k] - np.log(np.clip(size, one.lower, one.upper))
            )
            value, slope = log_prior(one, size)
            total, gradient[k] = total + value - 0.5 * (beyond / _WALL) ** 2, slope - beyond / _WALL**2
    return total, gradient
