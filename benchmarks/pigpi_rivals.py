"""The other methods in the PIGPI slides' tables, in NumPy and SciPy alone. Each takes a table on a full grid.

They follow the outline of each method, not its authors' code. The two spline methods are written for
u_t = D u_ss + S u_s + A u, and the sparse regression reports a and nu of u_t + a u u_s = nu u_ss.
Each returns estimates, and their standard deviations if it has any.
"""

import numpy as np
from scipy.interpolate import BSpline
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular
from scipy.optimize import least_squares


class Splines:
    """Tensor quartic B-splines, with the equation's terms at the data's own sites."""

    def __init__(self, table, counts=(11, 23), degree=4):
        axes = []
        for name, count in zip("ts", counts, strict=True):
            sites = np.unique(table[name])
            inner = np.linspace(sites[0], sites[-1], count - degree + 1)
            axes.append((BSpline(np.pad(inner, degree, "edge"), np.eye(count), degree), sites))
        (in_t, t), (in_s, s) = axes
        self.values = np.kron(in_t(t), in_s(s))
        self.terms = np.array([np.kron(in_t(t, i), in_s(s, j)) for i, j in ((1, 0), (0, 2), (0, 1), (0, 0))])
        self.gram = self.values.T @ self.values
        self.products = np.array([[a.T @ b for b in self.terms] for a in self.terms])
        second = [np.diff(np.eye(count), 2, axis=0) for count in counts]
        self.roughness = np.kron(second[0].T @ second[0], np.eye(counts[1])) + np.kron(
            np.eye(counts[0]), second[1].T @ second[1]
        )

    def penalty(self, params):
        """The sum of the equation's squared residuals, as a quadratic form."""
        weights = np.r_[1.0, -params]
        return np.tensordot(np.outer(weights, weights), self.products)

    def first_guess(self, readings):
        terms = self.terms @ np.linalg.solve(self.gram + 0.01 * self.roughness, self.values.T @ readings)
        return np.linalg.lstsq(terms[1:].T, terms[0])[0]


def parameter_cascading(splines, readings):
    """Splines penalised by the equation, inside least squares on the parameters. GCV picks the weight."""
    moments, params, fits = splines.values.T @ readings, splines.first_guess(readings), []

    def errors(params, weight):
        return (
            splines.values @ cho_solve(cho_factor(splines.gram + weight * splines.penalty(params)), moments)
            - readings
        )

    for weight in 10.0 ** np.arange(5):
        found = least_squares(errors, params, args=(weight,), x_scale=np.abs(params), ftol=1e-6)
        params = found.x
        freedom = len(readings) - np.trace(
            np.linalg.solve(splines.gram + weight * splines.penalty(params), splines.gram)
        )
        variance = 2 * found.cost / freedom
        fits.append(
            (
                variance / freedom,
                params,
                np.sqrt(variance * np.linalg.inv(found.jac.T @ found.jac).diagonal()),
            )
        )
    return min(fits, key=lambda fit: fit[0])[1:]


def bayesian_splines(splines, readings, sweeps=600):
    """Gibbs sampling, with a prior that penalises the equation's residual and the roughness."""
    rng, size = np.random.default_rng(0), len(splines.gram)
    moments, params, draws = splines.values.T @ readings, splines.first_guess(readings), []
    of_noise, of_equation, of_roughness = np.array([100.0, 100.0, 1.0]) / readings.var()  # precisions
    for _ in range(sweeps):
        upper = cholesky(
            of_noise * splines.gram
            + of_equation * splines.penalty(params)
            + of_roughness * splines.roughness,
            check_finite=False,
        )
        white = solve_triangular(
            upper, of_noise * moments, trans="T", check_finite=False
        ) + rng.standard_normal(size)
        weights = solve_triangular(upper, white, check_finite=False)
        terms = splines.terms @ weights
        covariance = np.linalg.inv(terms[1:] @ terms[1:].T)
        params = rng.multivariate_normal(covariance @ terms[1:] @ terms[0], covariance / of_equation)
        squares = (
            np.sum((terms[3] - readings) ** 2),
            np.sum((terms[0] - params @ terms[1:]) ** 2),
            weights @ splines.roughness @ weights,
        )
        of_noise, of_equation, of_roughness = rng.gamma(0.01 + np.array([len(readings), size, size]) / 2) / (
            1e-8 + np.array(squares) / 2
        )
        draws.append(params)
    return np.mean(draws[sweeps // 3 :], axis=0), np.std(draws[sweeps // 3 :], axis=0)


def sparse_differences(table, threshold=0.1):
    """Sequentially thresholded least squares of u_t on a library of central differences."""
    t, s = np.unique(table["t"]), np.unique(table["s"])
    grid = table["u"].reshape(len(t), len(s))
    u, dt, ds = grid[1:-1, 1:-1], t[1] - t[0], s[1] - s[0]
    u_t = ((grid[2:] - grid[:-2])[:, 1:-1] / (2 * dt)).ravel()
    u_s, u_ss = (grid[:, 2:] - grid[:, :-2])[1:-1] / (2 * ds), np.diff(grid, 2)[1:-1] / ds**2
    library = np.column_stack([term.ravel() for term in (-u * u_s, u_ss, u**0, u, u_s, u**2, u * u_ss)])
    active = np.ones(library.shape[1], bool)
    while True:
        weights = np.zeros(len(active))
        weights[active] = np.linalg.lstsq(library[:, active], u_t)[0]
        shares = np.where(
            active, np.abs(weights) * np.linalg.norm(library, axis=0) / np.linalg.norm(u_t), np.inf
        )
        if shares.min() >= threshold:
            return weights[:2], None
        active[np.argmin(shares)] = False
