"""PDE-informed Gaussian process inference (Li, Yang and Wu): the mode, and a normal around it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.runtime.diagnosis import conclude
from pdekern.runtime.gauss_newton import Local, settle
from pdekern.runtime.karhunen_loeve import Process, leading_modes, rescaled
from pdekern.runtime.measurements import Array
from pdekern.runtime.observed import Observed
from pdekern.runtime.options import Options
from pdekern.runtime.outcome import Notice, Outcome
from pdekern.runtime.pigpi_constraints import Constraints, Refactorised
from pdekern.runtime.pigpi_density import Density
from pdekern.runtime.pigpi_mode import MAX_AMPLITUDE, ModeSearch
from pdekern.runtime.pigpi_points import condition_points, point_set, regular_sites
from pdekern.runtime.pigpi_rows import Processes, augmented_rows, relation_rows
from pdekern.runtime.plain_fit import (
    PlainFit,
    operator_reads_parameters,
    plain_fit,
    refuse_unsuited,
    states_a_value,
)
from pdekern.runtime.problem import Problem
from pdekern.runtime.unobserved import first_guesses, unobserved_fields, with_guessed_priors

_PLAIN_SITES = 500
_SHORTER = 0.8  # derivatives are rougher than the field that a plain fit sees through the noise
_FINER = 1e-4  # the slack of a row and the variance that is discarded, as shares of the noise's variance
_LOOSE = (1e-2, 1e-4)  # the slack in the passes that find an unobserved field


@dataclass(frozen=True)
class Details:
    points: Array  # the set I
    augmented: bool
    modes: dict[str, int]  # kept for each process
    hyper: dict[str, Array]  # of each process: its variance before `amplitude`, then its lengths
    amplitude: float
    tempering: float


@dataclass(frozen=True)
class _Form:
    augment: bool
    reduction: float | None
    tempering: bool
    collocation: int | Array | None


def fit(
    problem: Problem,
    options: Options,
    augment: bool | None = None,
    reduction: float | None = None,
    tempering: bool = True,
    amplitude: float | None = None,
) -> Outcome:
    """`reduction` is the share of the eigenvalues' sum to keep. `amplitude` scales the prior's variance."""
    refuse_unsuited(problem, "pigpi")
    _check(augment, reduction, tempering, amplitude)
    form = _Form(_augmenting(problem, augment), reduction, tempering, options.collocation)
    rng = np.random.default_rng(options.seed)
    options.progress("fitting the data alone")
    plain = plain_fit(problem, rng, _PLAIN_SITES)
    if unobserved_fields(problem):
        options.progress("finding the unobserved fields")
        plain = _first_passes(problem, plain, replace(form, augment=_augmenting(problem, None)), rng)

    options.progress("finding the mode")
    search, local = _mode(problem, plain, form, _fineness(problem, plain, plain.noise), amplitude)
    if np.any(search.density.noise < plain.noise / 3) and search.density.amplitude < MAX_AMPLITUDE:
        # With sparse data, the plain fit takes detail for noise.
        options.progress("holding the model more closely")
        slack = _fineness(problem, plain, search.density.noise)
        with suppress(FitError):  # the first mode stands
            search, local = _mode(problem, replace(plain, params=search.params), form, slack, amplitude)
    density = search.density
    outcome = conclude(problem, search.solution(local), "pigpi")
    warnings = outcome.warnings
    if amplitude is None and density.amplitude == MAX_AMPLITUDE:
        warnings += (
            Notice(
                "misfit",
                "no smooth field meets both the model and the data, so the model is held only loosely. "
                "A term may be missing, or the field may have a step.",
            ),
        )
    return replace(outcome, warnings=warnings, details=_details(density, form), density=density)


def _mode(
    problem: Problem, plain: PlainFit, form: _Form, slack: float, amplitude: float | None
) -> tuple[ModeSearch, Local]:
    density = _density(problem, plain, form, slack)
    density.amplitude = float(amplitude or 1.0)
    search = ModeSearch(density, free_amplitude=amplitude is None)
    local, converged = settle(search, 60, 0.02)
    if not converged:
        raise FitError(
            "'pigpi' did not reach a mode. Give starts, as in 'param k = 0.5', or more 'collocation' points. "
            "The field may have a step or a front, which one kernel cannot follow."
        )
    return search, local


def _density(problem: Problem, plain: PlainFit, form: _Form, slack: float) -> Density:
    module = problem.module
    equations = list(filter(problem.is_equation, problem.constraints))
    conditions = sorted(
        set(problem.constraints) - set(equations), key=lambda i: (not states_a_value(problem, i), i)
    )
    lengths = _SHORTER * plain.hyper[:, 1:].min(axis=0)
    rows_each = len(module.AUGMENTED_ROWS if form.augment else equations)
    points = point_set(problem, lengths, rows_each, form.collocation, plain)
    places = {index: condition_points(problem, lengths, index) for index in conditions}
    # The field is held where its derivative is stated, too, if the equation is finite there.
    on_edges = [
        regular_sites(problem, places[i], plain) for i in conditions if not states_a_value(problem, i)
    ]
    points = np.vstack([points, *on_edges])
    terms = np.array(module.AUGMENTED_TERMS) if form.augment else problem.terms[: len(module.FIELDS)]
    processes = _processes(problem, plain, terms, points, form.reduction or 1 - min(slack, 1e-4))
    values = plain.field.values(terms, points)
    z = np.concatenate(
        [member.project(one, 1e-6) for member, one in zip(processes.members, values, strict=True)]
    )

    rows = [relation_rows(problem, processes, i, places[i]) for i in conditions]
    stated = [len(one.points) for i, one in zip(conditions, rows, strict=True) if states_a_value(problem, i)]
    if form.augment:
        rows += [augmented_rows(problem, processes, i, points) for i in range(rows_each)]
    else:
        rows += [relation_rows(problem, processes, i, points) for i in equations]
    sites = max(len(observed.points) for observed in problem.observed)
    tempering = max(len(points) / sites, 1.0) if form.tempering else 1.0
    weights = [1 / sum(stated) if form.tempering else 1.0 for _ in stated]
    weights += [1 / tempering] * (len(rows) - len(stated))

    constraints: Constraints | Refactorised
    if not form.augment and any(operator_reads_parameters(problem, i) for i in equations):
        mixed = [partial(module.residual_mixed, i, points) for i in equations]
        constraints = Refactorised(rows, weights, slack, plain.params, z, mixed)
    else:
        if not form.augment:
            for one in rows[len(conditions) :]:
                one.fold(plain.params)
        constraints = Constraints(rows, weights, slack, plain.params, z)
    return Density(problem, processes, constraints, tempering, plain.params, plain.noise, z)


def _processes(problem: Problem, plain: PlainFit, terms: Array, points: Array, share: float) -> Processes:
    """A named derivative has its field's lengths, and the variance that its field's prior implies."""
    units = [leading_modes(problem.module, _SHORTER * hyper[1:], points, share) for hyper in plain.hyper]
    members: list[Process] = []
    for field, *orders in terms:
        unit, mean = units[field], 0.0 if any(orders) else plain.field.means[field]
        variance = plain.hyper[field, 0] * unit.variance(np.array([orders]), np.ones((1, 1)))[0]
        members.append(rescaled(unit, mean, variance))
    return Processes(terms, members)


def _fineness(problem: Problem, plain: PlainFit, noise: Array) -> float:
    fields = problem.module.FIELDS
    shares = [
        sd**2 / plain.hyper[fields.index(o.name), 0]
        for o, sd in zip(problem.observed, noise, strict=True)
        if o.name in fields
    ]
    return max(_FINER * min(shares), 1e-10)


def _first_passes(problem: Problem, plain: PlainFit, form: _Form, rng: np.random.Generator) -> PlainFit:
    """Hold the equation loosely, from several starts, and take the unobserved fields from that."""
    starts, noise = first_guesses(problem, plain, rng), plain.noise
    plain = with_guessed_priors(problem, replace(plain, params=starts[0]))
    for slack in _LOOSE:
        density, found = _density(problem, plain, form, slack), []
        z = density.z
        for start in starts:
            density.params, density.z = start, z
            search = ModeSearch(density, free_amplitude=False, free_noise=False)
            try:
                settle(search, 40, 0.1)
            except FitError:
                continue
            cost = density.cost(density.params, noise, density.z)[0] + 0.5 * np.sum(
                problem.prior_rows(density.params)[0] ** 2
            )
            found.append((cost, density.params, search.field()))
        if not found:
            raise FitError(
                "the model is not finite while the unobserved fields are sought. "
                "Give starts, as in 'param k = 0.5'."
            )
        least = min(cost for cost, *_ in found)
        _, params, field = next(one for one in found if one[0] <= least + 1)
        points, ones = density.points, np.ones(len(density.points))
        guessed = [
            Observed(
                problem.module.FIELDS[k], points, field.values(problem.terms[k : k + 1], points)[0], ones, 0.0
            )
            for k in unobserved_fields(problem)
        ]
        again = plain_fit(problem.with_series([*problem.observed, *guessed]), rng, _PLAIN_SITES)
        # A guess is smoother than what it guesses at.
        hyper = np.column_stack([again.hyper[:, 0], np.minimum(again.hyper, plain.hyper)[:, 1:]])
        plain, starts = PlainFit(again.field, hyper, noise, params), [params]
    return plain


def _details(density: Density, form: _Form) -> Details:
    members = dict(zip(density.problem.module.AUGMENTED_FIELDS, density.processes.members, strict=False))
    return Details(
        points=density.points,
        augmented=form.augment,
        modes={name: member.size for name, member in members.items()},
        hyper={name: member.hyper for name, member in members.items()},
        amplitude=density.amplitude,
        tempering=density.tempering,
    )


def _augmenting(problem: Problem, asked: bool | None) -> bool:
    """Unless asked otherwise, only where an operator is nonlinear or holds a parameter."""
    equations = list(filter(problem.is_equation, problem.constraints))
    nonlinear = [r["name"] for r in map(problem.module.RELATIONS.__getitem__, equations) if not r["linear"]]
    if asked is None:
        return bool(nonlinear) or any(operator_reads_parameters(problem, i) for i in equations)
    if nonlinear and not asked:
        raise DataError(
            f"augment=False serves linear equations only, and '{nonlinear[0]}' is not one. "
            "Leave 'augment' out."
        )
    return bool(asked)


def _check(augment: object, reduction: object, tempering: object, amplitude: object) -> None:
    for name, value in (("augment", augment), ("tempering", tempering)):
        if value is not None and not isinstance(value, bool | np.bool_):
            raise DataError(f"'{name}' is True or False, not {value!r}.")
    if reduction is not None and (
        isinstance(reduction, bool) or not isinstance(reduction, Real) or not 0.5 <= float(reduction) <= 1
    ):
        raise DataError(
            f"'reduction' is the share of the variance to keep, from 0.5 to 1 (all of it), not {reduction!r}."
        )
    if amplitude is not None and not (isinstance(amplitude, Real) and 1e-12 < float(amplitude) < 1e12):
        raise DataError(
            "'amplitude' multiplies the prior's variance, so it is a positive number such as 1, not "
            f"{amplitude!r}."
        )
