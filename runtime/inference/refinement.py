"""The one refinement loop: everything that was chosen is checked by changing it."""

import logging
from typing import Protocol, Self, TypeVar

from pdekern.runtime.inference.objective import FAILURES
from pdekern.runtime.inference.tuning import ROUNDS, WORST_ERROR
from pdekern.runtime.solvers.base import TooLarge, Unsolved

log = logging.getLogger(__name__)


class Stage(Protocol):
    @property
    def error(self) -> float:
        """In tolerances."""

    @property
    def fault(self) -> str | None:
        """Why it must not be reported, even if it cannot be refined."""

    def refined(self) -> Self: ...


S = TypeVar("S", bound=Stage)


def refine_until(stage: S) -> S:
    """The first stage that is fine enough or, if a limit comes first, the last one without a fault."""
    best, cause, kind = None, "", Unsolved
    for _ in range(ROUNDS):
        if not stage.fault or (best and best.error > WORST_ERROR):
            best = None if stage.fault else stage
        if stage.error <= 1:
            break
        try:
            stage = stage.refined()
        except FAILURES as failure:
            log.debug("refinement ended with an error of %.3g tolerances: %s", stage.error, failure)
            if isinstance(failure, Unsolved):
                cause, kind = f", and {failure}", TooLarge if isinstance(failure, TooLarge) else Unsolved
            break
    if best is None:
        raise kind(f"{stage.fault}{cause}")
    return best
