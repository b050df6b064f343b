"""A fitted model, as users see it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pdekern.errors import DataError
from pdekern.files import refuse_overwriting
from pdekern.layout import labelled_points_of, layout_of
from pdekern.model import Model
from pdekern.posterior import Posterior
from pdekern.runtime.methods import dispatch
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import span_of
from pdekern.runtime.numerics.progress import silent
from pdekern.runtime.numerics.threads import one_thread
from pdekern.runtime.problem.domain import inside_any, require_inside
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.settings import require_level
from pdekern.runtime.problem.study import Part
from pdekern.runtime.results.estimates import estimates_of
from pdekern.runtime.results.evidence import log_evidence
from pdekern.runtime.results.outcome import Findings
from pdekern.runtime.results.prediction import Prediction, predict
from pdekern.status import shows_progress
from pdekern.summary import digits_of, summary_of
from pdekern.tables import Reading, find_label, label_of

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from pdekern.planning import Plan


@dataclass(frozen=True)
class Mode:
    """One peak of the posterior, with its share of the probability and its own estimates."""

    weight: float
    params: dict[str, float]
    sd: dict[str, float]


class Fit:
    """Made by `pdekern.fit` or `pdekern.load`.

    `params` and `sd` hold the parameters, keyed "v[A]" if per run, and each `let` made of parameters alone.
    `inclusion` has the probability that each optional one is needed. `model` then holds the likeliest.
    """

    def __init__(
        self,
        model: Model,
        reading: Reading,
        findings: Findings,
        options: Options,
        settings: dict[str, Any],
    ) -> None:
        self.model, self.reading, self.findings = model, reading, findings
        self.options, self.settings = options, settings
        self.method, self.solver, self.details = findings.method, findings.solver, findings.details
        self.noise, self.warnings = findings.noise, list(findings.warnings)
        self.params = {name: estimate.value for name, estimate in findings.estimates.items()}
        self.sd = {name: estimate.sd for name, estimate in findings.estimates.items()}
        self.inclusion = dict(findings.inclusion)

    @property
    def cov(self) -> Array:
        """The covariance of the equations' parameters, which come first in `params`, in that order."""
        outcomes, names = self.findings.outcomes, self.findings.study.parameters.names
        count, unfixed = len(names), np.isinf([self.sd[name] for name in names])
        gaps = [one.params[:count] - outcomes[0].params[:count] for one in outcomes]
        cov = np.sum(
            [
                o.weight * (o.cov[:count, :count] + np.outer(g, g))
                for o, g in zip(outcomes, gaps, strict=True)
            ],
            0,
        )
        cov[unfixed] = cov[:, unfixed] = np.nan
        cov[unfixed, unfixed] = np.inf
        return cov

    @property
    def modes(self) -> list[Mode]:
        """Each solution that fits nearly as well as the best, which comes first. Most fits have only that."""
        each = [(outcome.weight, estimates_of(outcome, {})) for outcome in self.findings.outcomes]
        return [
            Mode(w, {k: e.value for k, e in own.items()}, {k: e.sd for k, e in own.items()})
            for w, own in each
        ]

    @property
    def log_likelihood(self) -> float | None:
        """Of the readings at the estimates, with every constant, and with any free field integrated out.

        It is None after `pigpi` and `two-stage`, whose estimates answer to no such likelihood.
        """
        found = self.findings.log_likelihood
        return (
            self._live().log_likelihood
            if found is None and self.method not in ("pigpi", "two-stage")
            else found
        )

    @cached_property
    def log_evidence(self) -> float | None:
        """The log probability of the readings, with the parameters integrated out too.

        It is None for a population, and after any method but `auto`.
        """
        if self.method != "auto" or self.findings.study.spec.has_population:
            return None
        with one_thread():
            found = self.findings.log_evidence
            return log_evidence(self._live()) if found is None else found

    @property
    def equation(self) -> str:
        """The model's text with the estimates in it. Functions and parameters per run stay unknown."""
        values = {name: self.params[name] for name in self.model.module.PARAMETERS if name in self.params}
        return self.model.holding(values, {k: digits_of(v, self.sd[k]) for k, v in values.items()}).text

    @property
    def residuals(self) -> "pd.DataFrame":
        """A row for each reading: any run, the coordinates, `name`, `reading`, `fitted` and `residual`.

        A censored one has its limit for a reading, no residual, and "<" or ">" in a column `censored`.
        """
        import pandas as pd

        module, tables = self.model.module, []
        for run in self.reading.runs:
            for series in run.series:
                with one_thread():
                    fitted = predict(self.findings, run.label, series.name, series.points).mean
                where = {",".join(module.RUNS): run.label} if module.RUNS else {}
                where |= dict(zip(module.COORDINATES, series.points.T, strict=True))
                read = {
                    "name": series.name,
                    "reading": series.values,
                    "fitted": fitted,
                    "residual": series.values - fitted,
                }
                if series.sides is not None:
                    read["residual"] = np.where(series.sides, np.nan, series.values - fitted)
                    read["censored"] = np.array(["<", "", ">"])[series.sides.astype(int) + 1]
                tables.append(pd.concat([pd.DataFrame(where), pd.DataFrame(read)], axis=1))
        return pd.concat(tables, ignore_index=True).fillna({"censored": ""})

    @property
    def box(self) -> Array:
        """The (2, coordinates) corners of the domain, with an infinite end brought in to the data."""
        return np.where(np.isfinite(self._box), self._box, self.findings.study.span)

    @property
    def _box(self) -> Array:
        """Over all runs, and all their windows."""
        return span_of(np.vstack([part.problem.box for part in self.findings.study.parts]))

    def contains(self, points: Array, run: object = None) -> np.ndarray:
        """Which of the (n, coordinates) points satisfy the model's `where`, in that run or else in any."""
        parts = self.findings.study.parts if run is None else [self._part(label_of(run))]
        return inside_any([part.problem for part in parts], np.asarray(points, float))

    def _part(self, label: str) -> Part:
        parts = {part.label: part for part in self.findings.study.parts}
        if (found := find_label(label, parts)) is None:
            listed = ", ".join(map(repr, list(parts)[:8]))
            raise DataError(
                f"say which run to predict with run=, or with the run columns. The runs are {listed}."
            )
        return parts[found]

    def interval(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """For each parameter, the central interval of its posterior with that probability."""
        require_level(level)
        return {name: estimate.interval(level) for name, estimate in self.findings.estimates.items()}

    def predict(
        self,
        points: Any,
        of: str | None = None,
        run: object = None,
        *,
        columns: Mapping[str, str | int | None] | None = None,
        date_format: str | None = None,
        table: int | str | None = None,
    ) -> Prediction:
        """A field, a derivative, a `let` or an unknown function at these points, without noise.

        Arrays broadcast. With several runs, name one as `run`, or give the points the run columns.
        `columns` maps a model's name to a column. The fit's own mapping serves where the points
        have its header. A complex value has a complex mean, and the root of its parts' summed variances as
        its sd. A vector has its components along a last axis.
        """

        def whole(name: str | None) -> Prediction:
            parts = self._parts(name)
            if len(parts) == 1:
                return self._predicted(points, parts[0], run, columns, date_format, table)[0]
            each = list(map(whole, parts))
            if parts[0].rpartition(".")[2].startswith("re"):
                return Prediction(each[0].mean + 1j * each[1].mean, np.hypot(each[0].sd, each[1].sd))
            return Prediction(*(np.stack([getattr(p, key) for p in each], -1) for key in ("mean", "sd")))

        return whole(of)

    def _parts(self, of: str | None) -> list[str]:
        """The components of a vector, or the parts of a complex value or its derivative, or else the name."""
        spec = self.findings.study.spec
        wholes = list(dict.fromkeys(name.partition(".")[0] for name in spec.own_fields))
        if of is None and len(wholes) > 1:
            raise DataError(f"the model has several fields: say which with of={wholes[0]!r}, for example.")
        name = wholes[0] if of is None else str(of)
        inner = (each[len(name) + 1 :] for each in (*spec.fields, *spec.lets) if each.startswith(name + "."))
        if parts := [f"{name}.{label}" for label in dict.fromkeys(each.partition(".")[0] for each in inner)]:
            return parts
        bases = [each for each in wholes if name.startswith(each + "_") and name not in (*wholes, *spec.lets)]
        if (base := max(bases, key=len, default="")) + ".re" in spec.fields:
            return [base + part + name[len(base) :] for part in (".re", ".im")]
        return [name]

    def _predicted(
        self, points: Any, of: str | None, run: object, columns: Any, date_format: str | None, table: Any
    ) -> tuple[Prediction, Array, np.ndarray | None]:
        """The prediction, its points, and their labels if the table gave any."""
        module = self.model.module
        name, labels = self._parts(of)[0], [one.label for one in self.reading.runs]
        layout = layout_of(module, date_format or self.reading.date_format, table)
        sites, shape, given = labelled_points_of(
            points, layout, self.reading.clock, name, columns, self.reading.columns
        )
        shared = len(labels) == 1 or name in layout.unknowns
        chosen = given
        if run is not None or chosen is None:
            chosen = np.full(len(sites), labels[0] if run is None and shared else label_of(run))
        mean, sd = np.empty((2, len(sites)))
        for label in np.unique(chosen):
            part, own = self._part(label), chosen == label
            self._require_inside(sites[own], part, name)
            with one_thread():
                guess = predict(self.findings, part.label, name, sites[own])
            mean[own], sd[own] = guess.mean, guess.sd
        return Prediction(mean.reshape(shape), sd.reshape(shape)), sites, given

    def _require_inside(self, sites: Array, part: Part, name: str) -> None:
        """An unknown function lies in the domains of all runs, and an integral has no place of its own."""
        over = any(one.name == name and one.over for one in part.problem.spec.functions)
        if over or np.isnan(sites).any() or part.problem.is_nonlocal(name):
            return
        if any(curve.declared.name == name for curve in part.problem.curves):
            sites = sites[~self.contains(sites)]
        require_inside(part.problem, sites, "the point")

    def predict_table(
        self,
        points: Any,
        of: str | None = None,
        run: object = None,
        *,
        columns: Mapping[str, str | int | None] | None = None,
        date_format: str | None = None,
        table: int | str | None = None,
    ) -> "pd.DataFrame":
        """As `predict`, with a row for each point: its coordinates, and each real part with its `.sd`."""
        import pandas as pd

        if len(parts := self._parts(of)) > 1:
            options: dict[str, Any] = {"columns": columns, "date_format": date_format, "table": table}
            both = pd.concat([self.predict_table(points, part, run, **options) for part in parts], axis=1)
            return both.loc[:, ~both.columns.duplicated()]
        guess, sites, labels = self._predicted(points, of, run, columns, date_format, table)
        module = self.model.module
        name = of or module.FIELDS[0]
        rows = pd.DataFrame(sites, columns=layout_of(module).seen_by(name).coordinates).dropna(axis=1)
        if labels is not None:
            rows.insert(0, ",".join(module.RUNS), labels)
        return rows.assign(**{name: guess.mean.ravel(), f"{name}.sd": guess.sd.ravel()})

    def plot(self, of: str | None = None, run: object = None) -> "Figure":
        """The data against the fit, the field, its uncertainty and the residuals."""
        from pdekern.plots import plot_fit

        return plot_fit(self, of, run)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page."""
        from pdekern.report import write_report

        refuse_overwriting(path, self.reading.sources)
        write_report(self, path)

    def _repr_html_(self) -> str:
        from pdekern.report import fit_html

        return fit_html(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model's text, the readings and the fit to one file, for `pdekern.load`."""
        from pdekern.saving import Saved, save

        refuse_overwriting(path, self.reading.sources)
        findings = self.findings
        if self._is_live:  # the evidence needs the solver, which is not saved
            findings = replace(findings, log_evidence=self.log_evidence)
        save(Saved(self.model, self.reading, findings, self.options, self.settings), path)

    @shows_progress
    def sample(
        self,
        draws: int = 1000,
        chains: int = 4,
        seed: int = 0,
        *,
        points: Any = None,
        warmup: int = 200,
        sampler: str = "nuts",
        steps: int | None = None,
        target_accept: float = 0.8,
        exact: bool = False,
        jobs: int | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> Posterior:
        """Draws from the posterior of an `auto` or `pigpi` fit, in chains that run on `jobs` processes.

        `sampler` is "nuts", or "hmc" with an optional number of leapfrog `steps`. An `auto` fit is sampled
        through a checked emulator of its evidence, unless `exact` is set. Unknown functions are drawn whole,
        at `points`: a table as for `predict`, and by default a grid inside the domain.
        """
        from pdekern.runtime.results.sampling import Request, sample

        request = Request(draws, chains, seed, warmup, sampler, steps, target_accept, exact, jobs)
        sites = None if points is None else self._function_points(points)
        findings = self._live(progress or silent)
        with one_thread():
            drawn = sample(findings, self.model, request, sites, progress or silent)
        return Posterior(**vars(drawn), sources=self.reading.sources)

    @shows_progress
    def design(self, candidates: Any, count: int | None, noise: Any = None, **options: Any) -> "Plan":
        """The further readings that would most narrow these estimates. It has `pdekern.design`'s options."""
        from pdekern.planning import plan, with_doubtful_terms

        live = partial(self._live, options.pop("progress"))
        if wider := with_doubtful_terms(self.findings, self.reading, self.options, options.get("of")):
            model = wider.study.spec.module.model
            return plan(model, lambda: wider, self.reading, candidates, count, noise, **options)
        return plan(self.model, live, self.reading, candidates, count, noise, **options)

    def _function_points(self, points: Any) -> Array:
        """With NaN for the coordinates that no unknown function reads."""
        layout = layout_of(self.model.module, self.reading.date_format)
        if not (unknowns := layout.unknowns):
            raise DataError(
                "'points' is where unknown functions are drawn, and the model has none. Leave it out."
            )
        read = partial(labelled_points_of, points, clock=self.reading.clock, usual=self.reading.columns)
        laws = {axes[0]: name for name, axes in unknowns.items() if axes[0] not in layout.coordinates}
        each = [read(layout, name=name)[0][:, :1] for name in laws.values()]
        axes = tuple(axis for axes in unknowns.values() for axis in axes if axis not in laws)
        nowhere = np.full((len(each[0]) if each else 0, len(layout.coordinates)), np.nan)
        sites = read(replace(layout, unknowns={"": axes}))[0] if axes else nowhere
        if any(len(one) != len(sites) for one in each):
            raise DataError("the columns of 'points' must be of one length.")
        if not len(sites):
            raise DataError("there are no points to draw at.")
        self._require_inside(sites, self.findings.study.parts[0], next(iter(unknowns)))
        return np.hstack([sites, *each])

    def _live(self, progress: Callable[[str], None] = silent) -> Findings:
        """A file holds a fit's results and not its solver, so a loaded fit is made again."""
        if self._is_live:
            return self.findings
        options = replace(self.options, progress=progress)
        return dispatch.run(self.findings.study.spec, self.reading.runs, self.method, options, self.settings)

    @property
    def _is_live(self) -> bool:
        best = self.findings.outcomes[0]
        return bool(best.peak or best.density or best.drawn or self.details)

    def as_dict(self) -> dict[str, Any]:
        """What `pdekern fit --json` prints. Anything infinite is None."""
        intervals = self.interval()
        keys = ("estimate", "sd", "lower", "upper")
        return {
            "parameters": {
                name: {
                    key: number if np.isfinite(number) else None
                    for key, number in zip(keys, (value, self.sd[name], *intervals[name]), strict=True)
                }
                for name, value in self.params.items()
            },
            "noise": self.noise,
            "warnings": [{"code": notice.code, "message": notice.message} for notice in self.warnings],
        } | ({"inclusion": self.inclusion, "equation": self.equation} if self.inclusion else {})

    def summary(self) -> str:
        """What was read, and the estimates."""
        return summary_of(self, self._box)

    def __repr__(self) -> str:
        return "\n".join([self.summary(), *(f"warning ({w.code}): {w.message}" for w in self.warnings)])
