"""A first choice of the optional parameters, by fits on a lattice."""

import logging
from copy import copy
from dataclasses import dataclass, replace
from itertools import count, product

import numpy as np
from scipy.ndimage import gaussian_filter

from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.inference.starts import natural
from pdekern.runtime.inference.survey import guess_of
from pdekern.runtime.inference.tuning import FREE_SITES, NEAR
from pdekern.runtime.inference.widths import widths_in
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.points import span_of
from pdekern.runtime.numerics.progress import counted
from pdekern.runtime.problem.observed import subset
from pdekern.runtime.problem.patch import restricted
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.selection.lattice import Lattice, LatticeField, Softened, effort_of
from pdekern.runtime.selection.subsets import Choices, Subset, Subsets

LEAST_TIMES, LEAST_PLACES = 4, 6  # that are read, along each coordinate: fewer show no derivative
_MOST_SITES = 10_000  # of each field
_CHEAP, _DEAR, _DEAREST = 1e8, 1.5e9, 4e10  # operations in one factor: about 5 ms, 50 ms and a second
_CELLS = {1: 6.0, 2: 3.0, 3: 1.8}  # in one length of the field, by the number of coordinates
_LEAST_CELLS = {1: 60, 2: 12, 3: 6}
_LEAST_NOISE = 0.005  # of a field's spread: below this, the lattice's own error would choose the terms
# The field's prior is far weaker than regression's, which would favour any term that smooths the field.
_LARGER, _SHORTER = 5.0, 0.45
_SHARPER = 0.15  # the power of the number of sites by which the lengths that they show fall
_SLACKS = (0.8, 0.3, 0.1)  # of an equation's leading term, in each cell: for starts, growth and the ranking
_STIFF = 5.0  # times the leading term: the size of a high derivative's term in a start
_ABOVE = 1.4  # times the noise of the data alone: residuals that an equation does not describe
_MEANS = (0.7, 1.6)  # the widths of the weak form's means, in lengths of the field
_ROUNDS, _TRIED = 4, 3  # at each slack, and the subsets that are fitted in a round
_TWINS, _ALIKE = 2, 0.8  # the terms that are tried in the place of one, and the least cosine between them
_BEHIND = 12.0  # in log probability: a subset that is further behind the best is not pursued
_EACH = 8.0  # in log probability: what the lattice's error may lend each further term
_STEPS, _SETTLED = 7, 1.0  # of Gauss-Newton, and the change in log evidence at which they end

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Trial:
    subset: Subset
    params: Array
    field: Array
    score: float = -np.inf  # the log posterior probability, up to a constant


def _sparing(trial: Trial) -> float:
    return _EACH * len(trial.subset) - trial.score


def can_screen(problem: Problem) -> bool:
    """Whether every field is read, and the equations are all that ties them together."""
    spec = problem.spec
    if problem.curves or spec.needs_weak or spec.wheres or spec.fluxes or len(spec.names) not in _CELLS:
        return False
    whole = bool(spec.equations) and not any(spec.relations[index].region for index in spec.equations)
    places = np.array([len(np.unique(column)) for column in problem.sites.T])
    enough = np.all(places >= np.where(np.arange(len(places)) == spec.time, LEAST_TIMES, LEAST_PLACES))
    return bool(whole and enough and len(problem.direct()) == len(spec.fields))


class Screen:
    """On a part of the domain, if the lattice would cost too much. `fineness` multiplies the cells."""

    def __init__(self, problem: Problem, choices: Choices, fineness: float = 1.0) -> None:
        problem = problem.with_series([subset(one, _MOST_SITES) for one in problem.direct()])
        self.choices, self.whole = choices, (problem := replace(problem, box=span_of(problem.sites)))
        self.guess = detailed_guess(problem)
        self.optional = np.isin(np.arange(len(problem.parameters)), choices.optional)
        while effort_of(problem, self._cells(problem)) > _DEAR and len(problem.sites) >= 2 * FREE_SITES:
            problem = _half(problem, self.guess.lengths)
        cells = 1.5 * self._cells(problem)
        for step in count():
            if effort_of(problem, cells) < (_CHEAP if step < 4 else _DEAR):
                break
            cells /= 1.1
        self._lay(problem, fineness * cells)

    def _cells(self, problem: Problem) -> Array:
        axes = problem.box.shape[1]
        return np.maximum(_CELLS[axes] * problem.widths / self.guess.lengths, _LEAST_CELLS[axes])

    def _lay(self, problem: Problem, cells: Array) -> None:
        """With a first trial, whose field is the regression on the data alone."""
        guess, cells = self.guess, np.ceil(cells).astype(int)
        noise = np.array([guess.noise[name] for name in problem.spec.fields])
        noise = np.maximum(noise, _LEAST_NOISE * problem.scales[:, 1])
        self.problem, self.lattice = problem, Lattice(problem, cells, noise)
        params, variance = natural(problem, guess.lengths) * ~self.optional, np.exp(guess.hyper[:, 0].mean())
        prior, zero = self.lattice.smoothness(guess.lengths) / variance, np.zeros(self.lattice.size)
        field = Softened(self.lattice, prior, zero[:0], zero, params).field(0 * params)
        self.first, self.values = Trial(Subset(), params, field), self.lattice.values(field)
        self.prior = self.lattice.smoothness(_SHORTER * guess.lengths) / (_LARGER**2 * variance)
        leads = [problem.lead(index) for index in problem.spec.equations]
        self.sizes = np.sqrt(np.mean(self.values[leads] ** 2, axis=1)) + problem.slight_terms[leads] / 10
        log.debug("a lattice of %s cells, for lengths %s and noise %s", cells, guess.lengths, noise)

    def run(self) -> list[Trial]:
        """The likely subsets. Simple ones come first, since the lattice's own error favours more terms."""
        trials = self._grown([*self._weak_starts(), *self._stiff_starts()], _SLACKS[1])
        if trials:
            best = min(trials, key=_sparing)
            trials = self._grown([*trials, *self._exchanges(best), *self._swapped(best)], _SLACKS[2])
        return sorted(trials, key=_sparing)

    def left_by(self, trial: Trial) -> float:
        """How far an equation is off, over its leading term, or a field beyond its noise, at most."""
        problem, lattice = self.problem, self.lattice
        at, errors = (lattice.points, lattice.values(trial.field), trial.params), lattice.reader @ trial.field
        shares = [
            np.sqrt(np.mean(problem.monic(k, *at).value ** 2)) for k in problem.spec.equations
        ] / self.sizes
        for one, own in zip(problem.observed, problem.by_series(errors - lattice.target), strict=True):
            if (ratio := np.sqrt(np.mean(own**2))) > _ABOVE:
                shares = np.append(shares, ratio * self.guess.noise[one.name] / one.spread)
        log.debug("the best leaves %s", shares)
        return float(shares.max())

    def start_from(self, trial: Trial) -> tuple[Array, Guess | None]:
        """Its parameters and field over the whole domain, unless even a few steps there are too costly."""
        screen = self
        if self.problem is not self.whole:
            if effort_of(self.whole, cells := self._cells(self.whole)) > _DEAREST:
                return trial.params, None
            (screen := copy(self))._lay(self.whole, cells)
            trial = screen._fitted(replace(trial, field=screen.first.field), _SLACKS[-1])
        return trial.params, replace(self.guess, mean=LatticeField(screen.lattice, trial.field))

    def _weak_starts(self) -> list[Trial]:
        """In the weak form: the best subset of each size, and the best small ones with each high term."""
        starts = {self.first.subset: self.first}
        for width in _MEANS:
            ranked = self._weak(self.first, width)
            sizes = {len(one.subset): one for one in reversed(ranked)}
            starts |= {one.subset: one for size, one in sizes.items() if size <= len(ranked[0].subset) + 1}
            for k, size in product(self._high(), (2, 3)):
                held = [one for one in ranked if len(one.subset) == size and k in one.subset][:1]
                starts |= {one.subset: one for one in held}
        return list(starts.values())

    def _high(self, most: float = np.inf) -> Array:
        """The optional parameters that multiply a derivative of order two to `most`, and nothing else."""
        problem, at = self.problem, (self.lattice.points, self.values, self.first.params)
        high = ((orders := problem.terms[:, 1:].sum(axis=1)) > 1) & (orders <= most)
        mixed = np.concatenate([problem.mixed(index, *at)[:, high] for index in problem.spec.equations], 1)
        return np.flatnonzero(self.optional & mixed.any(axis=(1, 2)) & ~np.ptp(mixed, axis=2).any(axis=1))

    def _exchanges(self, trial: Trial) -> list[Trial]:
        """Other terms, and no more of them, that its field may obey as well."""
        own, ranked = trial.subset, self._weak(trial, _MEANS[0])
        return [one for one in ranked if len(one.subset) <= len(own) and not one.subset <= own][:_TRIED]

    def _swapped(self, best: Trial) -> list[Trial]:
        """The best that are reached by putting, in the place of one term, another of nearly the same shape.

        A field bends to suit its equation, and a linearisation about it then favours that equation's own
        terms. So these are fitted. Noise also hides diffusion, so a trial without any is tried with it too.
        """
        problem, at = self.problem, (self.lattice.points, self.values, self.first.params)
        shapes = np.nan_to_num(np.hstack([problem.monic(k, *at).by_params for k in problem.spec.equations]))
        sizes = np.linalg.norm(shapes, axis=1) + 1e-300
        cosines = shapes @ shapes.T / np.outer(sizes, sizes)
        bases, tried = [best], {best.subset: best}
        if len(second := self._high(2)) and not best.subset & {*self._high()}:
            bases.append(self._fitted(replace(best, subset=best.subset | {*second.tolist()}), _SLACKS[1]))
        for base in bases:
            tried[base.subset] = base
            for _ in range(_ROUNDS):
                for k in base.subset:
                    likeness = np.abs(cosines[k]) * self._absent(base.subset)
                    for j in np.argsort(-likeness)[:_TWINS].tolist():
                        if likeness[j] > _ALIKE and (own := base.subset ^ {k, j}) not in tried:
                            params = base.params.copy()
                            params[j] = params[k] * cosines[k, j] * sizes[k] / sizes[j]
                            start = Trial(own, self._within(params, base.params, own), self.first.field)
                            tried[own] = self._fitted(start, _SLACKS[1])
                same = (one for one in tried.values() if len(one.subset) == len(base.subset))
                if (leader := max(same, key=lambda one: one.score)) is base:
                    break
                base = leader
        ranked = sorted(tried.values(), key=_sparing)[:_TRIED]
        return [one for one in ranked if one is not best and one.score > best.score - _BEHIND]

    def _weak(self, trial: Trial, width: float) -> list[Trial]:
        """Subsets, best first, by least squares on local means of the equations at this trial's field."""
        problem, lattice, values = self.problem, self.lattice, self.lattice.values(trial.field)
        trial = replace(trial, params=trial.params * ~self.optional)
        relations = [problem.monic(k, lattice.points, values, trial.params) for k in problem.spec.equations]
        columns = np.array([np.vstack([one.by_params, one.value]) for one in relations])
        columns = (columns / self.sizes[:, None, None]).reshape(*columns.shape[:2], *lattice.cells)
        sd = np.minimum(width * self.guess.lengths / problem.widths, 1 / 8) * lattice.cells
        inner = [slice(n, -n) for n in np.ceil(1.5 * sd).astype(int)]
        means = gaussian_filter(np.nan_to_num(columns), (0, 0, *sd), mode="constant")[(..., *inner)]
        rows = np.moveaxis(means, 1, -1).reshape(-1, columns.shape[1])
        independent = max(len(rows) / np.prod(2 * sd), 20.0)
        rows = rows * np.sqrt(10 * independent / (rows[:, -1] @ rows[:, -1] + 1e-300))
        ranked = self._ranked(trial, values, rows.T @ rows, [trial.subset], independent)
        return [
            Trial(s, self._within(params, trial.params, s), trial.field) for s, (_, params) in ranked.items()
        ]

    def _stiff_starts(self) -> list[Trial]:
        """The error in a high derivative hides its term for as long as that is left out. So every parameter
        is fitted from a start at which one such term is large, and the best subsets are taken from there.
        """
        problem, first, starts = self.problem, self.first, list[Trial]()
        every, widths = Subset(self.choices.optional), self._widths(self.values, first.params)
        for k, sign in counted(list(product(self._high(), (1, -1))), "trying the high derivatives"):
            params = first.params + _STIFF * sign * widths * (np.arange(len(widths)) == k)
            if problem.parameters.inside(params)[k]:
                starts.append(self._fitted(Trial(every, params, first.field), _SLACKS[0]))
        starts.sort(key=lambda one: -one.score)
        ends = [one for k, one in enumerate(starts) if not k or one.score < starts[k - 1].score - _SETTLED]
        return [trial for one in ends[:2] for trial in self._proposals(one, _SLACKS[0], [])]

    def _grown(self, starts: list[Trial], slack: float) -> list[Trial]:
        trials, leader = dict[Subset, Trial](), None
        for _ in range(_ROUNDS):
            for trial in (self._fitted(start, slack) for start in counted(starts, "screening subsets")):
                trials[trial.subset] = max(trial, trials.get(trial.subset, trial), key=lambda one: one.score)
            ranked = sorted(trials.values(), key=lambda one: -one.score)
            if ranked[0] is leader:
                break
            starts = self._proposals(leader := ranked[0], slack, list(trials))
        for one in ranked[:4]:
            names = [f"{one.params[k]:.3g} {self.problem.parameters.names[k]}" for k in sorted(one.subset)]
            log.debug("at a slack of %g, %.1f for %s", slack, one.score, ", ".join(names))
        kept = dict.fromkeys([*ranked[:_TRIED], *sorted(ranked, key=_sparing)[: 2 * _TRIED]])
        return [one for one in kept if one.score > ranked[0].score - 4 * _BEHIND]

    def _proposals(self, trial: Trial, slack: float, known: list[Subset]) -> list[Trial]:
        """The most promising new subsets, by one linearisation. That flatters large ones, so the best of
        smaller sizes are among them.
        """
        if trial.score == -np.inf or not (linear := self._softened(trial, slack)):
            return []
        ranked = self._ranked(trial, linear.values, linear.gram(np.arange(len(trial.params))), known)
        top = next(iter(ranked))
        new = [own for own in ranked if own not in known and ranked[own][0] > ranked[top][0] - _BEHIND / 2]
        smaller = {len(own): own for own in reversed(ranked) if len(own) < len(top)}
        proposals = []
        for own in dict.fromkeys([*new[:_TRIED], *(smaller[size] for size in sorted(smaller)[-2:])]):
            params = self._within(ranked[own][1], trial.params, own)
            proposals += [Trial(own, params, linear.field(params - trial.params))] * (own not in known)
        return proposals

    def _fitted(self, trial: Trial, slack: float) -> Trial:
        """A score counts only as far as two linearisations agree on it."""
        own, last = trial.subset, np.inf
        columns = np.flatnonzero(~self._absent(own))
        for _ in range(_STEPS):
            if not (linear := self._softened(trial, slack)):
                return replace(trial, score=-np.inf)
            subsets = self._subsets(trial, linear.values, linear.gram(columns), len(self.lattice.target))
            found = subsets.of([own], self.choices.optional)[own]
            params = self._within(found.params, trial.params, own)
            score = found.log_evidence + self.choices.log_prior(own)
            trial = Trial(own, params, linear.field(params - trial.params), min(score, last))
            latest = linear
            if abs(score - last) < _SETTLED:
                break
            last = score
        # An equation that leaves the field more freedom follows more of the noise, by half a nat for each.
        return replace(trial, score=trial.score - 0.5 * latest.freedom())

    def _ranked(
        self, trial: Trial, values: Array, gram: Array, known: list[Subset], readings: float | None = None
    ) -> dict[Subset, tuple[float, Array]]:
        """The scores and parameters of the likely subsets, best first."""
        found = self._subsets(trial, values, gram, readings or len(self.lattice.target)).likely(
            self.choices, known
        )
        scored = {s: (one.log_evidence + self.choices.log_prior(s), one.params) for s, one in found.items()}
        return dict(sorted(scored.items(), key=lambda pair: -pair[1][0]))

    def _absent(self, own: Subset) -> Array:
        return self.optional & ~np.isin(np.arange(len(self.optional)), [*own])

    def _within(self, params: Array, before: Array, own: Subset) -> Array:
        """A parameter that would pass a bound goes half of the way."""
        limited = params.clip(self.problem.parameters.lower, self.problem.parameters.upper)
        return np.where(self._absent(own), 0.0, np.where(limited == params, params, (limited + before) / 2))

    def _softened(self, trial: Trial, slack: float) -> Softened | None:
        try:
            return Softened(self.lattice, self.prior, 1 / (slack * self.sizes), trial.field, trial.params)
        except np.linalg.LinAlgError:
            return None

    def _widths(self, values: Array, params: Array) -> Array:
        problem, at = self.problem, (self.lattice.points, values, params)
        widths = np.min([widths_in(problem, index, *at) for index in problem.spec.equations], axis=0)
        return np.where(np.isfinite(widths), widths, 1.0)

    def _subsets(self, trial: Trial, values: Array, gram: Array, readings: float) -> Subsets:
        """A short reach damps the steps. A term that is faint here is more likely the lattice's error."""
        widths = self._widths(values, trial.params)
        return Subsets(self.problem.parameters, trial.params, gram, widths, readings, 1.0, faint=False)


def detailed_guess(problem: Problem) -> Guess:
    """By regression, on a part of the domain if a few hundred sites of it all take its detail for noise."""

    def sites(own: Problem) -> float:
        return min(len(one.points) for one in own.observed) / FREE_SITES

    def left(one: Guess) -> float:
        return max(np.array([one.noise[name] for name in problem.spec.fields]) / problem.scales[:, 1])

    best, used = (guess := guess_of(problem, FREE_SITES)), sites(problem)
    while left(best) > NEAR / 2 and sites(problem) > 1.2:
        for _ in range(1 + (sites(problem) > 2.4)):
            problem = _half(problem, guess.lengths)
        if left(guess := guess_of(problem, FREE_SITES)) < 0.8 * left(best):
            best, used = guess, sites(problem)
    # The sites that were left out show detail that those few could not.
    shorter = _SHARPER * np.log(np.clip(used, 1, 20)) * (np.arange(best.hyper.shape[1]) > 0)
    return replace(best, hyper=best.hyper - shorter)


def _half(problem: Problem, lengths: Array) -> Problem:
    """Along the coordinate with the most lengths: the first, middle or last half, whichever varies most."""
    axis, halves = np.argmax(problem.widths / lengths), []
    for shares in ((0, 0.5), (0.25, 0.75), (0.5, 1)):
        box = problem.box.copy()
        box[:, axis] = lower, upper = np.quantile(problem.sites[:, axis], shares)
        places = (one.points[:, axis] for one in problem.observed)
        half = restricted(problem, box, [np.flatnonzero((lower <= own) & (own <= upper)) for own in places])
        halves.append(replace(half, constraints=problem.constraints))
    return max(halves, key=lambda half: (len(half.observed), np.prod([one.spread for one in half.observed])))
