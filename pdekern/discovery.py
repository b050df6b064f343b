"""Finding an equation among a library of terms."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, combinations_with_replacement, count, product
from numbers import Integral
from typing import Any

from pdekern.api import checked_seed, fit_reading
from pdekern.errors import DataError, FitError
from pdekern.layout import layout_of
from pdekern.model import Model
from pdekern.result import Fit
from pdekern.runtime.numerics.progress import silent
from pdekern.runtime.numerics.threads import one_thread
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.spec import spec_of
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.outcome import Notice
from pdekern.runtime.selection.screen import LEAST_PLACES, LEAST_TIMES, can_screen, detailed_guess
from pdekern.status import shows_progress
from pdekern.tables import Reading, read_measurements
from pdekern.tables.columns import checked_choices, match_columns
from pdekern.tables.sources import load_table

MAX_TERMS, MAX_ORDER, MAX_DEGREE = 150, 4, 5
_PLANE_ORDER = 2  # the default with two coordinates of space, where higher orders take many minutes
LEAST_READINGS = 15  # of each field
_USUAL = ("t", "x", "y", "z")
_FACTOR = 1.0  # each factor of a term, and each order after the second, divides its prior odds by e
_ABOVE_NOISE = 1.4  # times what regression on the data alone leaves, which is known to about a tenth
_NO_SIGNAL = 0.88  # of a field's spread: the noise from which an equation explains nothing
_NAME = re.compile(r"[^\W\d_][^\W_]*")


@shows_progress
def discover(
    data: Any,
    of: str | Sequence[str] = "u",
    order: int | None = None,
    degree: int = 2,
    *,
    terms: Sequence[str] = (),
    given: str = "",
    coordinates: Sequence[str] | None = None,
    seed: int = 0,
    columns: Mapping[str, str | int | None] | None = None,
    date_format: str | None = None,
    table: int | str | None = None,
    inputs: Mapping[str, Any] | None = None,
    progress: Callable[[str], None] | None = None,
) -> Fit:
    """Find the equation for `u_t`, where `of` is "u". It may also be "u_tt", or a list for a system.

    The candidates are 1, `u_x^2`, and the field and its derivatives in space up to `order`, each times the
    field to a power up to `degree`. `order` is 4 unless given, or 2 in two coordinates of space.
    `terms` adds others, such as "sin(u)". `given` holds any statements
    that are known, such as conditions. `coordinates` names time and then space, by default those of t, x, y
    and z that the table has. The fit's parameters are named by their terms, and its `equation` is the result.
    """
    seed, report, leads = checked_seed(seed), progress or silent, _listed("of", of)
    fields = [lead.partition("_")[0] for lead in leads]
    for name, value, most in (("order", order or 0, MAX_ORDER), ("degree", degree, MAX_DEGREE)):
        if not isinstance(value, Integral) or not 0 <= value <= most:
            raise DataError(f"'{name}' is a whole number from 0 to {most}, not {value!r}.")
    if not fields or len(set(fields)) < len(fields) or not all(map(_NAME.fullmatch, fields)):
        raise DataError(f"name each field once, as in 'u' or ['u', 'v'], not {of!r}. {_mapped('u')}")
    if not isinstance(given, str):
        raise DataError(f"'given' is the text of statements, as in 'periodic x', not {given!r}.")
    axes = _listed("coordinates", coordinates) if coordinates else _coordinates(data, fields, columns, table)
    if len(axes) > 3 or not all(map(_NAME.fullmatch, axes)):
        raise DataError(f"'discover' serves time and up to two coordinates of space, not {', '.join(axes)}.")
    order = (_PLANE_ORDER if len(axes) > 2 else MAX_ORDER) if order is None else order
    report("building the library")
    model, costs = _library(leads, axes, order, degree, _listed("terms", terms), given)
    reading = read_measurements(data, layout_of(model.module, date_format, table), columns, inputs)
    problem = Study.of(spec_of(model.module), reading.runs).first
    if not can_screen(problem) or min(len(one.points) for one in problem.direct()) < LEAST_READINGS:
        raise DataError(
            f"to find an equation, every field must be read at {LEAST_READINGS} sites or more, over "
            f"{LEAST_TIMES} times and {LEAST_PLACES} places along each coordinate of space. With fewer, "
            "write the rival models and use 'compare'."
        )
    with one_thread():
        alone = detailed_guess(replace(problem, box=problem.span)).noise
    _require_signal(alone, spreads := dict(zip(fields, problem.scales[:, 1], strict=True)))
    options = Options(seed, progress=report, library=costs)
    try:
        fit = fit_reading(model, reading, "auto", options, {})
    except FitError as failure:
        raise FitError(f"no equation in the library describes the data. {_advice(reading)}") from failure
    return _noted_if_series(_judged(fit, alone, spreads), degree)


def _require_signal(noise: Mapping[str, float], spreads: Mapping[str, float]) -> None:
    if all(noise.get(name, 0.0) > _NO_SIGNAL * spread for name, spread in spreads.items()):
        raise FitError(
            "no equation in the library describes the data, which look like noise. The readings may be too "
            "far apart to show the field."
        )


def _noted_if_series(fit: Fit, degree: int) -> Fit:
    """With a warning if a lone field's equation holds every power of it, which can follow any smooth law."""
    (field, *others), count = fit.model.module.FIELDS, degree + 2
    powers = [_written((field,) * power) for power in range(count)]
    if others or count < 3 or not all(fit.params[term] for term in powers):
        return fit
    message = (
        f"the equation holds every power of {field} in the library, so it may be a series for another law, "
        "and its terms may mean nothing alone. Name that law among the 'terms', or use 'compare'."
    )
    return _with_warnings(fit, (*fit.warnings, Notice("ambiguous", message)))


def _with_warnings(fit: Fit, warnings: tuple[Notice, ...]) -> Fit:
    return Fit(fit.model, fit.reading, replace(fit.findings, warnings=warnings), fit.options, fit.settings)


def _judged(fit: Fit, alone: Mapping[str, float], spreads: Mapping[str, float]) -> Fit:
    """With a warning if it leaves a pattern, or more than regression on the data `alone` does."""
    _require_signal(fit.noise, spreads)
    causes = [one.message.partition(": ")[2] or one.message for one in fit.warnings if one.code == "misfit"]
    causes = causes or [
        f"it leaves {fit.noise[name]:.2g} in {name}, where a smooth surface leaves {alone[name]:.2g}."
        for name, spread in spreads.items()
        if fit.noise.get(name, 0.0) > max(_ABOVE_NOISE * alone[name], 0.01 * spread)
    ]
    if not causes:
        return fit
    message = (
        "no equation in the library describes the data, so do not trust these terms. With the closest, "
        f"{causes[0]} {_advice(fit.reading)}"
    )
    return _with_warnings(fit, (Notice("misfit", message), *(w for w in fit.warnings if w.code != "misfit")))


def _advice(reading: Reading) -> str:
    ignored = [line.partition(": ")[2] for line in reading.summary if line.startswith("Columns ignored")]
    return (
        "Raise 'order' or 'degree', name further 'terms', or ask for 'u_tt'. A coefficient may also vary "
        "with place or time, a field that drives this one may be missing, or the readings may be too sparse."
    ) + "".join(
        f" If any of {names} is a coordinate, say so as in columns={{'x': ...}}." for names in ignored
    )


def _library(
    leads: list[str], axes: list[str], order: int, degree: int, extra: list[str], given: str
) -> tuple[Model, dict[str, float]]:
    """The model that holds every candidate as an optional term, and what each costs in prior log odds."""
    joint = "_" * any(len(axis) > 1 for axis in axes)
    fields, (time, *space) = [lead.partition("_")[0] for lead in leads], axes
    rates = {field: (f"{field}_{time}", f"{field}_{time}{joint}{time}") for field in fields}
    leads = [rates[lead][0] if lead in rates else lead for lead in leads]
    if wrong := [lead for lead, field in zip(leads, fields, strict=True) if lead not in rates[field]]:
        raise DataError(f"'discover' finds {' or '.join(rates[fields[0]])}, not {wrong[0]}. {_mapped('u')}")
    steps = [(axis,) * times for times in range(1, order + 1) for axis in space]
    steps += list(combinations(space, 2)) * (order > 1)
    derivatives = [f"{field}_{joint.join(step)}" for step in steps for field in fields]
    derivatives += [
        rates[field][0] for field, lead in zip(fields, leads, strict=True) if lead == rates[field][1]
    ]

    def powers(most: int) -> list[tuple[str, ...]]:
        return [own for size in range(most + 1) for own in combinations_with_replacement(fields, size)]

    # In a system, only a field and a first derivative multiply: the rest would swell the library.
    firsts = derivatives[: len(space) * len(fields) * (order > 0)]
    products = powers(degree + 1) + [
        (*own, derivative)
        for own, derivative in product(powers(degree), derivatives)
        if len(fields) == 1 or not own or (len(own) == 1 and derivative in firsts)
    ]
    products += [(derivative,) * 2 for derivative in firsts if degree and len(fields) == 1]
    orders = {f"{field}_{joint.join(step)}": len(step) for step in steps for field in fields}
    library = {
        _written(own): _FACTOR * (len(own[1:]) + sum(max(orders.get(factor, 0) - 2, 0) for factor in own))
        for own in products
    }
    library |= dict.fromkeys(("".join(term.split()) for term in extra), 0.0)
    if len(library) * len(leads) > MAX_TERMS:
        raise DataError(
            f"the library would hold {len(library) * len(leads)} terms, and the limit is {MAX_TERMS}. "
            "Lower 'order' or 'degree'."
        )
    taken = set(re.findall(r"\w+", " ".join([given, *extra, *fields, *axes])))
    names = (name for name in map("c{}".format, count(1)) if name not in taken)
    labels, costs, equations = dict[str, str](), dict[str, float](), []
    for lead in leads:
        own = {next(names): term for term in library}
        labels |= {name: f"{lead}: " * (len(leads) > 1) + term for name, term in own.items()}
        costs |= {labels[name]: _FACTOR + library[term] for name, term in own.items()}
        equations.append(f"{lead} = " + " + ".join(name + _as_factor(term) for name, term in own.items()))
    # Only what the equations would not imply is declared, so that the result reads as it would be written.
    usual = axes == list(_USUAL[: len(axes) if order else 1]) and not set(fields) & {*_USUAL, "r", "s"}
    domain = [f"domain {', '.join(axes)}"] * (not usual and not re.search(r"\bdomain\b", given))
    lines = [*domain, given, f"param {', '.join(labels)} optional", *equations]
    return Model("\n".join(filter(None, lines)), labels=labels), costs


def _written(factors: tuple[str, ...]) -> str:
    powers = {factor: factors.count(factor) for factor in factors}
    return "*".join(factor + f"^{power}" * (power > 1) for factor, power in powers.items()) or "1"


def _as_factor(term: str) -> str:
    return "" if term == "1" else f"*({term})" if re.search(r"[-+]", term) else f"*{term}"


def _coordinates(data: Any, fields: list[str], columns: Any, table: int | str | None) -> list[str]:
    """Time, and those of the usual coordinates that the table has."""
    usual, choices = [axis for axis in _USUAL if axis not in fields], checked_choices(columns)
    probe = Model(f"domain {', '.join(usual)}; " + "; ".join(f"{name}_{usual[0]} = 0" for name in fields))
    layout = layout_of(probe.module, table=table)
    choices = {name: header for name, header in choices.items() if name in layout.names or not header}
    found = match_columns(load_table(data, layout.without(usual[1:]), choices), layout, choices).found
    return [axis for axis in usual if axis in found or axis == "t"]


def _listed(name: str, value: Any) -> list[str]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, Sequence) or not all(isinstance(item, str) and item.strip() for item in items):
        raise DataError(f"'{name}' is a name or a list of them, not {value!r}.")
    if any(re.search(r"[;=#\n]", item) for item in items):
        raise DataError(f"each of '{name}' is one expression, with no ';', '=' or '#'.")
    return [item.strip() for item in items]


def _mapped(name: str) -> str:
    return f"A column with any other header is read by columns={{'{name}': 'its header'}}."
