"""Gauss-Newton steps on the posterior of a study, with the hyperparameters tuned between them."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pdekern.runtime.inference.objective import FAILURES, Iterate, Laplace
from pdekern.runtime.inference.quality import unchanged
from pdekern.runtime.inference.tuning import (
    NOISE_HELD,
    SAME_COST,
    SAMPLE_ROUNDS,
    SAMPLE_STEPS,
    SAMPLE_TOLERANCE,
    STILL_TUNING,
)
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.least_squares import Quadratic, gauss_newton
from pdekern.runtime.problem.patch import part_for
from pdekern.runtime.solvers.base import Windowed

Penalty = Callable[[Array], tuple[Array, Array]]  # from the parameters: more residuals, and their Jacobian
_FREELY = 5  # steps after which the scales of unknown functions begin to be held
log = logging.getLogger(__name__)


class Descent:
    """An objective for `gauss_newton`. With a `tolerance`, the hyperparameters follow the evidence."""

    def __init__(
        self, start: Iterate | Laplace, tolerance: float | None, penalty: Penalty | None = None
    ) -> None:
        self.next: Iterate | None = None
        self.hyper: Array | None = None  # for the next
        self.laplace = start if isinstance(start, Laplace) else start.linearised()
        self.tolerance, self.penalty, self.steps = tolerance, penalty, 0

    def linearise(self) -> Quadratic:
        laplace, gain = self.next.linearised() if self.next else self.laplace, 0.0
        if self.next and self.laplace.is_tuned and laplace.is_frugal:
            laplace.is_tuned = abs(laplace.peak_cost - self.laplace.peak_cost) < SAME_COST
        if self.tolerance is not None and laplace.iterate.is_windowed:
            # A pass over every window is dear, so a new noise waits for the next step's.
            self.hyper, freedom = laplace.with_best_noise(laplace.iterate.hyperprior())
            change = (self.hyper - laplace.hyper)[: len(freedom)]
            gain = self.tolerance * float(np.max(change**2 / (NOISE_HELD**2 + 0.1 / freedom)))
        elif self.tolerance is not None and not laplace.is_tuned:
            before = laplace
            # A map and its scales can chase each other over a plateau, so a change must gain ever more.
            self.steps += bool(laplace.iterate.priors)
            laplace, gain = laplace.tuned(self.tolerance * 2.0 ** max(self.steps - _FREELY, 0))
            if laplace.is_frugal and gain < STILL_TUNING and unchanged(before, laplace):
                laplace.is_tuned, gain = True, 0.0
            if len(laplace.params) and (laplace.is_sparse or laplace.iterate.tilt is not None):
                laplace = laplace.tilted()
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
        if self.next and self.hyper is not None:
            self.next = replace(self.next, hyper=self.hyper)
        return bool(tried)

    def _prior_cost(self, params: Array) -> float:
        tilt, cost = self.laplace.iterate.tilt, self.laplace.study.parameters.cost(params)
        cost += 0.5 * float(np.sum(self.penalty(params)[0] ** 2)) if self.penalty else 0.0
        return cost + (0.0 if tilt is None else float(tilt @ params))


def descend(
    start: Iterate | Laplace, steps: int, tolerance: float, stop: Callable[[Laplace], bool] | None = None
) -> tuple[Laplace, bool]:
    """Towards the nearest peak, until `stop` says so. Also says whether it converged."""
    if isinstance(start, Iterate) and start.is_windowed:
        start = _tuned_on_sample(start)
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


def _tuned_on_sample(iterate: Iterate) -> Iterate:
    """With the hyperparameters of a fit to a few windows, and to any runs that are not cut."""
    study = iterate.study
    for left in reversed(range(SAMPLE_ROUNDS)):
        noise, *others = iterate.split(iterate.hyper)
        samples = [state.sample() if isinstance(state, Windowed) else [state] for state in iterate.states]
        if not any(own for own, s in zip(samples, iterate.states, strict=True) if isinstance(s, Windowed)):
            break
        pairs = [(part, state) for part, own in zip(study.parts, samples, strict=True) for state in own]
        small = replace(study, parts=tuple(part_for(part, state.problem) for part, state in pairs))
        keys, states = [study.keys.index(key) for key in small.keys], tuple(state for _, state in pairs)
        hyper, most = np.concatenate([noise[keys], *others]), np.broadcast_to(iterate.most_noise, len(noise))
        start = replace(iterate, study=small, states=states, hyper=hyper, most_noise=most[keys])
        found = descend(start, SAMPLE_STEPS, SAMPLE_TOLERANCE)[0]
        log.debug("on %d windows: %s, %s", len(states), found.estimate, np.exp(found.hyper))
        _, own, shared = found.iterate.split(found.hyper)
        states = tuple(s.holding(own, not left) if isinstance(s, Windowed) else s for s in iterate.states)
        iterate = replace(iterate, states=states, hyper=np.concatenate([noise, own, shared]))
        if np.any(np.abs(found.params - iterate.params) > 5 * found.quadratic.sd):
            iterate = replace(iterate, unknowns=found.iterate.unknowns).with_study(study)
    return iterate
