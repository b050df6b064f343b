"""Which combinations of the parameters the data leave unidentifiable."""

import logging
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from pdekern.runtime.inference.objective import FAILURES, Laplace
from pdekern.runtime.inference.peak import Peak
from pdekern.runtime.inference.tuning import CURVED, NOISE_SHARE, NOISE_SHARE_ALONE
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.least_squares import Quadratic

_DRAWS = 5  # of noise, which give the information that it accounts for to about a fifth
_SHAKE = 0.3  # of its size, so that the field follows it linearly

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Axes:
    """The principal axes of a quadratic, in units of the parameters' scales."""

    units: Array  # (p,)
    directions: Array  # (p, p), a row each
    sd: Array  # along each
    flat: Array  # flags: the unidentifiable ones

    @classmethod
    def of(cls, local: Quadratic, shown: int, limit: float) -> "Axes":
        """An sd above `limit` is flat. Those past `shown` are levels of functions, which priors hold."""
        units = local.scales * np.where(np.arange(len(local.scales)) < shown, 1.0, 1e3)
        padding = np.zeros((max(len(units) - len(local.jacobian), 0), len(units)))
        _, singular, directions = np.linalg.svd(
            np.vstack([local.jacobian * units, padding]), full_matrices=False
        )
        sd = 1 / np.maximum(singular, 1e-100)
        return cls(units, directions, sd, sd > limit)

    @property
    def unfixed(self) -> Array:
        """Flags for the parameters."""
        return np.linalg.norm(self.directions[self.flat], axis=0) > 0.1

    @property
    def unidentified(self) -> Array:
        """The (any number, p) changes that the data cannot see."""
        return self.directions[self.flat] * self.units * self.unfixed

    @property
    def cov(self) -> Array:
        """Finite, since it leaves out the flat axes. A parameter that one only brushes takes its share."""
        shares = np.where(
            self.flat[:, None], np.minimum(self.sd, 1.0)[:, None] * ~self.unfixed, self.sd[:, None]
        )
        root = self.directions * shares * self.units
        return root.T @ root

    def projected(self, cov: Array) -> Array:
        """(..., p, p) covariances, without their part along the flat axes."""
        kept = self.directions[~self.flat]
        projection = (kept * self.units).T @ (kept / self.units)
        return projection @ cov @ projection.T if self.flat.any() else cov

    def freeing(self, parameter: int) -> "Axes":
        """With the axis that moves this parameter most counted as flat."""
        own = np.arange(len(self.sd)) == np.argmax(np.abs(self.directions[:, parameter]) * self.sd)
        return replace(self, flat=self.flat | own)

    def without_noise(self, peak: Peak) -> "Axes":
        """Noise in a free field adds to the Jacobian, and can make a flat axis look fixed."""
        laplace, rng, steps = peak.laplace, np.random.default_rng(0), self.directions * self.units
        vague = np.any(np.abs(steps * self.sd[:, None]) > 0.1 * np.abs(laplace.params))
        free = laplace.iterate.solver.free_axes and not laplace.iterate.priors
        if not (free and (vague or self.sd.max(initial=0) > CURVED)):
            return self
        information = np.zeros(len(steps))
        for k, part in enumerate(peak.study.parts):
            try:
                first, *others = (_shaken(laplace, k, size, rng) for size in [0.0] + [_SHAKE] * _DRAWS)
            except FAILURES as failure:
                log.debug("noise could not be added to the run '%s': %s", part.label, failure)
                continue
            for change in ((other - first) @ steps[:, part.columns].T / _SHAKE for other in others):
                information += np.sum(change * peak.precision(k, change), axis=0) / _DRAWS
        alone = np.abs(self.directions).max(axis=1) > 0.99  # it has no other parameter to trade with
        noisy = information * self.sd**2 > np.where(alone, NOISE_SHARE_ALONE, NOISE_SHARE)
        return replace(self, flat=self.flat | noisy)

    def describe(self, names: list[str], params: Array) -> str:
        unfixed = self.unfixed[: len(names)]
        names, values = (
            [name for name, flag in zip(names, unfixed, strict=True) if flag],
            params[: len(names)][unfixed],
        )
        chosen, flat = np.flatnonzero(unfixed), self.directions[self.flat]
        # Gradients of the fixed combinations: at right angles to every flat axis.
        gradients = np.linalg.svd(flat[:, chosen])[2][len(flat) :]
        combinations = [_combination(names, values, row / self.units[chosen]) for row in _echelon(gradients)]
        message = f"the data do not fix {' and '.join(names)}"
        if combinations:
            message += f" separately, only {' and '.join(combinations)}"
        return message + ". Give one as a 'const', or add data or a condition that depends on it."


def _shaken(laplace: Laplace, part: int, size: float, rng: np.random.Generator) -> Array:
    """A part's (sites, parameters) Jacobian, once its field has followed this many sds of fresh noise."""
    problem, noise = laplace.study.parts[part].problem, laplace.noise[part]
    params, hyper = laplace.params[laplace.study.parts[part].columns], laplace.iterate.split(laplace.hyper)[1]
    each = zip(problem.observed, size * noise, strict=True)
    shaken = [replace(one, values=rng.normal(one.values, sd / np.sqrt(one.counts))) for one, sd in each]
    state = laplace.iterate.states[part].with_problem(problem.with_series(shaken), params)
    state = state.linearise().condition(noise, hyper).advance(0 * params, 1.0, params)[0]
    return state.linearise().condition(noise, hyper).at_sites(0 * params).jacobian


def _echelon(rows: Array) -> Array:
    """The same span, in rows that each involve as few parameters as they can."""
    rows = rows.copy()
    for index, row in enumerate(rows):
        pivot = np.argmax(np.abs(row) > 0.3 * np.abs(row).max())
        row /= row[pivot]
        others = np.arange(len(rows)) != index
        rows[others] -= np.outer(rows[others, pivot], row)
    return np.where(np.abs(rows) > 0.03, rows, 0.0)


def _combination(names: list[str], values: Array, gradient: Array) -> str:
    """A product of powers if the gradient fits one, else a weighted sum."""
    used = np.flatnonzero(gradient)
    names, values, gradient = [names[k] for k in used], values[used], gradient[used]
    if values.all():
        powers = gradient * values / (gradient[0] * values[0])
        simple = [Fraction(power).limit_denominator(2) for power in powers]
        if all(0 < abs(s) <= 4 and abs(p - s) < 0.02 for p, s in zip(powers, simple, strict=True)):
            parts = [
                ("/" if power < 0 else "*") + name + ("" if abs(power) == 1 else f"^{float(abs(power)):g}")
                for name, power in zip(names, simple, strict=True)
            ]
            value = np.prod(values.astype(complex) ** np.array(simple, float)).real
            return f"{''.join(parts)[1:]} = {value:.4g}"
    weights = gradient / gradient[0]
    parts = [
        f" {'-' if w < 0 else '+'} {abs(w):.4g}*{name}"
        for name, w in zip(names[1:], weights[1:], strict=True)
    ]
    return f"{names[0]}{''.join(parts)} = {weights @ values:.4g}"
