"""A generated module as one run sees it, so that solvers know of nothing but parameters.

Inputs and per-run constants are filled in, each unknown function becomes parameters at the end of the
list, and parameters that only size a noise are left out.
"""

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from pdekern.runtime.functions import MODES, Input, Unknown
from pdekern.runtime.measurements import Array, Logged


class Bound:
    def __init__(self, module: ModuleType, given: Mapping[str, Logged | float], box: Array) -> None:
        self.generated = module
        sizes = [noise["size"] for noise in module.NOISE.values()]
        self._kept = [k for k in range(len(module.PARAMETERS)) if ("param", k) not in sizes]
        names = [module.PARAMETERS[k] for k in self._kept]
        facts = [dict(module.PARAMETER_FACTS[k]) for k in self._kept]
        self.functions: list[Input | Unknown | float] = []
        self.slices: dict[str, slice] = {}  # of each unknown function's parameters
        for function in module.FUNCTIONS:
            name, value = function["name"], given.get(function["name"], 0.0)
            if function["kind"] != "unknown":
                self.functions.append(
                    Input(name, value, function["steps"]) if isinstance(value, Logged) else value
                )
                continue
            lower, upper = box[:, function["axes"][0]]
            self.functions.append(Unknown(name, (lower, upper), function["lower"], function["upper"]))
            self.slices[name] = slice(len(names), len(names) + 1 + MODES)
            names += [name, *(f"{name}.{mode}" for mode in range(MODES))]
            level = {
                "lower": function["lower"],
                "upper": function["upper"],
                "start": None,
                "prior": None,
                "per_run": False,
            }
            # The amplitudes are held at zero until there is a constant to depart from.
            facts += [level, *(level | {"lower": 0.0, "upper": 0.0} for _ in range(MODES))]
        self.PARAMETERS, self.PARAMETER_FACTS = tuple(names), tuple(facts)
        self.RELATIONS = tuple(self._described(relation) for relation in module.RELATIONS)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "generated":
            raise AttributeError(name)
        return getattr(self.generated, name)

    def residual(self, index: int, points: Array, values: Array, params: Array) -> tuple[Array, Array, Array]:
        points, full, chain = self._filled(index, points, params)
        value, by_terms, by_inputs = self.generated.residual(index, points, values, full)
        return value, by_terms, self._chained(by_inputs, chain)

    def residual_mixed(self, index: int, points: Array, values: Array, params: Array) -> Array:
        points, full, chain = self._filled(index, points, params)
        return self._chained(self.generated.residual_mixed(index, points, values, full), chain)

    def function_at(self, number: int, orders: Array, points: Array, params: Array) -> tuple[Array, Array]:
        """A derivative of one of FUNCTIONS, and its slopes by its own parameters."""
        function, axes = self.functions[number], list(self.generated.FUNCTIONS[number]["axes"])
        if isinstance(function, Unknown):
            return function.at(points[:, axes[0]], orders[axes[0]], params[self.slices[function.name]])
        value = (
            function.at(points[:, axes], orders[axes])
            if isinstance(function, Input)
            else np.full(len(points), function)
        )
        return value, np.zeros((0, len(points)))

    def _filled(
        self, index: int, points: Array, params: Array
    ) -> tuple[Array, Array, list[tuple[int, slice, Array]]]:
        module, chain = self.generated, []
        full, columns = np.ones(len(module.PARAMETERS)), np.zeros((len(points), len(module.GIVEN)))
        full[self._kept] = params[: len(self._kept)]
        for column in module.RELATIONS[index]["given"]:
            number, *orders = module.GIVEN[column]
            columns[:, column], slopes = self.function_at(number, np.array(orders), points, params)
            if len(slopes):
                chain.append((len(full) + column, self.slices[module.FUNCTIONS[number]["name"]], slopes))
        return np.hstack([points, columns]), full, chain

    def _chained(self, by_inputs: Array, chain: list[tuple[int, slice, Array]]) -> Array:
        out = np.zeros((len(self.PARAMETERS), *by_inputs.shape[1:]))
        out[: len(self._kept)] = by_inputs[self._kept]
        for row, part, slopes in chain:
            out[part] += (slopes[:, None] if by_inputs.ndim == 3 else slopes) * by_inputs[row]
        return out

    def _described(self, relation: dict[str, Any]) -> dict[str, Any]:
        """With the coordinates and the kinks that its functions bring."""
        axes, switches = set(relation["axes"]), [set(places) for places in relation["switches"]]
        for number in {self.generated.GIVEN[column][0] for column in relation["given"]}:
            function, own = self.functions[number], self.generated.FUNCTIONS[number]["axes"]
            axes |= set(own)
            if isinstance(function, Input):
                for k, axis in enumerate(own):
                    switches[axis] |= set(function.turns(k))
        return relation | {
            "axes": tuple(sorted(axes)),
            "switches": tuple(tuple(sorted(places)) for places in switches),
        }
