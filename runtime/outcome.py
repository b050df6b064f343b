"""What a method reaches, and the predictions that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.measurements import Array
from pdekern.runtime.problem import Problem


class Field(Protocol):
    """A fitted field. A term is a row of (field, order along each coordinate)."""

    def values(self, terms: Array, points: Array) -> Array:
        """The (terms, points) mean of each derivative."""

    def doubt(self, terms: Array, coefficients: Array, points: Array) -> tuple[Array, Array]:
        """For a sum of derivatives: its variance at known parameters, and its (parameters, points) slopes."""


class Evidence(Protocol):
    """What a solver supplies so that a fit can be sampled. It needs no gradient: `sample` fits an emulator
    to some hundreds of its values. It must be smooth, and must not depend on the calls made before.
    """

    def __call__(self, params: Array, noise: Array) -> float:
        """log p(readings | model, params, noise), up to a constant, with the field integrated out.

        `noise` has a standard deviation for each of `problem.observed`; other hyperparameters are held.
        It counts the log-determinants and the scatter of repeats, and no prior of `params` or `noise`.
        Where the model cannot be solved it is minus infinity.
        """


class JointDensity(Protocol):
    """A density to sample. Its state is the parameters, the log of each noise sd, then the field."""

    least_noise: Array
    points: Array

    @property
    def mode(self) -> Array: ...

    def __call__(self, state: Array) -> tuple[float, Array]:
        """The log density and its gradient, with no prior of the parameters or the noise."""

    def curvature(self) -> Array:
        """A positive semidefinite stand-in for minus the Hessian at the mode."""

    def fields(self, states: Array) -> dict[str, Array]:
        """Each field at `points`, for states along the last axis."""


@dataclass(frozen=True)
class Notice:
    """A warning about a fit."""

    code: str
    message: str


@dataclass(frozen=True)
class Prediction:
    """The field, without noise."""

    mean: Array
    sd: Array


@dataclass(frozen=True)
class Outcome:
    method: str
    solver: str
    params: Array
    cov: Array  # finite: it leaves out the open directions
    open_directions: Array  # (any number, parameters): changes that the data cannot see
    freedom: float  # of the t distribution that intervals use
    noise: dict[str, float]
    field: Field
    warnings: tuple[Notice, ...] = ()
    details: Any = None  # the method's own record
    # Where conditions fix the field: each series' residuals at other parameters, or None if it has no
    # solution.
    errors: Callable[[Array], list[Array] | None] | None = None
    evidence: Evidence | None = None  # a KernelField's is built when it is needed
    density: JointDensity | None = None


def estimates(problem: Problem, outcome: Outcome) -> tuple[list[str], Array, Array]:
    """Names, values and standard deviations: the parameters, then each `let` of parameters alone."""
    names, values, slopes = (
        list(problem.module.PARAMETERS),
        list(outcome.params),
        list(np.eye(len(outcome.params))),
    )
    for name, index in problem.lets.items():
        relation = problem.module.RELATIONS[index]
        if not relation["terms"] and not relation["axes"] and not relation["integral"]:
            let = problem.relation(
                index, np.zeros((1, problem.box.shape[1])), np.zeros((len(problem.terms), 1)), outcome.params
            )
            if let.by_params.any():
                names.append(name)
                values.append(let.value[0])
                slopes.append(let.by_params[:, 0])
    sd = []
    for slope in slopes:
        # It is fixed if its changes along every open direction cancel.
        along, unsigned = (
            np.abs(outcome.open_directions @ slope),
            np.abs(outcome.open_directions) @ np.abs(slope),
        )
        sd.append(np.inf if np.any(along > 0.02 * unsigned) else np.sqrt(slope @ outcome.cov @ slope))
    return names, np.array(values), np.array(sd)


def predict(problem: Problem, outcome: Outcome, name: str, points: Array) -> Prediction:
    """A field, any derivative of one or a `let`, with the doubt in the parameters included."""
    by_params = np.zeros((len(outcome.params), len(points)))
    if name in getattr(problem.module, "slices", ()):  # an unknown function
        number = [function["name"] for function in problem.module.FUNCTIONS].index(name)
        mean, by_params[problem.module.slices[name]] = problem.module.function_at(
            number, 0 * problem.terms[0, 1:], points, outcome.params
        )
        return Prediction(mean, _sd(0.0, by_params, outcome.cov))
    if problem.is_integral(name):
        if not hasattr(outcome.field, "integral"):
            raise DataError(f"'{name}' is an integral, which only the spline solver serves.")
        mean, variance, slopes = outcome.field.integral(problem, problem.lets[name], points, outcome.params)
        return Prediction(mean, _sd(variance, slopes, outcome.cov))
    if name in problem.lets:
        terms = problem.terms
        let = problem.quantity(name, points, outcome.field.values(terms, points), outcome.params)
        mean, coefficients, by_params = let.value, let.by_terms, let.by_params
    else:
        terms = derivative_named(problem, name)[None]
        mean, coefficients = outcome.field.values(terms, points)[0], np.ones((1, len(points)))
    variance, slopes = outcome.field.doubt(terms, coefficients, points)
    return Prediction(mean, _sd(variance, slopes + by_params, outcome.cov))


def _sd(variance: Array | float, slopes: Array, cov: Array) -> Array:
    return np.sqrt(variance + np.sum(slopes * (cov @ slopes), axis=0).clip(0))


def derivative_named(problem: Problem, name: str) -> Array:
    """The term that `u`, `u_xt` or `psi_phi_phi` stands for."""
    module = problem.module
    for field in sorted(module.FIELDS, key=len, reverse=True):
        orders = _orders(name[len(field) :], module.COORDINATES)
        if (name == field or name.startswith(field + "_")) and orders is not None:
            if max(orders) > module.HIGHEST_ORDER:
                raise DataError(
                    f"'{name}' is of order {max(orders)}, and the kernel '{module.KERNEL}' serves "
                    f"derivatives up to order {module.HIGHEST_ORDER}."
                )
            return np.array([module.FIELDS.index(field), *orders])
    known = ", ".join([*module.FIELDS, *problem.lets])
    raise DataError(
        f"cannot predict '{name}'. Name one of {known}, "
        f"or a derivative such as {module.FIELDS[0]}_{module.COORDINATES[-1]}."
    )


def _orders(suffix: str, coordinates: tuple[str, ...]) -> list[int] | None:
    orders = [0] * len(coordinates)
    while suffix:
        suffix = suffix.removeprefix("_")
        name = max((c for c in coordinates if suffix.startswith(c)), key=len, default=None)
        if name is None:
            return None
        orders[coordinates.index(name)] += 1
        suffix = suffix[len(name) :]
    return orders
