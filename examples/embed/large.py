"""100,000 readings, by preconditioned conjugate gradients on products that form no matrix.

The whole covariance would take 80 GB. Pass another number of readings to try fewer or more.
"""

import sys

import heat_numba as heat
import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

count, rng = int(sys.argv[1]) if sys.argv[1:] else 100_000, np.random.default_rng(0)
hyper, params, noise = [1.0, 1.0, 0.15], [0.1], 0.01
X = rng.random((count, 2))
y = sum(np.exp(-0.1 * k**2 * X[:, 0]) * np.sin(k * X[:, 1]) for k in (3, 7)) + noise * rng.normal(size=count)

# The preconditioner is a pivoted Cholesky factor, which needs the diagonal and a few rows of the matrix.
factor, left_over = np.zeros((60, count)), heat.covariance_diagonal("u", "u", X, hyper, params)
for k in range(len(factor)):
    pivot = left_over.argmax()
    row = heat.covariance("u", "u", X[[pivot]], X, hyper, params)[0]
    factor[k] = (row - factor[:k, pivot] @ factor[:k]) / np.sqrt(left_over[pivot])
    left_over -= factor[k] ** 2
small = linalg.cho_factor(factor @ factor.T + noise**2 * np.eye(len(factor)))


def precondition(v: np.ndarray) -> np.ndarray:
    return (v - linalg.cho_solve(small, factor @ v) @ factor) / noise**2


def times(v: np.ndarray) -> np.ndarray:
    return heat.covariance_product("u", "u", X, None, v, hyper, params) + noise**2 * v


matrix, inverse = (LinearOperator((count, count), f, dtype=float) for f in (times, precondition))
steps: list[np.ndarray] = []
alpha, _ = cg(matrix, y, M=inverse, rtol=1e-6, callback=steps.append)

# The diffusivity that the fitted field obeys best, away from the edges.
grid = np.mgrid[0.1:0.9:20j, 0.1:0.9:20j].reshape(2, -1).T
u_t, u_xx = (heat.covariance_product(name, "u", grid, X, alpha, hyper, params) for name in ("u_t", "u_xx"))
print(f"D = {u_t @ u_xx / (u_xx @ u_xx):.4f} from {count} readings, in {len(steps)} products")
