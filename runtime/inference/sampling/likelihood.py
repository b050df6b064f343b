"""The likelihood about a peak, with each size of noise as one unknown."""

from dataclasses import replace
from functools import partial

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.inference.objective import FAILURES
from pdekern.runtime.inference.peak import Peak
from pdekern.runtime.inference.quality import is_weak
from pdekern.runtime.inference.sampling.conditional import Conditional
from pdekern.runtime.inference.sampling.response import Group, ResponseSurface
from pdekern.runtime.inference.tuning import LEAST_NOISE
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.noise import NoiseModel, log_prior
from pdekern.runtime.problem.observed import Observed
from pdekern.runtime.problem.spec import Parameter
from pdekern.runtime.problem.study import Part
from pdekern.runtime.sampler.metric import Metric

_MOST_ERRORS = 20_000  # readings whose errors are emulated one by one
_DEEPEST = 300.0  # in log density: states further below the top are left out of that emulator
_LEAST_FREEDOM = 3.0  # as for the fit's own intervals
_WALL = 0.02  # the relative width of a noise parameter's bound, since an emulator needs a smooth function


class Likelihood:
    """Of the named `parameters`, and of the unknown sizes of noise, which `keys` names.

    The field and any unknown functions are integrated out, with their hyperparameters held.
    """

    def __init__(self, peak: Peak, exact: bool = False) -> None:
        self.peak, study = peak, peak.study
        if exact and peak.laplace.iterate.policy.composite:
            raise DataError(
                "'exact' needs tens of thousands of values of the evidence, and for this fit each is a pass "
                "over every window. Leave 'exact' out."
            )
        shown = study.parameters.each[: len(study.parameters.names)]
        self.parameters = replace(study.parameters, each=shown, levels=0)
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
        complete = (
            peak.count and not study.first.curves and not any(sites.root.size for sites in peak.laplace.sites)
        )
        if heavy and not complete:
            raise DataError(
                "'sample' serves 'student' noise only with parameters, complete conditions and no unknown "
                "function."
            )
        self.by_errors = bool(
            complete and (heavy or sum(len(m.weights) for m in self._models) <= _MOST_ERRORS)
        )
        self._errors: list[Array | None] = []  # at each state that was asked for
        freed = [part.problem.with_series(_unsized(part)) for part in study.parts]
        self._sharp = peak.laplace.iterate.policy.composite and not is_weak(peak.laplace)
        iterate = peak.laplace.iterate.with_study(study.with_problems(freed))
        self._start = Conditional(peak.laplace if self._sharp else iterate.linearised())
        # What the rows of a long table say of the noise, beyond their bins: degrees of freedom and squares.
        self._within = np.zeros((2, len(self.keys)))
        for k, key in enumerate(self.keys if any(bins.active for bins in peak.bins) else ()):
            self._within[:, k] = counts[k], sum(errors @ errors for _, errors in peak.noises[key])
            for fit in (fit for fit in peak.series if fit.key == key):
                squares = fit.sd**2 * fit.residuals @ fit.residuals + fit.observed.scatter
                self._within[:, k] -= np.array([len(fit.residuals) + fit.observed.repeats, squares])

    def named(self, noise: Array) -> Array:
        """The value of each of `keys`, from the sampler's sizes along a last axis."""
        return noise

    def given(self, params: Array, noise: Array) -> Conditional:
        hyper = self._start.laplace.hyper.copy()
        hyper[self._places] = np.log(noise)
        if not len(params):  # the solution stays where it is
            return Conditional(self._start.laplace.at_hyper(hyper))
        return self._start.at(params, None if self.by_errors else hyper)

    def __call__(self, params: Array, noise: Array) -> float:
        """Up to a constant, with the prior of any noise parameter and no other."""
        peak, total = self.peak, _noise_prior(self._parameters, np.log(noise))[0]
        self._errors.append(None)
        if self._sharp:
            return total - self._quadratic_cost(params, noise)
        try:
            other = self.given(params, noise)
        except FAILURES:
            return -np.inf
        if not self.by_errors:
            within = self._within[0] @ np.log(noise) + 0.5 * self._within[1] @ noise**-2.0
            return total - other.cost + self.parameters.cost(params) - within
        errors, sizes = [], dict(zip(self.keys, noise, strict=True))
        for k, part in enumerate(peak.study.parts):
            residuals = other.laplace.marginals[k].at_sites(np.zeros(len(part.columns))).residuals
            changes = part.problem.by_series(peak.laplace.sites[k].residuals - residuals)
            each = zip(part.noises, peak.bins[k].cells, peak.fitted[k], changes, strict=True)
            for model, cells, fitted, change in each:
                errors.append(own := model.errors(fitted + (change if cells is None else change[cells.of])))
                size = sizes.get(model.key) or self._stated(model)
                total += model.log_density(own, size) - model.log_density(0 * own, 1.0)  # as the emulator's
        self._errors[-1] = np.concatenate(errors)
        return total

    @property
    def needs_chains(self) -> bool:
        """Not where only functions and plain sizes of noise are unknown."""
        return bool(len(self.parameters) or any(self._parameters) or not self.peak.study.first.curves)

    def noise_draws(self, shape: tuple[int, int], seed: int) -> Array:
        """(chain, draw, keys) sizes under Jeffreys' prior, on the degrees of freedom that the fit leaves."""
        freedom = np.maximum(self.freedom, _LEAST_FREEDOM)
        squares = np.random.default_rng(seed).chisquare(freedom, (*shape, len(freedom)))
        return self.sizes * np.sqrt(freedom / squares)

    def surface(self, metric: Metric, states: Array, values: Array, depths: Array) -> ResponseSurface:
        """An emulator from every call so far, whose states these are."""
        solved = [k for k, errors in enumerate(self._errors) if errors is not None and depths[k] < _DEEPEST]
        ends, count = np.cumsum([len(model.weights) for model in self._models]), self.peak.count
        groups = []
        for model, end in zip(self._models, ends, strict=True):
            rows = np.arange(end - len(model.weights), end)
            place = None if model.stated else count + self.keys.index(model.key)
            groups.append(Group(rows, model.df, place, np.log(self._stated(model))))
        errors, prior = np.array([self._errors[k] for k in solved]), partial(_noise_prior, self._parameters)
        return ResponseSurface(metric, count, states[solved], errors, groups, prior)

    def _quadratic_cost(self, params: Array, noise: Array) -> float:
        """Each exact value would cost a pass over every window, and so many readings leave it quadratic."""
        laplace, ratios = self.peak.laplace, noise / self.sizes
        local, priors = laplace.quadratic, laplace.study.parameters.cost(params)
        errors = local.residual + local.jacobian @ (params - laplace.params)
        return float(0.5 * errors @ errors - priors + self.freedom @ (np.log(ratios) + 0.5 / ratios**2))

    def _stated(self, model: NoiseModel) -> float:
        study = self.peak.study
        return max(model.size or 0.0, LEAST_NOISE * study.spreads[study.keys.index(model.key)])


def _unsized(part: Part) -> list[Observed]:
    """Its series, with every size of noise that is not stated left to the hyperparameters."""
    pairs = zip(part.problem.observed, part.noises, strict=True)
    return [one if noise.stated else replace(one, known=None) for one, noise in pairs]


def _noise_prior(parameters: list[Parameter | None], logs: Array) -> tuple[float, Array]:
    total, gradient = 0.0, np.zeros(len(logs))
    for k, one in enumerate(parameters):
        if one:
            size = np.exp(logs[k])
            beyond = np.log(size / min(max(size, one.lower), one.upper))
            value, slope = log_prior(one, size)
            total, gradient[k] = total + value - 0.5 * (beyond / _WALL) ** 2, slope - beyond / _WALL**2
    return total, gradient
