"""`mle`, `pmle` and `mcmc`, against the paper's formulas written out by hand."""

import numpy as np
import pytest
import references
from scipy import stats
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

import pdekern
from pdekern import designs
from pdekern.runtime.gp.fields import Mixture
from pdekern.runtime.methods.pmle.penalty import Violation

LAPLACE = "u_xx + u_yy = 0"
PENDULUM = "domain t in [0, inf); field u, v; u_t = v; v_t = -sin(u); u = 2 at t = 0"
PAPER = {"standardise": False, "noise": 0}
SITES, TEST = references.ten_of_200(0)
POINTS = stats.qmc.Halton(2, rng=1).random(100)


def table(sites, values=None):
    return {
        "x": sites[:, 0],
        "y": sites[:, 1],
        "u": references.laplace(*sites.T) if values is None else values,
    }


def at(fit, points):
    return fit.predict({"x": points[:, 0], "y": points[:, 1]})


def log_error(fit, points):
    truth = references.laplace(*points.T)
    return np.log(np.sqrt(np.mean((at(fit, points).mean - truth) ** 2)) / truth.std())


def by_hand(sites, y, variance, lengths, noise=0.0, points=POINTS):
    """The paper's equations 1, 10 and 12: -log p / N, the mean's Laplacian, the mean, the variance."""

    def kernel(a):
        return variance * np.exp(-0.5 * np.sum(((a[:, None] - sites) / lengths) ** 2, axis=2))

    among = kernel(sites) + (noise**2 + 1e-10 * variance) * np.eye(len(y))
    alpha, cross = np.linalg.solve(among, y), kernel(points)
    bend = np.sum((((points[:, None] - sites) / lengths) ** 2 - 1) / lengths**2, axis=2)
    likelihood = (y @ alpha + np.linalg.slogdet(2 * np.pi * among)[1]) / (2 * len(y))
    doubt = variance - np.sum(cross.T * np.linalg.solve(among, cross.T), axis=0)
    return likelihood, bend * cross @ alpha, cross @ alpha, doubt


def best_row(fit):
    row = {name: column[fit.details.best] for name, column in fit.details.table().items()}
    return row, np.log([row["u.variance"], row["u.length.x"], row["u.length.y"]])


@pytest.mark.parametrize("weight", [0, 1, 0.03])
def test_the_fit_is_the_minimum_of_the_papers_objective(weight):
    data, settings = table(SITES), {"method": "pmle", "weight": weight} if weight else {"method": "mle"}
    fit = pdekern.fit(LAPLACE, data, collocation=POINTS, **settings, **PAPER)
    row, x = best_row(fit)

    def objective(x):
        likelihood, residual, *_ = by_hand(SITES, data["u"], np.exp(x[0]), np.exp(x[1:]))
        return likelihood + weight * np.mean(residual**2)

    assert row["objective"] == pytest.approx(objective(x), abs=1e-6)
    assert row["objective"] == pytest.approx(row["likelihood"] + weight * row["violation"], abs=1e-6)
    assert minimize(objective, np.zeros(3), method="Nelder-Mead").fun > row["objective"] - 1e-5
    *_, mean, variance = by_hand(SITES, data["u"], np.exp(x[0]), np.exp(x[1:]))
    assert at(fit, POINTS).mean == pytest.approx(mean, abs=1e-6)
    assert at(fit, POINTS).sd ** 2 == pytest.approx(variance, abs=1e-8)
    assert fit.details.predict(fit.details.best, POINTS).mean == pytest.approx(mean, abs=1e-6)


def test_laplace_meets_the_papers_figures():
    errors = []
    for seed in range(10):
        sites, test = references.ten_of_200(seed)
        common = {"collocation": POINTS, "starts": 12, **PAPER}
        plain = pdekern.fit(LAPLACE, table(sites), "mle", **common)
        penalised = pdekern.fit(LAPLACE, table(sites), "pmle", weight=1, **common)
        errors.append([log_error(plain, test), log_error(penalised, test)])
        assert not penalised.warnings
    assert np.all(np.mean(errors, axis=0) < np.array([-2.23, -4.15]) + 0.4)


def test_every_start_is_kept_and_comes_from_its_distribution():
    starts = pdekern.fit(LAPLACE, table(SITES), "mle", starts=800, **PAPER).details.table()
    laws = {
        "uniform": stats.uniform(),
        "log-uniform": stats.loguniform(np.exp(-5), np.exp(5)),
        "inverse-chi2": stats.invgamma(1, scale=0.5),
        "gamma": stats.gamma(7.5),
    }
    for name, law in laws.items():
        chosen = starts["distribution"] == name
        assert chosen.sum() == 200
        for drawn in (starts["start.u.variance"], starts["start.u.length.x"] ** -2):
            assert stats.kstest(drawn[chosen], law.cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("mle", {}),
        ("pmle", {}),
        ("pmle", {"weight": "cv", "starts": 8}),
        ("pmle", {"penalty": "huber", "adapt": 1, "starts": 4}),
        ("mcmc", {"draws": 300}),
    ],
)
def test_units_and_offsets_do_not_matter(method, settings):
    plain = at(pdekern.fit(LAPLACE, table(SITES), method, **settings), TEST)
    moved = table(1e3 * SITES + 5e4, 1e-6 * table(SITES)["u"] + 3e-4)
    other = at(pdekern.fit(LAPLACE, moved, method, **settings), 1e3 * TEST + 5e4)
    assert np.all(np.abs(1e6 * (other.mean - 3e-4) - plain.mean) < 0.02 * plain.sd)
    assert 1e6 * other.sd == pytest.approx(plain.sd, rel=0.02)


def test_noise_is_found_from_repeats_and_kept_within_its_bounds():
    sites = np.repeat(POINTS[:25], 4, axis=0)
    data = references.noisy(table(sites), 0.05, seed=0)
    fit = pdekern.fit(LAPLACE, data, "pmle", starts=8)
    assert fit.noise["u"] == pytest.approx(0.05, rel=4 / np.sqrt(2 * 75))
    row, x = best_row(fit)
    centred = data["u"] - data["u"].mean()
    unpooled = by_hand(sites, centred, np.exp(x[0]), np.exp(x[1:]), row["u.noise"])[0]
    assert row["likelihood"] == pytest.approx(unpooled, abs=1e-4)
    for noise, expected in [((0.001, 0.02), 0.02), ((0.2, 1), 0.2), ({"u": 0.07}, 0.07)]:
        assert pdekern.fit(LAPLACE, data, "mle", starts=4, noise=noise).noise["u"] == pytest.approx(expected)
    with pytest.raises(pdekern.DataError, match="repeats"):
        pdekern.fit(LAPLACE, data, "mle", noise=0)


def test_the_chain_matches_quadrature():
    sites, y = SITES[:6], table(SITES[:6])["u"]
    fit = pdekern.fit(LAPLACE, table(sites), "mcmc", draws=10_000, **PAPER)
    wider = np.geomspace(0.3, 30, 16)
    grid = np.transpose(references.grid(wider, wider, wider))
    rows = [by_hand(sites, y, v, np.array(w) ** -0.5, points=TEST[:3]) for v, *w in grid]
    weights = np.exp([-6 * row[0] for row in rows]) * np.prod(grid * stats.gamma(7.5).pdf(grid), axis=1)
    weights /= weights.sum()
    logs = np.log(grid)
    centre = weights @ logs
    spread = np.sqrt(weights @ (logs - centre) ** 2)
    draws = fit.details.regression.columns(fit.details.draws)
    drawn = np.log([draws["u.variance"], draws["u.length.x"] ** -2, draws["u.length.y"] ** -2])
    # A random walk in three dimensions gives about one independent draw in ten.
    assert np.all(np.abs(drawn.mean(axis=1) - centre) < 4 * spread / np.sqrt(900))
    assert drawn.std(axis=1) == pytest.approx(spread, rel=4 / np.sqrt(2 * 900))
    means, variances = (np.array([row[k] for row in rows]) for k in (2, 3))
    sd = np.sqrt(weights @ (variances + (means - weights @ means) ** 2))
    # Predictions average 100 draws, whose variances scatter by about half their size.
    assert at(fit, TEST[:3]).sd == pytest.approx(sd, rel=0.12)
    assert np.all(np.abs(at(fit, TEST[:3]).mean - weights @ means) < 0.1 * sd)


def test_cross_validation_trusts_a_right_equation_more_than_a_wrong_one():
    sites = POINTS[:14]
    right = pdekern.fit(LAPLACE, table(sites), "pmle", weight="cv", starts=8).details
    bowl = np.sin(3 * sites[:, 0]) * np.sin(3 * sites[:, 1])
    wrong = pdekern.fit(LAPLACE, table(sites, bowl), "pmle", weight="cv", starts=8).details
    ranks = [sorted(one.validation).index(one.weights[0]) for one in (right, wrong)]
    assert right.weights[0] == min(right.validation, key=right.validation.get)
    assert ranks[0] >= 3 > ranks[1]


def test_a_wrong_equation_is_a_misfit():
    fit = pdekern.fit(LAPLACE, table(POINTS[:40], np.sum(POINTS[:40] ** 2, axis=1)), "mle", starts=4)
    assert [warning.code for warning in fit.warnings] == ["misfit"]


def test_adaptive_points_go_where_the_violation_is_large():
    common = {"weight": 1, "collocation": POINTS, "starts": 8, **PAPER}
    _, x = best_row(pdekern.fit(LAPLACE, table(SITES), "pmle", **common))
    points = pdekern.fit(LAPLACE, table(SITES), "pmle", adapt=1, **common).details.collocation
    assert len(points) == 125
    sizes = np.abs(by_hand(SITES, table(SITES)["u"], np.exp(x[0]), np.exp(x[1:]), points=points)[1])
    assert sizes[100:].min() > np.quantile(sizes[:100], 0.7)


@pytest.mark.parametrize("loss", ["huber", "cauchy"])
def test_a_robust_penalty_is_the_square_for_small_residuals_and_less_for_large(loss):
    details = pdekern.fit(LAPLACE, table(SITES), "mle", starts=4, **PAPER).details
    regression, x = details.regression, details.ends[details.best].point
    square = np.mean(by_hand(SITES, table(SITES)["u"], np.exp(x[0]), np.exp(x[1:3]))[1] ** 2)
    small, large = (
        regression.objective(x, Violation(regression, POINTS, np.ones(1), np.array([size]), loss))[0]
        - regression.likelihood(x)
        for size in (1e5, 1.0)
    )
    assert small == pytest.approx(square, rel=1e-4)
    assert large < 0.1 * square


def test_the_next_point_is_where_the_fit_is_least_sure():
    fit = pdekern.fit(LAPLACE, table(SITES), "pmle", starts=8)
    asked = designs.next_points(fit, 3, TEST)
    chosen = np.column_stack([asked["x"], asked["y"]])
    assert chosen[0] == pytest.approx(TEST[np.argmax(at(fit, TEST).sd)])
    assert min(np.linalg.norm(a - b) for a, b in zip(chosen, np.roll(chosen, 1, axis=0), strict=True)) > 0.2
    assert len(designs.next_points(fit)["x"]) == 1


@pytest.fixture(scope="module")
def swing():
    return solve_ivp(lambda t, y: [y[1], -np.sin(y[0])], (0, 9), [2, 0], dense_output=True, rtol=1e-10).sol


def swing_table(swing):
    t = np.linspace(0.8, 8, 9)
    return {"t": t, "u": swing(t)[0], "v": swing(t)[1]}


def test_a_nonlinear_system_with_a_condition_on_an_endless_domain(swing):
    fit, t = pdekern.fit(PENDULUM, swing_table(swing), "pmle", starts=4), np.linspace(0, 8, 50)
    for truth, name in zip(swing(t), "uv", strict=True):
        assert np.abs(fit.predict({"t": t}, of=name).mean - truth).max() < 0.1
    assert fit.predict({"t": 0.0}, of="u").mean == pytest.approx(2, abs=1e-4)

    def mean(name):
        return fit.predict({"t": fit.details.collocation[:, 0]}, of=name).mean

    violation = np.mean((mean("u_t") - mean("v")) ** 2 + (mean("v_t") + np.sin(mean("u"))) ** 2)
    assert fit.details.table()["violation"][fit.details.best] == pytest.approx(violation)


@pytest.mark.parametrize("loss", ["square", "huber", "cauchy"])
def test_the_gradient_matches_differences(swing, loss):
    data = {
        name: np.r_[column, column[:3] + 0.01 * (name != "t")] for name, column in swing_table(swing).items()
    }
    details = pdekern.fit(PENDULUM, data, "mle", starts=1).details
    regression, x = details.regression, np.log([1.5, 1.1, 0.7, 0.9, 0.01, 0.02])
    penalty = Violation(regression, details.collocation, np.array([3.0, 7.0]), np.array([1.0, 2.0]), loss)
    steps = 1e-5 * np.eye(len(x))
    changes = [
        regression.objective(x + h, penalty)[0] - regression.objective(x - h, penalty)[0] for h in steps
    ]
    assert regression.objective(x, penalty)[1] == pytest.approx(np.array(changes) / 2e-5, abs=1e-7)


def test_the_generated_violation_serves_a_system(swing):
    fit = pdekern.fit(PENDULUM, swing_table(swing), "pmle", weight=2, starts=4, **PAPER)
    starts = fit.details.table()
    assert starts["objective"] == pytest.approx(starts["likelihood"] + 2 * starts["violation"], abs=1e-6)


@pytest.mark.parametrize(
    ("model", "named"),
    [
        ("u_xx + k*u_yy = 0", "cannot estimate k"),
        (LAPLACE + "; u_x = 0 at x = 0", "'u_x = 0 at x = 0'"),
        ("domain x in [0, inf), y; u_xx + u_yy = 0; u = 0 at x = inf", "'u = 0 at x = inf'"),
        ("domain x in [0, 1], y; periodic x; u_xx + u_yy = 0", "'periodic'"),
        ("field u, v; u_x = v_y; u_y = -v_x", "no column 'v'"),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(model, named):
    for method in ("mle", "pmle", "mcmc"):
        with pytest.raises(pdekern.DataError, match=named):
            pdekern.fit(model, table(SITES), method)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        *(("pmle", {"weight": bad}) for bad in (-1, np.nan, "auto", [1, 2], np.ones(2))),
        *(("mle", {"noise": bad}) for bad in (-1, (2, 1), (1, 2, 3), "small", {"w": 1})),
        *(("mle", {"starts": bad}) for bad in (0, 2.5, True)),
        *(("mle", {"distributions": bad}) for bad in ("normal", [], 3)),
        ("mle", {"noise_start": 0}),
        ("mle", {"standardise": "no"}),
        ("pmle", {"penalty": "l1"}),
        ("pmle", {"adapt": -1}),
        ("mcmc", {"burn": 1000}),
    ],
)
def test_a_bad_setting_is_named(method, settings):
    with pytest.raises(pdekern.DataError, match=f"'{next(iter(settings))}'"):
        pdekern.fit(LAPLACE, table(SITES), method, **settings)


@pytest.mark.parametrize("method", ["mle", "pmle", "mcmc"])
@pytest.mark.parametrize("values", [0.0, 7.0])
def test_constant_readings_give_that_constant(method, values):
    fit = pdekern.fit(LAPLACE, table(SITES, np.full(10, values)), method, starts=4)
    assert at(fit, TEST).mean == pytest.approx(values, abs=1e-9)


@pytest.mark.parametrize("times", [12, 40])
def test_the_draws_together_predict_as_their_fields_do_one_by_one(times):
    t = np.linspace(0, 6, times)
    data = {"t": t, "u": np.cos(t) + 0.02 * np.sin(37 * t), "v": 2 - np.sin(t) + 0.02 * np.cos(23 * t)}
    chain = pdekern.fit("u_t = v - 2; v_t = -u", data, "mcmc", draws=200).details
    regression, draws, points = chain.regression, chain.draws[::20], np.linspace(-1, 7, 600)[:, None]
    together, apart = regression.ensemble(draws), Mixture([regression.field(x) for x in draws])
    terms = regression.problem.terms
    weights = np.random.default_rng(0).normal(size=(len(terms), len(points)))
    assert together.values(terms, points) == pytest.approx(apart.values(terms, points), abs=1e-8)
    mean, variance = together.moments(terms, weights, points)
    assert mean == pytest.approx(np.sum(weights * apart.values(terms, points), axis=0), abs=1e-7)
    assert variance == pytest.approx(apart.variance(terms, weights, points)[0], rel=1e-6)


def test_the_compiled_penalty_of_linear_equations_with_unlike_weights_is_the_plain_one():
    t = np.linspace(0, 6, 12)
    data = {"t": t, "u": np.cos(t) + 0.05 * np.sin(37 * t), "v": 2 - np.sin(t) + 0.05 * np.cos(23 * t)}
    details = pdekern.fit("u_t = v - 2; v_t = -u", data, "mle", starts=1, noise=0.05).details
    regression = details.regression
    penalty = Violation(regression, details.collocation, np.array([3.0, 7.0]), np.ones(2))
    (end,) = penalty.descend(details.ends[0].point[None])
    value, gradient = regression.objective(end.point, penalty)
    assert end.value == pytest.approx(value, abs=1e-9)
    assert np.abs(gradient[regression.kernel]).max() < 1e-2
