"""The statements about the measurements: `runs by`, `noise` and populations."""

import math
from collections.abc import Sequence
from dataclasses import replace

import sympy as sp

from pdekern.compiler.calculus import Call
from pdekern.compiler.read.declarations import is_population, place_of
from pdekern.compiler.read.expressions import Evaluator
from pdekern.compiler.read.names import RESERVED, Names
from pdekern.compiler.system import (
    Jet,
    Noise,
    Parameter,
    Relation,
    axes_of,
    coordinate_symbol,
    givens_in,
    jets_in,
    parameter_symbol,
    parameters_in,
)
from pdekern.grammar import tree
from pdekern.grammar.tree import Node

DEFAULT_DF = 4.0
_TRUE = sp.Symbol("true", real=True)  # the value that a noise follows, until its formula is checked
_FORMULA = ("formula", -1)  # a size that is yet to be read as one
_SETTINGS = {"normal": ("sd",), "lognormal": ("sd",), "student": ("sd", "df"), "poisson": ()}
_FORMS = (
    "Write normal(sd), lognormal(sd of log), student(sd, df=4) or poisson. With no brackets, sd is estimated."
)


def read_runs(statements: Sequence[Node], names: Names) -> tuple[str, ...]:
    declared = [s for s in statements if isinstance(s, tree.Runs)]
    if len(declared) > 1:
        raise declared[1].span.error("this is a second 'runs by'", "List the columns in one: runs by a, b")
    columns: list[str] = []
    for column in declared[0].columns if declared else ():
        if column.text in columns:
            raise column.span.error(f"'{column.text}' is listed twice", "Remove the repeat.")
        if names.kinds.get(column.text) not in (None, "const per run"):
            raise column.span.error(
                f"'{column.text}' is {names.described(column.text)}, so it cannot tell the runs apart",
                f"Name another column, or declare 'const {column.text} per run' if each run has one value.",
            )
        columns.append(column.text)
    for statement in statements:
        per_run = isinstance(statement, tree.Param) and statement.per_run
        if not columns and (per_run or isinstance(statement, tree.RunConst)):
            raise (per_run or statement.span).error(
                "'per run' needs to know what the runs are",
                "Name the column that tells them apart: runs by sample",
            )
    return tuple(columns)


def read_noises(
    statements: Sequence[Node], evaluator: Evaluator, real: Sequence[str]
) -> tuple[tuple[Noise, ...], tuple[Relation, ...]]:
    """With the sizes that are formulas.

    `real` names the real parts of the fields and lets. Each takes the noise of the whole.
    """
    noises, formulas = dict[str, Noise](), list[Relation]()
    for statement in (s for s in statements if isinstance(s, tree.Noise)):
        settings = _settings(statement)
        df = _degrees_of_freedom(settings["df"], evaluator) if "df" in settings else DEFAULT_DF
        for name in statement.names:
            _check_observable(name, evaluator.names)
            if name.text in noises:
                raise name.span.error(f"the noise of '{name.text}' is already declared", "Remove one.")
            size = _size(settings["sd"], evaluator) if "sd" in settings else None
            if name.text not in real and (size == _FORMULA or statement.family.text == "poisson"):
                raise name.span.error(
                    f"'{name.text}' has several parts, and this noise is for one real value",
                    "Name the part that is measured with a 'let', and give that the noise.",
                )
            if size == _FORMULA:
                size, formula = ("formula", len(formulas)), _formula(settings["sd"], name.text, evaluator)
                formulas.append(Relation(statement.span.text, formula, place_of(statement.span)))
            noises[name.text] = Noise(name.text, statement.family.text, size, df)
    wholes = {name: name.partition(".")[0] for name in real}
    each = (replace(noise, name=n) for noise in noises.values() for n in real if wholes[n] == noise.name)
    return tuple(each), tuple(formulas)


def read_populations(
    statements: Sequence[Node], evaluator: Evaluator, parameters: Sequence[Parameter]
) -> tuple[tuple[Relation, ...], tuple[Relation, ...]]:
    """The mean and the spread of each population, in the order of the parameters."""
    found: dict[str, list[Relation]] = {}
    for statement in (s for s in statements if isinstance(s, tree.Param) and s.prior):
        assert statement.prior
        if not is_population(statement, evaluator):
            continue
        pair = []
        for argument in statement.prior.arguments:
            value = evaluator.expression(argument)
            varies = (
                jets_in(value) or axes_of(value) or any(parameters[k].per_run for k in parameters_in(value))
            )
            if varies or _kinds_in(value, evaluator) - {"const per run"}:
                raise argument.span.error(
                    "a population's arguments may hold only shared parameters and consts",
                    "Write it as in: param mu; param omega > 0; param k ~ lognormal(mu, omega) per run",
                )
            pair.append(Relation(statement.span.text, value, place_of(argument.span)))
        if value.is_number and not value > 0:
            raise argument.span.error("a population's standard deviation must be positive", "Correct it.")
        found |= {name.text: pair for name in statement.names}
    pairs = [found[one.name] for one in parameters if one.population]
    return tuple(mean for mean, _ in pairs), tuple(spread for _, spread in pairs)


def noise_parameters(noises: Sequence[Noise]) -> set[int]:
    """The indices of the parameters that size a noise."""
    return {
        int(noise.size[1]) for noise in noises if isinstance(noise.size, tuple) and noise.size[0] == "param"
    }


def as_noise_size(parameter: Parameter, names: Names) -> Parameter:
    """For a parameter that alone is the size of a noise, or the spread of a population."""
    if parameter.upper <= 0 or (parameter.start is not None and parameter.start <= 0):
        raise names.declared[parameter.name].span.error(
            f"'{parameter.name}' is the size of a noise or of a spread, so it must be positive",
            "Correct its bounds or its start.",
        )
    return replace(parameter, lower=max(parameter.lower, 0.0))


def _check_observable(name: tree.Name, names: Names) -> None:
    if names.kinds.get(name.text) in ("field", "let"):
        return
    fix = f"Choose from: {', '.join(names.fields + names.of_kind('let'))}."
    if (found := names.split(name.text)) and found.by:
        fix = f"Name what is measured, as in 'let q = {name.text}', and give that the noise."
    raise name.span.error(f"'{name.text}' is not a field or a 'let', so it has no noise", fix)


def _settings(statement: tree.Noise) -> dict[str, Node]:
    family = statement.family
    if family.text not in _SETTINGS:
        raise family.span.error(f"'{family.text}' is not a known noise", _FORMS)
    known, settings = _SETTINGS[family.text], {}
    for position, setting in enumerate(statement.settings):
        keyword = setting.keyword.span.text if setting.keyword else "".join(known[position : position + 1])
        if not known:
            raise setting.span.error(
                "a poisson noise takes no size, since the true value is the mean count",
                "Write 'poisson' alone. If the mean is a formula, name that with a 'let'.",
            )
        if keyword not in known or keyword in settings:
            raise setting.span.error(f"a {family.text} noise takes only {' and '.join(known)}, once", _FORMS)
        settings[keyword] = setting.value
    return settings


def _size(node: Node, evaluator: Evaluator) -> float | tuple[str, str | int]:
    name, names = tree.ungrouped(node), evaluator.names
    if isinstance(name, tree.Name) and name.text not in RESERVED:
        kind = names.kinds.get(name.text)
        if kind in (None, "const per run"):
            return "column", name.text
        if kind == "parameter":
            return "param", names.parameters.index(name.text)
    if not evaluator.is_known(node):
        return _FORMULA
    size = evaluator.number(node, "the size of a noise")
    if not 0 <= size < math.inf:
        raise node.span.error(
            "the size of a noise must be finite, and not negative", "Write 0 for exact values."
        )
    return size


def _formula(node: Node, name: str, evaluator: Evaluator) -> sp.Expr:
    """The size of the noise of this field or `let`, with the first field standing for its true value."""
    names = evaluator.names
    value = evaluator.with_value(node, name, _TRUE)
    if name in names.real_fields:  # it may also come in through a `let`
        value = value.xreplace(
            {Jet(names.real_fields.index(name), (0,) * len(names.coordinates)).symbol: _TRUE}
        )
    unknown = not _kinds_in(value, evaluator) <= {"input", "const per run", "shape"}
    named = (names.split(part.text) for part in node.walk() if isinstance(part, tree.Name))
    derived = any(isinstance(part, tree.Derivative) for part in node.walk()) or any(n and n.by for n in named)
    if jets_in(value) or unknown or derived:
        raise node.span.error(
            f"the noise of '{name}' may follow its own true value, but no other field, derivative or call",
            f"Use '{name}', parameters and known values, as in: noise {name} ~ normal(a + b*{name})",
        )
    return value.xreplace({_TRUE: Jet(0, (0,) * len(names.coordinates)).symbol})


def _kinds_in(value: sp.Expr, evaluator: Evaluator) -> set[str]:
    """Of the functions that it reads, with "other" for a call, an impulse or a value at a place."""
    kinds = dict(enumerate(evaluator.names.kinds[name] for name in evaluator.names.functions))
    found = {kinds.get(given.function, "other") for given in givens_in(value)}
    plain = {*(given.symbol for given in givens_in(value)), *(jet.symbol for jet in jets_in(value)), _TRUE}
    plain |= {*map(parameter_symbol, parameters_in(value)), *map(coordinate_symbol, axes_of(value))}
    return found if value.free_symbols <= plain and not value.has(Call) else found | {"other"}


def _degrees_of_freedom(node: Node, evaluator: Evaluator) -> float:
    df = evaluator.number(node, "'df'")
    if not 0 < df < math.inf:
        raise node.span.error("'df' must be positive and finite", "Write df=4, or use a normal noise.")
    return df
