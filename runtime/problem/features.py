"""What a model may use that not every solver or method serves. Each value is its name in a message."""

from enum import Enum

import numpy as np

from pdekern.runtime.problem.problem import Problem


class Feature(Enum):
    INPUT = "'input'"
    FUNCTION = "an unknown function"
    PER_RUN = "'per run'"
    WHERE = "'where'"
    CURVE = "a condition on a curve"
    LAYERS = "layers"
    INTEGRAL = "an 'integral', or a 'let' that combines or moves places"
    IMPULSE = "an impulse"
    MOVING = "a parameter in a switch or a lag"
    LUMPED = "a field of fewer coordinates, or an equation with an integral or a value at a place"
    CALL = "a function of a field, or a shifted input"
    RUNS = "'runs by'"
    NOISE = "'noise'"
    WORKING = "counts, censored readings or noise that follows the value"
    INFINITE = "an 'inf' end"
    PERIODIC = "'periodic'"
    WEAK = "point sources, zones or 'at boundary' on a shape"


def features_of(problem: Problem) -> list[Feature]:
    spec = problem.spec
    kinds = {one.kind for one in spec.functions} | {one.kind for one in spec.relations}
    used = {
        Feature.INPUT: "input" in kinds,
        Feature.FUNCTION: "unknown" in kinds,
        Feature.PER_RUN: "const" in kinds,
        Feature.WHERE: "where" in kinds,
        Feature.CURVE: "edge" in kinds,
        Feature.LAYERS: "flux" in kinds,
        Feature.INTEGRAL: any(problem.is_nonlocal(observed.name) for observed in problem.observed),
        Feature.IMPULSE: "impulse" in kinds,
        Feature.MOVING: spec.moving_params or any(one.params and one.kind == "jump" for one in spec.switches),
        Feature.LUMPED: any(spec.relations[index].of is not None for index in spec.equations),
        Feature.CALL: "call" in kinds,
        Feature.RUNS: spec.runs,
        Feature.NOISE: spec.noise,
        Feature.WORKING: problem.observed[0].working,
        Feature.INFINITE: not np.isfinite(problem.box).all(),
        Feature.PERIODIC: any(axis.periodic for axis in spec.coordinates),
        Feature.WEAK: spec.needs_weak,
    }
    return [feature for feature, present in used.items() if present]
