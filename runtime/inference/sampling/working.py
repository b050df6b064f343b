"""The likelihood about a peak of counts, censored readings or noise that follows the value."""

from dataclasses import replace

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.inference.objective import FAILURES, Laplace
from pdekern.runtime.inference.peak import Peak
from pdekern.runtime.inference.sampling.conditional import Conditional
from pdekern.runtime.inference.sampling.likelihood import Likelihood
from pdekern.runtime.numerics.arrays import Array

_SDS = 10.0  # of a parameter with no lower bound, for each unit of its state


class WorkingLikelihood(Likelihood):
    """The sampler holds the logarithm of a positive stand-in for each parameter of the noise: its distance
    from its lower bound, or else an exponential of it.
    """

    def __init__(self, peak: Peak, exact: bool = False) -> None:
        self.peak, study, weighting = peak, peak.study, peak.weighting
        shown = study.parameters.each[: len(study.parameters.names)]
        self.parameters, self._own = (
            replace(study.parameters, each=shown, levels=0),
            weighting.sizing.parameters,
        )
        self.keys, self.by_errors, self._start = self._own.names, False, Conditional(peak.laplace)
        if not self.keys and not peak.count:
            raise DataError("the model has no parameter and no unknown noise, so there is nothing to sample.")
        self._sd, self._bounded = np.sqrt(weighting.cov.diagonal()), np.isfinite(self._own.lower)
        self.sizes = np.where(self._bounded, np.maximum(weighting.theta - self._own.lower, self._sd / 2), 1.0)
        self.spreads = 100 * self.sizes
        self.freedom = 0.5 * np.where(self._bounded, self.sizes / self._sd, _SDS) ** 2
        # A size that stands alone has Jeffreys' prior, as under plain noise. Any other is flat.
        alone = {one.name for n in study.working if n.scatter.formula is None for one in n.sizing}
        self._flat = ~np.isin(self.keys, list(alone)) | self._own.has_prior

    def named(self, noise: Array) -> Array:
        centre = self.peak.weighting.theta
        return np.where(self._bounded, self._own.lower + noise, centre + _SDS * self._sd * np.log(noise))

    def given(self, params: Array, noise: Array) -> Conditional:
        laplace = self._start.laplace
        if not laplace.iterate.scoring:
            return self._start.at(params, None)
        study = laplace.study.sized(
            [self._theta(noise)[slots] for slots in self.peak.weighting.readings.slots]
        )
        iterate = replace(laplace.iterate, study=study)
        sized = Laplace(iterate, laplace.linearisations, laplace.hyper, laplace.marginals)
        return Conditional(sized).at(params, None)

    def __call__(self, params: Array, noise: Array) -> float:
        theta, weighting, laplace = self._theta(noise), self.peak.weighting, self._start.laplace
        beyond = (self.named(noise) - theta) / (0.1 * self._sd)  # an emulator needs a smooth wall
        total = np.log(noise) @ (self._bounded & self._flat) - 0.5 * beyond @ beyond
        if not laplace.iterate.scoring:  # so many readings leave it quadratic
            local = laplace.quadratic
            errors = local.residual + local.jacobian @ np.append(
                params - laplace.params[: len(params)], local.best_step[len(params) :]
            )
            return float(
                total - 0.5 * errors @ errors + self.parameters.cost(params) - weighting.sizing(theta)[0]
            )
        try:
            cost = self.given(params, noise).cost
        except FAILURES:
            return -np.inf
        return float(total - cost + self.parameters.cost(params) - self._own.cost(theta))

    @property
    def needs_chains(self) -> bool:
        return bool(len(self.parameters) or self.keys)

    def _theta(self, noise: Array) -> Array:
        return np.minimum(self.named(noise), self._own.upper)
