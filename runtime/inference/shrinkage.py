"""The bias of a fit in windows.

The prior shrinks the field, which pulls the estimates by as much in every window, while their sd falls with
the number of windows. A fit to the fitted values would be pulled as far again, which measures the bias.
"""

from dataclasses import replace

import numpy as np

from pdekern.runtime.inference.objective import Laplace


def unshrunk(laplace: Laplace) -> Laplace:
    """With that pull taken out."""
    pull = np.zeros(len(laplace.params))
    for sites, own in zip(laplace.sites, laplace.study.columns, strict=True):
        pull[own] += sites.pull
    iterate = replace(laplace.iterate, pull=pull)
    return Laplace(iterate, laplace.linearisations, laplace.hyper, laplace.marginals)
