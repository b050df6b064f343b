"""What inference knows of a solver, which holds no search, estimate of the noise or prior of a parameter.

    Solver.discretise -> State.linearise -> Linearisation.condition -> Marginal.advance -> State ...

Each stage is immutable. The `unknowns` are the problem's: its parameters, then its functions' coefficients.
Whatever the equations and conditions leave free of the field is the solver's own, and is integrated out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from pdekern.runtime.gp.fields import Field, Sites
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.scoring import Hyperprior
from pdekern.runtime.problem.problem import Problem

# From the (sites,) change that a finer discretisation makes: (sites, goals) weights; 1 is tolerable.
Goals = Callable[[Array], Array]


def rms_change(sizes: Array, change: Array) -> Array:
    """As `Goals`: the RMS change, in these units."""
    return (change / sizes**2 / (np.sqrt(len(change)) * np.linalg.norm(change / sizes) + 1e-300))[:, None]


@dataclass(frozen=True)
class Budget:
    """Sites over all the series of a run, and the effort of the search."""

    whole: int  # a table with no more is fitted as it is
    first: int  # bins to begin with
    most: int  # once those on fronts have been split
    finest: float  # if coarser ones would average the field away
    expensive: bool = False  # whether a solution takes so long that the search must make do with few


@dataclass(frozen=True)
class Policy:
    """What a solver asks of inference. The defaults suit one whose hyperparameters are cheap to change.

    Gains and tolerances of convergence are in log density.
    """

    settled_gain: float = 0.0  # tuning stops once a step in it gains less, and leaves the answer as it was
    lagged: bool = False  # whether only the noise is tuned, and its new value waits for the next step
    sharp_tolerance: float = 0.0  # of convergence, if it may be looser once every estimate is sharp
    refit_tolerance: float = 0.3  # sds that a finer fit may move by, where only that fit can tell the error
    # Whether the likelihood is a product over blocks that are taken as independent. The prior then biases
    # every block alike, and larger blocks use more of the readings' information.
    composite: bool = False


class Unsolved(Exception):
    """The solver failed at these unknowns. The argument says how, in words for a user."""


class TooLarge(Unsolved):
    """The discretisation would pass a limit on size."""


class Misplaced(Unsolved):
    """A point source or a sensor lies where it cannot be solved for."""


class Unsuited(Exception):
    """A solver cannot serve this model. The argument says why."""


class ErrorEstimate(Protocol):
    @property
    def size(self) -> float:
        """In tolerances. Up to 1, the discretisation is fine enough."""

    @property
    def changes(self) -> Array | None:
        """The (sites, checks) changes in the prediction, or None if only a finer fit can tell them."""

    @property
    def fault(self) -> str | None:
        """Why the field must not be reported, if it cannot be refined."""

    def refined(self) -> "State":
        """Raises TooLarge if it cannot be."""


class Marginal(Protocol):
    """With the field integrated out, minus the log likelihood of the sites' means after a step in the
    unknowns is |residual + jacobian @ step|^2 / 2 + log_det, up to a constant.

    `log_det` holds every site's log sd and any correlation's term, but nothing for repeats. A soft prior
    gives honest sds only once its hyperparameters are tuned.
    """

    @property
    def residual(self) -> Array: ...

    @property
    def jacobian(self) -> Array: ...

    @property
    def log_det(self) -> float: ...

    @property
    def merit(self) -> float:
        """What a step must lower: that sum of squares, before the field has moved to its best."""

    def penalty(self, step: Array) -> float:
        """Anything more that the choice of the hyperparameters answers for."""

    def derivatives(self, directions: Array) -> tuple[Array, Array, Array]:
        """Of that cost plus `penalty`: by the log noise of each series, then by the hyperparameters.

        `directions` is (unknowns + 1, 1 + k): first (step, 1), then a root of the step's covariance over
        zeros. Returns the gradient; vectors V whose V.T @ V / 2 is the average information, and whose first
        rows are those of `residual`; and each series' sum of squared residuals over its noise variance.
        """

    def advance(self, step: Array, length: float, unknowns: Array) -> tuple["State", float]:
        """The state at `unknowns`, near which `step` leads, with the field moved by `length` of its way. Also
        its merit.
        """

    def at_sites(self, step: Array) -> Sites: ...

    def adapted(self) -> "State | None":
        """With a prior on the missing conditions that follows the data better, if there is one."""

    def error(self, step: Array, goals: Goals) -> ErrorEstimate: ...

    def guess(self, step: Array) -> Guess: ...

    def field(self, step: Array, error: ErrorEstimate) -> Field: ...


class Linearisation(Protocol):
    @property
    def scales(self) -> Array:
        """The change in each parameter that would alter the model by its own size."""

    def condition(self, noise: Array, hyper: Array) -> Marginal:
        """On the problem's readings, with an sd for each series."""


class State(Protocol):
    """A discretisation, and a field on it."""

    @property
    def problem(self) -> Problem: ...

    @property
    def hyper(self) -> Array:
        """Logarithms of the scales of the field's prior, as last chosen."""

    @property
    def hyperprior(self) -> Hyperprior: ...

    @property
    def description(self) -> str: ...

    def with_problem(self, problem: Problem, unknowns: Array) -> "State":
        """For other readings, or a finer basis of the same functions."""

    def linearise(self) -> Linearisation: ...


@runtime_checkable
class Windowed(Protocol):
    """A state that is cut into windows, and is too large to choose its hyperparameters on.

    Its marginals' `derivatives` serve only the noise.
    """

    def sample(self) -> list[State]:
        """A few windows, as states of their own, on which to choose them. Empty once that has been done."""

    def holding(self, hyper: Array, final: bool) -> State:
        """With that choice made. Unless it is `final`, it may call for a finer sample."""


@runtime_checkable
class Responsive(Protocol):
    """A solver so quick that a `State` would cost more than the solution does."""

    def respond(self, problem: Problem, unknowns: Array, fineness: int) -> Array:
        """The (sites, 1 + unknowns) fitted values and sensitivities. At a `fineness` of 0 they are rough."""

    def field(self, problem: Problem, unknowns: Array, noise: Array) -> Field: ...


class Solver(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def time(self) -> int | None:
        """The coordinate along which it marches, so that a record can be cut short."""

    @property
    def free_axes(self) -> tuple[int, ...]:
        """The coordinates along which the field holds an unknown function. If any, it needs a `guess`."""

    @property
    def radius(self) -> float:
        """The share of the parameters' scales over which a linearisation is believed."""

    def policy(self, states: Sequence[State]) -> Policy:
        """For a fit on these, one for each run."""

    def discretise(self, problem: Problem, unknowns: Array, guess: Guess | None, patient: bool) -> State:
        """Unless `patient`, it gives up on a solution that has far more detail than the readings."""
