"""The one or two simple terms that would remove most of a misfit."""

import logging
from dataclasses import replace
from functools import partial
from itertools import combinations, combinations_with_replacement, product

import numpy as np

from pdekern.errors import DataError
from pdekern.runtime.inference.objective import FAILURES, Laplace
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.problem.spec import Spec
from pdekern.runtime.results.outcome import Findings
from pdekern.runtime.selection.tangent import Differenced, probed

Factor = tuple[int, ...]  # a field, then its order along each coordinate
Term = tuple[int, tuple[Factor, ...]]  # an equation, and a product

_MOST_TERMS = 80  # the simplest, over all the equations
_NEIGHBOURS = 4  # of each site, with whose residuals its own is compared
_ONE, _TWO = 0.9, 0.75  # of the misfit: one term that removes so much needs no second; the least for any
_CLEAR = 20.0  # the least fall in chi-square for each term, which the best of 80 reaches once in 1,500 fits
_ALIKE = 0.03  # of the misfit: a runner-up that removes so little less is named too
_SIMPLER = 0.02  # of the misfit: what each further factor or order of derivative must remove

log = logging.getLogger(__name__)


def with_missing_terms(findings: Findings) -> Findings:
    """With their names in the warning of misfit, if there is one and there are any."""
    peak = findings.outcomes[0].peak
    if not (peak and peak.examination.misfit):
        return findings
    try:
        with np.errstate(all="ignore"):
            advice = _advice(peak.laplace, findings)
    except (*FAILURES, DataError) as failure:
        log.debug("no terms are suggested: %s", failure)
        return findings
    warnings = (replace(w, message=w.message + advice * (w.code == "misfit")) for w in findings.warnings)
    return replace(findings, warnings=tuple(warnings))


def _advice(laplace: Laplace, findings: Findings) -> str:
    study, spec = laplace.study, laplace.study.spec
    terms, each = _simple_terms(spec), zip(study.parts, findings.outcomes[0].fields, strict=True)
    effects = [partial(_effects, terms, Differenced(part.problem, field)) for part, field in each]
    if not terms or not (wider := probed(laplace, [f"#{k}" for k in range(len(terms))], effects)):
        return ""
    first, white, rough = len(study.parameters.names), wider.functions.white, _shared_squares(wider)
    own = np.setdiff1d(np.arange(len(wider.params)), first + np.arange(len(terms)))
    sizes = np.linalg.norm(white, axis=0) + 1e-150
    gram = white.T @ white / np.outer(sizes, sizes)

    def step_for(chosen: tuple[int, ...]) -> Array:
        free, step = np.append(own, first + np.array(chosen, int)), np.eye(len(gram))[-1]
        step[free] = -np.linalg.solve(gram[np.ix_(free, free)] + 1e-8 * np.eye(len(free)), gram[free, -1])
        return step

    def left_by(step: Array) -> tuple[float, float]:
        """Chi-square, and the misfit."""
        real = step * sizes[-1] / sizes
        return sizes[-1] ** 2 * step @ gram @ step, real @ rough @ real

    before, ranked = left_by(step_for(())), []
    for count in (1, 2):
        for chosen in combinations(range(len(terms)), count):
            squares, misfit = left_by(step := step_for(chosen))
            fall = before[0] - squares
            if fall > count * _CLEAR and (share := min(before[1] - misfit, fall) / before[1]) > _TWO:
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
