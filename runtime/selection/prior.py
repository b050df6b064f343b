"""The default prior of a parameter: half of it is wide, and half is for a term that is faint.

The wide half is normal about the estimate. Alone it would be sure too soon that a term is absent, since terms
in doubt are mostly small. The other half is even in the logarithm of the term's size, and has either sign. It
leaves out the very smallest sizes, so that precise data can still show that a term is not needed.
"""

import numpy as np
from scipy.special import ndtr

from pdekern.runtime.inference.widths import SHARE
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.parameters import Parameters

# The faint half is a sum of normals. Their centres are these shares of the equation's largest term.
_SIZES = np.outer((1, -1), np.geomspace(0.015, 0.3, 5)).ravel()
_SPREAD = 0.45  # of its centre: the sd at which each joins its neighbours smoothly


def log_prior_factor(
    parameters: Parameters,
    columns: Array,
    values: Array,
    sd: Array,
    centres: Array,
    widths: Array,
    faint: bool = True,
) -> Array:
    """What bounds and the `faint` half add to the log evidence under normal priors of these `centres` and
    `widths`. The likelihood has these `values` and marginal `sd`s, for the parameters in `columns`.
    """
    lower, upper = parameters.lower[columns], parameters.upper[columns]
    # At a bound, the likelihood is still rising, and the normal approximation holds only this side of it.
    after = _share_inside(lower, upper, values, np.minimum(sd, widths))
    before = _share_inside(lower, upper, centres, widths)
    if faint:
        means = widths[..., None] * _SIZES / SHARE
        allowed = (lower[..., None] < means) & (means < upper[..., None])
        weights = (allowed & ~parameters.has_prior[columns][..., None]) / len(_SIZES)
        spreads = np.hypot(sd[..., None], _SPREAD * means)
        densities = np.exp(-0.5 * ((values[..., None] - means) / spreads) ** 2) / spreads
        after = after + np.sum(weights * densities, axis=-1) * np.hypot(sd, widths)
        before = before + weights.sum(axis=-1)
    return np.log(np.maximum(after, 1e-300) / np.maximum(before, 1e-300)).sum(axis=-1)


def _share_inside(lower: Array, upper: Array, centre: Array, sd: Array) -> Array:
    lower, upper = (lower - centre) / sd, (upper - centre) / sd
    lower, upper = np.where(lower > 0, (-upper, -lower), (lower, upper))  # which keeps a far tail accurate
    return ndtr(upper) - ndtr(lower)
