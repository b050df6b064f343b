"""A model with optional parameters: a few of its forms are fitted, and the rest are scored from those."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import logsumexp

from pdekern.errors import DataError, Error, FitError, ModelError
from pdekern.runtime.inference.beginning import guesses_of
from pdekern.runtime.inference.climbing import Start
from pdekern.runtime.inference.objective import FAILURES, Laplace
from pdekern.runtime.inference.quality import unexplained
from pdekern.runtime.inference.starts import ordinary
from pdekern.runtime.inference.tuning import NEAR
from pdekern.runtime.inference.widths import widths_of
from pdekern.runtime.methods.auto import is_linear, searched
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.progress import counted, silent
from pdekern.runtime.problem.data import Run
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.problem import Problem
from pdekern.runtime.problem.study import Part, Study
from pdekern.runtime.results.averaging import Form, averaged
from pdekern.runtime.results.evidence import log_evidence
from pdekern.runtime.results.outcome import Findings
from pdekern.runtime.results.suggestions import with_missing_terms
from pdekern.runtime.selection.screen import Screen, Trial, can_screen
from pdekern.runtime.selection.subsets import Candidate, Choices, Subset, Subsets
from pdekern.runtime.selection.tangent import Differenced, probed, squares_of

_MOST_FITS, _MOST_UNSOUND = 8, 3  # in all, and while each has misfit, since wrong forms are slow to fit
_MOST_DEAR = 2  # in three coordinates, where a fit takes tens of seconds. Only the likeliest form gets one
_MOST_TERMS = 6  # of a library, in each equation. One that needs so many is not believed
_WORTH = 0.08  # the probability from which a form is fitted, and not only scored
_WORTH_FAR, _FAR = 0.002, 0.5  # the same for one with a new term of more than so many widths of its prior
_CLOSE = 15.0  # in log probability on the lattice, which may be off by this much between orders
_CORRELATED = 1.3  # times a variance, from which correlated noise changes the odds
_FAILED = 1.0  # in log probability: the least that a form which could not be fitted is behind the best
_REACH = 80.0  # as `Subsets` takes it
_WINDOW = 7.5  # lengths of the field in time, over which chaos multiplies an error by some tens
_FINE = 0.03  # of a field's spread: a misfit as small as this may come of too coarse a lattice

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Fitted:
    findings: Findings
    log_evidence: float
    others: dict[Subset, Candidate]  # by linearisation about it, with their log evidence less its own
    widths: Array  # of every parameter's prior


def fit(study: Study, runs: Sequence[Run], method: str, options: Options) -> Findings:
    if method != "auto" or study.spec.composed:
        raise DataError("optional parameters are served by method='auto', with 'se' or a Matérn kernel.")
    spec = study.spec
    if spec.has_population or any(
        p.optional for k, p in enumerate(spec.parameters) if k not in spec.in_formulas
    ):
        raise DataError(
            "'optional' serves no model with a population, and no parameter of a noise. Remove it."
        )
    with np.errstate(all="ignore"):
        search = _Search(study, runs, options)
        search.begin()
        search.grow()
        return with_missing_terms(averaged(study, search.forms()))


def with_terms(findings: Findings, added: Sequence[str], runs: Sequence[Run], options: Options) -> Findings:
    """The fit of the likeliest form with these further optional parameters."""
    assert findings.whole
    best, kept = findings.outcomes[0], {*added, *findings.study.parameters.names}
    study = Study.of(findings.whole.without([name for name in findings.inclusion if name not in kept]), runs)
    values = dict(zip((one.name for one in best.study.parameters.each), best.params, strict=False))
    params = np.array([values.get(one.name, 0.0) for one in study.parameters.each])
    # At zero a term may be singular, as diffusion is, so it starts at a size that the data allow.
    for k, name in enumerate(study.parameters.names):
        if name in added:
            params[k] = max(findings.estimates[name].interval(0.99), key=abs) / 2
    start = Start(params, 1.0, guesses_of(best.peak.laplace) if best.peak else [])
    return searched(study, replace(options, solver=findings.solver), start if best.peak else None)


def _orders_of(study: Study) -> Array:
    """For each parameter, the order of the highest derivative in the terms that it multiplies."""
    problem, orders = study.first, np.zeros(len(study.parameters), int)
    points = problem.sites[:1]
    at = points, problem.typical_values(len(points)), ordinary(problem)
    for index in problem.spec.equations:
        held = problem.mixed(index, *at).any(axis=2) * problem.terms[:, 1:].sum(axis=1)
        np.maximum.at(orders, study.parts[0].columns, held.max(axis=1))
    return orders


def _few_subsets(whole: Subset) -> list[Subset]:
    """None, all, each alone and all but each: for up to three members, that is every subset."""
    singles = [Subset({k}) for k in sorted(whole)]
    return list(dict.fromkeys([Subset(), whole, *singles, *(whole - one for one in singles)]))


class _Search:
    def __init__(self, study: Study, runs: Sequence[Run], options: Options) -> None:
        self.study, self.runs, self.options = study, runs, options
        self.names = [one.name for one in study.parameters.each]
        self.choices = self._choices(self.names)
        self.dear = bool(options.library) and len(study.spec.names) > 2
        self.orders = _orders_of(study)
        self.idle = study.spread_out(ordinary(study.first))  # the values of parameters that a form lacks
        self.idle[list(self.choices.optional)] = 0.0
        self.width = np.inf  # of the windows in time, which all the forms share
        self.fitted, self.failed = dict[Subset, _Fitted](), dict[Subset, Error]()
        try:
            fixed = self._held(Subset())
        except ModelError as error:
            cause = f"with its optional parameters at zero, the model is not sound: {error.cause}"
            raise ModelError(cause, "Make a parameter optional only if zero switches its term off.") from None
        # A term with a parameter of its own, as a threshold, has no shape until that is found. So a
        # linearisation cannot judge it, and forms that differ in such terms are each searched for.
        inner = set(range(len(self.names))) - fixed - set(self.choices.optional)
        self.shaped = Subset(k for k in self.choices.optional if inner and inner & self._held(Subset({k})))

    def _study_of(self, subset: Subset) -> Study:
        absent = [self.names[k] for k in self.choices.optional if k not in subset]
        return Study.of(self.study.spec.without(absent), self.runs)

    def _held(self, subset: Subset) -> set[int]:
        """The parameters of a form."""
        return {self.names.index(one.name) for one in self._study_of(subset).parameters.each}

    def _choices(self, names: list[str]) -> Choices:
        optional = {one.name for one in self.study.spec.parameters if one.optional}
        places = tuple(k for k, name in enumerate(names) if name in optional)
        costs = np.array([self.options.library.get(name, 0.0) for name in names])
        most = _MOST_TERMS * len(self.study.spec.equations) if self.options.library else len(places)
        return Choices(places, costs, min(len(places), most))

    def begin(self) -> None:
        """With a simple form that the lattice finds likely, or else with a search for each of a few."""
        every = Subset(self.choices.optional)
        if self.options.library:  # a search among all its terms could only find what the screen ruled out
            self._screen()
        elif self.shaped:
            for own in counted(_few_subsets(self.shaped), "searching for each form"):
                plain = (self.forms()[0].subset if self._is_sound() else every) - self.shaped
                self._search([plain | own, own])
        else:
            screened = self._screen()
            if not self.fitted:
                self._search([*screened[-1:], every, Subset()])
            elif not is_linear(self.study.first):  # the screen tries one start only, for a threshold too
                self._search([self.forms()[0].subset if self._is_sound() else every])
        if not self.fitted:
            cause = next(iter(self.failed.values()), "the residuals are far above the noise.")
            raise FitError(f"no form of the model could be fitted. With the likeliest, {cause}")

    def _search(self, subsets: list[Subset]) -> None:
        """Fits the first of these forms that can be, by a whole search."""
        self.width = self.width if self.fitted else np.inf
        for subset in subsets:
            self.failed.pop(subset, None)
            earlier = self.fitted.pop(subset, None)
            self._fit(subset, None)
            if found := [one for one in (earlier, self.fitted.get(subset)) if one]:
                self.failed.pop(subset, None)
                self.fitted[subset] = max(found, key=lambda one: one.log_evidence)
                return

    def _screen(self) -> list[Subset]:
        """Fits the forms that the lattice finds likely, and returns those that it tried first."""
        part, tried = max(self.study.parts, key=lambda one: one.problem.readings), list[Subset]()
        for fineness in (1.0, 1.4)[: 2 - self.dear] if can_screen(part.problem) else ():
            self.options.progress("screening the terms")
            screen = Screen(part.problem, self._choices(part.problem.parameters.names), fineness)
            trials = screen.run()
            if not trials or screen.left_by(trials[0]) > NEAR:
                break
            if self.options.library and len(trials[0].subset) == self.choices.most < len(
                self.choices.optional
            ):
                break  # terms without end are making up for one that the library lacks
            for trial in trials[:2]:
                tried.insert(0, self._take(screen, part, trial))
                if self._is_sound():
                    # A linearisation cannot judge an exchange of terms, so the closest are fitted.
                    own = trial.subset
                    rivals = [
                        t
                        for t in trials
                        if len(t.subset) <= len(own) + 1 and t.subset - own and own - t.subset
                    ]
                    for rival in [one for one in rivals if one.score > trial.score - _CLOSE][: 2 - self.dear]:
                        self._take(screen, part, rival)
                if self._is_sound() or self._least_noise() > _FINE:
                    return tried
        return tried

    def _take(self, screen: Screen, part: Part, trial: Trial) -> Subset:
        """Fits a form from the screen of this part. The first to succeed fixes the windows."""
        subset, (params, guess) = (
            Subset(part.columns[sorted(trial.subset)].tolist()),
            screen.start_from(trial),
        )
        start = Start(self.study.spread_out(params), 1.0, [guess] if guess and len(self.runs) == 1 else [])
        for width in self._widths(screen.guess.lengths):
            if not self.fitted:
                self.width = width
                self.failed.pop(subset, None)
            self._fit(subset, start)
        return subset

    def _widths(self, lengths: Array) -> list[float]:
        """Of the windows in time, to try in turn. A chaotic field cannot be followed far from one start,
        and in space it is too costly to find that out by trying.
        """
        spec = self.study.spec
        if spec.time is None or spec.conditions or self.study.first.linear:
            return [np.inf]
        width = _WINDOW * lengths[spec.time]
        if np.ptp(self.study.span[:, spec.time]) < 2 * width:
            return [np.inf]
        return [width] if spec.space else [np.inf, 2 * width]

    def grow(self) -> None:
        begun = len(_few_subsets(self.shaped)) - 1  # which leave the budget as it is
        for _ in counted(range(_MOST_FITS), "fitting further forms", may_stop=True):
            most = _MOST_DEAR if self.dear else _MOST_FITS if self._is_sound() else _MOST_UNSOUND
            if len(self.fitted) + len(self.failed) >= most + begun:
                return
            new = (
                one
                for one in self.forms()[: 1 if self.dear else None]
                if one.subset not in (*self.fitted, *self.failed)
            )
            if not (form := next(filter(self._is_worth, new), None)):
                return
            peak = form.anchor.outcomes[0].peak
            self._fit(form.subset, Start(form.normal.params, 1.0, guesses_of(peak.laplace) if peak else []))

    def _is_worth(self, form: Form) -> bool:
        """A form that is far from the fit which scored it may be much better than it seems."""
        if form.weight >= _WORTH or form.weight < _WORTH_FAR:
            return form.weight >= _WORTH
        own, anchor = next(pair for pair in self.fitted.items() if pair[1].findings is form.anchor)
        steps = np.abs(form.normal.params - anchor.others[own].params) / anchor.widths
        far = steps[list(form.subset - own)].max(initial=0.0) > _FAR
        return bool(far) and self._order(form.subset) <= self._order(own)

    def _order(self, subset: Subset) -> int:
        """Of the highest derivative in its optional terms."""
        return max((self.orders[k] for k in subset), default=0)

    def forms(self) -> list[Form]:
        """Likeliest first. Each takes its evidence from the nearest fitted form, or the best of those."""
        found = dict[Subset, tuple[int, float, Form]]()
        for own, one in sorted(self.fitted.items(), key=lambda pair: -pair[1].log_evidence):
            for subset, normal in one.others.items():
                evidence = one.log_evidence + normal.log_evidence
                prior = self.choices.log_prior(subset)
                distance = 0 if subset == own else 1 + len(subset - own)  # dropping one is the surer change
                if subset not in found or distance < found[subset][0]:
                    form = Form(subset, 0.0, one.findings, normal, subset == own, prior)
                    found[subset] = distance, evidence + prior, form
        best = max(self.fitted, key=lambda own: found[own][1])
        for rival in (own for own in self.fitted if len(own) <= len(best) and not own <= best):
            distance, score, form = found[rival]
            found[rival] = distance, max(score, found[best][1] - self._behind(rival, best)), form
        for lost in self.failed.keys() & found.keys():  # it may be ill-posed, or merely hard to solve
            distance, score, form = found[lost]
            found[lost] = distance, min(score, found[best][1] - _FAILED), form
        total = logsumexp([score for _, score, _ in found.values()])
        forms = (replace(form, weight=float(np.exp(score - total))) for _, score, form in found.values())
        return sorted(forms, key=lambda one: -one.weight)

    def _least_noise(self) -> float:
        """Over the spread, among the forms that were fitted, or else zero."""
        peaks = (one.findings.outcomes[0].peak for one in self.fitted.values())
        return min((float(unexplained(peak.laplace).max()) for peak in peaks if peak), default=0.0)

    def _behind(self, rival: Subset, best: Subset) -> float:
        """In log probability, at most. A form of another order pays for other missing conditions, which says
        more of their prior than of its terms. So it is also judged by the noise that it leaves.
        """
        pair = [self.fitted[own].findings for own in (rival, best)]
        if np.array_equal(*(one.study.spec.terms.max(axis=0) for one in pair)) or self.study.known.any():
            return np.inf
        own, least = (np.log(list(one.noise.values())).mean() for one in pair)
        odds = self.choices.log_prior(best) - self.choices.log_prior(rival)
        return max(self.study.readings * (own - least) + odds, 0.1)

    def _is_sound(self) -> bool:
        return any(all(w.code != "misfit" for w in one.findings.warnings) for one in self.fitted.values())

    def _fit(self, subset: Subset, start: Start | None) -> None:
        """From a `start` in all the parameters, or else by a search."""
        if subset in (*self.fitted, *self.failed):
            return
        present = ", ".join(self.names[k] for k in sorted(subset))
        self.options.progress(f"fitting with {present or 'no optional term'}")
        # A free field has another prior on another solver, so all the forms must be fitted on one.
        first = next((one.findings for one in self.fitted.values()), None)
        options = replace(
            self.options, progress=silent, solver=first.solver if first else self.options.solver
        )
        try:
            study = self._study_of(subset)
            study = study.in_windows(study.spec.time or 0, self.width) if self.width < np.inf else study
            own = [self.names.index(one.name) for one in study.parameters.each]
            # A further term, or a higher derivative, may be ill-posed.
            patient = not any(
                subset > one or self._order(subset) > self._order(one) + 1 for one in self.fitted
            )
            findings = searched(
                study, options, start and replace(start, params=start.params[own], patient=patient)
            )
            evidence = log_evidence(findings)
            assert evidence is not None
            self.fitted[subset] = _Fitted(findings, evidence, *self._around(subset, findings))
            log.debug("with %s, a log evidence of %.1f and %s", present, evidence, findings.warnings)
        except (Error, *FAILURES) as failure:
            log.debug("with %s, no fit: %s", present, failure)
            self.failed[subset] = failure if isinstance(failure, Error) else FitError(f"{failure}.")

    def _around(self, subset: Subset, findings: Findings) -> tuple[dict[Subset, Candidate], Array]:
        best, choices = findings.outcomes[0], self.choices
        assert best.peak
        laplace, absent = best.peak.laplace, sorted({*choices.optional} - subset - self.shaped)
        each = enumerate(zip(laplace.study.parts, best.fields, strict=True))
        effects = [
            partial(self._effects, absent, laplace, k, Differenced(p.problem, f)) for k, (p, f) in each
        ]
        wider = probed(laplace, [self.names[k] for k in absent], effects) if absent else None
        laplace = wider or laplace
        places = [self.names.index(one.name) for one in laplace.study.parameters.each]
        (own, readings), count = squares_of(laplace), len(self.names)
        gram, params, widths = np.zeros((count + 1, count + 1)), np.zeros(count), np.ones(count)
        gram[np.ix_([*places, -1], [*places, -1])], params[places] = own, laplace.params
        widths[places] = widths_of(laplace.study, best.fields, laplace.iterate.unknowns)
        found = dict[Subset, Candidate]()
        # Correlated residuals may be noise, or the mark of a missing term. Each form gets the kinder reading.
        for factor in (1.0, best.peak.inflation)[: 1 + (best.peak.inflation > _CORRELATED)]:
            subsets = Subsets(self.study.parameters, params, gram / factor, widths, readings / factor, _REACH)
            each_form = subsets.likely(choices, [subset])
            for other, one in each_form.items():
                one = replace(one, log_evidence=one.log_evidence - each_form[subset].log_evidence)
                found[other] = max(found.get(other, one), one, key=lambda form: form.log_evidence)
        judged = (other for other in found if not (other ^ subset) & self.shaped)
        return {other: found[other] for other in judged if wider or other <= subset}, widths

    def _effects(
        self, absent: list[int], laplace: Laplace, number: int, field: Differenced, index: int, points: Array
    ) -> Array | None:
        """The derivatives of the whole model's relation that stands where this one does."""
        spec, whole = laplace.study.spec, self.study.spec
        kind, label = spec.relations[index].kind, laplace.study.parts[number].label
        if kind not in ("equation", "condition", "let") or len(spec.of_kind(kind)) != len(
            whole.of_kind(kind)
        ):
            return None
        twin = whole.of_kind(kind)[spec.of_kind(kind).index(index)]
        part = next(part for part in self.study.parts if part.label == label)
        problem: Problem = part.problem.with_curves(field.problem.curves)
        given = dict(zip((one.name for one in laplace.study.parameters.each), laplace.params, strict=True))
        params = np.array([given.get(name, idle) for name, idle in zip(self.names, self.idle, strict=True)])
        used, values = list(whole.relations[twin].terms), np.zeros((len(whole.terms), len(points)))
        values[used] = field.values(whole.terms[used], points)
        unknowns = np.append(params[part.columns], laplace.iterate.unknowns[len(laplace.params) :])
        return problem.relation(twin, points, values, unknowns).by_params[
            [part.columns.tolist().index(k) for k in absent]
        ]
