"""A pMLE fit of 100 starts, against hand-written NumPy and JAX from the same starts within the same bounds.

python benchmarks/pmle_speed.py
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from paper_pmle import COLLOCATION, case, filling, show
from scipy.linalg import lapack
from scipy.optimize import minimize

from pdekern.runtime.methods.pmle.marginal import NUGGET
from pdekern.runtime.numerics import lbfgsb
from pdekern.runtime.numerics.arrays import Array
from pdekern.runtime.numerics.threads import one_thread

Objective = Callable[[Array], tuple[float, Array]]  # of the logarithms of the variance and the two lengths

SETS, REPEATS = 3, 3


def numpy_objective(study: str, sites: Array, y: Array, points: Array) -> Objective:
    """Analytic gradients by the adjoint, LAPACK called directly, and all that is constant made beforehand."""
    n, count = len(sites), len(points)
    among = ((sites[:, None] - sites) ** 2).reshape(-1, 2).T.copy()
    gaps = (points[:, None] - sites).reshape(-1, 2).T.copy()
    squares, identity = gaps**2, np.eye(n)
    nugget, basis = NUGGET * identity, np.vstack([squares, gaps[0], np.ones(n * count)])

    def objective(x: Array) -> tuple[float, Array]:
        variance, w = np.exp(x[0]), np.exp(-2 * x[1:])
        a, b = w.tolist()
        kernel = np.exp(-0.5 * w @ among)
        factor, failed = lapack.dpotrf(kernel.reshape(n, n) + nugget, lower=True)
        if failed:
            return np.inf, np.zeros(3)
        alpha = lapack.dpotrs(factor, y, lower=True)[0]  # the mean does not depend on the variance
        # The operator turns the kernel into a polynomial times itself. Rows: it, and it by each log length.
        if study == "laplace":
            rows = [[a * a, b * b, 0, -a - b], [-4 * a * a, 0, 0, 2 * a], [0, -4 * b * b, 0, 2 * b]]
        else:
            rows = [[0, -b * b, -a, b], [0, 0, 2 * a, 0], [0, 4 * b * b, 0, -2 * b]]
        polynomials = np.array(rows)
        cross = np.exp(-0.5 * w @ squares)
        applied = (polynomials[0] @ basis * cross).reshape(count, n)
        residual = applied @ alpha
        pull = 2 / count * residual
        adjoint = lapack.dpotrs(factor, pull @ applied, lower=True)[0]
        inverse, fit = lapack.dpotrs(factor, identity, lower=True)[0], y @ alpha / (n * variance)
        by_kernel = inverse / (2 * n) - (alpha / (2 * n * variance) + adjoint)[:, None] * alpha
        by_cross = (pull[:, None] * alpha).ravel()
        gradient = np.empty(3)
        gradient[0] = 0.5 - 0.5 * fit
        gradient[1:] = polynomials[1:] @ (basis @ (by_cross * cross)) + w * (
            among @ (by_kernel.ravel() * kernel) + squares @ (by_cross * applied.ravel())
        )
        likelihood = 0.5 * (fit + x[0] + np.log(2 * np.pi)) + np.log(factor.diagonal()).sum() / n
        return likelihood + residual @ residual / count, gradient

    return objective


def jax_objective(study: str, sites: Array, y: Array, points: Array) -> Objective:
    """The operator's kernel in closed form, with one jitted call for the value and the gradient."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # handing so little to a thread only costs
    among, gaps = (np.moveaxis(one[:, None] - sites, 2, 0) for one in (sites, points))
    among, squares, n = among**2, gaps**2, len(sites)

    def value(x: Any) -> Any:
        a, b = jnp.exp(-2 * x[1]), jnp.exp(-2 * x[2])
        factor = jnp.linalg.cholesky(jnp.exp(-0.5 * (a * among[0] + b * among[1])) + NUGGET * np.eye(n))
        alpha = jax.scipy.linalg.cho_solve((factor, True), y)
        second = b * (b * squares[1] - 1)
        polynomial = a * (a * squares[0] - 1) + second if study == "laplace" else -a * gaps[0] - second
        residual = polynomial * jnp.exp(-0.5 * (a * squares[0] + b * squares[1])) @ alpha
        likelihood = 0.5 * (y @ alpha * jnp.exp(-x[0]) / n + x[0] + np.log(2 * np.pi))
        return likelihood + jnp.log(jnp.diagonal(factor)).mean() + jnp.mean(residual**2)

    # One array comes back, since each transfer costs as much as the arithmetic.
    both = jax.jit(lambda x: jnp.append(*jax.value_and_grad(value)(x))).lower(np.zeros(3)).compile()

    def objective(x: Array) -> tuple[float, Array]:
        result = np.array(both(x))
        return result[0], result[1:]

    return objective


def with_scipy(objective: Objective, starts: Array, bounds: Array) -> tuple[float, int]:
    ends = [minimize(objective, x, jac=True, method="L-BFGS-B", bounds=bounds.T) for x in starts]
    return np.nanmin([end.fun for end in ends]), sum(end.nfev for end in ends)


def with_ours(objective: Objective, starts: Array, bounds: Array) -> tuple[float, int]:
    ends = [lbfgsb.minimise(objective, x, bounds) for x in starts]
    return min(end.value for end in ends), sum(end.evaluations for end in ends)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    """The best of a few runs, in wall or processor time, so that neither threads nor other jobs count."""
    times = []
    for _ in range(REPEATS):
        wall, processor = time.perf_counter(), time.process_time()
        result = work()
        times += [time.perf_counter() - wall, time.process_time() - processor]
    return min(times), result


def compare(study: str) -> list[tuple[Any, ...]]:
    results: dict[str, list[tuple[float, float, int]]] = {}
    for seed in range(SETS):
        one = case(study, seed)
        seconds, fit = timed(partial(one.paper_fit, "pmle", seed=seed))
        table, details = fit.details.table(), fit.details
        results.setdefault("pdekern.fit, whole", []).append(
            (seconds, table["objective"].min(), table["evaluations"].sum())
        )
        starts, bounds = details.starts[:, :3].copy(), details.regression.bounds[:, :3].copy()
        for name, make in (("NumPy", numpy_objective), ("JAX", jax_objective)):
            objective = make(study, one.sites, one.readings, filling(study, COLLOCATION[study]))
            for optimiser, search in (("SciPy's", with_scipy), ("our", with_ours)):
                with one_thread():
                    seconds, found = timed(partial(search, objective, starts, bounds))
                results.setdefault(f"{name}, {optimiser} L-BFGS-B", []).append((seconds, *found))
    means = {name: np.mean(rows, axis=0) for name, rows in results.items()}
    ours = next(iter(means.values()))[0]
    return [
        (
            study,
            name,
            f"{1e3 * seconds:.0f}",
            f"{seconds / ours:.1f}",
            f"{count:.0f}",
            1e6 * seconds / count,
            f"{best:.5f}",
        )
        for name, (seconds, best, count) in means.items()
    ]


def main() -> None:
    header = ("Study", "Code", "ms", "Times ours", "Evaluations", "µs each", "Least objective")
    show("A pMLE fit of 100 starts", header, [row for study in ("laplace", "heat") for row in compare(study)])


if __name__ == "__main__":
    main()
