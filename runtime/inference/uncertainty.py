"""Everything that is uncertain of the parameters at one peak."""

from dataclasses import replace

import numpy as np

from pdekern.runtime.inference.identifiability import Axes
from pdekern.runtime.inference.intervals import HUGE, Profile, Quantity, profile, quantiles
from pdekern.runtime.inference.peak import Peak
from pdekern.runtime.inference.tuning import NONLINEAR, UNIDENTIFIABLE
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.progress import counted
from pdekern.runtime.problem.inputs import Input

_COURSES = 16  # other courses of the inputs, which give their share of an sd to about a fifth
_GROSS = 3.0  # a misfit that widens an sd by more leaves a profile too shallow to mean anything
_JOINT_RUNS = 3  # up to so many, a run's own parameter is profiled with every run solved again


class Uncertainty:
    """`cov` is the parameters' covariance. `tables` has the quantiles of quantities that are not plain t."""

    def __init__(self, peak: Peak, quantities: list[Quantity]) -> None:
        self.peak, laplace, found = peak, peak.laplace, peak.examination
        shown, self.freedom = len(peak.study.parameters.names), _freedom(peak)
        self.axes = axes = Axes.of(laplace.quadratic, shown, UNIDENTIFIABLE).without_noise(peak)
        hidden = max(bins.hidden(fitted) for bins, fitted in zip(peak.bins, peak.fitted, strict=True))
        factor, base = found.factor / max(1 - hidden, 0.01), axes.cov
        inputs = _from_inputs(peak) + (peak.weighting.added if peak.study.working else 0.0)
        added = axes.projected(factor * found.added + inputs)
        total = factor * base + (inputs if found.plain else added.mean(axis=0))
        biased = peak.shift**2 if laplace.iterate.policy.composite else 0.0
        self.widened = bool(np.any(total.diagonal() + biased > 1.1 * base.diagonal()))
        added = added + np.diag((peak.shift * ~axes.unfixed) ** 2)
        self.tables, stretch = dict[str, Array](), np.ones(len(base))
        for k, quantity in enumerate(counted(quantities, "intervals")):
            value, gradient = quantity.at(laplace.estimate)
            if not is_fixed(axes.unidentified, gradient) or not (variance := gradient @ base @ gradient):
                continue
            factors = np.sqrt((factor + added @ gradient @ gradient / variance).clip(0.01))
            sd, width = np.sqrt(variance), float(np.sqrt(np.mean(factors**2)))
            weak = width * sd > min(NONLINEAR * np.abs(gradient) @ axes.units, 0.1 * abs(value))
            gross = found.misfit and width > _GROSS
            curve = self._profile(quantity, width) if weak and not gross else None
            if curve or np.ptp(factors) > 1e-3:
                self.tables[quantity.name] = quantiles(value, sd, curve, factors, self.freedom)
            if curve and k < shown:
                ends = curve.value(np.array([-2.0, 2.0]) * width)
                bounded = ends == np.array(curve.ends, float)
                far = np.abs(ends - value) > 10 * width * sd
                if np.abs(ends).max() >= HUGE or np.any(bounded & far) or bounded.all():
                    self.axes = self.axes.freeing(k)
                elif not bounded.any():
                    stretch[k] = max(np.ptp(ends) / (4 * width * sd), 0.5)
        cov = factor * self.axes.cov + self.axes.projected(added.mean(axis=0))
        self.cov = cov * np.outer(stretch, stretch)

    def _profile(self, quantity: Quantity, width: float) -> Profile | None:
        laplace, study = self.peak.laplace, self.peak.study
        if quantity.run is None or laplace.iterate.priors or len(study.parts) <= _JOINT_RUNS:
            return profile(laplace, quantity, width, self.freedom)
        own = next(part.columns for part in study.parts if part.label == quantity.run)

        def at(params: Array) -> tuple[float, Array]:
            whole = laplace.estimate
            whole[own] = params
            value, gradient = quantity.at(whole)
            return value, gradient[own]

        return profile(laplace.alone(quantity.run), replace(quantity, at=at), width, self.freedom)


def is_fixed(unidentified: Array, gradient: Array) -> bool:
    """Whether a quantity's changes along every unidentifiable direction cancel."""
    return not np.any(np.abs(unidentified @ gradient) > 0.02 * np.abs(unidentified) @ np.abs(gradient))


def _freedom(peak: Peak) -> float:
    """Of the t distribution: by Satterthwaite's rule, where several sizes of noise are estimated."""
    study, found = peak.study, peak.examination
    if peak.absorbing or not peak.count:
        return min(max(study.readings - peak.spent, 3.0), found.freedom)
    if study.working:
        return min(peak.weighting.freedom, found.freedom)
    stated = {noise.key for part in study.parts for noise in part.noises if noise.stated and not found.misfit}
    left, shares = dict.fromkeys(study.keys, 0.0), {key: np.zeros(peak.count) for key in study.keys}
    for fit in peak.series:
        left[fit.key] += len(fit.residuals) + fit.observed.repeats - np.sum(fit.root**2)
        shares[fit.key] += np.sum(fit.influence**2, axis=0)
    total = np.sum(list(shares.values()), axis=0) + 1e-300
    inverse = sum(
        ((shares[key] / total) ** 2 / max(left[key], 1.0) for key in left if key not in stated), 0 * total
    )
    return min(1 / max(inverse.max(), 1e-6), found.freedom)


def _from_inputs(peak: Peak) -> Array:
    """The covariance from what is unknown of sampled inputs between their samples."""
    laplace, rng, moves = peak.laplace, np.random.default_rng(0), []
    inputs = [one for part in peak.study.parts for one in part.problem.inputs]
    if not (peak.count and any(one.errors.any() for one in inputs)):
        return np.zeros((peak.count, peak.count))
    residuals, disturbed = np.concatenate([sites.residuals for sites in laplace.sites]), 0.0
    for course in range(1 + _COURSES):  # in the first, every error has its likelier sign

        def perturbed(one: Input, course: int = course) -> Input:
            return one.perturbed(rng.choice([-1, 1], len(one.errors)) if course else np.ones(1))

        study = peak.study.mapped(lambda problem: problem.with_inputs(perturbed))
        other = laplace.iterate.with_study(study).linearised()
        moves.append((other.estimate - laplace.estimate) / np.sqrt(_COURSES if course else 4))
        change = np.concatenate([sites.residuals for sites in other.sites]) - residuals
        disturbed += change @ change / _COURSES * bool(course)
        if course == 3 and np.all(np.abs(moves) < 0.03 * laplace.quadratic.sd):
            break
    # The errors can be no larger than the residuals leave room for.
    return np.transpose(moves) @ moves * min(1.0, 2 * (residuals @ residuals) / (disturbed + 1e-300))
