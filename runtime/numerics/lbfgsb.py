"""L-BFGS-B (Byrd, Lu, Nocedal and Zhu, 1995) for a handful of unknowns, callable from compiled code.

SciPy's costs several times more for each step than a small objective does. Here the caller owns the loop:
after `restart`, it evaluates `search.trial` and hands the result to `advance`, until that returns False.
With so few unknowns the limited-memory Hessian is formed densely: the same steps, with far less algebra.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.compiled import cached_njit

# The memory, tolerances and Wolfe constants are SciPy's defaults.
_MEMORY, _FLAT, _STALLED, _ARMIJO, _WOLFE, _TRIALS = 10, 1e-5, 2.2e-9, 1e-3, 0.9, 20
_MOST_EVALUATIONS = 2000

# The line search holds the best step so far and one beyond the minimum, each as (step, value, slope).
STATUS = np.dtype(
    [(name, float) for name in ("value", "slope", "step", "longest")]
    + [(end + part, float) for end in ("near", "far") for part in ("", "_value", "_slope")]
    + [(name, np.int64) for name in ("pairs", "trials", "evaluations")]
)

compiled = cached_njit(nogil=True, error_model="numpy")


class Search(NamedTuple):
    trial: Array
    point: Array  # the best so far
    gradient: Array
    direction: Array
    bounds: Array  # (2, unknowns)
    history: Array  # (memory, 2, unknowns): a ring of changes in the point and in the gradient
    status: np.ndarray


class Minimum(NamedTuple):
    point: Array
    value: float  # infinite if the start could not be evaluated
    evaluations: int


def new_search(bounds: Array) -> Search:
    n = bounds.shape[1]
    trial, point, gradient, direction = np.zeros((4, n))
    return Search(trial, point, gradient, direction, bounds, np.zeros((_MEMORY, 2, n)), np.zeros(1, STATUS))


def minimise(objective: Callable[[Array], tuple[float, Array]], start: Array, bounds: Array) -> Minimum:
    """For an objective in Python, which returns its value and gradient."""
    search = new_search(bounds)
    restart(search, start)
    while advance(search, *objective(search.trial)):
        pass
    return Minimum(search.point, float(search.status["value"][0]), int(search.status["evaluations"][0]))


@compiled
def restart(search: Search, start: Array) -> None:
    for i in range(len(search.trial)):
        search.trial[i] = min(max(start[i], search.bounds[0, i]), search.bounds[1, i])
        search.direction[i] = 0.0
    search.status[0].pairs = search.status[0].evaluations = 0


@compiled
def advance(search: Search, value: float, trial_gradient: Array) -> bool:
    """Take the value and the gradient at the trial. Write the next trial, if there is to be one."""
    trial, point, gradient, direction, bounds, history, status = search
    state, n = status[0], len(point)
    state.evaluations += 1
    slope = _dot(trial_gradient, direction)
    if not np.isfinite(value + slope):
        value = np.inf
    first, tolerance = state.evaluations == 1, _STALLED * max(abs(state.value), 1.0)
    if first or _acceptable(state, value, slope):
        stalled = not first and state.value - value <= tolerance
        if not first and slope - state.slope > -1e-15 * state.slope:
            for i in range(n):
                history[state.pairs % _MEMORY, 0, i] = trial[i] - point[i]
                history[state.pairs % _MEMORY, 1, i] = trial_gradient[i] - gradient[i]
            state.pairs += 1
        state.value = value
        for i in range(n):
            point[i], gradient[i] = trial[i], trial_gradient[i]
        if stalled or value == np.inf or not _aim(point, gradient, direction, bounds, history, state):
            return False
    elif state.trials >= _TRIALS or -state.slope * state.step <= tolerance:
        if not state.pairs:
            return False
        state.pairs = 0  # the remembered curvature misleads, so fall back on the gradient
        if not _aim(point, gradient, direction, bounds, history, state):
            return False
    for i in range(n):
        trial[i] = min(max(point[i] + state.step * direction[i], bounds[0, i]), bounds[1, i])
    return state.evaluations < _MOST_EVALUATIONS


@compiled
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@compiled
def _acceptable(state: np.record, value: float, slope: float) -> bool:
    """Whether the step meets the strong Wolfe conditions. If not, narrow the bracket and choose another."""
    state.trials += 1
    step = state.step
    if value > state.value + _ARMIJO * step * state.slope or value > state.near_value:
        state.far, state.far_value, state.far_slope = step, value, slope
    else:
        cornered = step >= state.longest and slope < 0
        if abs(slope) <= -_WOLFE * state.slope or cornered or state.trials >= _TRIALS // 2:
            return True
        if slope * (state.far - step) > 0:
            state.far, state.far_value, state.far_slope = state.near, state.near_value, state.near_slope
        state.near, state.near_value, state.near_slope = step, value, slope
    if state.far == np.inf:
        state.step = min(4 * step, state.longest)
        return False
    # The minimum of the cubic through both ends, kept away from them.
    width = state.far - state.near
    near, far = state.near_slope * width, state.far_slope * width
    bend = near + far - 3 * (state.far_value - state.near_value)
    root = np.sqrt(bend * bend - near * far)
    share = 1 - (far + root - bend) / (far - near + 2 * root)
    state.step = state.near + width * (min(max(share, 0.1), 0.9) if np.isfinite(share) else 0.3)
    return False


@compiled
def _aim(
    point: Array, gradient: Array, direction: Array, bounds: Array, history: Array, state: np.record
) -> bool:
    """Start a line search towards the minimum of the quadratic model. False at a stationary point."""
    n, steepest = len(point), 0.0
    for i in range(n):
        moved = min(max(point[i] - gradient[i], bounds[0, i]), bounds[1, i])
        steepest = max(steepest, abs(moved - point[i]))
    if steepest <= _FLAT:
        return False
    hessian = _hessian(history, state.pairs)
    free = _cauchy_step(point, gradient, bounds, hessian, direction)
    _subspace_step(point, gradient, bounds, hessian, free, direction)
    state.slope, state.longest = _dot(gradient, direction), 1e10
    for i in range(n):
        if direction[i] != 0:
            room = bounds[1 if direction[i] > 0 else 0, i] - point[i]
            state.longest = min(state.longest, room / direction[i])
    state.step = min(1.0 if state.pairs else 1 / np.sqrt(_dot(direction, direction)), state.longest)
    state.near, state.near_value, state.near_slope = 0.0, state.value, state.slope
    state.far, state.trials = np.inf, 0
    return state.slope < 0


@compiled
def _hessian(history: Array, pairs: int) -> Array:
    """A multiple of the identity, then the BFGS update by each remembered pair from the oldest on."""
    n, scale = history.shape[2], 1.0
    hessian, pushed = np.empty((n, n)), np.empty(n)
    if pairs:
        last = history[(pairs - 1) % _MEMORY]
        scale = _dot(last[1], last[1]) / _dot(last[0], last[1])
    for i in range(n):
        for j in range(n):
            hessian[i, j] = scale if i == j else 0.0
    for pair in range(max(0, pairs - _MEMORY), pairs):
        move, change = history[pair % _MEMORY, 0], history[pair % _MEMORY, 1]
        for i in range(n):
            pushed[i] = _dot(hessian[i], move)
        gained, lost = 1 / _dot(move, change), 1 / _dot(move, pushed)
        for i in range(n):
            for j in range(n):
                hessian[i, j] += gained * change[i] * change[j] - lost * pushed[i] * pushed[j]
    return hessian


@compiled
def _cauchy_step(point: Array, gradient: Array, bounds: Array, hessian: Array, step: Array) -> Array:
    """Write the model's first minimum along the projected gradient. Returns 1 for each unknown left free."""
    n = len(point)
    free, velocity = np.empty(n), np.empty(n)
    for i in range(n):
        pinned = point[i] <= bounds[0, i] if gradient[i] > 0 else point[i] >= bounds[1, i]
        step[i], free[i], velocity[i] = (0.0, 0.0, 0.0) if pinned else (0.0, 1.0, -gradient[i])
    while True:
        slope, curvature, soonest, wall = 0.0, 0.0, np.inf, 0
        for i in range(n):
            if velocity[i] != 0:
                slope += velocity[i] * (gradient[i] + _dot(hessian[i], step))
                curvature += velocity[i] * _dot(hessian[i], velocity)
                time = (bounds[1 if velocity[i] > 0 else 0, i] - point[i] - step[i]) / velocity[i]
                if time < soonest:
                    soonest, wall = time, i
        if not (slope < 0 and curvature > 0):
            return free
        time = min(-slope / curvature, soonest)
        for i in range(n):
            step[i] += time * velocity[i]
        if time < soonest:
            return free
        free[wall] = velocity[wall] = 0.0


@compiled
def _subspace_step(
    point: Array, gradient: Array, bounds: Array, hessian: Array, free: Array, step: Array
) -> None:
    """Extend `step` by Newton's over the free unknowns. It overwrites the Hessian."""
    n = len(point)
    newton = np.empty(n)
    for i in range(n):
        newton[i] = -free[i] * (gradient[i] + _dot(hessian[i], step))
        for j in range(n):
            if not (free[i] and free[j]):
                hessian[i, j] = 1.0 if i == j else 0.0
    for k in range(n):  # Gauss-Jordan, which needs no pivoting on a positive definite matrix
        if not hessian[k, k] > 0:
            return
        for i in range(n):
            if i != k:
                ratio = hessian[i, k] / hessian[k, k]
                newton[i] -= ratio * newton[k]
                for j in range(k, n):
                    hessian[i, j] -= ratio * hessian[k, j]
    # Project onto the box if that still descends, else stop at the first wall (Morales and Nocedal, 2011).
    slope, share = 0.0, 1.0
    for i in range(n):
        newton[i] /= hessian[i, i]
        allowed = min(max(step[i] + newton[i], bounds[0, i] - point[i]), bounds[1, i] - point[i])
        slope += gradient[i] * allowed
        if allowed != step[i] + newton[i] and newton[i] != 0:
            share = min(share, (allowed - step[i]) / newton[i])
    for i in range(n):
        whole = step[i] + newton[i] * (1.0 if slope < 0 else share)
        step[i] = min(max(whole, bounds[0, i] - point[i]), bounds[1, i] - point[i])
