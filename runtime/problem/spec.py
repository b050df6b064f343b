"""A generated module as typed records. No other file of the runtime reads the module's dicts."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from pdekern.runtime.numerics.arrays import Array

Side = tuple[Array, Array | float, Array]  # (k, 1 + coordinates) terms, their (k, n) coefficients, n points


@dataclass(frozen=True)
class Coordinate:
    name: str
    lower: float | None  # None leaves the range to the data
    upper: float | None
    periodic: bool
    unit: str | None
    origin: str | None


@dataclass(frozen=True)
class Parameter:
    name: str
    lower: float
    upper: float
    start: float | None = None
    prior: tuple[str, float, float] | None = None  # "normal" or "lognormal", a mean and an sd
    per_run: bool = False
    optional: bool = False
    period: float | None = None  # if it is a phase
    reciprocal: bool = False  # it enters only as its reciprocal, in which steps are then taken
    population: str | None = None  # the family that the runs' values are drawn from


@dataclass(frozen=True)
class Noise:
    family: str = "normal"
    size: float | tuple[str, str | int] | None = None  # or a "column", a "param" or a "formula", and which
    df: float = 4.0


@dataclass(frozen=True)
class Function:
    name: str
    kind: str  # "input", "unknown", "const", "shape", "normal", "call", "impulse" or "part"
    axes: tuple[int, ...]
    steps: bool
    lines: bool
    lower: float
    upper: float
    sd: float | None = None  # of its prior, if stated
    length: float | None = None
    pulses: bool = False
    over: str | None = None  # the field or `let` that it is a function of, in place of any axes
    base: int | None = None  # the function that a call or an impulse is of, if it is of a declared one
    order: int = 0  # of a call's derivative
    argument: int | None = None  # the relation that it is called at, or that a part reads

    @property
    def columns(self) -> tuple[int, ...]:
        """Those of its points that it reads. A function of a field has its argument in the first."""
        return (0,) if self.over else self.axes


@dataclass(frozen=True)
class Relation:
    kind: str  # as the module's comment on RELATIONS lists them
    name: str
    region: tuple[tuple[int, float, float], ...]  # an axis and its ends, for each coordinate after `at`
    terms: tuple[int, ...]  # the rows of `Spec.terms` that it reads
    axes: tuple[int, ...]  # the coordinates that it reads
    given: tuple[int, ...]  # the rows of `Spec.given` that it reads
    params: tuple[int, ...]  # the parameters that it reads
    linear: bool
    switches: tuple[tuple[float, ...], ...]  # for each coordinate, fixed places where it changes branch
    edge: int | None
    integral: tuple[int, float, float] | None
    across: int | None
    inner: tuple[int, float, float] | None  # of an integral over an area
    boundary: bool  # it holds on all of a shape's boundary that no other condition covers
    of: int | None
    coefficient_axes: tuple[int, ...]  # those that its derivatives by the terms read

    @property
    def limits(self) -> list[tuple[int, float, float]]:
        """The axis and the ends of each of its integrals."""
        return [one for one in (self.integral, self.inner) if one]


@dataclass(frozen=True)
class Switch:
    """A function at whose zero a relation is not smooth."""

    relation: int
    kind: str  # "jump", "kink" or "pole"
    moves: bool  # it holds a field or a parameter
    on_field: bool
    straight: bool  # it is linear in the coordinates
    axes: tuple[int, ...]
    params: tuple[int, ...]


@dataclass(frozen=True)
class Hyperparameter:
    kind: str  # "variance", "length", "period", "alpha", "depth" or "extent"
    fields: tuple[int, ...]
    axis: int | None


class Spec:
    """A term is a row of (field, order along each coordinate). The first terms are the fields themselves."""

    def __init__(self, module: ModuleType) -> None:
        self.module, self.kernel, self.highest_order = module, module.KERNEL, module.HIGHEST_ORDER
        self.names: tuple[str, ...] = module.COORDINATES
        self.fields: tuple[str, ...] = module.FIELDS
        # Any others stand for integrals and values at places.
        self.own_fields = self.fields[: len(module.FIELD_REGIONS)]
        self.runs: tuple[str, ...] = module.RUNS
        self.terms = np.array(module.TERMS)
        self.time = self.names.index("t") if "t" in self.names else None
        self.space = [axis for axis in range(len(self.names)) if axis != self.time]
        # Why the model has no weak form, and what it uses that only a weak form holds.
        self.obstacle: str | None = module.WEAK_FORM["obstacle"]
        self.needs_weak: str | None = module.WEAK_FORM["needed"]
        self.coordinates = [Coordinate(n, **each) for n, each in zip(self.names, module.DOMAIN, strict=True)]
        self.parameters = [
            Parameter(name, **each)
            for name, each in zip(module.PARAMETERS, module.PARAMETER_FACTS, strict=True)
        ]
        self.has_population = any(one.population for one in self.parameters)
        self.noise = {name: Noise(**each) for name, each in module.NOISE.items()}
        self.functions = [Function(**each) for each in module.FUNCTIONS]
        self.given: tuple[tuple[int, ...], ...] = module.GIVEN  # a function, then its order along each axis
        self.normals = [k for k, (one, *_) in enumerate(self.given) if self.functions[one].kind == "normal"]
        self.relations = [Relation(**each) for each in module.RELATIONS]
        self.switches = [Switch(**each) for each in module.SWITCHES]
        self.equations, self.conditions = self.of_kind("equation"), self.of_kind("condition")
        self.wheres, self.fluxes = self.of_kind("where"), self.of_kind("flux")
        self.sources, self.places = self.of_kind("source"), self.of_kind("place")
        self.lets = {self.relations[index].name: index for index in self.of_kind("let")}
        of_noise = {k for name in self.noise for k in self.noise_parameters(name)}
        self.exact_family: str | None = module.EXACT
        self.composed = hasattr(module, "HYPERPARAMETER_FACTS")  # or exact
        self.shape: Array | None = None
        plain = [("variance", None), *(("length", axis) for axis in range(len(self.names)))]
        self.hyperparameters = [
            Hyperparameter(**each) for each in getattr(module, "HYPERPARAMETER_FACTS", ())
        ] or [
            Hyperparameter(kind, (field,), axis) for field in range(len(self.fields)) for kind, axis in plain
        ]
        self.smoothness: tuple[tuple[int, tuple[int, ...], int], ...] = getattr(module, "SMOOTHNESS", ())
        self.in_formulas = [k for k in range(len(self.parameters)) if k not in of_noise]
        # For each relation, the given columns that hold a function of an argument.
        called = {k for k, one in enumerate(self.functions) if one.argument is not None}
        self.calls = [[column for column in one.given if column in called] for one in self.relations]
        # The jumps that parameters move along a coordinate, and those parameters, among `in_formulas`.
        self.moving_switches = [
            k for k, one in enumerate(self.switches) if one.kind == "jump" and one.params and not one.on_field
        ]
        arguments = {k: self.relations[self.functions[k].argument or 0] for k in sorted(called)}
        self.moving_calls = [
            k
            for k, one in arguments.items()
            if self.functions[k].kind != "part" and one.params and not one.terms and len(one.axes) == 1
        ]
        moving = [self.switches[k].params for k in self.moving_switches]
        moving += [arguments[k].params for k in self.moving_calls]
        self.moving_params = [self.in_formulas.index(k) for k in sorted(set().union(*moving))]

    def routine(self, index: int) -> Callable[..., Sequence[Any]]:
        """The plain function behind `module.residual` for a relation."""
        kind = self.relations[index].kind
        return getattr(self.module, f"{kind}_{self.of_kind(kind).index(index) + 1}")

    @property
    def of_populations(self) -> set[int]:
        """The parameters that populations read, and no solution does."""
        own = (*self.of_kind("mean"), *self.of_kind("spread"))
        others = (
            one for k, one in enumerate(self.relations) if k not in own and (one.terms or one.kind != "let")
        )
        return {k for index in own for k in self.relations[index].params}.difference(
            *(one.params for one in others)
        )

    def is_counted(self, name: str) -> bool:
        return self.noise.get(name, Noise()).family == "poisson"

    def noise_formula(self, name: str) -> int | None:
        """The relation that gives the size of a series' noise, if one does."""
        size = self.noise.get(name, Noise()).size
        return (
            self.of_kind("noise")[int(size[1])] if isinstance(size, tuple) and size[0] == "formula" else None
        )

    def noise_parameters(self, name: str) -> tuple[int, ...]:
        """Those that size a series' noise. No solver sees them."""
        if (index := self.noise_formula(name)) is not None:
            return self.relations[index].params
        size = self.noise.get(name, Noise()).size
        return (int(size[1]),) if isinstance(size, tuple) and size[0] == "param" else ()

    def covariance(
        self, left: Side, right: Side, hyper: Array, gradient: bool = False, lower: bool = False
    ) -> Array:
        """Of two sums of derivatives, or its (hyper, n, m) gradient by each field's variance and lengths."""
        function = self.module.plain_covariance if self.composed else self.module.sum_covariance
        return function(left, right, hyper, gradient, lower=lower, threads=False)

    def covariances(self, left: Side, right: Side, hypers: Array) -> Iterator[Array]:
        """`covariance` for each row of `hypers`, with its checks made once. Each overwrites the last."""
        module = self.module
        yield (out := self.covariance(left, right, hypers[0]))
        sides, layers = (*module._side(*left), *module._side(*right)), out[None]
        for hyper in np.array(hypers[1:], float, order="C"):
            out.fill(0.0)
            module._sums(module._FAMILY, *sides, hyper, layers, False, 0, 1)
            yield out

    def __reduce__(self) -> tuple:
        """A module cannot be pickled, but the model that it was loaded for can."""
        return _spec_for, (self.module.model,)

    def axes_of(self, index: int) -> set[int]:
        """The coordinates that a relation reads, itself or through a function."""
        relation = self.relations[index]
        return set(relation.axes).union(
            *(self.functions[self.given[column][0]].axes for column in relation.given)
        )

    def own_covariance(
        self,
        left: Side,
        right: Side,
        hyper: Array,
        params: Array,
        gradient: bool = False,
        lower: bool = False,
    ) -> Array:
        """As `covariance`, with a value for each of `hyperparameters`. An exact kernel may read `params`."""
        extra = {"params": params} if self.composed else {}
        return self.module.sum_covariance(left, right, hyper, gradient, lower=lower, threads=False, **extra)

    @property
    def faces(self) -> list[tuple[int, int, int, int]]:
        """Of a harmonic kernel: each one's axis and side, and where its extent and depth stand."""
        extents = [(k, one.axis or 0) for k, one in enumerate(self.hyperparameters) if one.kind == "extent"]
        return [(axis, side, k, k + 2 + 2 * side) for k, axis in extents for side in (0, 1)]

    @property
    def exact(self) -> "Spec":
        """Of the same model under its exact kernel."""
        return spec_of(self.module.model.with_kernel("exact").module)

    def without(self, names: Collection[str]) -> "Spec":
        """Of the same model with these optional parameters at zero, and the others no longer optional."""
        return spec_of(self.module.model.without(names).module)

    def parts_of(self, index: int) -> list[int]:
        """The given columns of a `let` that are read at another place, or integrated."""
        return [column for column in self.calls[index] if self.functions[column].kind == "part"]

    def reads_normal(self, index: int) -> bool:
        """Whether a relation needs the boundary's normal, which only a mesh gives."""
        return any(column in self.normals for column in self.relations[index].given)

    def place(self, point: Array) -> str:
        return ", ".join(f"{name} = {value:.4g}" for name, value in zip(self.names, point, strict=True))

    def of_kind(self, kind: str) -> tuple[int, ...]:
        return tuple(index for index, relation in enumerate(self.relations) if relation.kind == kind)


class ShapedSpec(Spec):
    """A composed kernel in fixed proportions, so that each field's variance and lengths scale it as a whole.

    `shape` holds its hyperparameters where those are all one. Until it has a shape, such a kernel is "se".
    """

    def __init__(self, base: Spec, shape: Array) -> None:
        vars(self).update(vars(base))
        self._base, self.shape, self._shape = base, shape, shape
        self.highest_order = min([base.highest_order, *(order for _, _, order in self.smoothness)])
        width = 1 + len(self.names)
        self._scaled = np.zeros((len(self.fields) * width, len(shape)))
        for k, one in enumerate(self.hyperparameters):
            if one.kind in ("variance", "length"):
                self._scaled[one.fields[0] * width + (0 if one.axis is None else 1 + one.axis), k] = 1.0

    def covariance(
        self, left: Side, right: Side, hyper: Array, gradient: bool = False, lower: bool = False
    ) -> Array:
        own = self._shape * np.prod(np.asarray(hyper, float)[:, None] ** self._scaled, axis=0)
        matrix = self.own_covariance(left, right, own, np.zeros(0), gradient, lower)
        return np.tensordot(self._scaled * self._shape, matrix, 1) if gradient else matrix

    def __reduce__(self) -> tuple:
        return ShapedSpec, (self._base, self.shape)


@cache
def spec_of(module: ModuleType) -> Spec:
    return Spec(module)


def _spec_for(model: Any) -> Spec:
    return spec_of(model.module)
