"""The probability of the readings under a model, with its parameters integrated out by Laplace's method."""

import numpy as np

from pdekern.runtime.gp.linear import flattery
from pdekern.runtime.inference.peak import Peak
from pdekern.runtime.inference.widths import widths_of
from pdekern.runtime.results.outcome import Findings
from pdekern.runtime.selection.prior import log_prior_factor
from pdekern.runtime.solvers.direct import DirectMarginal

_NOISE_WIDTH = 2.0  # of the prior on the logarithm of a noise that is estimated
_FLAT = 100.0  # widths of its prior: the sd that stands for a parameter which the data do not fix
_FUNCTION = 3.0  # what tuning the size, length and roughness of an unknown function is charged


def log_evidence(findings: Findings) -> float | None:
    """A parameter with no declared prior gets the default one, whose width `widths_of` gives."""
    if findings.log_evidence is not None or findings.log_likelihood is None or findings.method != "auto":
        return findings.log_evidence
    best, study = findings.outcomes[0], findings.study
    if study.spec.has_population:
        return None
    parameters, count = study.parameters, len(study.parameters)
    params, widths = best.params[:count], widths_of(study, best.fields, best.params)
    total, centres, declared = (
        findings.log_likelihood - np.log(best.weight),
        params.copy(),
        parameters.has_prior,
    )
    for k, one in enumerate(parameters.each):
        if one.prior:
            family, mean, spread = one.prior
            logged = family == "lognormal"
            total -= 0.5 * (((np.log(params[k]) if logged else params[k]) - mean) / spread) ** 2
            centres[k], widths[k] = (params[k], spread * params[k]) if logged else (mean, spread)
    if best.peak:
        rows, total = best.peak.laplace.quadratic.jacobian * widths, total + best.peak.examination.gain
        precision, total = rows.T @ rows, total - _flattered(best.peak)
    else:
        unseen = best.unidentified[:, :count] / widths
        unseen = unseen / np.linalg.norm(unseen, axis=1, keepdims=True)
        precision = np.linalg.pinv(
            best.cov[:count, :count] / np.outer(widths, widths) + 1e4 * unseen.T @ unseen
        )
    total -= 0.5 * np.linalg.slogdet(precision + np.diag(1.0 * ~declared))[1]
    sd = widths * np.sqrt(np.linalg.inv(precision + np.eye(count) / _FLAT**2).diagonal())
    own = np.flatnonzero(~parameters.lognormal)
    total += log_prior_factor(parameters, own, params[own], sd[own], centres[own], widths[own])
    estimated = {noise.key: noise for part in study.parts for noise in part.noises if not noise.stated}
    names = (one.series.name for one in estimated.values() if not study.spec.is_counted(one.series.name))
    sizes = sum(max(len(study.spec.noise_parameters(name)), 1) for name in names)
    total -= 0.5 * sizes * np.log1p(2 * _NOISE_WIDTH**2 * study.readings / len(study.keys))
    return float(total - _FUNCTION * len(study.first.curves))


def _flattered(peak: Peak) -> float:
    """What was gained by tuning local variances. Uncharged, it would decide between two close fits of which
    only one took them up.
    """
    laplace = peak.laplace
    faces = [one.posterior.priors for one in laplace.marginals if isinstance(one, DirectMarginal)]
    local = [any(prior.is_local for prior in priors) for priors in faces]
    total = sum(local) * flattery(peak.spent / len(laplace.marginals)) if any(local) else 0.0
    return total + (flattery(peak.spent) if any(prior.is_local for prior in laplace.iterate.priors) else 0.0)
