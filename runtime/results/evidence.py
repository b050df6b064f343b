"""The probability of the readings under a model, with its parameters integrated out by Laplace's method."""

import numpy as np

from pdekern.runtime.inference.widths import widths_of
from pdekern.runtime.results.outcome import Findings
from pdekern.runtime.selection.subsets import log_share_inside

_NOISE_WIDTH = 2.0  # of the prior on the logarithm of a noise that is estimated
_FUNCTION = 3.0  # what tuning the size, length and roughness of an unknown function is charged


def log_evidence(findings: Findings) -> float | None:
    """A parameter with no declared prior gets a normal one about its estimate, whose sd `widths_of` gives."""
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
        precision = rows.T @ rows
    else:
        unseen = best.unidentified[:, :count] / widths
        unseen = unseen / np.linalg.norm(unseen, axis=1, keepdims=True)
        precision = np.linalg.pinv(
            best.cov[:count, :count] / np.outer(widths, widths) + 1e4 * unseen.T @ unseen
        )
    precision = precision + np.diag(1.0 * ~declared)
    total -= 0.5 * np.linalg.slogdet(precision)[1]
    bounded, sd = np.flatnonzero(~parameters.lognormal), widths * np.sqrt(np.linalg.inv(precision).diagonal())
    # At a bound, the likelihood is still rising, and the normal approximation holds only this side of it.
    total += log_share_inside(parameters, bounded, params[bounded], sd[bounded])
    total -= log_share_inside(parameters, bounded, centres[bounded], widths[bounded])
    estimated = {noise.key: noise for part in study.parts for noise in part.noises if not noise.stated}
    names = (one.series.name for one in estimated.values() if not study.spec.is_counted(one.series.name))
    sizes = sum(max(len(study.spec.noise_parameters(name)), 1) for name in names)
    total -= 0.5 * sizes * np.log1p(2 * _NOISE_WIDTH**2 * study.readings / len(study.keys))
    return float(total - _FUNCTION * len(study.first.curves))
