"""Planning an experiment."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pdekern.errors import DataError, FitError, ModelError
from pdekern.layout import layout_of
from pdekern.model import Model, compile
from pdekern.runtime.inference.objective import FAILURES
from pdekern.runtime.methods.design import Design, Request, after_fit, before_fit
from pdekern.runtime.methods.optional import with_terms
from pdekern.runtime.numerics.progress import tell
from pdekern.runtime.numerics.threads import one_thread
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.spec import spec_of
from pdekern.runtime.results.outcome import Findings, Notice
from pdekern.simulation import checked_parameters
from pdekern.status import shows_progress
from pdekern.tables import Layout, Reading, find_label
from pdekern.tables.candidates import read_candidates
from pdekern.tables.inputs import how_to_give

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BOUNDED = 0.9  # of the linear sd: a smaller one is taken to come of a bound
_DOUBTFUL = 0.1  # the probability from which a plan allows for an optional term
_AFTER_A_PILOT = "fit a first experiment and call its 'design'"


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """Made by `pdekern.design` or `Fit.design`.

    `points` holds the chosen rows of the `candidates`, under their positions there. `gain` is the
    information, in nats, that each candidate, with the rest of its sensor, would add to the plan. `sd` is
    what a fit should report afterwards if the unknowns are near `params`, and `before` what it reports now.
    """

    points: pd.DataFrame
    sd: dict[str, float]
    params: dict[str, float]
    before: dict[str, float]
    warnings: list[Notice]
    candidates: pd.DataFrame
    gain: pd.Series
    places: pd.DataFrame  # the candidates' coordinates and consts, as numbers

    def plot(self) -> "Figure":
        """The chosen points among the candidates, and the sds to expect."""
        from pdekern.plots.plans import plot_plan

        return plot_plan(self)

    def summary(self) -> str:
        """The sds to expect."""
        columns = {"value": self.params, "sd now": self.before, "sd to expect": self.sd}
        table = pd.DataFrame({title: own for title, own in columns.items() if own}, index=list(self.sd))
        text = table.to_string(na_rep="", float_format="{:.3g}".format)
        return f"{len(self.points)} of {len(self.candidates)} candidates\n{text}"

    def __repr__(self) -> str:
        warnings = (f"warning ({w.code}): {w.message}" for w in self.warnings)
        return "\n".join([self.points.to_string(max_rows=30), "", self.summary(), *warnings])


@shows_progress
def design(
    model: str | os.PathLike[str] | Model,
    params: Mapping[str, Any],
    candidates: Any,
    count: int | None,
    noise: Mapping[str, Any] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    of: str | Sequence[str] | None = None,
    inputs: Mapping[str, Any] | None = None,
    columns: Mapping[str, str | int | None] | None = None,
    date_format: str | None = None,
    table: int | str | None = None,
    progress: Callable[[str], None] | None = None,
) -> Plan:
    """The `count` rows of the candidates that would fix the parameters best, if those are near `params`.

    `noise` maps each field or `let` that a row measures to its sd. `by` names columns whose every value is
    taken whole or not at all, as a sensor's "x" is. `of` names the unknowns that matter. A `count` of None
    takes every row, and so gives the sds of a plan of your own. The other options are those of `fit`.
    """
    if not isinstance(params, Mapping):
        raise DataError('params maps each parameter to a likely value, as in {"D": 0.1}.')
    options: dict[str, Any] = {"inputs": inputs, "columns": columns, "date_format": date_format}
    tell("compiling the model")
    return plan(compile(model), params, None, candidates, count, noise, by=by, of=of, table=table, **options)


def plan(
    model: Model,
    known: Mapping[str, Any] | Callable[[], Findings],
    earlier: Reading | None,
    candidates: Any,
    count: int | None,
    noise: Mapping[str, Any] | None,
    *,
    by: Any = None,
    of: Any = None,
    inputs: Any = None,
    columns: Any = None,
    date_format: str | None = None,
    table: Any = None,
) -> Plan:
    """From likely parameters, or from what gives a fit's findings, with the readings that it has."""
    module = model.module
    if spec_of(module).has_population:
        raise DataError(
            "a plan does not serve a population. Give its prior numbers, or plan for one typical run."
        )
    layout = layout_of(module, date_format or (earlier.date_format if earlier else None), table)
    sizes, by, of = _sizes(noise, layout), _names("by", by), _names("of", of)
    read = [one.name for run in earlier.runs for one in run.series] if earlier else list(module.NOISE)
    offer = read_candidates(candidates, layout, sizes, dict.fromkeys(read), by, columns, inputs, earlier)
    if count is not None and (not isinstance(count, Integral) or isinstance(count, bool) or count < 1):
        raise DataError(f"count must be a whole number from 1 up, or None for all, not {count!r}.")
    request, before = Request(offer.runs, offer.groups, count, sizes, of, np.arange(len(offer.rows))), {}
    tell("weighing the candidates")
    with one_thread(), np.errstate(all="ignore"):
        if isinstance(known, Mapping):
            found = _from_values(model, layout, known, request)
        else:
            assert earlier
            findings = known()
            if findings.method != "auto":
                raise DataError(
                    f"a plan needs a fit by method='auto', and this one is by '{findings.method}'."
                )
            labels = [run.label for run in earlier.runs]
            runs = [replace(run, label=find_label(run.label, labels) or run.label) for run in offer.runs]
            found = after_fit(findings, earlier.runs, replace(request, runs=runs))
            # A bound can make a fit's sd smaller than the linear one, which the plan's is to be set beside.
            now = {name: one.sd for name, one in findings.estimates.items() if name in found.sd}
            before = found.before | {k: sd for k, sd in now.items() if sd > _BOUNDED * found.before[k]}
    rows, first = np.unique(offer.rows[found.places], return_index=True)
    frame = pd.DataFrame(offer.columns).iloc[rows]
    gain, chosen = pd.Series(found.gains[first], frame.index), frame[found.chosen[first]]
    places = pd.DataFrame({name: values[rows] for name, values in offer.places.items()}, frame.index)
    return Plan(chosen, found.sd, found.values, before, list(found.warnings), frame, gain, places)


def with_doubtful_terms(findings: Findings, reading: Reading, options: Options, of: Any) -> Findings | None:
    """The fit with each optional term that may be needed or that `of` names, if the likeliest form lacks any.

    A plan that fixes their sizes is one that tells the forms apart.
    """
    chances, own, named = findings.inclusion, findings.study.parameters.names, _names("of", of)
    added = [name for name, p in chances.items() if name not in own and (p > _DOUBTFUL or name in named)]
    if not (findings.whole and added):
        return None
    try:
        with one_thread(), np.errstate(all="ignore"):
            return with_terms(findings, added, reading.runs, options)
    except (FitError, *FAILURES) as failure:
        raise FitError(
            f"a plan must allow for {' and '.join(added)}, and that model could not be fitted: "
            f"{str(failure).rstrip('.')}. Or plan for the likeliest form alone, from a fit of 'fit.model'."
        ) from None


def _from_values(model: Model, layout: Layout, params: Mapping[str, Any], request: Request) -> Design:
    """A parameter or a const may have one value for all runs, or one for each, as "v[A]"."""
    module, named, runs = model.module, {}, []
    for name in layout.unknowns:
        raise DataError(
            f"'{name}' is an unknown function, and a plan needs its likely values. Declare it as an 'input' "
            f"and give its table, or {_AFTER_A_PILOT}."
        )
    pairs = zip(module.PARAMETERS, module.PARAMETER_FACTS, strict=True)
    separate = [*layout.constants, *(name for name, facts in pairs if facts["per_run"])]
    spec = spec_of(module)
    sizing = [name for k, name in enumerate(module.PARAMETERS) if k not in spec.in_formulas]
    keyed = {key: key.removesuffix("]").partition("[")[::2] for key in params if str(key).endswith("]")}
    for key, (name, _) in keyed.items():
        if name in module.PARAMETERS and name not in separate:
            raise DataError(
                f"'{name}' is the same in all runs, so give its value as '{name}', not as '{key}'."
            )
    for run in request.runs:
        for name in (name for name in (*layout.inputs, *layout.shapes) if name not in run.given):
            raise DataError(f"The input {name} needs a table. Give one with {how_to_give(name)}.")
        own = {key: value for key, value in params.items() if key not in keyed}
        own |= {name: params[key] for key, (name, label) in keyed.items() if find_label(label, [run.label])}
        own |= {name: run.given[name] for name in layout.constants if name in run.given}
        values = checked_parameters(module, own, layout.constants)
        named[run.label] = {name: value for name, value in values.items() if name in own}
        named[run.label] |= {name: _size(name, own[name]) for name in sizing if name in own}
        runs.append(replace(run, given={**run.given, **{name: values[name] for name in layout.constants}}))
    try:
        return before_fit(spec, named, replace(request, runs=runs))
    except ModelError as error:
        cause = error.cause.replace("to simulate", "to plan before a fit")
        fix = error.fix.replace("pass it to 'fit', whose kernel solver takes more", _AFTER_A_PILOT)
        raise ModelError(cause, fix if fix != error.fix else f"{fix} Or {_AFTER_A_PILOT}.") from None


def _sizes(noise: Any, layout: Layout) -> dict[str, float]:
    """A vector or a complex value stands for each of its parts."""
    if not isinstance(noise, Mapping | None):
        example = f'{{"{layout.fields[0]}": 0.01}}'
        raise DataError(f"noise maps each quantity that is measured to its sd, as in {example}.")
    known, sizes = (*layout.fields, *layout.lets), dict[str, float]()
    for name, size in (noise or {}).items():
        if not (parts := [each for each in known if f"{each}.".startswith(f"{name}.")]):
            raise DataError(
                f"noise names {name!r}, which cannot be measured. Choose from: {', '.join(known)}."
            )
        sizes |= dict.fromkeys(parts, _size(name, size))
    return sizes


def _size(name: str, given: Any) -> float:
    try:
        if 0 < float(given) < np.inf:
            return float(given)
    except (TypeError, ValueError):
        pass
    raise DataError(f"the noise's sd for {name} must be a positive number, not {given!r}.")


def _names(option: str, given: Any) -> list[str]:
    names = [given] if isinstance(given, str) else [] if given is None else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise DataError(f"{option} is a name or a list of names, not {given!r}.")
    return list(names)
