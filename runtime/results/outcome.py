"""What a method reaches."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri, stdtrit

from pdekern.runtime.gp.fields import Field
from pdekern.runtime.inference.intervals import HUGE, SCORES
from pdekern.runtime.inference.peak import Peak
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.arrowhead import Arrowhead
from pdekern.runtime.problem.spec import Spec
from pdekern.runtime.problem.study import Study

if TYPE_CHECKING:
    from pdekern.runtime.inference.sampling.targets import JointDensity


@dataclass(frozen=True)
class Notice:
    """A warning about a fit."""

    code: str
    message: str


@dataclass(frozen=True)
class Estimate:
    """Its posterior is Student's t, unless it has `quantiles` at the normal `SCORES`."""

    value: float
    sd: float
    freedom: float
    lower: float = -np.inf
    upper: float = np.inf
    quantiles: Array | None = None

    def interval(self, level: float) -> tuple[float, float]:
        shares = np.array([1 - level, 1 + level]) / 2
        if self.quantiles is None:
            ends = self.value + self.sd * stdtrit(self.freedom, shares[1]) * np.array([-1, 1])
        else:
            ends = np.interp(ndtri(shares), SCORES, self.quantiles)
            ends = np.where(np.abs(ends) > 1e-100 * HUGE, np.copysign(np.inf, ends), ends)
        lower, upper = ends.clip(self.lower, self.upper).tolist()
        return lower, upper


@dataclass(frozen=True)
class Outcome:
    """One mode of the posterior."""

    study: Study
    params: Array  # then the coefficients of unknown functions
    cov: Array | Arrowhead  # finite: it leaves out the unidentifiable directions
    unidentified: Array  # (any number, unknowns): changes that the data cannot see
    freedom: float  # of the t distribution
    fields: tuple[Field, ...]  # one for each part of the study
    weight: float = 1.0
    inflation: float = 1.0  # of the fields' own variance, for correlated noise
    # For sampling, and not saved: whether `cov` is wider than the likelihood, and what gives the latter.
    widened: bool = False
    peak: Peak | None = None
    density: "JointDensity | None" = None
    # Of a population: so many draws of the parameters, and of the noise's by name.
    drawn: Callable[[int, np.random.Generator], tuple[Array, dict[str, Array]]] | None = None


@dataclass(frozen=True)
class Findings:
    method: str
    solver: str
    outcomes: tuple[Outcome, ...]  # the best first
    estimates: Mapping[str, Estimate]  # the parameters, those of the noise, then each `let` of parameters
    noise: dict[str, float]  # by column
    warnings: tuple[Notice, ...]
    log_likelihood: float | None = None
    details: Any = None  # the method's own record
    log_evidence: float | None = None  # once it has been worked out
    # With optional parameters, these are the likeliest model's, and their estimates take in the rest.
    inclusion: Mapping[str, float] = field(default_factory=dict)
    rivals: tuple[tuple[float, "Findings"], ...] = ()  # other likely models, each with its probability
    whole: Spec | None = None  # the model with every optional parameter

    @property
    def study(self) -> Study:
        return self.outcomes[0].study
