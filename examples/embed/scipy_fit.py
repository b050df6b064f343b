"""Maximum likelihood for the diffusivity, with SciPy and the Numba target."""

import heat_numba as heat
import numpy as np
from scipy import linalg, optimize

rng = np.random.default_rng(0)
X = rng.random((40, 2))
y = np.exp(-0.1 * np.pi**2 * X[:, 0]) * np.sin(np.pi * X[:, 1]) + 0.01 * rng.normal(size=len(X))
grid = np.mgrid[0:1:5j, 0:1:5j].reshape(2, -1).T  # where the equation is imposed


def negative_log_likelihood(logarithms: np.ndarray) -> float:
    """Of the readings, given that the equation holds on the grid."""
    hyper, params, (noise,) = np.split(np.exp(logarithms), [3, 4])
    equation = heat.covariance("pde", "pde", grid, None, hyper, params)
    cross = heat.covariance("pde", "u", grid, X, hyper, params)
    field = heat.covariance("u", "u", X, None, hyper, params)
    explained = cross.T @ linalg.solve(equation + 1e-6 * np.eye(len(grid)), cross, assume_a="pos")
    factor = linalg.cholesky(field - explained + noise**2 * np.eye(len(X)), lower=True)
    return 0.5 * np.sum(linalg.solve_triangular(factor, y, lower=True) ** 2) + np.log(np.diag(factor)).sum()


start = np.log([1.0, 1.0, 0.5, 0.3, 0.05])  # heat.HYPERPARAMETERS, D, the noise
best = optimize.minimize(negative_log_likelihood, start, bounds=[(-6, 2)] * 5, jac="3-point")
print(f"D = {np.exp(best.x[3]):.4f}")
