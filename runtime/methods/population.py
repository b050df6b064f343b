"""The default method for a population: starts from a few runs pooled, then all of them."""

from dataclasses import replace

import numpy as np

from pdekern.errors import DataError, FitError
from pdekern.runtime.inference.beginning import Beginning
from pdekern.runtime.inference.modes import modes_of
from pdekern.runtime.inference.objective import FAILURES
from pdekern.runtime.inference.population.fitting import Population
from pdekern.runtime.inference.population.hierarchy import Hierarchy
from pdekern.runtime.inference.search import Search
from pdekern.runtime.inference.starts import ordinary
from pdekern.runtime.inference.survey import noise_of
from pdekern.runtime.inference.swarm import Swarm
from pdekern.runtime.inference.tuning import NEARLY
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import thinned
from pdekern.runtime.numerics.progress import counted
from pdekern.runtime.problem.data import Series
from pdekern.runtime.problem.observed import pooled
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.signs import with_stable_signs
from pdekern.runtime.problem.study import Part, Study
from pdekern.runtime.results.estimates import mixed_findings
from pdekern.runtime.results.outcome import Findings
from pdekern.runtime.results.population import findings_of
from pdekern.runtime.solvers.base import Responsive
from pdekern.runtime.solvers.select import Choice, choose

_POOLED = 8, 40  # runs that give the starts: at least, and at most if their readings are few
_ENOUGH = 6  # readings for each parameter, with which one run alone gives a start too
_RANKED = 100  # runs on which the starts are compared
_STARTS = 3  # from each search
_MORE = {False: 3, True: 24}  # random starts beyond the search's, by whether the solver is responsive


def fit(study: Study, options: Options) -> Findings:
    study = study.with_parameters(with_stable_signs(study.first))
    choice = _chosen(study, options)
    few, found, failure = (
        [study.parts[k] for k in thinned(len(study.parts), _RANKED)],
        [],
        "no start was found",
    )
    for params in counted(_starts(study, choice, options), "starts"):
        try:
            population = Population(few, choice.solver, params, options.progress)
            population.converge(np.random.default_rng(options.seed))
            found.append(population)
        except FAILURES as cause:
            failure = str(cause)
    if not found:
        name = next(one.name for one in study.first.parameters.each if one.population)
        raise FitError(
            f"fitting the population failed: {failure}. Check the model's signs, units and conditions, and "
            f"give a typical value, as in 'param {name} = 0.5 ~ lognormal(mu, omega) per run'."
        )
    modes = _distinct(found)
    for k, population in enumerate(modes):
        if len(few) < len(study.parts):
            modes[k] = Population(
                study.parts, choice.solver, np.median(population.params, axis=0), options.progress
            )
            modes[k].converge(np.random.default_rng(options.seed))
        modes[k].finish()
    modes = _distinct(modes)
    weights = np.exp(_cost(modes[0]) - np.array(list(map(_cost, modes))))
    options.progress("finding the intervals")
    return mixed_findings(
        [findings_of(study, one, choice.solver.name) for one in modes], weights / weights.sum()
    )


def _chosen(study: Study, options: Options) -> Choice:
    if len(study.parts) < 2:
        raise DataError("a population needs two runs or more, and the table has one. Give the prior numbers.")
    if study.first.curves:
        raise FitError(
            "a population cannot share an unknown function. Give the function a formula, or a table."
        )
    choice = choose([part.problem for part in study.parts], ordinary(study.first), options)
    if choice.solver.free_axes or choice.solver.name == "kernel":
        raise _incomplete(study)
    return choice


def _incomplete(study: Study) -> FitError:
    field = study.spec.fields[0]
    return FitError(
        "a population needs complete conditions, on a solver other than the kernel's. Give what is unknown "
        f"a parameter, as in 'param {field}0 per run; {field} = {field}0 at {study.spec.names[0]} = 0'."
    )


def _starts(study: Study, choice: Choice, options: Options) -> list[Array]:
    """One run's parameters. Pooled runs blur each other's cycles, and one run alone may have few readings."""
    parts, count = study.parts, len(study.first.parameters)
    wanted = np.clip(2 * _ENOUGH * count * len(parts) // study.readings, *_POOLED)
    groups = [[parts[k] for k in thinned(len(parts), wanted)]]
    unsolved = Hierarchy(parts[:1]).unsolved
    if (richest := max(parts, key=lambda part: part.problem.readings)).problem.readings >= _ENOUGH * (
        count - len(unsolved)
    ):
        groups.append([richest])
    starts = []
    for group in groups:
        beginning = Beginning(
            _pooled(study, group, unsolved), choice.solver, replace(choice.budget, expensive=True)
        )
        if len(group) > 1:  # what the runs differ by is no misfit
            beginning.survey.noise = _between_runs(beginning.study)
        search = Search(beginning, choice.relaxations, options)
        search.run()
        if (climber := search.climber).closest and climber.closest.is_free:
            raise _incomplete(study)
        fits = (
            [peak.laplace for peak in modes_of(climber)] if climber.peaks else filter(None, [climber.closest])
        )
        # Twins of the pooled runs are seldom twins of the population, so each must be tried.
        more = _MORE[isinstance(choice.solver, Responsive)] * (len(study.spec.names) == 1)
        found = [laplace.params for laplace in fits][:_STARTS]
        starts += (
            Swarm(beginning.study, choice.solver, search.natural, options).around(found, more) or found
        )[:_STARTS]
    return starts


def _between_runs(study: Study) -> Array:
    """For each size of noise, how far neighbouring readings differ when the runs are taken as one."""
    noises, sizes = [noise for part in study.parts for noise in part.noises], []
    for key, spread in zip(study.keys, study.spreads, strict=True):
        own = [noise.series for noise in noises if noise.key == key]
        own = [one for one in own if one.name == own[0].name]
        whole = Series(
            key, np.vstack([one.points for one in own]), np.concatenate([one.values for one in own])
        )
        sizes.append(
            np.nan_to_num(noise_of(replace(pooled(whole), working=True), study.spec.time), nan=spread)
        )
    return np.array(sizes)


def _pooled(study: Study, parts: list[Part], unsolved: Array) -> Study:
    """With every parameter shared, and those that no solution reads held still."""
    own, usual = study.first.parameters, ordinary(study.first)
    each = [replace(one, per_run=False, population=None) for one in own.each]
    for k in unsolved:
        value = float(usual[k] if np.isnan(own.declared[k]) else own.declared[k])
        each[k] = replace(each[k], start=value, prior=("normal", value, 1e-6 * (abs(value) or 1.0)))
    parameters, columns = replace(own, each=tuple(each)), np.arange(len(each))
    shared = (replace(p, problem=replace(p.problem, parameters=parameters), columns=columns) for p in parts)
    return replace(study, parts=tuple(shared), parameters=parameters)


def _cost(population: Population) -> float:
    tree, mixed = population.tree, population.mixed
    priors = tree.location_parameters.cost(mixed.shared[tree.locations]) + tree.variances.cost(
        mixed.variances
    )
    return float(np.nan_to_num(priors - mixed.log_likelihood, nan=np.inf))


def _distinct(found: list[Population]) -> list[Population]:
    """The best first, and then any other that fits nearly as well."""
    kept = list[Population]()
    for one in sorted(found, key=_cost):
        gaps = ((one.mixed.shared - other.mixed.shared)[one.tree.locations] for other in kept)
        new = all(np.any(np.abs(gap) > 2 * one.mixed.quadratic.sd) for gap in gaps)
        kept += [one] * (new and (not kept or _cost(one) < _cost(kept[0]) + NEARLY))
    return kept
