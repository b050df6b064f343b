"""The bias of a fit in windows.

The prior shrinks the field, which pulls the estimates by as much in every window, while their sd falls with
the number of windows. A fit to the fitted values would be pulled as far again, which measures the bias.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pdekern.runtime.inference.objective import Laplace
from pdekern.runtime.numerics.arrays import Array


def unshrunk(laplace: Laplace, precision: Callable[[int, Array], Array]) -> Laplace:
    """With that pull taken out. `precision` applies the inverse covariance of a part's noise."""
    pull = np.zeros(len(laplace.params))
    for k, (marginal, own) in enumerate(zip(laplace.marginals, laplace.study.columns, strict=True)):
        sites, residual = laplace.sites[k], marginal.residual + marginal.jacobian @ laplace.step[own]
        pull[own] += residual @ marginal.jacobian + sites.residuals @ precision(k, sites.jacobian)
    iterate = replace(laplace.iterate, pull=pull)
    return Laplace(iterate, laplace.linearisations, laplace.hyper, laplace.marginals)
