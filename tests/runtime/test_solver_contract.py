"""What inference relies on in every solver, through the interface of solvers/base.py alone."""

from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from references import grid

import pdekern
from pdekern.runtime.inference.survey import guess_of
from pdekern.runtime.numerics.scoring import score
from pdekern.runtime.numerics.threads import one_thread
from pdekern.runtime.problem.correlation import Correlation, tracks_of
from pdekern.runtime.problem.data import Run, Series
from pdekern.runtime.problem.options import Options
from pdekern.runtime.problem.spec import spec_of
from pdekern.runtime.problem.study import Study
from pdekern.runtime.solvers.select import SOLVERS as ALL_SOLVERS
from pdekern.runtime.solvers.select import choose

# The solver of ordinary equations takes none of these models. test_networks.py checks it.
SOLVERS = [name for name in ALL_SOLVERS if name != "ordinary"]
SQUARE = "domain t in [0, 1], x in [0, 1]\nparam D\nparam a\n"
ENDS = "u = 0 at x = 0\nu = 0 at x = 1\n"
HEAT = SQUARE + "u_t = D*u_xx - a*u\nlet q = -D*u_x\n"
BURGERS = SQUARE + "u_t + a*u*u_x = D*u_xx\nu = 2*pi*D/a*sin(pi*x)/(2 + cos(pi*x)) at t = 0\n"
TRUTH, NOISE, STILL = np.array([0.1, 0.6]), 0.01, np.zeros(2)
BETWEEN = np.column_stack(grid(np.linspace(0.15, 0.9, 5), np.linspace(0.13, 0.87, 6)))


def heat(t, x, D, a):
    return sum(np.exp(-(D * (k * np.pi) ** 2 + a) * t) * np.sin(k * np.pi * x) / k for k in (1, 2))


def flux(t, x, D, a):
    return -D * heat(t, x + 1e-30j, D, a).imag / 1e-30


def burgers(t, x, D, a):
    """By the Cole-Hopf transformation."""
    decay = np.exp(-D * np.pi**2 * t)
    return 2 * np.pi * D / a * decay * np.sin(np.pi * x) / (2 + decay * np.cos(np.pi * x))


CASES = {
    "complete": (HEAT + ENDS + "u = sin(pi*x) + sin(2*pi*x)/2 at t = 0", {"u": heat, "q": flux}),
    "free": (HEAT, {"u": heat}),
    "nonlinear": (BURGERS + ENDS, {"u": burgers}),
}
T, X = grid(np.linspace(0.05, 1, 10), np.linspace(0.05, 0.95, 8))
T, X = np.append(T, T[::7]), np.append(X, X[::7])  # some sites are read twice


def model_of(solver, case):
    """For the elements the rod becomes a strip, on which nothing changes with y."""
    text = CASES[case][0]
    if solver != "elements":
        return text
    text = text.replace("x in [0, 1]", "x in [0, 1], y in [0, 0.5]").replace("u_xx", "lap(u)")
    return text + "\nu_y = 0 at y = 0 or y = 0.5"


def widened(solver, points):
    """(n, 2) points or terms, with a column for y if it is needed."""
    extra = np.full(len(points), 0.2 * (points.dtype == float), points.dtype)
    return np.column_stack([points, extra]) if solver == "elements" else points


def table_of(case):
    rng = np.random.default_rng(0)
    return {"t": T, "x": X, "y": 0.2 + 0 * T} | {
        name: rng.normal(f(T, X, *TRUTH), NOISE) for name, f in CASES[case][1].items()
    }


@dataclass(frozen=True)
class Setup:
    """A solver's state at the true parameters, with the field at its best."""

    case: str
    solver: object
    state: object
    noise: np.ndarray

    @property
    def field(self):
        return self.state.problem.terms[:1]

    def marginal(self, state=None):
        state = state or self.state
        return state.linearise().condition(self.noise, state.hyper)

    def settled(self, state, step=STILL):
        """After a step from the truth, and enough in the field alone for Newton's method to converge."""
        for move in (step, *[STILL] * 3):
            state = self.marginal(state).advance(move, 1.0, TRUTH + step)[0]
        return state

    def tuned(self, state):
        """Settled, with the hyperparameters that the evidence chooses. Only then can an sd be trusted."""
        linearisation, count = self.settled(state).linearise(), len(self.noise)

        def at(hyper):
            one = linearisation.condition(self.noise, hyper)

            def derivatives():
                gradient, vectors, _ = one.derivatives(np.eye(3)[:, 2:])
                return gradient[count:], vectors[:, count:].T @ vectors[:, count:] / 2

            cost = one.residual @ one.residual / 2 + one.log_det + one.penalty(STILL)
            return SimpleNamespace(marginal=one, hyper=hyper, objective=cost, derivatives=derivatives)

        best = score(at, at(state.hyper), state.hyperprior, 15 if len(state.hyper) else 0, 0.1)[0]
        return self.settled(best.marginal.advance(STILL, 1.0, TRUTH)[0])

    def exact(self, params=TRUTH):
        functions = CASES[self.case][1]
        return np.concatenate(
            [functions[o.name](*o.points.T[:2], *params) for o in self.state.problem.observed]
        )


@cache
def setup_of(name, case):
    table, points = table_of(case), widened(name, np.column_stack([T, X]))
    run = Run("", tuple(Series(column, points, table[column]) for column in CASES[case][1]))
    problem = Study.of(spec_of(pdekern.compile(model_of(name, case)).module), [run]).first
    solver = choose([problem], TRUTH, Options(solver=name)).solver
    assert solver.name == name and problem.parameters.names == ["D", "a"]
    state = solver.discretise(problem, TRUTH, guess_of(problem, 100), True)
    setup = Setup(case, solver, state, NOISE * np.array([1.0, 1.3])[: len(problem.observed)])
    guess = setup.marginal(setup.tuned(state)).guess(STILL)  # whose lengths suit the equation too
    return replace(setup, state=setup.tuned(solver.discretise(problem, TRUTH, guess, True)))


def each(*cases, solvers=SOLVERS):
    pairs = [(solver, case) for solver in solvers for case in cases or CASES]
    return pytest.mark.parametrize("setup", pairs, ids="-".join, indirect=True)


@pytest.fixture
def setup(request):
    with one_thread():
        yield setup_of(*request.param)


def rms(values):
    return np.sqrt(np.mean(values**2))


def within(tolerance):
    """Goals under which the RMS change at the sites may be this."""
    return lambda change: change[:, None] / (len(change) * rms(change) * tolerance + 1e-300)


def root_of(marginal):
    """Of the parameters' covariance: each column is a step of one sd."""
    return np.linalg.inv(np.linalg.qr(marginal.jacobian, mode="r"))


@each()
def test_the_jacobian_gives_the_slope_and_curvature_of_the_cost(setup):
    marginal = setup.marginal()
    root = root_of(marginal)
    for step in (*root.T, root @ [0.6, 0.8]):
        back, forth = (setup.marginal(setup.settled(setup.state, k * step)).residual for k in (-1, 1))
        here = marginal.residual
        slope = (forth @ forth - back @ back) / 4
        curvature = (forth @ forth + back @ back) / 2 - here @ here
        # The step is one sd, so this moves an estimate by 0.1 sd, or changes its sd by 5%.
        assert slope == pytest.approx(here @ marginal.jacobian @ step, abs=0.1)
        assert curvature == pytest.approx(1.0, abs=0.1)


@each("complete", "nonlinear")
def test_the_jacobian_at_the_sites_is_that_of_the_closed_form(setup):
    """A field that holds its conditions only softly follows the readings, which undoes some of the change."""
    sites, observed = setup.marginal().at_sites(STILL), setup.state.problem.observed
    precision = np.concatenate([one.counts / sd**2 for one, sd in zip(observed, setup.noise, strict=True)])
    assert precision @ np.sum(sites.root**2, axis=1) < 1  # degrees of freedom: conditions leave hardly any
    for column, step in zip(sites.jacobian.T, 1e-6 * np.eye(2), strict=True):
        expected = (setup.exact(TRUTH + step) - setup.exact(TRUTH - step)) / 2e-6
        expected -= sites.root @ (sites.root.T @ (precision * expected))
        assert rms(column - expected) < 0.02 * rms(expected)  # which is the error of an sd


@each()
@pytest.mark.parametrize("correlated", [False, True], ids=["white", "correlated"])
def test_derivatives_by_the_noise_and_the_hyperparameters(setup, correlated):
    state, count = setup.state, len(setup.noise)
    if correlated:
        series = [
            replace(one, correlation=Correlation(tracks_of(one.points, 0), 0.6, 0.2))
            for one in state.problem.observed
        ]
        state = state.with_problem(state.problem.with_series(series), TRUTH)
    linearisation, logs = state.linearise(), np.append(np.log(setup.noise), state.hyper)
    marginal = linearisation.condition(setup.noise, state.hyper)
    root = root_of(marginal)
    step = root @ [1.0, -2.0]

    def cost(logs):
        """Its mean over the normal distribution of the step."""
        other = linearisation.condition(np.exp(logs[:count]), logs[count:])
        squares = np.sum((other.residual + other.jacobian @ step) ** 2) + np.sum((other.jacobian @ root) ** 2)
        return squares / 2 + other.log_det + other.penalty(step)

    directions = np.block([[step[:, None], root], [np.eye(1, 3)]])
    gradient, vectors, squares = marginal.derivatives(directions)
    # Long steps, of fourth order: a dense factor leaves a rounding error of some 1e-4 in the cost.
    expected = [
        np.dot([1, -8, 8, -1], [cost(logs + k * h) for k in (-2, -1, 1, 2)]) / (12 * 0.02)
        for h in 0.02 * np.eye(len(logs))
    ]
    np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=0.02)
    assert vectors.shape[1] == len(logs) and len(vectors) >= len(marginal.residual)
    residuals = state.problem.by_series(marginal.at_sites(step).residuals)
    for one, errors, sd, found in zip(state.problem.observed, residuals, setup.noise, squares, strict=True):
        t, x = one.points.T[:2]
        between = np.exp(-np.abs(t - t[:, None]) / 0.2) * (x == x[:, None])
        matrix = np.eye(len(t)) + correlated * 0.6 * (between - np.eye(len(t)))
        scaled = errors * np.sqrt(one.counts) / sd
        assert found == pytest.approx(scaled @ np.linalg.solve(matrix, scaled), rel=1e-5)


@each()
def test_the_field_is_the_closed_form_within_its_sd(setup):
    marginal, exact = setup.marginal(), CASES[setup.case][1]["u"]
    field, (t, x) = marginal.field(STILL, marginal.error(STILL, within(NOISE))), BETWEEN.T
    for orders in ((0, 0), (1, 0), (0, 1)):
        term, (dt, dx) = np.array([[0, *orders]]), 1e-30j * np.array(orders)
        truth = exact(t + dt, x + dx, *TRUTH).imag / 1e-30 if any(orders) else exact(t, x, *TRUTH)
        term, points = widened(setup.solver.name, term), widened(setup.solver.name, BETWEEN)
        errors = field.values(term, points)[0] - truth
        sd = np.sqrt(field.variance(term, np.ones((1, len(t))), points)[0])
        # A mesh's share of the sd is one estimate of its error, which passes through zero in other places.
        assert np.all(np.abs(errors) < 4.5 * np.maximum(sd, rms(sd)))
        assert rms(sd) < (0.05 * np.ptp(truth) if any(orders) else NOISE)


@each()
def test_the_field_agrees_with_the_fit_at_the_sites(setup):
    marginal, first = setup.marginal(), setup.state.problem.observed[0]
    step, count = root_of(marginal) @ [1.0, -2.0], len(first.points)
    sites, error = marginal.at_sites(step), marginal.error(step, within(NOISE))
    field = marginal.field(step, error)
    for mean in (field, marginal.guess(step).mean):
        fitted = mean.values(setup.field, first.points)[0]
        np.testing.assert_allclose(fitted, first.values - sites.residuals[:count], atol=1e-4 * NOISE)
    variance, jacobian = field.variance(setup.field, np.ones((1, count)), first.points)
    np.testing.assert_allclose(jacobian.T, sites.jacobian[:count], atol=1e-4 * np.abs(jacobian).max())
    added = variance - np.sum(sites.root[:count] ** 2, axis=1)  # by the discretisation
    most = 0.0 if error.changes is None else np.sum(error.changes**2)
    assert added.min() > -1e-4 * NOISE**2 and added.sum() < most + count * 1e-4 * NOISE**2


@each()
def test_the_error_estimate_tracks_the_true_error_and_refinement_lowers_both(setup):
    """On exact readings, the residuals are the discretisation's error and the pull of any prior."""
    problem, solver = setup.state.problem, setup.solver
    series = zip(problem.observed, problem.by_series(setup.exact()), strict=True)
    problem = problem.with_series([replace(one, values=values, scatter=0.0) for one, values in series])
    solver = replace(solver, density=0.15) if solver.name == "kernel" else solver  # so that it starts coarse
    coarse = setup.marginal(
        setup.tuned(solver.discretise(problem, TRUTH, setup.marginal().guess(STILL), True))
    )
    true, first = coarse.at_sites(STILL).residuals, coarse.error(STILL, within(NOISE))
    if first.changes is None:  # the equations' residual, in units of the noise, bounds the error
        assert rms(true) < first.size * NOISE < 30 * rms(true)
        goals, rounds = within(NOISE), 3  # each has only 1.4 times the points
    else:
        change = first.changes.sum(axis=1)
        # Halving the splines leaves 1/16 of an error of fourth order. Finite elements gain one order.
        if setup.case != "free":
            assert rms(change - true) < rms(true) / (4 if solver.name == "elements" else 8)
        goals, rounds = within(rms(change) / 10), 1
        first = coarse.error(STILL, goals)
        assert 10 * (1 - 1e-6) < first.size < 20  # two coordinates, whose errors may not cancel
    error = first
    for _ in range(rounds):
        fine = setup.marginal(setup.tuned(error.refined()))
        error = fine.error(STILL, goals)
    left = rms(fine.at_sites(STILL).residuals)
    assert error.size < first.size and error.fault is None
    assert left < rms(true) / 2 or setup.case == "free"
    if first.changes is None:
        assert left < error.size * NOISE < 30 * left
    else:
        assert error.size < first.size / 4


@each()
def test_use_changes_no_state_and_no_argument(setup):
    def use(marginal):
        step, unknowns, directions = (frozen(a) for a in (0.03 * TRUTH, 1.03 * TRUTH, np.eye(3)[:, ::-1]))
        sites, error = marginal.at_sites(step), marginal.error(step, within(1e-6))
        field, (moved, merit) = marginal.field(step, error), marginal.advance(step, 0.5, unknowns)
        found = [marginal.residual, marginal.jacobian, marginal.log_det, marginal.merit, merit, error.size]
        found += [*marginal.derivatives(directions), sites.residuals, sites.jacobian, sites.root]
        points = widened(setup.solver.name, BETWEEN)
        found += [
            field.values(setup.field, points),
            *field.variance(setup.field, np.ones((1, len(points))), points),
        ]
        found += [marginal.guess(step).hyper, marginal.penalty(step), state.hyper]
        others = moved, error.refined(), marginal.adapted() or moved, state.with_problem(fewer, unknowns)
        return [np.copy(one) for one in found + [setup.marginal(other).residual for other in others]]

    def frozen(array):
        array = array.copy()
        array.flags.writeable = False
        return array

    state = setup.state
    fewer = state.problem.with_series(
        [
            replace(o, points=o.points[::2], values=o.values[::2], counts=o.counts[::2])
            for o in state.problem.observed
        ]
    )
    linearisation, noise, hyper = state.linearise(), frozen(setup.noise), frozen(state.hyper)
    marginal = linearisation.condition(noise, hyper)
    before = use(marginal)
    linearisation.condition(2 * noise, hyper + 0.1)
    for again in (marginal, linearisation.condition(noise, hyper), setup.marginal()):
        for old, new in zip(before, use(again), strict=True):
            np.testing.assert_allclose(new, old, rtol=1e-12, atol=0)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_fit_covers_the_truth_and_predicts_the_same_after_saving(solver, case, tmp_path):
    functions, points = CASES[case][1], dict(zip("txy", widened(solver, BETWEEN).T, strict=False))
    table = {name: column for name, column in table_of(case).items() if name != "y" or name in points}
    fit = pdekern.fit(model_of(solver, case), table, solver=solver)
    assert fit.solver == solver
    for name, value in zip("Da", TRUTH, strict=True):
        assert abs(fit.params[name] - value) < 4 * fit.sd[name] < value
    fit.save(tmp_path / "fit.npz")
    loaded = pdekern.load(tmp_path / "fit.npz")
    for name in (*functions, "u_x", "u_t"):
        before, after = fit.predict(points, of=name), loaded.predict(points, of=name)
        np.testing.assert_allclose(after.mean, before.mean, atol=1e-6 * before.sd.min())
        np.testing.assert_allclose(after.sd, before.sd, rtol=1e-4)
        if name in functions:
            assert np.all(np.abs(after.mean - functions[name](*BETWEEN.T, *TRUTH)) < 4.5 * after.sd)


@each(solvers=["spline", "elements"])
def test_the_adjoint_solve_is_the_transpose_of_the_tangent_solve(setup):
    system, rng = setup.state.linearise().tangent, np.random.default_rng(0)
    left, right = rng.normal(size=(2, *system.shape, 7))
    tangent, adjoint = system.solve(right.copy(), False), system.solve(left.copy(), True)
    products = np.einsum("nsa,nsb->ab", left, tangent), np.einsum("nsa,nsb->ab", adjoint, right)
    # The elements iterate on a step whose stages differ.
    error = 1e-6 if (setup.solver.name, setup.case) == ("elements", "nonlinear") else 1e-10
    np.testing.assert_allclose(*products, rtol=0, atol=error * np.abs(products).max())
    assert not np.allclose(system.solve(left.copy(), False), adjoint), (
        "a symmetric system would prove nothing"
    )
