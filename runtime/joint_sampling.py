"""Sampling a study: its runs' evidence summed, with each size of noise as one unknown."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.gauss_newton import Progress
from pdekern.runtime.joint import noise_key
from pdekern.runtime.measurements import Array
from pdekern.runtime.noise import log_prior
from pdekern.runtime.observed import Observed, merged
from pdekern.runtime.parcel import Compiled
from pdekern.runtime.posterior import Posterior
from pdekern.runtime.response import Group, ResponseSurface
from pdekern.runtime.sampler.metric import Metric
from pdekern.runtime.sampling import Request, sample
from pdekern.runtime.study import Findings
from pdekern.runtime.targets import evidence_of

_MOST_ERRORS = 20_000  # readings whose errors are emulated one by one
_DEEPEST = 300.0  # in log density: states further below the top are left out of that emulator


def sample_study(findings: Findings, compiled: Compiled, request: Request, progress: Progress) -> Posterior:
    study = findings.study
    if findings.outcome.method != "auto":
        return sample(findings.problem, findings.outcome, compiled, request, progress)
    if study.visible < len(study.names):
        raise DataError(
            "'sample' does not serve a model with an unknown function. Its band comes from 'predict'."
        )
    evidence = _Evidence(findings)
    if not evidence.sizes and not study.names:
        raise DataError("the model has no parameter and no unknown noise, so there is nothing to sample.")
    problem = study.whole([merged(key, series) for key, series in evidence.series.items()])
    outcome = replace(findings.outcome, noise=evidence.sizes, evidence=evidence)
    posterior = sample(
        problem, outcome, compiled, request, progress, evidence.surface if evidence.by_errors else None
    )
    keys = {f"{key}.noise": key for key in evidence.sizes}

    def renamed(values: dict[str, Any]) -> dict[str, Any]:
        return {keys.get(name, name): value for name, value in values.items()}

    warnings = tuple(
        replace(w, message=w.message.replace(".noise.noise", ".noise")) for w in posterior.warnings
    )
    return replace(
        posterior,
        warnings=warnings,
        draws=renamed(posterior.draws),
        rhat=renamed(posterior.rhat),
        ess=renamed(posterior.ess),
    )


class _Evidence:
    def __init__(self, findings: Findings) -> None:
        study = self.study = findings.study
        self.runs, self.sizes, self.groups = findings.runs, dict[str, float](), list[Group]()
        self.series: dict[str, list[Observed]] = {}
        self._facts: dict[str, dict[str, Any] | None] = {}
        self._errors: list[Array | None] = []  # at each state that was asked for
        start = 0
        for part, outcome in zip(study.parts, self.runs, strict=True):
            for noisy, observed in zip(part.noises, part.problem.observed, strict=True):
                rows, key = start + np.arange(len(noisy.weights)), noise_key(study.module, part, noisy)
                start, df = start + len(rows), noisy.df if noisy.family == "student" else np.inf
                if noisy.stated:
                    self.groups.append(
                        Group(rows, df, None, np.log(max(noisy.scale or 0, 1e-6 * observed.spread)))
                    )
                    continue
                self.sizes[key] = noisy.scale or outcome.noise[noisy.name]
                self.series.setdefault(key, []).append(observed)
                self._facts[key] = (
                    None if noisy.parameter is None else study.module.PARAMETER_FACTS[noisy.parameter]
                )
                self.groups.append(Group(rows, df, len(study.names) + list(self.sizes).index(key)))
        heavy = any(np.isfinite(group.df) for group in self.groups)
        complete = all(outcome.errors for outcome in self.runs) and bool(study.names)
        if heavy and not complete:
            raise DataError("'sample' serves 'student' noise only with parameters and complete conditions.")
        self.by_errors = complete and (heavy or start <= _MOST_ERRORS)
        self._each = [
            evidence_of(part.problem, outcome) for part, outcome in zip(study.parts, self.runs, strict=True)
        ]

    def __call__(self, params: Array, noise: Array) -> float:
        state = np.r_[params, np.log(noise)]
        scales = iter(
            np.exp([group.level if group.place is None else state[group.place] for group in self.groups])
        )
        total, errors = _noise_prior(list(self._facts.values()), np.log(noise))[0], []
        for part, outcome, evidence in zip(self.study.parts, self.runs, self._each, strict=True):
            if not (self.by_errors and outcome.errors):
                total += evidence(params[part.columns], np.array([next(scales) for _ in part.noises]))
            elif (residuals := outcome.errors(params[part.columns])) is None:
                self._errors.append(None)
                return -np.inf
            else:
                for noisy, observed, residual in zip(
                    part.noises, part.problem.observed, residuals, strict=True
                ):
                    errors.append(noisy.errors(observed, residual))
                    total += noisy.log_density(errors[-1], next(scales))
        self._errors.append(np.concatenate(errors) if errors and np.isfinite(total) else None)
        return total

    def surface(self, metric: Metric, states: Array, values: Array, depths: Array) -> ResponseSurface:
        """An emulator from every call so far, whose states these are."""
        solved = [k for k, errors in enumerate(self._errors) if errors is not None and depths[k] < _DEEPEST]
        errors, prior = (
            np.array([self._errors[k] for k in solved]),
            partial(_noise_prior, list(self._facts.values())),
        )
        return ResponseSurface(metric, len(self.study.names), states[solved], errors, self.groups, prior)


def _noise_prior(facts: list[dict[str, Any] | None], logs: Array) -> tuple[float, Array]:
    total, gradient = 0.0, np.zeros(len(logs))
    for k, one in enumerate(facts):
        if one:
            # A bound is a steep wall, since an emulator needs a smooth function.
            size = np.exp(logs[k])
            beyond = (
                0.0
                if one["lower"] <= size <= one["upper"]
                else logs[k] - np.log(np.clip(size, one["lower"], one["upper"]))
            )
            value, slope = log_prior(one, size)
            total, gradient[k] = total + float(value) - 0.5 * (beyond / 0.02) ** 2, slope - beyond / 0.02**2
    return total, gradient
