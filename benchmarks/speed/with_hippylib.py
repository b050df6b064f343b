"""hIPPYlib's most probable map and Laplace band, for -div(exp(m) grad u) = 1 in the unit square.

It runs in an interpreter that has FEniCS. Each line of input is a job in JSON, and each line of output has
the mean and sd of m at the job's places, and the CPU seconds used so far.
"""

import json
import os
import sys
import time

import dolfin as dl
import hippylib as hp
import numpy as np

RANK, OVERSAMPLING, PRIOR_RANK = 60, 10, 200


def invert(readings, places, noise, length, spread, cells):
    readings, mesh = np.array(readings), dl.UnitSquareMesh(cells, cells)
    states, maps = dl.FunctionSpace(mesh, "Lagrange", 2), dl.FunctionSpace(mesh, "Lagrange", 1)
    wall = dl.DirichletBC(states, 0.0, lambda _, there: there)

    def weak_form(u, m, p):
        return (dl.exp(m) * dl.inner(dl.grad(u), dl.grad(p)) - p) * dl.dx

    pde = hp.PDEVariationalProblem([states, maps, states], weak_form, wall, wall, is_fwd_linear=True)
    # The bi-Laplacian prior is the Matérn field of smoothness 1 that the truth was drawn from.
    kappa = np.sqrt(2) / length
    gamma = 1 / (np.sqrt(4 * np.pi) * kappa * spread)
    prior = hp.BiLaplacianPrior(maps, gamma, gamma * kappa**2, robin_bc=True, solver_type="lu")
    misfit = hp.DiscreteStateObservation(hp.assemblePointwiseObservation(states, readings[:, :2].copy()))
    misfit.d.set_local(readings[:, 2].copy())
    misfit.noise_variance = noise**2
    model = hp.Model(pde, prior, misfit)

    newton = hp.ReducedSpaceNewtonCG(model)
    for name, value in {"rel_tolerance": 1e-4, "max_iter": 40, "GN_iter": 40, "print_level": -1}.items():
        newton.parameters[name] = value
    best = newton.solve([None, prior.mean.copy(), None])

    model.setPointForHessianEvaluations(best, gauss_newton_approx=True)
    trials = hp.MultiVector(best[hp.PARAMETER], RANK + OVERSAMPLING)
    hp.parRandom.normal(1.0, trials)
    hessian = hp.ReducedHessian(model, misfit_only=True)
    posterior = hp.GaussianLRPosterior(prior, *hp.doublePassG(hessian, prior.R, prior.Rsolver, trials, RANK))
    method = "Exact" if maps.dim() <= 4 * PRIOR_RANK else "Randomized"  # whichever is quicker
    variance = posterior.pointwise_variance(method=method, r=PRIOR_RANK)[0]
    read = hp.assemblePointwiseObservation(maps, np.array(places))
    mean, variance = ((read * vector).get_local() for vector in (best[hp.PARAMETER], variance))
    return {"mean": mean.tolist(), "sd": np.sqrt(variance).tolist()}


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # FEniCS prints as it compiles
    dl.set_log_active(False)
    for line in sys.stdin:
        print(
            json.dumps(invert(**json.loads(line)) | {"seconds": time.process_time()}),
            file=answers,
            flush=True,
        )
