"""Signs that an evolution equation cannot do without."""

import numpy as np

from pdekern.runtime.numerics.points import spread_points
from pdekern.runtime.problem.parameters import Parameters
from pdekern.runtime.problem.problem import Problem


def with_stable_signs(problem: Problem) -> Parameters:
    """Bound at zero each parameter whose other sign would make short waves grow without limit.

    A diffusivity is the usual case. A declared start or bound that asks for the other sign is respected.
    """
    parameters, time = problem.parameters, problem.spec.time
    if time is None or problem.box.shape[1] == 1:
        return parameters
    lower, upper, points = parameters.lower.copy(), parameters.upper.copy(), spread_points(problem.core, 16)
    values, starts = problem.typical_values(len(points)), parameters.declared
    params = np.where(np.isnan(starts), np.where(upper > 0, 1.0, -1.0), starts).clip(lower, upper)
    for index in problem.spec.equations:
        used = problem.spec.relations[index].terms
        lead = max(used, key=lambda term: problem.terms[term, 1 + time])
        field, in_time = problem.terms[lead, 0], problem.terms[lead, 1 + time]
        own = [term for term in used if problem.terms[term, 0] == field and term != lead]
        if in_time not in (1, 2) or problem.terms[lead, 1:].sum() != in_time:
            continue
        for axis in set(range(problem.box.shape[1])) - {time}:
            top = max(own, key=lambda term: problem.terms[term, 1 + axis], default=lead)
            order = problem.terms[top, 1 + axis]
            if not order or order % 2 or problem.terms[top, 1:].sum() != order:
                continue

            def damping(at: np.ndarray, pair: tuple[int, int, int] = (index, lead, top)) -> np.ndarray:
                partials = problem.relation(pair[0], points, values, at).by_terms
                return partials[pair[1]] * partials[pair[2]]

            now = damping(params) * (-1) ** (order // 2)
            if not (np.all(now > 0) or np.all(now < 0)):
                continue
            flips = [
                k
                for k, sign in enumerate(1 - 2 * np.eye(len(params)))
                if np.allclose(damping(params * sign) / damping(params), -1)
            ]
            open_signs = [k for k in flips if parameters.lower[k] < 0 < parameters.upper[k]]
            if now[0] < 0:
                unstarted = [k for k in open_signs if np.isnan(starts[k])]
                if not unstarted:
                    continue
                params[unstarted[-1]] *= -1
            for k in open_signs:
                (lower if params[k] > 0 else upper)[k] = 0.0
    return parameters.within(lower, upper)
