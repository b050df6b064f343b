"""Signs that an evolution equation cannot do without."""

from copy import copy

import numpy as np

from pdekern.runtime.points import spread_points
from pdekern.runtime.problem import Problem


def with_stable_signs(problem: Problem) -> Problem:
    """Bound at zero each parameter whose other sign would make short waves grow without limit.

    A diffusivity is the usual case. A declared start or bound that asks for the other sign is respected.
    """
    module, bounded = problem.module, copy(problem)
    bounded.lower, bounded.upper = problem.lower.copy(), problem.upper.copy()
    if "t" not in module.COORDINATES:
        return bounded
    time, points = module.COORDINATES.index("t"), spread_points(problem.bounded().box, 16)
    values = problem.typical_values(len(points))
    starts = problem.declared
    params = np.where(np.isnan(starts), np.where(problem.upper > 0, 1.0, -1.0), starts)
    params = params.clip(problem.lower, problem.upper)
    for index in filter(problem.is_equation, problem.constraints):
        used = list(module.RELATIONS[index]["terms"])
        lead = max(used, key=lambda term: problem.terms[term, 1 + time])
        field, in_time = problem.terms[lead, 0], problem.terms[lead, 1 + time]
        own = [term for term in used if problem.terms[term, 0] == field and term != lead]
        if in_time not in (1, 2) or problem.terms[lead, 1:].sum() != in_time:
            continue
        for axis in set(range(len(module.COORDINATES))) - {time}:
            top = max(own, key=lambda term: problem.terms[term, 1 + axis], default=lead)
            order = problem.terms[top, 1 + axis]
            if not order or order % 2 or problem.terms[top, 1:].sum() != order:
                continue

            def damping(at: np.ndarray, pair: tuple[int, int, int] = (index, lead, top)) -> np.ndarray:
                slopes = problem.relation(pair[0], points, values, at).by_terms
                return slopes[pair[1]] * slopes[pair[2]]

            now = damping(params) * (-1) ** (order // 2)
            if not (np.all(now > 0) or np.all(now < 0)):
                continue
            flips = [
                k
                for k, sign in enumerate(1 - 2 * np.eye(len(params)))
                if np.allclose(damping(params * sign) / damping(params), -1)
            ]
            open_signs = [k for k in flips if problem.lower[k] < 0 < problem.upper[k]]
            if now[0] < 0:
                unstarted = [k for k in open_signs if np.isnan(starts[k])]
                if not unstarted:
                    continue
                params[unstarted[-1]] *= -1
            for k in open_signs:
                (bounded.lower if params[k] > 0 else bounded.upper)[k] = 0.0
    return bounded
