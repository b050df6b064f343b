"""Predictions of a field, a derivative, a `let` or an unknown function."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pdekern.errors import DataError
from pdekern.runtime.gp.ensemble import Ensemble
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.splines import matrix_of
from pdekern.runtime.problem.laws import argument_range
from pdekern.runtime.problem.spec import Spec
from pdekern.runtime.results.outcome import Findings, Outcome

_CHUNK = 4096  # points of an unknown function at once


@dataclass(frozen=True)
class Prediction:
    """Without noise."""

    mean: Array
    sd: Array


def predict(findings: Findings, run: str, name: str, points: Array) -> Prediction:
    """The best mean at (n, coordinates) points. The sd takes in the parameters, other modes and models."""
    best = _over_modes(findings, run, name, points)
    variance = (1 - sum(weight for weight, _ in findings.rivals)) * best.sd**2
    for weight, rival in findings.rivals:
        other = _over_modes(rival, run, name, points)
        variance += weight * (other.sd**2 + (other.mean - best.mean) ** 2)
    return Prediction(best.mean, np.sqrt(variance)) if findings.rivals else best


def _over_modes(findings: Findings, run: str, name: str, points: Array) -> Prediction:
    parts, time = findings.study.parts, findings.study.spec.time or 0
    own = [k for k, part in enumerate(parts) if part.label == run]
    window = np.searchsorted(
        [parts[k].problem.box[0, time] for k in own[1:]], np.nan_to_num(points[:, time]), "right"
    )
    mean, variance = np.empty(len(points)), np.zeros(len(points))
    for number in np.unique(window):
        here = window == number if len(own) > 1 else slice(None)
        each = [_predicted(outcome, own[number], name, points[here]) for outcome in findings.outcomes]
        mean[here] = each[0][0]
        for outcome, (values, spread) in zip(findings.outcomes, each, strict=True):
            variance[here] += outcome.weight * (spread + (values - each[0][0]) ** 2)
    return Prediction(mean, np.sqrt(variance))


def shown_range(outcome: Outcome, name: str) -> Array:
    """The ends of the values that the argument of this function of a field is known to take."""
    study = outcome.study
    curve = next(curve for curve in study.first.curves if curve.declared.name == name)
    return argument_range([part.problem for part in study.parts], curve, outcome.params[study.columns[0]])


def _predicted(outcome: Outcome, part: int, name: str, points: Array) -> tuple[Array, Array]:
    problem, own, field = outcome.study.parts[part].problem, outcome.study.columns[part], outcome.fields[part]
    spec, unknowns, cov = problem.spec, outcome.params[own], outcome.cov[np.ix_(own, own)]
    if curve := next((curve for curve in problem.curves if curve.declared.name == name), None):
        mean, level, by_level, stencil = problem.curve_at(curve, points, (), unknowns)
        count = len(problem.parameters)
        rates = sparse.hstack(
            [
                matrix_of((np.full((len(points), 1), level), by_level[:, None]), count),
                matrix_of(stencil, len(own) - count),
            ],
            format="csr",
        )
        parts = (rates[k : k + _CHUNK] for k in range(0, len(points), _CHUNK))
        return mean, np.concatenate([one.multiply(one @ cov).sum(axis=1) for one in parts]).clip(0)
    jacobian = np.zeros((len(own), len(points)))
    if problem.is_nonlocal(name):
        if not hasattr(field, "integral"):
            raise DataError(
                f"'{name}' is an integral or combines places, which the kernel solver does not serve."
            )
        mean, variance, jacobian = field.integral(problem, spec.lets[name], points, unknowns)
    elif isinstance(field, Ensemble) and name not in spec.lets:
        mean, variance = field.moments(_derivative_named(spec, name)[None], np.ones((1, len(points))), points)
    else:
        terms = problem.terms if name in spec.lets else _derivative_named(spec, name)[None]
        values = field.values(terms, points)
        mean, coefficients = values[0], np.ones((1, len(points)))
        if name in spec.lets:
            let = problem.quantity(name, points, values, unknowns)
            mean, coefficients, jacobian = let.value, let.by_terms, let.by_unknowns(len(own)).T
        variance, through_field = field.variance(terms, coefficients, points)
        jacobian[: len(through_field)] += through_field
    return mean, outcome.inflation * variance + np.sum(jacobian * (cov @ jacobian), axis=0).clip(0)


def _derivative_named(spec: Spec, name: str) -> Array:
    """The term that `u`, `u_xt` or `psi_phi_phi` stands for."""
    for field in sorted(spec.fields, key=len, reverse=True):
        orders = _orders(name[len(field) :], spec.names)
        if (name == field or name.startswith(field + "_")) and orders is not None:
            if max(orders) > spec.highest_order:
                raise DataError(
                    f"'{name}' is of order {max(orders)}, and the kernel '{spec.kernel}' serves "
                    f"derivatives up to order {spec.highest_order}."
                )
            for own, axes, most in spec.smoothness:
                if spec.fields[own] == field and sum(orders[axis] for axis in axes) > most:
                    raise DataError(
                        f"the kernel '{spec.kernel}' serves derivatives of {field} up to order {most}."
                    )
            return np.array([spec.fields.index(field), *orders])
    known = ", ".join([*spec.fields, *spec.lets])
    raise DataError(
        f"cannot predict '{name}'. Name one of {known}, "
        f"or a derivative such as {spec.fields[0]}_{spec.names[-1]}."
    )


def _orders(suffix: str, coordinates: tuple[str, ...]) -> list[int] | None:
    orders = [0] * len(coordinates)
    while suffix:
        suffix = suffix.removeprefix("_")
        name = max((c for c in coordinates if suffix.startswith(c)), key=len, default=None)
        if name is None:
            return None
        orders[coordinates.index(name)] += 1
        suffix = suffix[len(name) :]
    return orders
