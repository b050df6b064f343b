"""Which parameters are a run's own, and the distributions that those are drawn from."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pdekern.runtime.inference.sizing import Readings
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.variances import minimised
from pdekern.runtime.problem.parameters import Parameters
from pdekern.runtime.problem.study import Part
from pdekern.runtime.problem.working import WorkingNoise

_FLAT = 1e3  # times its size: the sd that stands for no prior
_FIRST_SPREAD = 0.4  # in logarithms, or as a share of the value


class Priors(NamedTuple):
    """Of each run's own parameters, on the scale where they are normal."""

    means: Array  # (runs, own)
    spreads: Array
    mean_rates: Array  # (runs, own, parameters): by the shared ones
    spread_rates: Array  # the same, of their logarithms


class Hierarchy:
    """A run's parameters are its `own`, or shared `locations`, or shared `spreads`, which set only how much
    runs differ. The variances are the spreads, followed by the parameters of the noise.
    """

    def __init__(self, parts: Sequence[Part]) -> None:
        first = parts[0].problem
        self.parts, self.spec, self.parameters = parts, first.spec, first.parameters
        each, spec = first.parameters.each, first.spec
        self.own = np.flatnonzero([one.per_run for one in each])
        families = [each[k].population or (each[k].prior or ("",))[0] for k in self.own]
        self.logged, self.flat = np.equal(families, "lognormal"), np.equal(families, "")
        drawn = [n for n, k in enumerate(self.own) if each[k].population]
        self._formulas = dict(
            zip(drawn, zip(spec.of_kind("mean"), spec.of_kind("spread"), strict=True), strict=True)
        )
        nowhere, given = (
            np.zeros((1, len(spec.names))),
            [k for k, (n, *_) in enumerate(spec.given) if spec.functions[n].kind == "const"],
        )
        self._columns = np.vstack(
            [p.problem.arguments(given, nowhere, np.ones(first.size))[0] for p in parts]
        )

        def read_by(*relations: int) -> set[int]:
            return {spec.in_formulas.index(k) for index in relations for k in spec.relations[index].params}

        self.unsolved = np.array([spec.in_formulas.index(k) for k in sorted(spec.of_populations)], int)
        solved = set(range(len(each))).difference(self.unsolved.tolist())
        # In normal(m, cv*m) the spread is cv, and in lognormal(log(m) - w^2/2, w) it is w.
        located, spreads = solved | read_by(*spec.of_kind("mean")), set[int]()
        for index in spec.of_kind("spread"):
            spreads |= read_by(index) - located or (
                read_by(index) - solved if len(read_by(index)) == 1 else set()
            )
        self.spreads = np.array(sorted(spreads), int)
        self.locations = np.setdiff1d(np.arange(len(each)), [*self.own, *self.spreads])
        self.noises = [noise for part in parts for noise in part.noises if isinstance(noise, WorkingNoise)]
        self.readings = Readings(self.noises)
        self.location_parameters = replace(first.parameters, each=tuple(each[k] for k in self.locations))
        self.variances = Parameters((*(each[k] for k in self.spreads), *self.readings.parameters.each))
        counts = [sum(len(noise.weights) for noise in part.noises) for part in parts]
        self.run_of, self.firsts = np.repeat(np.arange(len(parts)), counts), np.cumsum([0, *counts])

    def normal(self, own: Array) -> Array:
        """(..., own) values, on the scale where they are normal."""
        return np.where(self.logged, np.log(np.where(self.logged, own, 1.0)), own)

    def natural(self, own: Array) -> Array:
        return np.where(self.logged, np.exp(own * self.logged), own)

    def priors(self, shared: Array, own: Array) -> Priors:
        """`shared` has a place for every parameter. A run's `own` values centre a prior that is flat."""
        spec, params = self.spec, np.ones(len(self.spec.parameters))
        params[spec.in_formulas], values = shared, np.zeros((len(spec.terms), len(own)))
        sizes = _FLAT * (np.abs(own).mean(axis=0) + 1e-300)
        found = Priors(own.copy(), np.tile(sizes, (len(own), 1)), *np.zeros((2, *own.shape, len(shared))))
        for n, k in enumerate(self.own):
            if n in self._formulas:
                (mean, _, by), (spread, _, rates) = (
                    spec.module.residual(index, self._columns, values, params) for index in self._formulas[n]
                )
                found.means[:, n], found.spreads[:, n] = mean, np.maximum(np.abs(spread), 1e-150)
                found.mean_rates[:, n] = by[spec.in_formulas].T
                found.spread_rates[:, n] = (rates[spec.in_formulas] / np.where(spread, spread, np.inf)).T
            elif prior := self.parameters.each[k].prior:
                found.means[:, n], found.spreads[:, n] = prior[1:]
        return found

    def around(self, params: Array) -> Array:
        """One run's parameters, with those of the populations set to centre them on it."""
        own = np.tile(self.normal(params[self.own]), (len(self.parts), 1))
        sizes = _FIRST_SPREAD * np.where(self.logged, 1.0, np.abs(own[0]) + (own[0] == 0))

        def cost(shared: Array) -> tuple[float, Callable[[], tuple[Array, Array]]]:
            priors = self.priors(shared, own)
            gaps = np.ravel([(priors.means - own) / sizes, np.log(priors.spreads / sizes)])
            rates = np.reshape([priors.mean_rates / sizes[:, None], priors.spread_rates], (len(gaps), -1))
            return 0.5 * float(gaps @ gaps), lambda: (gaps @ rates, rates.T @ rates)

        free = np.isin(np.arange(len(params)), self.unsolved)
        lower, upper = np.where(free, [self.parameters.lower, self.parameters.upper], params)
        return minimised(cost, params, lower, upper)

    def by_run(self, rows: Array) -> Array:
        """Sums over each run's readings."""
        return np.add.reduceat(rows, self.firsts[:-1], axis=0)
