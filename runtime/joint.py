"""The conditioned method over several runs, declared noise and unknown functions.

Each run has its own solver. Between Gauss-Newton steps on them all, the noise, the weights of wild readings
and the priors of unknown functions follow the joint fit, and each run checks its mesh again.
"""

from collections.abc import Sequence
from dataclasses import replace
from operator import itemgetter
from types import ModuleType
from typing import cast

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime import conditioned
from pdekern.runtime.diagnosis import conclude
from pdekern.runtime.functions import Unknown
from pdekern.runtime.gauss_newton import Local, Probe, Solution, paths, spread, with_priors
from pdekern.runtime.measurements import Array
from pdekern.runtime.noise import Noisy, best_scale
from pdekern.runtime.options import Options
from pdekern.runtime.outcome import Field
from pdekern.runtime.problem import Problem
from pdekern.runtime.steps import bounded_step, compressed
from pdekern.runtime.study import Findings, Part, Study

_PASSES = 40
_SETTLED = 2e-3  # a gain in log density
_AMPLITUDES, _LENGTHS = np.geomspace(0.01, 2, 12), np.geomspace(0.04, 1, 7)  # of an unknown function


def fit(study: Study, options: Options) -> Findings:
    joint = _Joint(study, options)
    families = [noisy.family for part in study.parts for noisy in part.noises]
    sized = any(noisy.parameter is not None for part in study.parts for noisy in part.noises)
    if len(study.parts) > 1 or study.visible < len(study.names) or sized or "student" in families:
        joint.iterate()
    return joint.findings()


class _Joint:
    def __init__(self, study: Study, options: Options) -> None:
        self.study, self.parts, self.progress = study, study.parts, options.progress
        self.solutions = []
        for part in self.parts:
            try:
                self.solutions.append(conditioned.solve(part.problem, options))
            except FitError as error:
                raise FitError(f"in the run '{part.label}', {error}" if part.label else str(error)) from None
        self.params = np.zeros(len(study.names))
        for part, solution in zip(self.parts, self.solutions, strict=True):
            self.params[part.columns] = solution.params
        self.noise_parameters: dict[str, tuple[float, float]] = {}

    @property
    def whole(self) -> Problem:
        labelled = len(self.parts) > 1
        return self.study.whole(
            [
                replace(o, name=f"{o.name}[{p.label}]") if labelled else o
                for p in self.parts
                for o in p.problem.observed
            ]
        )

    def iterate(self) -> None:
        several = len(self.parts) > 1
        if several:
            self.progress("joining the runs")
            # A run's own values may be right only in some combination, so several are tried.
            starts = [self.params.copy() for _ in self.parts[:: 1 + len(self.parts) // 5]]
            for params, k in zip(starts, range(0, len(self.parts), 1 + len(self.parts) // 5), strict=True):
                params[self.parts[k].columns] = self.solutions[k].params
            self._descend(starts)
        for count in range(_PASSES):
            self.progress(f"settling the noise and the priors, pass {count + 1}")
            change, before = max(self._tune_functions(), self._tune_noise()), self.params
            for k, part in enumerate(self.parts):
                part.problem = part.problem.with_series([noisy.observed() for noisy in part.noises])
                resume, alone = self.solutions[k].resume, part.problem.with_series(part.problem.observed)
                if several:  # it only checks its mesh and its prior, against the joint doubt
                    alone.belief, alone.lower, alone.upper = (
                        self._belief(k),
                        before[part.columns],
                        before[part.columns],
                    )
                assert resume
                self.solutions[k] = resume(alone, before[part.columns])
            if several:
                self._descend([before])
            else:
                self.params = self.solutions[0].params
            sd = spread(self.whole, self.params, self._local(self.solutions))
            if count and change < 0.03 and np.all(np.abs(self.params - before) < 0.1 * sd):
                return
        raise FitError(
            "the parameters and the noise did not settle together. Runs may disagree about a shared "
            "parameter, or the data may fix only a combination: fit one run at a time to see, and give "
            "starts."
        )

    def _descend(self, starts: list[Array]) -> None:
        """Gauss-Newton on all runs at once, with their meshes, priors and noise held."""
        whole = self.whole

        def priced(params: Array) -> tuple[float, Array, list[Probe]]:
            probes = self._probes(params)
            cost = sum(probe.cost for probe in probes) + 0.5 * np.sum(whole.prior_rows(params)[0] ** 2)
            return cost if probes and np.isfinite(cost) else np.inf, params, probes

        cost, params, probes = min(map(priced, starts), key=itemgetter(0))
        if not probes:
            raise FitError("no values of the shared parameters were found at which every run can be solved.")
        for _ in range(100):
            local = self._local(probes)
            residual, slopes = with_priors(whole, params, local)
            for caution in (1.0, 0.3, 0.1, 0.01):
                lower = np.maximum(-caution * local.reach, 0.8 * (whole.lower - params))
                upper = np.minimum(caution * local.reach, 0.8 * (whole.upper - params))
                step = bounded_step(slopes, residual, lower, upper, resolution=1e-3 / local.reach)
                tried = min(map(priced, paths(whole, params, step)), key=itemgetter(0))
                if tried[0] < cost or np.sum((slopes @ step) ** 2) < _SETTLED:
                    break
            gain = cost - tried[0]
            cost, params, probes = tried if gain > 0 else (cost, params, probes)
            if gain < _SETTLED:
                break
        self.params = params
        for k, (part, probe) in enumerate(zip(self.parts, probes, strict=True)):
            self.solutions[k] = replace(
                self.solutions[k], params=params[part.columns], local=probe.local, field=probe.field
            )

    def findings(self) -> Findings:
        study, solutions, whole = self.study, self.solutions, self.whole
        local, hidden = self._local(solutions), np.arange(len(self.params)) >= study.visible
        gains = [self._spread_out(part, one.gain) for part, one in zip(self.parts, solutions, strict=True)]
        shifts = [
            self._spread_out(part, one.shift[None]) for part, one in zip(self.parts, solutions, strict=True)
        ]
        joined = Solution(
            solver=" and ".join(dict.fromkeys(one.solver for one in solutions)),
            params=self.params,
            # The priors of an unknown function hold it, so its directions are never open.
            local=replace(local, reach=np.where(hidden, 1e3, 1) * local.reach),
            gain=np.vstack(gains),
            residuals=np.concatenate([one.residuals for one in solutions]),
            noise=np.concatenate([one.noise for one in solutions]),
            fitted=sum(one.fitted for one in solutions),
            shift=np.vstack(shifts).sum(axis=0),
            field=_together([one.field for one in solutions]),
            probe=self._probe,
            phantom=self._phantom,
            plain_noise=solutions[0].plain_noise if len(solutions) == 1 else None,
            white=all(one.white for one in solutions),
            trusted=np.inf if hidden.any() else min(one.trusted for one in solutions),
        )
        outcome = conclude(whole, joined, shown=study.visible)
        noise = {}
        for part, solution in zip(self.parts, solutions, strict=True):
            for noisy, sd in zip(part.noises, solution.noise, strict=True):
                noise[noisy.name] = float(sd if noisy.scale is None else noisy.scale)
        runs = tuple(
            replace(
                part.share(outcome, field), noise=noise, evidence=solution.evidence, errors=solution.errors
            )
            for part, solution, field in zip(
                self.parts, solutions, cast(list[Field], outcome.field), strict=True
            )
        )
        return Findings(
            study, whole, replace(outcome, noise=noise, field=runs[0].field), runs, self.noise_parameters
        )

    def _spread_out(self, part: Part, columns: Array) -> Array:
        out = np.zeros((len(columns), len(self.params)))
        out[:, part.columns] = columns
        return out

    def _local(self, each: Sequence[Solution | Probe]) -> Local:
        """The runs' quadratics as one, over the whole list of parameters."""
        residuals, slopes, reach = [], [], np.full(len(self.params), np.inf)
        for part, one in zip(self.parts, each, strict=True):
            residuals.append(one.local.residual)
            slopes.append(self._spread_out(part, one.local.slopes))
            reach[part.columns] = np.minimum(reach[part.columns], one.local.reach)
        return Local(np.concatenate(residuals), np.vstack(slopes), reach, (-reach, reach), 0.0)

    def _rows(self, runs: list[int], with_prior: Array) -> Array:
        """Rows whose product with (params, 1) is the residual of these runs, and of the chosen priors."""
        blocks = []
        for k in runs:
            one = self.solutions[k]
            small = compressed(np.column_stack([one.local.slopes, one.local.residual]))
            blocks.append(
                np.column_stack(
                    [
                        self._spread_out(self.parts[k], small[:, :-1]),
                        small[:, -1] - small[:, :-1] @ one.params,
                    ]
                )
            )
        residual, slopes = self.whole.prior_rows(self.params)
        return np.vstack([*blocks, np.column_stack([slopes, residual - slopes @ self.params])[with_prior]])

    def _belief(self, k: int) -> Array:
        own = np.isin(np.arange(len(self.params)), self.parts[k].columns)
        rows = _without(self._rows([other for other in range(len(self.parts)) if other != k], ~own), ~own)
        return compressed(rows) if len(rows) else rows

    def _tune_noise(self) -> float:
        """Returns the largest relative change."""
        module = self.study.module
        groups: dict[str, list[tuple[Noisy, Array]]] = {}
        for part, solution in zip(self.parts, self.solutions, strict=True):
            for noisy, observed, residuals in zip(
                part.noises, part.problem.observed, part.problem.by_series(solution.residuals), strict=True
            ):
                groups.setdefault(noise_key(module, part, noisy), []).append(
                    (noisy, noisy.errors(observed, residuals))
                )
        whole, local = self.whole, self._local(self.solutions)
        slopes = with_priors(whole, self.params, local)[1][:, whole.lower < whole.upper]
        basis, singular, _ = np.linalg.svd(
            slopes / np.maximum(np.linalg.norm(slopes, axis=0), 1e-300), full_matrices=False
        )
        spent = np.sum(basis[: len(local.residual), singular > 1e-6] ** 2) + sum(
            one.fitted for one in self.solutions
        )
        change = 0.0
        for key, group in groups.items():
            first: Noisy = group[0][0]
            if not first.stated:
                facts = None if first.parameter is None else module.PARAMETER_FACTS[first.parameter]
                scale, sd = best_scale(
                    group, spent * sum(len(errors) for _, errors in group) / whole.readings, facts
                )
                scale = max(scale, 1e-6 * first.observed().spread)
                change = max(change, abs(np.log(scale / (first.scale or scale))))
                if facts:
                    self.noise_parameters[key] = scale, sd
                for noisy, _ in group:
                    noisy.scale = scale
            change = max(change, *(noisy.reweigh(errors) for noisy, errors in group))
        return change

    def _tune_functions(self) -> float:
        """Give each unknown function the spectrum of its amplitude and length, averaged by their evidence."""
        first, change = self.parts[0], 0.0
        for function in getattr(first.problem.module, "functions", ()):
            if not isinstance(function, Unknown):
                continue
            level, *modes = np.arange(len(first.columns))[first.problem.module.slices[function.name]]
            own = np.isin(np.arange(len(self.params)), first.columns[modes])
            rows = compressed(_without(self._rows(list(range(len(self.parts))), ~own), ~own))
            unit = 1.0 if function.bounded else self.solutions[0].local.reach[level] / 2
            spectra = np.array(
                [(unit * a) ** 2 * function.spectrum(length) for a in _AMPLITUDES for length in _LENGTHS]
            )
            costs = np.array([_surprise(rows, spectrum) for spectrum in spectra])
            sd = np.sqrt(np.average(spectra, axis=0, weights=np.exp(costs.min() - costs)))
            for mode, size in zip(modes, sd, strict=True):
                facts = self.study.facts[first.columns[mode]]
                change = max(change, 0.1 * abs(np.log(size / facts["prior"][2])) if facts["prior"] else 1.0)
                for holder in (facts, *(part.problem.module.PARAMETER_FACTS[mode] for part in self.parts)):
                    holder["prior"] = ("normal", 0.0, size)
            for part in self.parts:
                part.problem.lower[modes], part.problem.upper[modes] = -np.inf, np.inf
        return change

    def _probes(self, params: Array) -> list[Probe]:
        """One for each run, or none if any run cannot be solved."""
        probes = [
            one.probe(params[part.columns]) for part, one in zip(self.parts, self.solutions, strict=True)
        ]
        return [probe for probe in probes if probe] if all(probes) else []

    def _probe(self, params: Array) -> Probe | None:
        if not (found := self._probes(params)):
            return None
        return Probe(
            sum(probe.cost for probe in found),
            self._local(found),
            _together([probe.field for probe in found]),
        )

    def _phantom(self, noise: Array) -> Array:
        total, ends = (
            np.zeros(2 * self.params.shape),
            np.cumsum([len(one.residuals) for one in self.solutions])[:-1],
        )
        for part, solution, share in zip(self.parts, self.solutions, np.split(noise, ends), strict=True):
            total[np.ix_(part.columns, part.columns)] += solution.phantom(share)
        return total


def _together(fields: list[Field]) -> Field:
    """The diagnosis never reads a field, so the runs' fields pass through it as one."""
    return cast(Field, fields)


def noise_key(module: ModuleType, part: Part, noisy: Noisy) -> str:
    """Series with the same key share one size of noise."""
    if noisy.parameter is None:
        return f"{noisy.name}.noise"
    name, facts = module.PARAMETERS[noisy.parameter], module.PARAMETER_FACTS[noisy.parameter]
    return f"{name}[{part.label}]" if facts["per_run"] else name


def _without(rows: Array, dropped: Array) -> Array:
    """The rows with the dropped parameters at their best, whatever the others are."""
    nuisance, kept = rows[:, :-1][:, dropped], rows[:, np.r_[~dropped, True]]
    if not nuisance.size:
        return kept
    nuisance = nuisance / np.maximum(np.linalg.norm(nuisance, axis=0), 1e-300)
    return kept - nuisance @ np.linalg.lstsq(nuisance, kept, rcond=1e-9)[0]


def _surprise(rows: Array, variances: Array) -> float:
    """Minus the log evidence of the rows, if their unknowns are independent with these variances."""
    prior = np.eye(len(variances), len(variances) + 1)
    diagonal = np.abs(compressed(np.vstack([rows * np.r_[np.sqrt(variances), 1], prior])).diagonal())
    return float(np.log(diagonal[:-1]).sum() + 0.5 * diagonal[-1] ** 2)
