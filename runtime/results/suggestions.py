"""The one or two simple terms that would remove most of a misfit."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, combinations_with_replacement, product

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.gp.fields import Mean
from pdekern.runtime.gp.regression import Guess
from pdekern.runtime.inference.objective import FAILURES, Laplace
from pdekern.runtime.inference.quality import unexplained
from pdekern.runtime.inference.survey import guess_of, noise_of
from pdekern.runtime.inference.tuning import ABOVE_NOISE, EXACT, NEAR, SITES, SURVEYED_RUNS, UNEXPLAINED
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.spec import Spec
from pdekern.runtime.results.outcome import Findings, Notice
from pdekern.runtime.selection.tangent import Differenced, Effects, probed

Factor = tuple[int, ...]  # a field, then its order along each coordinate
Term = tuple[int, tuple[Factor, ...]]  # an equation, and a product

AMONG = "If a source or a body lies among the readings, leave it out, as in 'where x^2 + y^2 >= 1'."
_MOST_TERMS = 80  # the simplest, over all the equations
_GROSS = 0.05  # of the readings' spread: a fit that leaves more may be too far off to linearise about
_SHORT, _ABOVE = 100, 4.0  # readings, and their residuals over their noise, at which a misfit may be hidden
_NEIGHBOURS = 4  # of each site, with whose residuals its own is compared
_ONE, _TWO = 0.9, 0.75  # of the misfit: one term that removes so much needs no second; the least for any
_CLEAR = 20.0  # the least fall in chi-square for each term, which the best of 80 reaches once in 1,500 fits
_ALIKE = 0.03  # of the misfit: a runner-up that removes so little less is named too
_SIMPLER = 0.02  # of the misfit: what each further factor or order of derivative must remove

log = logging.getLogger(__name__)


def with_missing_terms(findings: Findings) -> Findings:
    """With their names in the warning of misfit, if there is one and there are any."""
    best = findings.outcomes[0]
    if not best.peak:
        return findings
    if not best.peak.examination.misfit:
        return _with_hidden_misfit(findings, best.peak.laplace)
    spec = best.study.spec
    whole = len(spec.space) > 1 and not (spec.conditions or spec.wheres)
    advice = missing_terms(best.peak.laplace, best.fields) + f" {AMONG}" * whole
    warnings = (replace(w, message=w.message + advice * (w.code == "misfit")) for w in findings.warnings)
    return replace(findings, warnings=tuple(warnings))


def _with_hidden_misfit(findings: Findings, laplace: Laplace) -> Findings:
    """A short series is too short for the tests of its residuals, but not for a term that removes them."""
    study = laplace.study
    if study.readings > _SHORT or len(study.parts) > 1 or study.working or laplace.iterate.priors:
        return findings
    left = unexplained(laplace)[study.key_of[0]]
    ratios = left / [noise_of(one, study.spec.time) / one.spread + EXACT for one in study.first.observed]
    if not len(far := np.flatnonzero((left > NEAR / 2) & (ratios > _ABOVE))):
        return findings
    if not (advice := missing_terms(laplace, findings.outcomes[0].fields, proof=True)):
        return findings
    message = (
        f"the model does not fully describe the data: {study.first.observed[far[0]].name} is "
        f"{ratios[far[0]]:.2g} times as far from the fit as its noise explains. Distrust the intervals."
    )
    return replace(findings, warnings=(*findings.warnings, Notice("misfit", message + advice)))


def missing_terms(laplace: Laplace, fields: Sequence[Mean], proof: bool = False) -> str:
    """Sentences that name them, or none. `fields` are those of the fit.

    As the only `proof` of a misfit, one term must remove nearly all of the residuals.
    """
    study = laplace.study
    try:
        with np.errstate(all="ignore"):
            # Far from the readings a term has another shape, so it is taken on their own field.
            shown = all(len(part.problem.direct()) == len(study.spec.fields) for part in study.parts)
            if shown and unexplained(laplace).max() > _GROSS and len(study.parts) <= SURVEYED_RUNS:
                smooth = [guess_of(part.problem, SITES) for part in study.parts]
                if _is_closer(laplace, smooth[0]) and (advice := _advice(laplace, fields, smooth, proof)):
                    return advice
            return _advice(laplace, fields, None, proof)
    except (*FAILURES, DataError) as failure:
        log.debug("no terms are suggested: %s", failure)
        return ""


def _is_closer(laplace: Laplace, guess: Guess) -> bool:
    """Whether regression follows the first run's readings far better than the fit does."""
    problem = laplace.study.first
    left = [(guess.noise_of(problem, one) or 0.0) / one.spread for one in problem.direct()]
    return bool(ABOVE_NOISE * max(left) < unexplained(laplace).max())


def _advice(laplace: Laplace, fitted: Sequence[Mean], smooth: Sequence[Guess] | None, proof: bool) -> str:
    """With a `smooth` field for each part, the model's own parameters act on that too, through probes."""
    study, spec = laplace.study, laplace.study.spec
    terms, first, effects = _simple_terms(spec), len(study.parameters.names), list[Effects]()
    for k, (part, field) in enumerate(zip(study.parts, fitted, strict=True)):
        own = Differenced(part.problem, smooth[k].mean if smooth else field)
        effects.append(partial(_effects, terms, own))
        if smooth:
            effects[k] = partial(_with_own, effects[k], laplace, k, Differenced(part.problem, field), own)
    added = len(terms) + (first + 1) * bool(smooth)
    if not terms or not (wider := probed(laplace, [f"#{k}" for k in range(added)], effects)):
        return ""
    white, rough = wider.functions.white, _shared_squares(wider)
    usual = np.setdiff1d(np.arange(len(wider.params)), first + np.arange(added))
    # Each parameter takes its probe along, and the last probe is always whole.
    tied = np.eye(white.shape[1])
    if smooth:
        tied[first + len(terms) + np.arange(first + 1), [*range(first), -1]] = 1.0
    plain = white[:, usual] / (np.linalg.norm(white[:, usual], axis=0) + 1e-150)
    left = white[:, -1] - plain @ np.linalg.lstsq(plain, white[:, -1], rcond=1e-4)[0]
    before, white, rough = (left @ left, rough[-1, -1]), white @ tied, tied.T @ rough @ tied
    sizes = np.linalg.norm(white, axis=0) + 1e-150
    gram = white.T @ white / np.outer(sizes, sizes)

    def step_for(chosen: tuple[int, ...]) -> Array:
        free, step = np.append(usual, first + np.array(chosen, int)), np.eye(len(gram))[-1]
        step[free] = -np.linalg.solve(gram[np.ix_(free, free)] + 1e-8 * np.eye(len(free)), gram[free, -1])
        return step

    def left_by(step: Array) -> tuple[float, float]:
        """Chi-square, and the misfit."""
        real = step * sizes[-1] / sizes
        return sizes[-1] ** 2 * step @ gram @ step, real @ rough @ real

    ranked, least = [], _ONE if unexplained(laplace).max() > UNEXPLAINED else _TWO
    singles, pairs = ([*combinations(range(len(terms)), count)] for count in (1, 2))
    affine = [pair for pair in pairs if _is_affine(*(terms[k] for k in pair))]
    for count, each in enumerate([singles] if proof else [singles + affine, sorted({*pairs} - {*affine})], 1):
        for chosen in each:
            squares, misfit = left_by(step := step_for(chosen))
            fall = before[0] - squares
            clear = fall > (_ONE * before[0] if proof else min(len(chosen) * _CLEAR, _ONE * before[0]))
            if clear and (share := min(before[1] - misfit, fall) / before[1]) > least:
                cost = _SIMPLER * sum(_complexity(terms[k]) for k in chosen)
                ranked.append((fall / before[1] - cost - (1 - _ONE) * count, share, chosen, step))
        if any(share > _ONE for _, share, *_ in ranked):
            break
    if not ranked or before[1] <= 0:
        return ""
    ranked.sort(key=lambda one: -one[0])
    _, share, chosen, _ = ranked[0]
    texts = [
        _phrase(spec, [(terms[k], step[first + k] * sizes[-1] / sizes[first + k]) for k in own])
        for score, _, own, step in ranked[:2]
        if len(own) == len(chosen) and score > ranked[0][0] - _ALIKE
    ]
    advice = f" Adding {texts[0]} would remove about {min(share, 0.99):.0%} of the misfit."
    return advice + "".join(f" Adding {text} would do about as well." for text in texts[1:])


def _phrase(spec: Spec, terms: list[tuple[Term, float]]) -> str:
    added: dict[int, list[str]] = {}
    for (index, factors), size in terms:
        added.setdefault(index, []).append(
            f"{'-' if size < 0 else '+'} {abs(size):.2g}{_written(spec, factors)}"
        )
    return " and ".join(
        f"'{' '.join(texts)}' to the right side"
        + f" of '{spec.relations[index].name}'" * (len(spec.equations) > 1)
        for index, texts in added.items()
    )


def _simple_terms(spec: Spec) -> list[Term]:
    """A constant, products of up to three fields, and derivatives alone or times a field."""
    if any("." in name for name in spec.fields):
        return []
    count, zero = len(spec.names), (0,) * len(spec.names)
    values = [(field, *zero) for field in range(len(spec.fields))]
    products = [own for degree in range(4) for own in combinations_with_replacement(values, degree)]
    for field, axis, order in product(range(len(values)), range(count), (1, 2, 3, 4)):
        derivative = (field, *(order * (k == axis) for k in range(count)))
        highest = spec.terms[spec.terms[:, 0] == field, 1 + axis].max()
        if order < highest if axis == spec.time or count == 1 else order <= highest + 2:
            products += [(derivative,), (derivative, derivative)][: 1 + (order == 1)]
            products += [(value, derivative) for value in values if order <= 2]
    return sorted(product(spec.equations, products), key=_complexity)[:_MOST_TERMS]


def _is_affine(one: Term, other: Term) -> bool:
    """Whether they make k*(u - u0), which is one law, as of cooling, whatever the zero of the scale."""
    factors = one[1] + other[1]
    return one[0] == other[0] and len(factors) == 1 and not any(factors[0][1:])


def _complexity(term: Term) -> float:
    return max(len(term[1]), 1) + 0.5 * sum(sum(factor[1:]) for factor in term[1])


def _effects(terms: list[Term], field: Differenced, index: int, points: Array) -> Array | None:
    """A relation is its left side less its right."""
    if not field.problem.is_equation(index):
        return None
    factors = sorted({factor for _, own in terms for factor in own})
    values, ones = (
        dict(zip(factors, field.values(np.array(factors), points), strict=True)),
        np.ones(len(points)),
    )
    return -np.array([(k == index) * np.prod([ones, *map(values.__getitem__, own)], 0) for k, own in terms])


def _with_own(
    effects: Effects,
    laplace: Laplace,
    part: int,
    fitted: Differenced,
    smooth: Differenced,
    index: int,
    points: Array,
) -> Array | None:
    """Followed by what a linearisation about the fitted field misses on the smooth one: of the effect of each
    parameter, and of the equation itself.
    """
    if (rows := effects(index, points)) is None:
        return None
    study, problem = laplace.study, fitted.problem
    unknowns, first = laplace.iterate.unknowns[study.columns[part]], len(study.parameters.names)
    values = [field.values(problem.terms, points) for field in (fitted, smooth)]
    near, far = (problem.relation(index, points, own, unknowns) for own in values)
    missed, named = np.zeros((first + 1, len(points))), len(problem.parameters.names)
    missed[study.parts[part].columns[:named]] = (far.by_params - near.by_params)[:named]
    missed[-1] = far.value - near.value - np.sum(near.by_terms * (values[1] - values[0]), axis=0)
    return np.vstack([rows, missed])


def _shared_squares(laplace: Laplace) -> Array:
    """The misfit as a quadratic form in (step, 1): products of neighbours' residuals, which noise lacks."""
    from scipy.spatial import KDTree

    count = len(laplace.params)
    follow = np.vstack([np.eye(count, count + 1), laplace.functions.means])
    follow[count:, -1] -= laplace.iterate.unknowns[count:]
    total, study = np.zeros((count + 1, count + 1)), laplace.study
    for part, marginal, own, noise in zip(
        study.parts, laplace.marginals, study.columns, laplace.noise, strict=True
    ):
        sites, problem = marginal.at_sites(np.zeros(len(own))), part.problem
        columns = sites.jacobian @ follow[own] - np.outer(sites.residuals, np.eye(count + 1)[-1])
        for one, sd, rows, root in zip(
            problem.observed, noise, *map(problem.by_series, (columns, sites.root)), strict=True
        ):
            if len(rows) > _NEIGHBOURS:
                unit, places = np.sqrt(one.counts)[:, None] / sd, one.points / problem.widths
                near = KDTree(places).query(places, _NEIGHBOURS + 1)[1][:, 1:].T[: 2 * places.shape[1]]
                rows, root = unit * rows, unit * root
                total += rows.T @ np.mean(rows[near], axis=0)
                # A free field that follows the noise leaves neighbours with opposite residuals.
                total[-1, -1] += np.mean([np.vdot(root, root[own]) for own in near])
    return total


def _written(spec: Spec, factors: tuple[Factor, ...]) -> str:
    joint, text = "_" * any(len(name) > 1 for name in spec.names), ""
    for factor in dict.fromkeys(factors):
        suffix = joint.join(
            name for name, order in zip(spec.names, factor[1:], strict=True) for _ in range(order)
        )
        power = factors.count(factor)
        text += f"*{spec.fields[factor[0]]}" + f"_{suffix}" * bool(suffix) + f"^{power}" * (power > 1)
    return text
