"""From a converged fit to honest intervals: what the data leave open, bounds, and misfit."""

from fractions import Fraction

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.excess import find_excess
from pdekern.runtime.gauss_newton import Solution, with_priors
from pdekern.runtime.measurements import Array
from pdekern.runtime.misfit import find_misfit
from pdekern.runtime.outcome import Notice, Outcome
from pdekern.runtime.problem import Problem
from pdekern.runtime.profile import OPEN, profile


def conclude(problem: Problem, solution: Solution, method: str = "auto", shown: int | None = None) -> Outcome:
    """Only the first `shown` parameters, if given, are named in warnings."""
    params, reach = solution.params, solution.local.reach
    free = sum(not facts["prior"] for facts in problem.module.PARAMETER_FACTS[:shown])
    # A free face's prior lends a scale to the doubt even when the fit passes through every reading.
    rigid = solution.fitted < 0.5 or problem.box.shape[1] == 1
    if (
        rigid
        and free
        and problem.readings - solution.fitted - free < 0.2
        and any(o.known is None for o in problem.observed)
    ):
        raise FitError(
            f"{problem.readings} readings leave nothing over to estimate the noise from, so there is no "
            "honest interval. Add readings or conditions, or state the noise, as in "
            "'noise u ~ normal(0.1)'."
        )
    units = np.where(np.isfinite(reach), reach, np.abs(params) + (params == 0))
    _, slopes = with_priors(problem, params, solution.local)
    _, singular, directions = np.linalg.svd(slopes * units, full_matrices=False)
    root = directions[singular > 1 / OPEN] / singular[singular > 1 / OPEN, None] * units
    misfit = (
        None if solution.white else find_misfit(problem, solution.residuals, solution.gain @ (root.T @ root))
    )
    solution, widening = profile(problem, solution, directions * units, 1 / np.maximum(singular, 1e-300))
    params, singular = solution.params, singular / widening
    is_open = singular < 1 / OPEN
    root = directions[~is_open] / singular[~is_open, None] * units
    unfixed = np.linalg.norm(directions[is_open], axis=0) > 0.1
    # A parameter that is only brushed by an open direction still takes its share of that doubt.
    brushed = directions[is_open] / np.maximum(singular[is_open, None], 1.0) * units * ~unfixed
    cov = root.T @ root + brushed.T @ brushed + np.diag((solution.shift * ~unfixed) ** 2)

    warnings = (
        [_unidentifiable(problem, params, units, directions[is_open], unfixed)] if unfixed.any() else []
    )
    if misfit:
        warnings.append(misfit[0])
        cov = cov + misfit[1]
    elif excess := find_excess(problem, solution):
        warnings.append(excess[0])
        cov = cov * excess[1] ** 2
    warnings += _at_bounds(problem, params, np.where(unfixed, 0.0, np.sqrt(cov.diagonal())), shown)
    return Outcome(
        method=method,
        solver=solution.solver,
        params=params,
        cov=cov,
        open_directions=directions[is_open] * units * unfixed,
        freedom=max(problem.readings - solution.fitted - free, 1.0 if rigid else 3.0),
        noise={
            observed.name: float(sd) for observed, sd in zip(problem.observed, solution.noise, strict=True)
        },
        field=solution.field,
        warnings=tuple(warnings),
        evidence=solution.evidence,
        errors=solution.errors,
    )


def _at_bounds(problem: Problem, params: Array, sd: Array, shown: int | None) -> list[Notice]:
    return [
        Notice(
            "at-bound",
            f"{name} is at its bound {bound:g}: the data allow any value from there to the interval's other "
            "end.",
        )
        for name, value, doubt, *bounds in zip(
            problem.module.PARAMETERS, params, sd, problem.lower, problem.upper, strict=True
        )
        for bound in bounds
        if abs(value - bound) < doubt and name in problem.module.PARAMETERS[:shown]
    ]


def _unidentifiable(
    problem: Problem, params: Array, units: Array, open_directions: Array, unfixed: Array
) -> Notice:
    names = [name for name, flag in zip(problem.module.PARAMETERS, unfixed, strict=True) if flag]
    values = params[unfixed]
    # Gradients of the fixed combinations: at right angles to every open direction.
    gradients = np.linalg.svd(open_directions[:, unfixed])[2][len(open_directions) :]
    combinations = [_combination(names, values, row / units[unfixed]) for row in _echelon(gradients)]
    message = f"the data do not fix {' and '.join(names)}"
    if combinations:
        message += f" separately, only {' and '.join(combinations)}"
    return Notice(
        "unidentifiable", message + ". Give one as a 'const', or add data or a condition that depends on it."
    )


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
