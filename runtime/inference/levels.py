"""A start for functions of a field: the fit in which each is a constant.

From a level that is far off, a function's shape would take up the gap, and bend the field out of all reach.
"""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pdekern.runtime.inference.descent import Descent
from pdekern.runtime.inference.objective import FAILURES, Iterate, Laplace
from pdekern.runtime.inference.starts import natural
from pdekern.runtime.inference.tuning import STEPS
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.least_squares import gauss_newton

_FLAT = 1e-12  # a function's variance, over its unit squared, at which it has no shape
_TRIED = (1.0, 10.0, 0.1)  # times the levels at which the terms balance

log = logging.getLogger(__name__)


def levelled(iterate: Iterate, begin: Callable[[Array], Iterate]) -> Iterate:
    """`begin` gives the iterate at other parameters. Without such a function, it comes back as it is."""
    study = iterate.study
    laws = np.array(
        [False] * len(study.parameters.names) + [bool(c.declared.over) for c in study.first.curves]
    )
    if not laws.any():
        return iterate
    found, balanced = [_flat(iterate)], study.spread_out(natural(study.first, quick=True))
    for params in (np.where(laws, factor * balanced, iterate.params) for factor in _TRIED):
        try:
            found += [_flat(begin(params))] if study.parameters.inside(params).all() else []
        except FAILURES as failure:
            log.debug("no start at %s: %s", params, failure)
    descent = Descent(min(found, key=lambda laplace: laplace.cost), None)
    gauss_newton(descent, STEPS, 1.0 + 0.01 * descent.laplace.merit / study.readings)
    return replace(descent.laplace.iterate, hyper=iterate.hyper, least_noise=iterate.least_noise)


def _flat(iterate: Iterate) -> Laplace:
    hyper, first = iterate.hyper.copy(), len(iterate.hyper) - len(iterate.split(iterate.hyper)[2])
    for prior in iterate.priors:
        if prior.curve and prior.curve.declared.over:
            hyper[first] = np.log(_FLAT)
        first += prior.count
    return replace(iterate, hyper=hyper).linearised()
