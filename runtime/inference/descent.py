"""Gauss-Newton steps on the posterior of a study, with the hyperparameters tuned between them."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pdekern.runtime.inference.appraisal import Appraisal
from pdekern.runtime.inference.objective import FAILURES, Iterate, Laplace
from pdekern.runtime.inference.refinement import refine_until
from pdekern.runtime.inference.tuners import tuner_for
from pdekern.runtime.inference.tuning import SAMPLE_ROUNDS, SAMPLE_STEPS, SAMPLE_TOLERANCE
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.least_squares import Quadratic, gauss_newton
from pdekern.runtime.problem.patch import part_for
from pdekern.runtime.solvers.base import Windowed

Penalty = Callable[[Array], tuple[Array, Array]]  # from the parameters: more residuals, and their Jacobian
# In its logarithm or logit. The field moves the argument of such a function, so a longer step misleads.
_MOST_BEND = 1.0
log = logging.getLogger(__name__)


class Descent:
    """An objective for `gauss_newton`. With a `tolerance`, the hyperparameters follow the evidence."""

    def __init__(
        self, start: Iterate | Laplace, tolerance: float | None, penalty: Penalty | None = None
    ) -> None:
        self.next: Iterate | None = None
        self.laplace = start if isinstance(start, Laplace) else start.linearised()
        self.tolerance, self.penalty = tolerance, penalty
        self.tuner = tuner_for(self.laplace, tolerance)

    def linearise(self) -> Quadratic:
        laplace, gain = self.tuner.tuned(self.laplace, self.next)
        self.laplace, self.next, local = laplace, None, laplace.quadratic
        trust = local.trust
        if self.penalty or np.any(np.abs(local.best_step) > 0.1 * np.abs(laplace.params)):
            first, parameters = laplace.study.parts[0], laplace.study.parameters
            own = 2 * first.problem.bends(laplace.params[first.columns])[0]
            trust = np.where(parameters.reciprocal, trust, np.minimum(trust, laplace.study.spread_out(own)))
        if gain or not np.array_equal(trust, local.trust):
            local = replace(local, trust=trust, pending=local.pending + gain)
        return local.with_rows(*self.penalty(laplace.params)) if self.penalty else local

    def advance(self, step: Array, length: float) -> bool:
        laplace, parameters, tried = self.laplace, self.laplace.study.parameters, []
        if (bend := _bend_of_laws(laplace, step, length)) > _MOST_BEND:
            step, length = step * _MOST_BEND / bend, length * _MOST_BEND / bend
        # The log determinant is far from linear over a long step, so there the cost itself must fall.
        exact = laplace.iterate.tilt is not None and self.tolerance is not None and not laplace.is_sparse
        now = laplace.cost if exact else laplace.merit + self._prior_cost(laplace.params)
        for params in parameters.paths(laplace.params, step):
            for k, curve in enumerate(laplace.study.first.curves, len(parameters.names)):
                params[k] = curve.moved(laplace.params[k], step[k])
            try:
                iterate, merit = laplace.advanced(step, length, params)
                merit = laplace.judged(iterate, merit)
                merit = iterate.linearised().cost if exact else merit + self._prior_cost(params)
            except FAILURES as failure:
                log.debug("no step to %s: %s", params, failure)
                continue
            if merit <= now + 0.1 * (self.tolerance or 0.01):
                tried.append((merit, iterate))
                if np.all(params * laplace.params > 0):  # a straight step that changes no sign is good enough
                    break
        self.next = min(tried, key=lambda pair: pair[0])[1] if tried else None
        return bool(tried)

    def _prior_cost(self, params: Array) -> float:
        slope, cost = self.laplace.iterate.slope, self.laplace.study.parameters.cost(params)
        cost += 0.5 * float(np.sum(self.penalty(params)[0] ** 2)) if self.penalty else 0.0
        return cost + (0.0 if slope is None else float(slope @ params))


def _bend_of_laws(laplace: Laplace, step: Array, length: float) -> float:
    """The most that a step changes the shape of a bounded function of a field."""
    curves = laplace.study.first.curves
    if not any(curve.declared.over for curve in curves):
        return 0.0
    each = np.split(laplace.whole(step, length)[len(step) :], np.cumsum([curve.size for curve in curves]))
    return max(
        np.ptp(own) * bool(c.bounded and c.declared.over) for c, own in zip(curves, each, strict=False)
    )


def descend(
    start: Iterate | Laplace, steps: int, tolerance: float, stop: Callable[[Laplace], bool] | None = None
) -> tuple[Laplace, bool]:
    """Towards the nearest peak, until `stop` says so. Also says whether it converged."""
    if isinstance(start, Iterate):
        start = refine_until(_Sampled(start)).iterate
    descent = Descent(start, tolerance)
    try:
        local, converged = gauss_newton(descent, steps, tolerance, stop and (lambda: stop(descent.laplace)))
    except FAILURES as failure:
        log.debug("the descent ended at %s: %s", descent.laplace.params, failure)
        return descent.laplace, False
    laplace = descent.laplace
    if local.stationary:
        laplace = laplace.at_hyper(laplace.hyper)
        laplace.quadratic = replace(laplace.quadratic, stationary=True)
    return laplace, converged


class _Sampled:
    """A stage for `refine_until`: states that are too large to tune take their hyperparameters from a fit to
    a few of their windows. Those may call for more points, and so for another such fit.
    """

    def __init__(self, iterate: Iterate, rounds: int = SAMPLE_ROUNDS) -> None:
        self.iterate, self._rounds = iterate, rounds
        self._cut = {k: state for k, state in enumerate(iterate.states) if isinstance(state, Windowed)}
        self._samples = {k: state.sample() for k, state in self._cut.items()}
        self.error = np.inf if any(self._samples.values()) else 0.0
        self.fault = "the field's scales could not be chosen on a few windows" if self.error else None

    def refined(self) -> "_Sampled":
        iterate, found = self.iterate, descend(self._start(), SAMPLE_STEPS, SAMPLE_TOLERANCE)[0]
        log.debug("on %d windows: %s, %s", len(found.marginals), found.estimate, np.exp(found.hyper))
        # Under white noise, ever shorter lengths would follow correlated noise better.
        if self._rounds > 1 and (correlated := Appraisal(found, []).correlated(iterate)):
            return _Sampled(correlated, self._rounds - 1)
        noise, (_, own, shared) = iterate.split(iterate.hyper)[0], found.iterate.split(found.hyper)
        held = {k: state.holding(own, self._rounds == 1) for k, state in self._cut.items()}
        states = tuple(held.get(k, state) for k, state in enumerate(iterate.states))
        iterate = replace(iterate, states=states, hyper=np.concatenate([noise, own, shared]))
        if np.any(np.abs(found.params - iterate.params) > 5 * found.quadratic.sd):
            iterate = replace(iterate, unknowns=found.iterate.unknowns).with_study(iterate.study)
        return _Sampled(iterate, self._rounds - 1)

    def _start(self) -> Iterate:
        """On the samples, and on any runs that are not cut."""
        iterate, study = self.iterate, self.iterate.study
        each = enumerate(zip(study.parts, iterate.states, strict=True))
        pairs = [(part, one) for k, (part, state) in each for one in self._samples.get(k, [state])]
        small = replace(study, parts=tuple(part_for(part, state.problem) for part, state in pairs))
        keys, states = [study.keys.index(key) for key in small.keys], tuple(state for _, state in pairs)
        noise, *others = iterate.split(iterate.hyper)
        hyper, most = np.concatenate([noise[keys], *others]), np.broadcast_to(iterate.most_noise, len(noise))
        return replace(iterate, study=small, states=states, hyper=hyper, most_noise=most[keys])
