"""The spline solver's answer does not depend on its mesh, and its check of the mesh tells the truth."""

import numpy as np
import pytest
from references import noisy

import pdekern
from pdekern.runtime.gauss_newton import settle, spread
from pdekern.runtime.spline import adaptive
from pdekern.runtime.spline.verdict import Verdict

T, X = np.random.default_rng(0).random((2, 300))
MODES = ((1, 3, 0), (1, 5, 1), (0.5, 7, 2))
CASES = {
    "u_t = D*u_xx": sum(a * np.exp(-0.05 * k**2 * T) * np.cos(k * X + p) for a, k, p in MODES),
    "u_t = -k*u_xxxx": sum(a * np.exp(-0.002 * k**4 * T) * np.cos(k * X + p) for a, k, p in MODES),
}


def final_verdict(monkeypatch, text, table):
    verdicts = []
    monkeypatch.setattr(
        adaptive, "Verdict", lambda *arguments: verdicts.append(Verdict(*arguments)) or verdicts[-1]
    )
    pdekern.fit(text, table)
    return verdicts[-1]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("text", CASES)
def test_a_mesh_eight_times_finer_changes_nothing(monkeypatch, text, axis):
    verdict = final_verdict(monkeypatch, text, noisy({"t": T, "x": X, "u": CASES[text]}, 0.01, 0))
    solver, before = verdict.solver, verdict.solver.params
    solver.remesh(solver.system.space.mesh.halved(axis).halved(axis).halved(axis))
    solver.march(trusted=True)
    local, converged = settle(solver, 20, 1e-3)
    assert converged
    assert np.all(np.abs(solver.params - before) < 0.2 * verdict.sd)
    np.testing.assert_allclose(spread(solver.problem, solver.params, local), verdict.sd, rtol=0.05)


def test_the_adjoint_solve_is_the_transpose_of_the_forward_one(monkeypatch):
    text = "u_t = D*u_xx"
    solver = final_verdict(monkeypatch, text, noisy({"t": T, "x": X, "u": CASES[text]}, 0.01, 0)).solver
    left, right = np.random.default_rng(0).normal(size=(2, *solver.field.shape, 7))
    forward, backward = solver.jacobian.solve(right.copy()), solver.jacobian.solve_transposed(left.copy())
    np.testing.assert_allclose(
        np.sum(left * forward, axis=(0, 1)), np.sum(backward * right, axis=(0, 1)), rtol=1e-7
    )
