"""Fits under a composed kernel.

Regression on the data alone sets its proportions: the shares of the summands, the ratios of their lengths,
and any period. A method then tunes one variance and one length for each coordinate, as for any other kernel.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pdekern.errors import FitError
from pdekern.runtime.gp.evidence import peaks_of
from pdekern.runtime.gp.exact import Process
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.parameters import Parameters
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.study import Study
from pdekern.runtime.results.outcome import Estimate, Findings

_SITES = 700
_LAGS = np.geomspace(1e-4, 3, 100)  # of the box
_FALLEN, _LAG_OF_SE = 0.9, 0.459  # a correlation, and the lengths at which "se" falls to it
_RIGID = "If the equation itself fixes the period, let the kernel drift, as in 'periodic(t)*se(t)'."


def fit(study: Study, method: Callable[[Study], Findings]) -> Findings:
    """A period that is not known is moved by its sd, and what that does to the estimates widens them."""
    problem = max((part.problem for part in study.parts), key=lambda one: len(one.sites))
    problem = replace(problem, box=problem.core)
    shape, changes = _shape(problem)
    try:
        findings = method(study.with_shape(shape))
    except FitError as error:
        if not changes:
            raise
        raise FitError(f"{error} {_RIGID}") from None
    for change in changes if study.parameters.names else ():
        findings = _widened(findings, method(study.with_shape(shape * np.exp(change))))
    return findings


def _shape(problem: Problem) -> tuple[Array, list[Array]]:
    """The hyperparameters for a variance and lengths of one, and the likely changes in their logarithms."""
    spec, facts, direct = problem.spec, problem.spec.hyperparameters, problem.direct()
    first = {"period": 4 * problem.widths, "length": problem.widths / 4}
    hyper = np.array([first[one.kind][one.axis] if one.kind in first else 1.0 for one in facts])
    process = Process(
        spec, hyper, np.zeros(0), np.zeros(len(spec.names)), problem.scales[:, 0], 0 * problem.scales[:, 1]
    )
    changes = []
    if direct:
        peak = peaks_of(replace(problem, observed=tuple(direct), parameters=Parameters(())), process, _SITES)[
            0
        ]
        read = [spec.fields[one.fields[0]] in {series.name for series in direct} for one in facts]
        # A field that is not read takes after one that is, where their kernels are alike.
        kinds = [(one.kind, one.axis, sum(o == one for o in facts[:k])) for k, one in enumerate(facts)]
        models = [
            k if read[k] else next((j for j, own in enumerate(kinds) if read[j] and own == kind), None)
            for k, kind in enumerate(kinds)
        ]
        hyper = np.array([hyper[k] if j is None else peak.process.hyper[j] for k, j in enumerate(models)])
        for k in (k for k, one in enumerate(facts) if one.kind == "period" and read[k]):
            sd = peak.information(np.array([len(direct) + k]))[0, 0] ** -0.5
            changes += [min(sd, 0.1) * np.array([j == k for j in models])]
    process, shape = replace(process, hyper=hyper), hyper.copy()
    for field, term in enumerate(spec.terms[: len(spec.fields), None]):
        for axis, step in enumerate(np.diag(problem.widths)):
            lags = np.append(0, _LAGS)[:, None] * step
            variance, *others = process.covariance(
                (term, np.ones((1, 1)), lags[:1]), (term, np.ones((1, len(lags))), lags)
            )[0]
            lag = _LAGS[np.argmax(np.append(others[:-1], 0) < _FALLEN * variance)] * step[axis]
            shape[[(one.kind, one.fields, one.axis) == ("length", (field,), axis) for one in facts]] /= (
                lag / _LAG_OF_SE
            )
        shape[[(one.kind, one.fields) == ("variance", (field,)) for one in facts]] /= variance
    return shape, changes


def _widened(findings: Findings, other: Findings) -> Findings:
    def wider(one: Estimate, value: float) -> Estimate:
        if not 0 < one.sd < np.inf:
            return one
        sd = float(np.hypot(one.sd, value - one.value))
        table = None if one.quantiles is None else one.value + (one.quantiles - one.value) * sd / one.sd
        return replace(one, sd=sd, quantiles=table)

    estimates = {
        name: wider(one, other.estimates.get(name, one).value) for name, one in findings.estimates.items()
    }
    count, outcomes = len(findings.study.parameters), []
    for one in findings.outcomes:
        shift = np.zeros(len(one.params))
        shift[:count] = other.outcomes[0].params[:count] - findings.outcomes[0].params[:count]
        outcomes.append(replace(one, cov=one.cov + np.outer(shift, shift), widened=True))
    return replace(findings, estimates=estimates, outcomes=tuple(outcomes))
