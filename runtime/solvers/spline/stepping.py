"""Solving for the field, with time steps that control the local error, locate switches and jump no pole.

Two meshes that both damp a wave away agree perfectly, so comparing them is not enough.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.stencils import lagrange
from pdekern.runtime.solvers.base import TooLarge
from pdekern.runtime.solvers.spline.forcing import Forcing
from pdekern.runtime.solvers.spline.rows import Rows
from pdekern.runtime.solvers.spline.space import Space
from pdekern.runtime.solvers.spline.system import Diverged, System, widened
from pdekern.runtime.solvers.tuning import STRETCHES

LEEWAY = 4.0  # times the tolerance: steps that are this good still serve at other unknowns
_SHORTEST = 1e-13  # of the range of time: a step that fails at this length ends the solution
_FORCED = 1e-10  # a step as short is taken whatever its local error, as at the root of a square root
_UNCHECKED = 0.02  # of a field's range: the most that it may change over such steps
_DEEPEST = 4.0**-6  # of a mesh's own step: with a space coordinate, so deep a failure is the elements' fault
_WINDOW = 3  # steps solved at once at first: those that lead out of a given start
_ACROSS = 0.4  # the part of a switch's half-width that one step may cover


@dataclass(frozen=True)
class Control:
    tolerance: float  # of the local error
    most: int  # steps
    floor: float = 1e-4  # of the readings' spread: a field with a smaller range is not followed closely


def integrate(
    system: System, times: Array, guess: Array, trusted: bool, forcing: Forcing, control: Control
) -> tuple[System, Array]:
    """The field that satisfies every row, and the system whose steps it took, which break at all of `times`.

    The steps of `system` are tried first, all at once, if the `guess` on them is `trusted`.
    """
    field, space = guess.copy(), system.space
    extremes = np.array([[np.inf], [-np.inf]]).repeat(len(space.columns), axis=1)
    if not system.newton(system.parts[0], field, forcing, extremes):
        # A steady field may still be reached from that of a smaller domain, on which it varies less.
        stretches, field = STRETCHES if len(system.parts) == 1 and not system.linear else (), guess.copy()
        solved = (
            system.newton(system.parts[0], field, replace(forcing, stretch=s), extremes) for s in stretches
        )
        if not (stretches and all(solved)):
            raise Diverged("Newton's method did not converge")
    if len(system.parts) == 1:
        return system, field
    march, rows, start = _March(system, forcing, control, field[0]), system.parts[1], field[:1].copy()
    at_once = (trusted or system.linear) and not march.events
    if at_once and system.newton(rows, field, forcing, extremes) and not march.crosses_pole(rows, field):
        march.extremes = widened(march.extremes, field, space.owner)
        if local_errors(space, field, control, march.extremes).max() <= LEEWAY * control.tolerance:
            return system, field
        march.guide = lambda target: space.carry(field, target)
    breaks, nodes = march.through(times, start)
    return system.on(space.mesh.with_breaks(space.structure.time or 0, breaks)), nodes


def local_errors(space: Space, field: Array, control: Control, extremes: Array | None = None) -> Array:
    """For each step, the highest Chebyshev term of its polynomial: the RMS over a field, by its range."""
    stages, structure = space.stages, space.structure
    if control.tolerance == np.inf:
        return np.zeros(len(space.steps))
    weights = lagrange(stages, 0, 0)[-1] / 2 ** (2 * stages - 1)
    top = weights[0] * field[:-1:stages] + weights[1:] @ field[1:].reshape(-1, stages, field.shape[1])
    errors = np.zeros(len(top))
    for unknown, ((number, level), own) in enumerate(zip(structure.unknowns, space.columns, strict=True)):
        if not level and structure.depth[number]:
            low, high = (
                (field[:, own].min(), field[:, own].max()) if extremes is None else extremes[:, unknown]
            )
            size = high - low + 1e-9 * max(high, -low) + control.floor * structure.problem.scales[number, 1]
            # Modes that the elements do not resolve are no waves of the equation's, and are rightly damped.
            seen = space.moments(number) @ top[:, own].T if structure.space else top[:, own].T
            errors = np.maximum(errors, np.sqrt(np.mean(seen**2, axis=0)) / size)
    return errors


class _March:
    """Takes windows of equal steps at once, and doubles the window while they succeed."""

    def __init__(self, system: System, forcing: Forcing, control: Control, start: Array) -> None:
        self.system, self.forcing, self.control = system, forcing, control
        self.guide: Callable[[Space], Array] | None = None  # a solution on other steps
        unknowns, switches = len(system.space.columns), forcing.problem.spec.switches
        self.extremes = widened(
            np.array([[np.inf], [-np.inf]]).repeat(unknowns, 1), start[None], system.space.owner
        )
        self.poles = [k for k, switch in enumerate(switches) if switch.kind == "pole"]
        self.events = [] if forcing.front else list(forcing.widths)
        self.reached: tuple[Array, Array] | None = None  # each event's level, in half-widths, and its rate

    def through(self, times: Array, start: Array) -> tuple[Array, Array]:
        """The breaks that it took, and the (nodes, coefficients) field."""
        system, span, spatial = self.system, times[-1] - times[0], bool(self.system.space.structure.space)
        breaks, nodes, taken, length, window, limit = [times[:1]], [start], 0, np.inf, _WINDOW, np.inf
        while (now := breaks[-1][-1]) < times[-1]:
            if taken > self.control.most:
                raise TooLarge("the solution has more detail in time than the limit on steps allows")
            limit = max(min(limit, self._to_event()), _SHORTEST * span)
            ends = _next_breaks(times, now, length, window, limit)
            space = system.space.at_breaks(ends)
            rows, field = system.parts[1].at(space), np.repeat(nodes[-1][-1:], space.shape[0], axis=0)
            if self.guide:
                field[1:] = self.guide(space)[1:]
            forcing = replace(self.forcing, magnitude=np.abs(self.extremes).max()) if taken else self.forcing
            strictness = 1e-5 if self.reached and np.abs(self.reached[0]).min() < 2 else 1.0
            good, limit = 0, np.inf
            converged = system.newton(rows, field, forcing, self.extremes, strictness)
            if not converged or self.crosses_pole(rows, field):
                if window == 1 and not self.guide:
                    length, own = space.steps[0] / 4, np.diff(times)[times.searchsorted(now, "right") - 1]
                    if length < max(_SHORTEST * span, spatial * _DEEPEST * own):
                        raise self._lost(now, nodes[-1][-1])
                window, self.guide = max(len(space.steps) // 4, 1), None
                continue
            extremes = widened(self.extremes, field, space.owner)
            errors = local_errors(space, field, self.control, extremes) / self.control.tolerance
            passed, limit = self._before_event(rows, field)
            fine = (errors <= 1) | (space.steps < _FORCED * span)
            good = min(int(np.argmin(np.append(fine, False))), passed)
            last = min(good, len(errors) - 1)
            if limit == np.inf or good < passed:
                factor = np.clip((0.6 / (errors[last] + 1e-300)) ** (1 / space.stages), 0.1, 4)
                # A step that was cut short by a break or an event says little against a longer one.
                cut_short = factor > 1.5 and (length < np.inf or self.control.tolerance == np.inf)
                length = max(space.steps[last] * factor, length if cut_short else 0.0)
            window = 2 * good if good == len(errors) else max(good, 1)
            if good:
                breaks.append(ends[1 : good + 1])
                nodes.append(field[1 : good * space.stages + 1])
                self.extremes, taken = widened(self.extremes, nodes[-1], space.owner), taken + good
                if self.events:
                    self._reach(rows, field, good * space.stages - 1)
        ends, field = np.concatenate(breaks), np.concatenate(nodes)
        # Steps that were too short to be checked must not be where the solution is made, as it is at a pole.
        if len(forced := np.flatnonzero(np.diff(ends) < _FORCED * span)):
            changes = np.abs(np.diff(field[:: system.space.stages], axis=0))[forced]
            ranges = np.ptp(self.extremes, axis=0)[system.space.owner] + 1e-9 * np.abs(field).max()
            if not spatial and np.any(changes.sum(axis=0) > _UNCHECKED * ranges):
                raise self._lost(ends[forced[changes.max(axis=1).argmax()]], None)
        return ends, field

    def _lost(self, time: float, profile: Array | None) -> Diverged:
        name = self.forcing.problem.spec.names[self.system.space.structure.time or 0]
        return Diverged(f"the solution could not be followed past {name} = {time:.4g}", profile)

    def crosses_pole(self, rows: Rows, field: Array) -> bool:
        """A denominator that changes sign is a pole unless the numerator vanishes with it."""
        for number in self.poles:
            levels, values = self._levels(rows, field, number)
            before = self._levels(rows, np.repeat(field[:1], len(field), axis=0), number)[0][:1]
            crossed = np.flatnonzero(levels * np.concatenate([before, levels[:-1]]) < 0)[:50]
            if len(crossed):
                gap, at = 1e-7 * np.abs(levels).max(), (rows.points[crossed], values[:, crossed])
                near, far = (self.forcing.sides(number, *at, k * gap) for k in (1, 10))
                jumps = [np.abs(above.value - below.value) for below, above in (near, far)]
                if np.any(jumps[0] > 3 * jumps[1] + 1e-4 * np.abs(near[0].value)):
                    return True
        return False

    def _levels(self, rows: Rows, field: Array, number: int) -> tuple[Array, Array]:
        """A switching function as (nodes, sites), and the flat values of the terms."""
        problem = self.forcing.problem
        values = rows.values(field)[: len(problem.terms)].reshape(len(problem.terms), -1)
        levels = problem.switch(number, rows.points, values, self.forcing.unknowns)[0]
        return levels.reshape(len(field) - 1, -1), values

    def _event_levels(self, rows: Rows, field: Array) -> Array:
        return np.array([self._levels(rows, field, k)[0][:, 0] / self.forcing.widths[k] for k in self.events])

    def _reach(self, rows: Rows, field: Array, node: int) -> None:
        levels, times = self._event_levels(rows, field), rows.space.times[1:]
        self.reached = (
            levels[:, node],
            (levels[:, node] - levels[:, node - 1]) / (times[node] - times[node - 1]),
        )

    def _to_event(self) -> float:
        """How long until a ramp is reached, or until a part of it is crossed."""
        if not self.reached:
            return np.inf
        levels, rates = self.reached
        distance = np.where(np.abs(levels) > 1 + _ACROSS / 2, np.abs(levels) - 1, _ACROSS)
        leaving = (np.abs(levels) > 1) & (levels * rates > 0)
        return float(np.min(np.where(leaving, np.inf, distance / (np.abs(rates) + 1e-300))))

    def _before_event(self, rows: Rows, field: Array) -> tuple[int, float]:
        """How many steps resolve every ramp that they meet and, if not all, a better length for the next."""
        space = rows.space
        if not self.events:
            return len(space.steps), np.inf
        levels = self._event_levels(rows, field)
        levels = np.column_stack([self.reached[0] if self.reached else levels[:, 0], levels])
        for step in range(len(space.steps)):
            own = slice(step * space.stages, (step + 1) * space.stages + 1)
            z, times = levels[:, own], space.times[own] - space.times[own.start]
            moved = np.abs(z.clip(-1, 1) - z[:, :1].clip(-1, 1))
            if moved.max() > 2 * _ACROSS:
                node = int(np.argmax(moved.max(axis=0) > _ACROSS))
                before, after = z[np.argmax(moved[:, node]), node - 1 : node + 1]
                edge = np.clip(before, -1, 1) + np.sign(after - before) * _ACROSS / 2
                share = np.clip((edge - before) / (after - before), 0, 1)
                return step, min(times[node - 1] + share * (times[node] - times[node - 1]), 0.9 * times[-1])
        return len(space.steps), np.inf


def _next_breaks(times: Array, now: float, length: float, count: int, limit: float) -> Array:
    """From now, up to so many steps of at most this length that break at `times` and end within `limit`."""
    ends = np.append(now, times[times.searchsorted(now, "right") :][:count])
    gaps = np.diff(ends)
    pieces = np.maximum(np.ceil(gaps / length - 1e-6), 1)
    done = np.append(0, np.cumsum(pieces))
    breaks = np.interp(np.arange(min(count, done[-1]) + 1), done, ends)
    return breaks[breaks <= now + limit] if breaks[1] <= now + limit else np.array([now, now + limit])
