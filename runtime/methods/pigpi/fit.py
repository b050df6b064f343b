"""PDE-informed Gaussian process inference (Li, Yang and Wu): the mode, and a normal around it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.runtime.gp.karhunen_loeve import Process, leading_modes, rescaled
from pdekern.runtime.gp.reduced import Processes
from pdekern.runtime.methods.first_stage import (
    FirstStage,
    first_stage,
    operator_reads_parameters,
    states_a_value,
    unobserved_fields,
)
from pdekern.runtime.methods.pigpi.constraints import Constraints, Refactorised
from pdekern.runtime.methods.pigpi.density import Density
from pdekern.runtime.methods.pigpi.mode import MAX_AMPLITUDE, ModeSearch
from pdekern.runtime.methods.pigpi.points import condition_points, point_set, regular_sites
from pdekern.runtime.methods.pigpi.rows import augmented_rows, relation_rows
from pdekern.runtime.methods.pigpi.unobserved import first_guesses, with_guessed_priors
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.least_squares import Quadratic, gauss_newton
from pdekern.runtime.problem.observed import Observed
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.estimates import normal_findings
from pdekern.runtime.results.outcome import Findings

_FIRST_SITES = 500
_SHORTER = 0.8  # derivatives are rougher than the field that a regression sees through the noise
_FINER = 1e-4  # the nugget of a row and the variance that is discarded, as shares of the noise's variance
_LOOSE = (1e-2, 1e-4)  # the nugget in the passes that find an unobserved field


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
    study: Study,
    options: Options,
    augment: bool | None = None,
    reduction: float | None = None,
    tempering: bool = True,
    amplitude: float | None = None,
) -> Findings:
    """`reduction` is the share of the eigenvalues' sum to keep. `amplitude` scales the prior's variance."""
    problem = study.first
    _check(augment, reduction, tempering, amplitude)
    form = _Form(_augmenting(problem, augment), reduction, tempering, options.collocation)
    rng = np.random.default_rng(options.seed)
    options.progress("fitting the data alone")
    stage = first_stage(study, problem, rng, _FIRST_SITES)
    if unobserved_fields(problem):
        options.progress("finding the unobserved fields")
        stage = _first_passes(study, stage, replace(form, augment=_augmenting(problem, None)), rng)

    options.progress("finding the mode")
    search, local = _mode(problem, stage, form, _fineness(problem, stage, stage.noise), amplitude)
    if np.any(search.density.noise < stage.noise / 3) and search.density.amplitude < MAX_AMPLITUDE:
        # With sparse data, the regression takes detail for noise.
        options.progress("holding the model more closely")
        nugget = _fineness(problem, stage, search.density.noise)
        with suppress(FitError):  # the first mode stands
            search, local = _mode(problem, replace(stage, params=search.params), form, nugget, amplitude)
    density = search.density
    loose = (
        "no smooth field meets both the model and the data, so the model is held only loosely. "
        "A term may be missing, or the field may have a step."
    )
    misfit = loose if amplitude is None and density.amplitude == MAX_AMPLITUDE else None
    findings = normal_findings(
        study, "pigpi", search.params, local, search.field(), density.noise, search.at_sites(), misfit
    )
    return replace(
        findings, outcomes=(replace(findings.outcomes[0], density=density),), details=_details(density, form)
    )


def _mode(
    problem: Problem, stage: FirstStage, form: _Form, nugget: float, amplitude: float | None
) -> tuple[ModeSearch, Quadratic]:
    density = _density(problem, stage, form, nugget)
    density.amplitude = float(amplitude or 1.0)
    search = ModeSearch(density, free_amplitude=amplitude is None)
    local, converged = gauss_newton(search, 60, 0.02)
    if not converged:
        raise FitError(
            f"'pigpi' did not reach a mode, and stopped at {problem.parameters.describe(search.params)}. "
            "Give more 'collocation' points. The field may have a step or a front, which one kernel cannot "
            "follow."
        )
    search.advance(local.best_step, 1.0)
    return search, local


def _density(problem: Problem, stage: FirstStage, form: _Form, nugget: float) -> Density:
    spec, module = problem.spec, problem.spec.module
    equations = list(filter(problem.is_equation, problem.constraints))
    conditions = sorted(
        set(problem.constraints) - set(equations), key=lambda i: (not states_a_value(problem, i), i)
    )
    lengths = _SHORTER * stage.hyper[:, 1:].min(axis=0)
    rows_each = len(module.AUGMENTED_ROWS if form.augment else equations)
    points = point_set(problem, lengths, rows_each, form.collocation, stage)
    places = {index: condition_points(problem, lengths, index) for index in conditions}
    # The field is held where its derivative is stated, too, if the equation is finite there.
    on_edges = [
        regular_sites(problem, places[i], stage) for i in conditions if not states_a_value(problem, i)
    ]
    points = np.vstack([points, *on_edges])
    terms = np.array(module.AUGMENTED_TERMS) if form.augment else problem.terms[: len(spec.fields)]
    processes = _processes(problem, stage, terms, points, form.reduction or 1 - min(nugget, 1e-4))
    values = stage.field.values(terms, points)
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
        mixed = [partial(problem.mixed, i, points) for i in equations]
        constraints = Refactorised(rows, weights, nugget, stage.params, z, mixed)
    else:
        if not form.augment:
            for one in rows[len(conditions) :]:
                one.fold(stage.params)
        constraints = Constraints(rows, weights, nugget, stage.params, z)
    return Density(problem, processes, constraints, tempering, stage.params, stage.noise, z)


def _processes(problem: Problem, stage: FirstStage, terms: Array, points: Array, share: float) -> Processes:
    """A named derivative has its field's lengths, and the variance that its field's prior implies."""
    units = [leading_modes(problem.spec, _SHORTER * hyper[1:], points, share) for hyper in stage.hyper]
    members: list[Process] = []
    for field, *orders in terms:
        unit, mean = units[field], 0.0 if any(orders) else stage.field.means[field]
        variance = stage.hyper[field, 0] * unit.variance(np.array([orders]), np.ones((1, 1)))[0]
        members.append(rescaled(unit, mean, variance))
    return Processes(terms, members)


def _fineness(problem: Problem, stage: FirstStage, noise: Array) -> float:
    fields = problem.spec.fields
    shares = [
        sd**2 / stage.hyper[fields.index(o.name), 0]
        for o, sd in zip(problem.observed, noise, strict=True)
        if o.name in fields
    ]
    return max(_FINER * min(shares), 1e-10)


def _first_passes(study: Study, stage: FirstStage, form: _Form, rng: np.random.Generator) -> FirstStage:
    """Hold the equation loosely, from several starts, and take the unobserved fields from that."""
    problem = study.first
    starts, noise = first_guesses(problem, stage, rng), stage.noise
    stage = with_guessed_priors(problem, replace(stage, params=starts[0]))
    for nugget in _LOOSE:
        density, found = _density(problem, stage, form, nugget), []
        z = density.z
        for start in starts:
            density.params, density.z = start, z
            search = ModeSearch(density, free_amplitude=False, free_noise=False)
            try:
                gauss_newton(search, 40, 0.1)
            except FitError:
                continue
            cost = density.cost(density.params, noise, density.z)[0] + 0.5 * np.sum(
                problem.parameters.prior_rows(density.params)[0] ** 2
            )
            found.append((cost, density.params, search.field()))
        if not found:
            raise FitError(
                "the model is not finite while the unobserved fields are sought. Check its starts and bounds."
            )
        least = min(cost for cost, *_ in found)
        _, params, field = next(one for one in found if one[0] <= least + 1)
        points, ones = density.points, np.ones(len(density.points))
        guessed = [
            Observed(
                problem.spec.fields[k], points, field.values(problem.terms[k : k + 1], points)[0], ones, 0.0
            )
            for k in unobserved_fields(problem)
        ]
        again = first_stage(study, problem.with_series([*problem.observed, *guessed]), rng, _FIRST_SITES)
        # A guess is smoother than what it guesses at.
        hyper = np.column_stack([again.hyper[:, 0], np.minimum(again.hyper, stage.hyper)[:, 1:]])
        stage, starts = FirstStage(again.field, hyper, noise, params), [params]
    return stage


def _details(density: Density, form: _Form) -> Details:
    members = dict(zip(density.problem.spec.module.AUGMENTED_FIELDS, density.processes.members, strict=False))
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
    nonlinear = [r.name for r in map(problem.spec.relations.__getitem__, equations) if not r.linear]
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
