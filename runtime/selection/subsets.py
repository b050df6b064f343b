"""The evidence for each choice of optional parameters, from one linearisation in all of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import comb, log

import numpy as np

from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.parameters import Parameters
from pdekern.runtime.selection.prior import log_prior_factor

Subset = frozenset[int]  # of the optional parameters: those that are present

_BEAM = 4  # subsets of each size whose neighbours are tried
_LEAST_SQUARES = 1e-4  # of the sum of squares: no linearisation is believed to remove more than the rest


@dataclass(frozen=True)
class Choices:
    """Each number of optional parameters is as likely as any other, but for each one's `cost`."""

    optional: tuple[int, ...]
    costs: Array  # for each parameter: minus the log of a factor on its prior odds
    most: int  # in one subset

    def log_prior(self, subset: Subset) -> float:
        count = len(self.optional)
        return -log((count + 1) * comb(count, len(subset))) - sum(self.costs[k] for k in subset)


@dataclass(frozen=True)
class Candidate:
    """One subset's normal posterior. Absent parameters are zero."""

    log_evidence: float
    params: Array
    cov: Array  # of those that are present
    present: Array


class Subsets:
    """After a step in the parameters, the whitened residuals' sum of squares is (step, 1) @ gram @ (step, 1).

    Their noise is estimated from so many `readings`, or is known if those are infinite. A parameter with no
    declared prior gets the default one of its `width`, with or without the part for `faint` terms. A step is
    believed up to about `reach` widths, since terms that cancel can each be far larger than their sum.
    """

    def __init__(
        self,
        parameters: Parameters,
        params: Array,
        gram: Array,
        widths: Array,
        readings: float,
        reach: float,
        faint: bool = True,
    ) -> None:
        self.parameters, self.params, self.readings, self.faint = parameters, params, readings, faint
        centres, self.widths = params.copy(), widths.copy()
        for k, one in enumerate(parameters.each):
            if one.prior:  # a lognormal is taken as normal about its median
                family, mean, sd = one.prior
                centres[k] = np.exp(mean) if family == "lognormal" else mean
                self.widths[k] = sd * centres[k] if family == "lognormal" else sd
        self.ridge = np.where(parameters.has_prior, 1.0, reach**-2)
        # In each parameter's own widths from the centre of its prior.
        self.centres, change = centres, np.diag(np.append(self.widths, 1.0))
        change[:-1, -1] = centres - params
        self.gram, self.squares = change.T @ gram @ change, gram[-1, -1]

    def of(self, subsets: list[Subset], optional: Iterable[int]) -> dict[Subset, Candidate]:
        """For subsets of one size."""
        count, gram = len(self.params), self.gram
        fixed = sorted(set(range(count)) - set(optional))
        present = np.array([sorted([*fixed, *subset]) for subset in subsets], int).reshape(len(subsets), -1)
        rows, steps = np.arange(len(subsets))[:, None], np.append(-self.centres / self.widths, 1.0)
        steps = np.tile(steps, (len(subsets), 1))
        steps[rows, present] = 0.0
        own, unit = gram[present[:, :, None], present[:, None]], np.eye(present.shape[1])
        precision, pulls = own + unit, steps @ gram
        cov = np.linalg.inv(own + unit * self.ridge[present][:, None])
        best = -np.einsum("sij,sj->si", cov, pulls[rows, present])
        squares = np.sum(steps * pulls, axis=1) + np.sum(best * pulls[rows, present], axis=1)
        misfit, variance = squares, np.ones(len(subsets))
        if self.readings < np.inf:
            variance = np.maximum(squares, _LEAST_SQUARES * self.squares + 1e-300) / self.readings
            misfit = self.readings * np.log(variance)
        widths, centres = self.widths[present], self.centres[present]
        values = centres + widths * best
        cov *= variance[:, None, None] * widths[:, :, None] * widths[:, None]
        sd = np.sqrt(np.abs(np.einsum("sii->si", cov))) + 1e-300
        evidence = -0.5 * (misfit + np.linalg.slogdet(precision)[1] - present.shape[1] * np.log(variance))
        evidence += log_prior_factor(self.parameters, present, values, sd, centres, widths, self.faint)
        params = np.zeros((len(subsets), count))
        params[rows, present] = values
        each = zip(np.nan_to_num(evidence, nan=-np.inf).tolist(), params, cov, present, strict=True)
        return {subset: Candidate(*own) for subset, own in zip(subsets, each, strict=True)}

    def likely(self, choices: Choices, known: Iterable[Subset]) -> dict[Subset, Candidate]:
        """The `known` subsets, their neighbours, and those met by growing the best ones and pruning them."""
        found: dict[Subset, Candidate] = {}
        scores: list[dict[Subset, float]] = [{} for _ in range(len(choices.optional) + 1)]

        def include(subsets: Iterable[Subset]) -> None:
            new = [subset for subset in dict.fromkeys(subsets) if subset not in found]
            for size in {len(subset) for subset in new}:
                own = self.of([subset for subset in new if len(subset) == size], choices.optional)
                found.update(own)
                scores[size] |= {s: one.log_evidence + choices.log_prior(s) for s, one in own.items()}

        def around(subsets: Iterable[Subset]) -> Iterable[Subset]:
            near = (subset ^ {k} for subset in subsets for k in choices.optional)
            return (subset for subset in near if len(subset) <= choices.most)

        known = list(known)
        include([Subset(), *known, *around(known)])
        for size in (*range(choices.most + 1), *range(choices.most, 0, -1)):
            include(around(sorted(scores[size], key=scores[size].__getitem__)[-_BEAM:]))
        return found
