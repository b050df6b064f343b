"""The marginal posterior of one quantity, from its profile."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtr

from pdekern.runtime.inference.descent import Descent
from pdekern.runtime.inference.objective import FAILURES, Laplace
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.least_squares import gauss_newton
from pdekern.runtime.numerics.quantiles import HUGE, SCORES

_DEPTH = 3.4  # in sds: how far a profile is followed, which is past a 99.9% interval
_WIDEST = 6.0  # the most log volume that is followed: a flat prior can make it grow without limit
_NODES = 14  # on each side
_STRAIGHT = 0.03  # the relative departure from the quadratic that is not worth following

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Quantity:
    """A parameter, or a `let` of parameters alone."""

    name: str
    at: Callable[[Array], tuple[float, Array]]  # from the study's parameters: its value and gradient
    lower: float = -np.inf
    upper: float = np.inf
    run: str | None = None  # if it belongs to one
    reciprocal: bool = False  # so that it cannot pass through zero


@dataclass(frozen=True)
class Profile:
    """At some values in order: the signed root of twice the rise in cost, with all else at its best."""

    values: Array
    roots: Array
    volumes: Array  # the logarithm of the posterior's volume in everything else
    ends: tuple[float | None, float | None]  # on a side where the cost stopped rising, the bound or infinity

    def value(self, roots: Array) -> Array:
        from scipy.interpolate import PchipInterpolator  # slow to import, and a normal posterior needs none

        # A skewed quantity of one sign is nearly straight in its logarithm.
        sign, inner = np.sign(self.values[0]), roots.clip(self.roots[0], self.roots[-1])
        logged = np.all(sign * self.values > 0) and _bend(self.roots, np.log(sign * self.values)) < _bend(
            self.roots, self.values
        )
        y = np.log(sign * self.values) if logged else self.values
        slopes = np.diff(y) / np.diff(self.roots)
        found = PchipInterpolator(self.roots, y)(inner) + (roots - inner) * np.where(
            roots < 0, slopes[0], slopes[-1]
        )
        found = sign * np.exp(found.clip(max=600)) if logged else found
        for end, beyond in zip(self.ends, (roots < inner, roots > inner), strict=True):
            found = found if end is None else np.where(beyond, np.clip(end, -HUGE, HUGE), found)
        return found


def _bend(x: Array, y: Array) -> float:
    return float(1 - np.corrcoef(x, y)[0, 1] ** 2)


def profile(laplace: Laplace, quantity: Quantity, width: float, freedom: float) -> Profile | None:
    """None if the quadratic serves. Correlated noise or misfit stretches each sd by `width`."""
    centre = _Node(laplace, quantity)
    walks = [_Walk(centre, quantity, sign, width) for sign in (-1, 1)]
    for walk in walks:
        walk.step()
    if all(walk.straight for walk in walks) and not laplace.study.parameters.has_prior.any():
        return None
    rows = [(centre.value, 0.0, centre.volume)]
    for walk in walks:
        while walk.step():
            pass
        last = 0.0
        for root, node in walk.nodes[1:]:
            # An unknown noise gives the likelihood Student's tails, but not the prior, whose share is undone.
            prior = 2 * (node.prior - centre.prior) / width**2
            square = (freedom + (root / width) ** 2 - prior) * np.exp(
                min(prior / (freedom + 1), 50)
            ) - freedom
            last = max(width * np.sqrt(max(square, 0.0)), last + 1e-6)
            rows.append((node.value, walk.sign * last, node.volume))
    (values, roots, volumes), ends = np.transpose(sorted(rows)), (walks[0].end, walks[1].end)
    return Profile(values, roots, volumes, ends) if len(rows) > 1 else None


class _Node:
    def __init__(self, laplace: Laplace, quantity: Quantity, step: Array | None = None) -> None:
        self.laplace, local, parameters = laplace, laplace.quadratic, laplace.study.parameters
        step = local.best_step if step is None else step
        self.value, gradient = quantity.at(params := parameters.moved(laplace.params, step))
        self.cost, self.prior = laplace.cost - local.decrease(step), parameters.cost(params)
        self.sd = float(np.linalg.norm(gradient @ local.root)) + 1e-300
        self.volume = np.log(np.abs(local.root.diagonal())).sum() - np.log(self.sd)


class _Walk:
    """Along one side. A penalty pulls the quantity to each aim, and wherever that ends is on the profile."""

    def __init__(self, centre: _Node, quantity: Quantity, sign: int, width: float) -> None:
        self.quantity, self.sign, self.width, self.nodes = quantity, sign, width, [(0.0, centre)]
        self.bound = quantity.upper if sign > 0 else quantity.lower
        self.bound = (
            0.0
            if quantity.reciprocal and sign * centre.value < 0 and self.bound * centre.value <= 0
            else self.bound
        )
        self.stride = min(2 * width * centre.sd, 2 * max(abs(centre.value), self._scale(centre)))
        self.end: float | None = self.bound
        self.tries, self.level, self.done, self.gained = 0, 0, False, np.inf

    def _scale(self, node: _Node) -> float:
        return float(np.abs(self.quantity.at(node.laplace.params)[1]) @ node.laplace.quadratic.scales)

    @property
    def straight(self) -> bool:
        (_, centre), (root, node) = self.nodes[0], self.nodes[-1]
        near = abs(self.bound - centre.value) < 0.1 * centre.sd
        return near or (
            root > self.width and abs(abs(node.value - centre.value) / centre.sd / root - 1) < _STRAIGHT
        )

    def step(self) -> bool:
        """False once it is deep enough, at a bound or on a plateau."""
        (_, centre), (root, last) = self.nodes[0], self.nodes[-1]
        room = abs(self.bound - last.value)
        if self.done or self.tries == _NODES or room <= 1e-3 * min(abs(self.bound - centre.value), centre.sd):
            return False
        self.tries += 1
        aim, stiffness = (
            last.value + self.sign * min(self.stride, 0.79 * room),
            0.1 * min(last.sd, self.stride),
        )

        def penalty(params: Array) -> tuple[Array, Array]:
            value, gradient = self.quantity.at(params)
            return np.array([(value - aim) / stiffness]), gradient[None] / stiffness

        descent = Descent(last.laplace, 0.05 if last.laplace.is_sparse else None, penalty)
        try:
            local, converged = gauss_newton(descent, 8, 0.05 * self.width**2 * max(root / self.width, 1.0))
        except FAILURES as failure:
            log.debug("the profile of %s failed at %g: %s", self.quantity.name, aim, failure)
            converged = False
        node = _Node(descent.laplace, self.quantity, local.best_step) if converged else last
        moved = self.sign * (node.value - last.value)
        reached = np.sqrt(2 * max(node.cost - centre.cost, 0.0))
        if not moved > 0 or reached > root + 4 * self.width:
            self.stride = min(self.stride, room) / 4
            self.end = None if self.tries == _NODES and len(self.nodes) > 1 else self.end
            return True
        gained = reached - root
        self.nodes.append((max(reached, root + 1e-6), node))
        # A rise that is slight and is dying away over long strides is a plateau.
        long = moved > 0.5 * abs(last.value - centre.value) or room < 0.05 * abs(self.bound - centre.value)
        self.level = (
            self.level + 1 if long and gained < min(0.03 * self.width, 1.2 * self.gained + 1e-4) else 0
        )
        # The posterior's mass falls more slowly than its profile where it widens.
        widening = node.volume - centre.volume + np.log(moved / (max(gained, 1e-9) * centre.sd))
        depth = self.width * np.sqrt(_DEPTH**2 + 2 * np.clip(widening, 0, _WIDEST))
        wanted = np.clip(depth - reached, 0.8 * self.width, 1.5 * self.width)
        self.stride, self.gained = moved * min(wanted / max(gained, 1e-9), 6.0), gained
        closed = reached > 0.93 * depth
        self.done, self.end = closed or self.level == 2, None if closed else self.bound
        return not self.done


def quantiles(value: float, sd: float, found: Profile | None, factors: Array, freedom: float) -> Array:
    """At `SCORES`. The root of the profile is Student's t, times one of some equally likely `factors`.

    Where the posterior closes on both sides, the other parameters are integrated out by Laplace's method.
    Where it does not, flat priors leave it improper or ruled by a bound, and they are held at their best.
    """
    roots = factors.mean() * np.sinh(np.linspace(-1, 1, 601) * (3.0 if freedom > 15 else 8.0))
    factors, counts = np.unique(factors, return_counts=True)
    shares = stdtr(freedom, roots[:, None] / factors) @ counts / counts.sum()
    values = found.value(roots) if found else value + sd * roots
    if found and found.ends == (None, None):
        middle = ((roots[1:] + roots[:-1]) / 2).clip(found.roots[0], found.roots[-1])
        rates = (found.value(middle + 1e-4) - found.value(middle - 1e-4)) / 2e-4
        masses = (
            np.diff(shares)
            * rates
            * np.exp(np.interp(middle, found.roots, found.volumes - found.volumes.max()))
        )
        shares = np.append(0.0, np.cumsum(masses)) / masses.sum()
    return np.interp(SCORES, ndtri(shares.clip(1e-12, 1 - 1e-12)), values)


def mixed(tables: Sequence[Array], weights: Array) -> Array:
    """The quantiles of a mixture."""
    values = np.unique(np.concatenate(tables))
    shares = weights @ [ndtr(np.interp(values, table, SCORES, -40, 40)) for table in tables]
    return np.interp(SCORES, ndtri(shares.clip(1e-12, 1 - 1e-12)), values)
