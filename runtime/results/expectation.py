"""What is known of the unknowns before some readings, and the sds that a fit would report after them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.inference.identifiability import Axes
from pdekern.runtime.inference.tuning import UNIDENTIFIABLE
from pdekern.runtime.inference.uncertainty import is_fixed
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.least_squares import Quadratic
from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.numerics.splines import matrix_of
from pdekern.runtime.numerics.steps import compressed
from pdekern.runtime.problem.domain import inside
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.estimates import quantities
from pdekern.runtime.results.outcome import Notice, Outcome

_FUNCTION_POINTS = 400  # at which an unknown function's sd is judged
_LEFT_OUT = 0.01  # a variance, over the fit's own, which shows that its covariance leaves out a flat axis
_NEWLY_FIXED = 0.5  # of its linear sd: what a plan must leave of a quantity that a fit could not fix
_VAGUE = 0.25  # sd over scale, from which a linearised model no longer predicts an sd well


@dataclass(frozen=True, eq=False)
class Knowledge:
    """A fit weighs what is known as if the unknowns were `unknowns + root @ z`, with z standard normal.

    After correlated noise or a misfit, z is really wider: `widening` is a root of its covariance.
    """

    study: Study
    unknowns: Array
    root: Array
    scales: Array  # of the parameters
    widening: Array
    unidentified: Array  # as an `Outcome` has them

    @classmethod
    def from_priors(cls, study: Study, params: Array, scales: Array) -> "Knowledge":
        nothing = np.zeros((0, len(params)))
        local = study.parameters.quadratic(params, np.zeros(0), nothing, scales, 1.0)
        return cls(study, params, local.root, local.scales, np.eye(len(params)), nothing)

    @classmethod
    def from_fit(cls, outcome: Outcome) -> "Knowledge":
        if outcome.peak:
            root, scales = outcome.peak.laplace.root, outcome.peak.laplace.quadratic.scales
        else:
            assert isinstance(outcome.cov, np.ndarray)  # a population's is not, and a plan refuses that
            root = _root_of(outcome.cov, 100 * outcome.unidentified)
            scales = np.abs(outcome.params) + np.linalg.norm(outcome.unidentified, axis=0)
            scales += np.sqrt(outcome.cov.diagonal())
        sd = np.linalg.norm(root, axis=1)[:, None] + 1e-300
        inverse = np.linalg.pinv(root / sd, rcond=1e-7) / sd.T
        values, vectors = np.linalg.eigh(inverse @ outcome.cov @ inverse.T)
        widening = vectors * np.sqrt(np.where(values < _LEFT_OUT, 1.0, values))
        return cls(outcome.study, outcome.params, root, scales, widening, outcome.unidentified)

    @property
    def values(self) -> dict[str, float]:
        return {one.name: float(one.at(self.unknowns)[0]) for one in quantities(self.study, self.unknowns)}

    @cached_property
    def targets(self) -> dict[str, Array]:
        """For each name that has an sd, its (points, unknowns) gradients: one row, but for a function."""
        study, count, found = self.study, len(self.study.parameters), {}
        for one in quantities(study, self.unknowns):
            found[one.name] = np.pad(one.at(self.unknowns)[1], (0, study.size - count))[None]
        problem, own = study.first, study.columns[0]
        for curve in problem.curves:
            points = spread_points(problem.core, _FUNCTION_POINTS)
            points = points[inside(problem, points)]
            if curve.declared.over:  # a function of a field, whose basis reaches well past the readings
                read = [one.values for one in problem.direct() if one.name == curve.declared.over]
                levels = read[0] if read else curve.bases[0].breaks
                points[:, 0] = np.linspace(levels.min(), levels.max(), len(points))
            _, level, by_level, stencil = problem.curve_at(curve, points, (), self.unknowns[own])
            rows = found[curve.declared.name] = np.zeros((len(points), study.size))
            rows[:, own[level]], rows[:, count:] = by_level, matrix_of(stencil, study.size - count).toarray()
        return found

    def gradients(self, names: Sequence[str]) -> Array:
        """Of these or, by default, of the parameters, or else of the functions. "v" takes in "v[A]"."""
        known = self.targets
        if not known:
            raise DataError(
                "the model has no parameter and no unknown function, so there is nothing to plan for."
            )
        rows = []
        for name in names or self.study.parameters.names or known:
            if not (own := [known[key] for key in known if name in (key, key.partition("[")[0])]):
                raise DataError(f"of={name!r} is not among the unknowns. They are: {', '.join(known)}.")
            rows += own
        return np.vstack(rows)


class Expectation:
    """After readings that a fit takes for `rows @ (z, w)` plus standard normal noise. The w are those of a
    free field. `pull` is what the true noise adds to the covariance of `rows.T @ noise`.
    """

    def __init__(self, known: Knowledge, rows: Array, pull: Array | None = None) -> None:
        self.known, size, count = known, known.root.shape[1], len(known.scales)
        upper = np.linalg.qr(np.vstack([rows, np.eye(rows.shape[1])]), mode="r")
        inverse = np.linalg.inv(upper)
        self._own = known.root @ inverse[:size]
        # The sandwich, less the identity that it is when the fit's weights are right.
        wider = inverse[:size].T @ known.widening
        middle = np.eye(len(upper)) + wider @ wider.T - inverse[:size].T @ inverse[:size]
        if pull is not None:
            middle += inverse.T @ pull @ inverse
        self._middle = middle
        marginal = np.linalg.inv(compressed((self._own[:count] / known.scales[:, None]).T)).T / known.scales
        local = Quadratic(np.zeros(count), marginal, known.scales, (known.scales, known.scales), known.scales)
        self.axes = Axes.of(local, len(known.study.parameters.names), UNIDENTIFIABLE)

    @cached_property
    def sd(self) -> dict[str, float]:
        """Infinite for what is left unidentifiable. That of a function is an RMS over the domain."""
        known, count, found = self.known, len(self.known.scales), {}
        for name, gradients in known.targets.items():
            own, first = gradients @ self._own, gradients[0, :count]
            sd = np.sqrt(max(np.vdot(own @ self._middle, own), 0.0) / len(own))
            stuck = not is_fixed(known.unidentified[:, :count], first) and (
                np.linalg.norm(own) > _NEWLY_FIXED * np.linalg.norm(gradients @ known.root)
            )
            unfixed = len(own) == 1 and (stuck or not is_fixed(self.axes.unidentified, first))
            found[name] = np.inf if unfixed else float(sd)
        return found

    def warnings(self, most: Mapping[str, float]) -> list[Notice]:
        """`most` has the sds after every candidate."""
        known, found = self.known, []
        names = known.study.parameters.names
        if unfixed := [name for name in names if self.sd[name] == np.inf]:
            message = f"the data do not fix {' and '.join(unfixed)}"
            if self.axes.unfixed[: len(names)].sum() == len(unfixed):
                message = self.axes.describe(names, known.unknowns).partition(". Give one")[0]
            cure = (
                "More of the candidates would: raise the count."
                if all(most[name] < np.inf for name in unfixed)
                else "Nor would all the candidates: measure another quantity, change the experiment, or "
                "give one as a 'const' or with a prior."
            )
            found.append(Notice("unidentifiable", f"{message.replace('data do', 'plan does')}. {cure}"))
        pairs = zip(names, known.scales, strict=False)
        if vague := [name for name, scale in pairs if _VAGUE * scale < self.sd[name] < np.inf]:
            message = (
                f"the plan leaves {' and '.join(vague)} so uncertain that the model is far from linear over "
                "that range, and a fit's sd may differ from this one. Raise the count, or lower the noise."
            )
            found.append(Notice("vague", message))
        return found


def _root_of(cov: Array, further: Array) -> Array:
    """A square root of a covariance plus `further.T @ further`."""
    sd = np.sqrt(cov.diagonal()) + 1e-300
    values, vectors = np.linalg.eigh(cov / sd / sd[:, None])
    return compressed(np.vstack([(vectors * np.sqrt(values.clip(0))).T * sd, further])).T
