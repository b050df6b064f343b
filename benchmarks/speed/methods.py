"""The other methods, against what a user would assemble from scikit-learn, SciPy and NumPyro."""

from functools import partial

import numpy as np
import references
from contest import Contest
from fits import bare, ours, plain_process

STARTS = 20
# An equation with no unknown, and a solution of it on the unit square.
FIELDS = {
    "Laplace": ("u_xx + u_yy = 0", references.laplace),
    "Yukawa": ("u_xx + u_yy = 5*u", lambda x, y: np.exp(x - 2 * y) + np.exp(3 * x - 3) * np.cos(2 * y)),
}
TRAIN, TEST = np.split(np.random.default_rng(0).random((525, 2)), [25])


def table_of(name):
    return {"x": TRAIN[:, 0], "y": TRAIN[:, 1], "u": FIELDS[name][1](*TRAIN.T)}


def regression(name, method, **settings):
    import pdekern

    points = {"x": TEST[:, 0], "y": TEST[:, 1]}
    return lambda: pdekern.fit(FIELDS[name][0], table_of(name), method, **settings).predict(points).mean


def likelihood_in_sklearn(name):
    import warnings

    warnings.simplefilter("ignore")  # that the noise of exact readings is at its bound
    return lambda: plain_process(table_of(name), n_restarts_optimizer=STARTS - 1).predict(TEST, True)[0]


def jax_process(name):
    """The likelihood, the prediction and PV, by the logarithms of the variance and the lengths."""
    from kernels import jax_numpy

    jnp, y = jax_numpy(), table_of(name)["u"]
    from jax.scipy.linalg import cho_solve, solve_triangular

    def kernel(points, logs):
        squares = ((points[:, None] - TRAIN) * jnp.exp(-logs[1:])) ** 2
        return jnp.exp(logs[0] - squares.sum(axis=2) / 2), squares

    def solved(logs):
        factor = jnp.linalg.cholesky(kernel(TRAIN, logs)[0] + 1e-10 * jnp.exp(logs[0]) * np.eye(len(y)))
        alpha = cho_solve((factor, True), y)
        return alpha, y @ alpha / 2 + jnp.log(factor.diagonal()).sum(), factor

    def violation(logs, alpha):
        values, squares = kernel(TEST[:200], logs)
        operator = (squares - 1) @ jnp.exp(-2 * logs[1:]) - 5 * (name == "Yukawa")
        return jnp.mean(((operator * values) @ alpha) ** 2)

    def predicted(logs):
        cross, (alpha, _, factor) = kernel(TEST, logs)[0], solved(logs)
        white = solve_triangular(factor, cross.T, lower=True)
        return jnp.stack([cross @ alpha, jnp.exp(logs[0]) - (white**2).sum(axis=0)])

    return solved, predicted, violation


def penalty_in_jax(name):
    import jax
    from scipy.optimize import minimize

    solved, mean, violation = jax_process(name)

    def objective(logs):
        alpha, surprise, _ = solved(logs)
        return surprise / len(TRAIN) + violation(logs, alpha)

    both, mean = jax.jit(lambda x: jax.numpy.append(*jax.value_and_grad(objective)(x))), jax.jit(mean)

    def value_and_gradient(logs):
        result = np.array(both(logs))
        return result[0], result[1:]

    def work():
        starts = np.random.default_rng(0).uniform(-2, 1, (STARTS, 3))
        ends = [
            minimize(value_and_gradient, x, jac=True, method="L-BFGS-B", bounds=[(-8, 8)] * 3) for x in starts
        ]
        return np.asarray(mean(ends[np.nanargmin([end.fun for end in ends])].x))[0]

    return work


def chain_in_jax(name):
    """The same 1000 Metropolis steps and priors, in one compiled loop."""
    import jax

    solved, mean, _ = jax_process(name)

    def log_density(logs):
        scales = logs * np.array([1, -2, -2])
        return (7.5 * scales - jax.numpy.exp(scales)).sum() - solved(logs)[1]

    def step(state, noise):
        logs = state[0] + 0.1 * noise[0]
        density = log_density(logs)
        state = jax.tree.map(partial(jax.numpy.where, density - state[1] > noise[1]), (logs, density), state)
        return state, state[0]

    @jax.jit
    def chain(noise):
        draws = jax.lax.scan(step, (np.zeros(3), log_density(np.zeros(3))), noise)[1]
        return jax.vmap(mean)(draws[100::9]).mean(axis=0)

    rng = np.random.default_rng(0)
    return lambda: np.asarray(chain((rng.normal(size=(1000, 3)), -rng.exponential(size=1000))))[0]


def two_stages_in_sklearn(problem, columns):
    def work():
        process, sites = plain_process(problem.table), np.column_stack(list(problem.points.values()))
        h = 1e-3 * np.ptp(sites, axis=0)
        u, later, earlier, right, left = (
            process.predict(sites + h * shift) for shift in ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1))
        )
        terms = columns(u, (right - left) / (2 * h[1]), (right - 2 * u + left) / h[1] ** 2)
        return np.linalg.lstsq(np.transpose(terms), (later - earlier) / (2 * h[0]))[0]

    return work


def burgers_terms(u, slope, curve):
    return -u * slope, curve


def uptake_terms(u, slope, curve):
    return curve, -u / (0.5 + u)


def methods(problems, folder):
    rivals = {
        "mle": ("scikit-learn", likelihood_in_sklearn, {"starts": STARTS}),
        "pmle": ("JAX, L-BFGS-B", penalty_in_jax, {"starts": STARTS, "noise": 0}),
        "mcmc": ("JAX, `scan`", chain_in_jax, {"noise": 0}),
    }
    for method, (label, rival, settings) in rivals.items():
        for name, (_, truth) in FIELDS.items():
            exact = truth(*TEST.T)
            contenders = {
                f"`{method}`": partial(regression, name, method, **settings),
                label: partial(rival, name),
            }
            yield Contest(name, contenders, lambda mean, u=exact: np.sqrt(np.mean((mean - u) ** 2)) / u.std())
    for name, columns in (("Burgers", burgers_terms), ("uptake", uptake_terms)):
        problem = problems[name]
        fit, truth = partial(ours, bare(problem), problem.table, problem.truth), list(problem.truth.values())
        contenders = {f"`{method}`": partial(fit, method=method) for method in ("auto", "pigpi", "two-stage")}
        contenders["scikit-learn, differences"] = partial(two_stages_in_sklearn, problem, columns)
        yield Contest(
            f"{name}, no conditions", contenders, lambda p, t=truth: np.abs(np.divide(p, t) - 1).max()
        )
