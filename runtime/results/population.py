"""From a fitted population to named estimates and draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

from pdekern.runtime.inference.identifiability import Axes
from pdekern.runtime.inference.population.fitting import Population
from pdekern.runtime.inference.population.mixed import Mixed
from pdekern.runtime.inference.population.posterior import Posterior
from pdekern.runtime.inference.tuning import UNIDENTIFIABLE
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.arrowhead import Arrowhead
from pdekern.runtime.numerics.quantiles import SCORES
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.estimates import at_bounds, estimates_of, quantities
from pdekern.runtime.results.outcome import Findings, Notice, Outcome


@dataclass(frozen=True)
class Drawn:
    """What `sample` draws a population from."""

    study: Study
    posterior: Posterior

    def __call__(self, count: int, rng: np.random.Generator) -> tuple[Array, dict[str, Array]]:
        """The (count, study's parameters) draws, and those of the noise's parameters by name."""
        tree, (variances, locations, own) = self.posterior.tree, self.posterior.draws(count, rng)
        params, columns = np.empty((count, len(self.study.parameters))), np.array(self.study.columns)
        params[:, columns[:, tree.own]], params[:, columns[0, tree.locations]] = own, locations
        params[:, columns[0, tree.spreads]], noise = np.split(variances, [len(tree.spreads)], axis=1)
        return params, dict(zip(tree.readings.parameters.names, noise.T, strict=True))


def findings_of(study: Study, population: Population, solver: str) -> Findings:
    mixed, tree, known = population.mixed, population.tree, Posterior(population.mixed)
    columns, params = np.array(study.columns), np.empty(len(study.parameters))
    params[columns] = population.params
    axes = Axes.of(mixed.quadratic, len(tree.locations), UNIDENTIFIABLE)
    unidentified = np.zeros((len(axes.unidentified), len(params)))
    unidentified[:, columns[0, tree.locations]] = axes.unidentified
    unidentified[:, columns[:, tree.own]] = _unfixed_runs(mixed, axes, params[columns[:, tree.own]])
    sizes = [np.sqrt(np.mean(own**2)) for own in np.split(mixed.pull.sizes, tree.readings.ends[1:-1])]
    each = zip(
        population.responses,
        population.params,
        np.split(sizes, np.cumsum([len(p.noises) for p in study.parts])[:-1]),
        strict=True,
    )
    fields = tuple(response.field(own, noise) for response, own, noise in each)
    freedom = max(len(tree.run_of) - mixed.leverages.sum(), 3.0)
    cov = _covariance(known, axes, columns, params)
    outcome = Outcome(study, params, cov, unidentified, freedom, fields, drawn=Drawn(study, known))

    names, variances = study.parameters.names, tree.variances
    tables = dict(zip(variances.names, known.variance_tables, strict=True))
    fixed = zip(tree.location_parameters.names, known.location_tables, axes.unfixed, strict=True)
    tables |= {name: table for name, table, unfixed in fixed if not unfixed}
    spread = stdtrit(freedom, ndtr(SCORES))
    for k in columns[:, tree.own[tree.logged]].ravel():
        if not unidentified[:, k].any():
            tables[names[k]] = params[k] * np.exp(
                (spread * np.sqrt(cov[np.ix_([k], [k])][0]) / params[k]).clip(-50, 50)
            )
    tables |= _mapped(study, params, tables)
    noise: dict[str, Sequence[Any]] = {
        one.name: (float(value), float(sd), one.lower, one.upper, tables[one.name])
        for one, value, sd in list(zip(variances.each, mixed.variances, known.variance_sd, strict=True))[
            len(tree.spreads) :
        ]
        if not one.name.endswith(".noise")
    }
    estimates = estimates_of(outcome, noise, tables)
    warnings = [Notice("misfit", known.misfit)] if known.misfit else []
    if axes.unfixed.any():
        warnings.append(Notice("unidentifiable", axes.describe(tree.location_parameters.names, known.centre)))
    warnings += at_bounds(
        {names[k]: estimates[names[k]] for k in columns[0, [*tree.locations, *tree.spreads]]}
    )
    by_column = {b.name: float(np.sqrt(np.mean(mixed.pull.sizes[b.rows] ** 2))) for b in tree.readings.blocks}
    plain = Mixed(replace(mixed.linear, tilt=0 * mixed.linear.tilt), mixed.variances)
    return Findings("auto", solver, (outcome,), estimates, by_column, tuple(warnings), plain.log_likelihood)


def _covariance(known: Posterior, axes: Axes, columns: Array, params: Array) -> Arrowhead:
    tree, mixed, located = known.tree, known.mixed, len(known.tree.locations)
    count, rates = len(tree.spreads), np.where(tree.logged, params[columns[:, tree.own]], 1.0)
    shared, follow = np.zeros((located + count,) * 2), np.zeros((*rates.shape, located + count))
    sd = known.variance_sd[:count].clip(max=1e150)
    shared[:located, :located] = known.factor * axes.cov if axes.flat.any() else known.cov
    shared[located:, located:] = known.correlation[:count, :count] * np.outer(sd, sd)
    follow[..., :located] = mixed.steps[..., :-1] * rates[..., None]
    places = columns[0, [*tree.locations, *tree.spreads]], columns[:, tree.own]
    return Arrowhead(*places, shared, follow, known.own_cov * rates[:, None] * rates[..., None])


def _unfixed_runs(mixed: Mixed, axes: Axes, values: Array) -> Array:
    """How the runs' own parameters, now at these values, follow each unidentifiable direction."""
    moves = np.moveaxis(mixed.steps[..., :-1] @ axes.unidentified.T, -1, 0)
    moves = moves * np.where(mixed.linear.hierarchy.logged, values, 1.0)
    return moves * (np.abs(moves) > 0.01 * np.abs(values))


def _mapped(study: Study, params: Array, tables: dict[str, Array]) -> dict[str, Array]:
    """The quantiles of each `let` that only rises or only falls with one shared parameter."""
    found, names = {}, study.parameters.names
    for one in (one for one in quantities(study, params)[len(names) :] if one.run is None):
        if len(used := np.flatnonzero(one.at(params)[1])) == 1 and names[used[0]] in tables:
            own = np.arange(len(params)) == used[0]
            values = np.array([one.at(np.where(own, value, params))[0] for value in tables[names[used[0]]]])
            if np.isfinite(values).all() and (np.all(np.diff(values) >= 0) or np.all(np.diff(values) <= 0)):
                found[one.name] = np.sort(values)
    return found
