"""Distributions as tables of quantiles."""

import numpy as np

from pdekern.runtime.numerics.arrays import Array

SCORES = np.linspace(-4.5, 4.5, 181)  # the normal scores at which quantiles are tabulated
HUGE = 1e300  # stands for an infinite quantile


def sd_of(table: Array) -> float:
    """From quantiles at `SCORES`."""
    ends = np.interp([-1.0, 1.0], SCORES, table)
    return float(np.ptp(ends) / 2) if np.abs(ends).max() < 1e-100 * HUGE else np.inf
