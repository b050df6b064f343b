"""A fit whose field is a known formula, so that pictures of any kind of experiment need no solver."""

from math import inf
from types import SimpleNamespace

import numpy as np

from pdekern import DataError
from pdekern.layout import layout_of
from pdekern.runtime.results.prediction import Prediction
from pdekern.tables import read_measurements


class StandInFit:
    """`formulas` maps each name to a function of its coordinates and `run`.

    `lets` maps a name to the coordinates that it fixes, `unknowns` to those that it takes, and `noises` to
    its family and size. Readings are made for the names in `read`.
    """

    method, solver = "auto", "spline"

    def __init__(self, sites, formulas, read=None, lets=(), unknowns=(), noises=(), inside=None, sd=0.02):
        sites = dict(zip(sites, (each.ravel() for each in np.broadcast_arrays(*sites.values())), strict=True))
        self.names = names = tuple(name for name in sites if name != "sample")
        lets, unknowns, noises = dict(lets), dict(unknowns), dict(noises)
        relation = {"kind": "let", "axes": (), "terms": (0,), "integral": None, "inner": None, "given": ()}
        module = SimpleNamespace(
            COORDINATES=names,
            FIELDS=tuple(name for name in formulas if name not in {**lets, **unknowns}),
            FIELD_REGIONS=[()] * len(formulas),
            PARAMETERS=("D",),
            DOMAIN=[dict.fromkeys(("lower", "upper", "periodic", "unit", "origin"))] * len(names),
            RELATIONS=[
                {**relation, "name": name, "region": [(names.index(a), at, at) for a, at in fixed.items()]}
                for name, fixed in lets.items()
            ],
            RUNS=("sample",) if "sample" in sites else (),
            FUNCTIONS=[
                {
                    "name": name,
                    "kind": "unknown",
                    "over": None,
                    "pulses": False,
                    "lower": 0,
                    "upper": inf,
                    "axes": [names.index(axis) for axis in axes],
                }
                for name, axes in unknowns.items()
            ],
            NOISE={name: {"family": kind, "size": size, "df": 4} for name, (kind, size) in noises.items()},
        )
        self.model = SimpleNamespace(module=module, text="u_t = D*u_xx", labels={})
        spec = SimpleNamespace(is_counted=lambda _: False, noise_formula=lambda _: None, has_population=False)
        self.findings = SimpleNamespace(study=SimpleNamespace(spec=spec))
        self.layout, self.formulas, self.inside, self.size = layout_of(module), formulas, inside, sd
        self.box = np.array([[sites[name].min(), sites[name].max()] for name in names], float).T
        self.params, self.sd, self.warnings = {"D": 0.13047}, {"D": 0.0052}, []
        self.noise, self.inclusion, self.points_predicted = {}, {}, 0
        rng, table = np.random.default_rng(0), dict(sites)
        for name in read or module.FIELDS:
            truth = formulas[name](
                **{a: sites[a] for a in self.layout.axes_of(name)}, run=sites.get("sample")
            )
            noise = sd * rng.normal(size=len(sites[names[0]]))
            table[name] = truth * np.exp(noise) if name in self.layout.lognormal else truth + noise
            if name in self.layout.noise_columns:
                table[self.layout.noise_columns[name]] = sd * rng.uniform(0.5, 2, len(noise))
            else:
                self.noise[name] = sd
        self.reading = read_measurements(table, self.layout)

    def interval(self):
        return {
            name: (value - 2 * self.sd[name], value + 2 * self.sd[name])
            if self.sd[name] < inf
            else (-inf, inf)
            for name, value in self.params.items()
        }

    def contains(self, points, run=None):
        return self.inside(*points.T) if self.inside else np.ones(len(points), bool)

    def predict(self, points, of, run):
        if self.inside and not self.inside(*(points[name] for name in self.names)).all():
            raise AssertionError("predicted outside the domain")
        if self.formulas[of] is None:
            raise DataError(f"this method cannot predict {of}.")
        first = next(iter(points.values()), np.zeros(1))
        self.points_predicted += len(first)
        mean = self.formulas[of](**points, run=run) + 0 * first
        return Prediction(mean, self.size * (0.05 + 0.3 * np.abs(mean)))
