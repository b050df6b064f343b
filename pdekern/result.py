"""A fitted model, as users see it."""

from typing import Any

import numpy as np
from scipy.special import stdtrit

from pdekern.errors import DataError
from pdekern.layout import layout_of
from pdekern.model import Model
from pdekern.runtime import outcome
from pdekern.runtime.measurements import Array
from pdekern.runtime.outcome import Outcome, Prediction
from pdekern.runtime.problem import Problem
from pdekern.runtime.threads import one_thread
from pdekern.tables import Reading, read_points


class Fit:
    """Made by `pdekern.fit`. `params` and `sd` also hold each `let` that is made of parameters alone."""

    def __init__(self, model: Model, reading: Reading, problem: Problem, result: Outcome) -> None:
        self.model, self.reading, self.problem, self.outcome = model, reading, problem, result
        self.method, self.solver, self.details = result.method, result.solver, result.details
        self.noise, self.warnings = result.noise, list(result.warnings)
        names, values, sd = outcome.estimates(problem, result)
        self.params = dict(zip(names, map(float, values), strict=True))
        self.sd = dict(zip(names, map(float, sd), strict=True))

    @property
    def cov(self) -> Array:
        """The parameters' covariance, in the order of `model.module.PARAMETERS`."""
        cov, unfixed = self.outcome.cov.copy(), self.outcome.open_directions.any(axis=0)
        cov[unfixed] = cov[:, unfixed] = np.nan
        cov[unfixed, unfixed] = np.inf
        return cov

    def interval(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """For each parameter, the central interval of that probability, cut at its bounds."""
        if not 0 < level < 1:
            raise DataError(
                f"the level of an interval lies between 0 and 1, as 0.95 does, and {level} does not."
            )
        widths = stdtrit(self.outcome.freedom, (1 + level) / 2)
        problem, intervals = self.problem, {}
        bounds = dict(
            zip(problem.module.PARAMETERS, zip(problem.lower, problem.upper, strict=True), strict=True)
        )
        for name, value in self.params.items():
            ends = value + widths * self.sd[name] * np.array([-1, 1])
            lower, upper = np.clip(ends, *bounds.get(name, (-np.inf, np.inf)))
            intervals[name] = float(lower), float(upper)
        return intervals

    def predict(self, points: Any, of: str | None = None) -> Prediction:
        """A field, a derivative or a `let` at these points, without noise. Arrays broadcast."""
        module = self.model.module
        if of is None and len(module.FIELDS) > 1:
            raise DataError(
                f"the model has several fields: say which with of={module.FIELDS[0]!r}, for example."
            )
        name = module.FIELDS[0] if of is None else of
        layout = layout_of(module)
        fixed = layout.lets.get(name, {})
        columns = read_points(points, layout.without(fixed), self.reading.clock) | dict(fixed)
        try:
            grids = np.broadcast_arrays(*(np.asarray(columns[c], float) for c in module.COORDINATES))
        except ValueError:
            shapes = ", ".join(f"{c} {np.shape(columns[c])}" for c in module.COORDINATES)
            raise DataError(f"the points' shapes do not broadcast together: {shapes}.") from None
        with one_thread():
            flat = outcome.predict(
                self.problem, self.outcome, name, np.column_stack([g.ravel() for g in grids])
            )
        return Prediction(flat.mean.reshape(grids[0].shape), flat.sd.reshape(grids[0].shape))

    def as_dict(self) -> dict[str, Any]:
        """What `pdekern fit --json` prints. Anything infinite is None."""
        intervals = self.interval()
        keys = ("estimate", "sd", "lower", "upper")
        return {
            "parameters": {
                name: {
                    key: number if np.isfinite(number) else None
                    for key, number in zip(keys, (value, self.sd[name], *intervals[name]), strict=True)
                }
                for name, value in self.params.items()
            },
            "noise": self.noise,
            "warnings": [{"code": notice.code, "message": notice.message} for notice in self.warnings],
        }

    def summary(self) -> str:
        """What was read, and the estimates."""
        module, box = self.model.module, self.problem.box
        ranges = ", ".join(
            f"{c} in [{a:.6g}, {b:.6g}]" for c, a, b in zip(module.COORDINATES, *box, strict=True)
        )
        lines = [f"{relation['kind']:<10} {relation['name']}" for relation in module.RELATIONS]
        lines += [f"{'domain':<10} {ranges}", f"{'fields':<10} {', '.join(module.FIELDS)}"]
        lines += [f"{'data':<10} {line}" for line in self.reading.summary]
        lines += [f"{'method':<10} {self.method}, on the {self.solver} solver", ""]
        rows = [("parameter", "estimate", "sd", "95% interval")] if self.params else []
        for name, (lower, upper) in self.interval().items():
            digits = _digits(self.params[name], self.sd[name])
            rows.append(
                (
                    name,
                    f"{self.params[name]:.{digits}g}",
                    f"{self.sd[name]:.2g}",
                    f"{lower:.{digits}g} to {upper:.{digits}g}",
                )
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join(lines + [f"noise sd of {name}: {sd:.3g}" for name, sd in self.noise.items()])

    def __repr__(self) -> str:
        return "\n".join([self.summary(), *(f"warning ({w.code}): {w.message}" for w in self.warnings)])


def _digits(value: float, sd: float) -> int:
    """Enough significant digits to show a tenth of the standard deviation."""
    return int(np.clip(np.log10(abs(value) / sd) + 2.5, 4, 10)) if value and 0 < sd < np.inf else 4
