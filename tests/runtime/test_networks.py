"""The ordinary solver and the search in logarithms, against SciPy's integrators."""

import numpy as np
import pytest
from scipy.integrate import odeint

import pdekern
from pdekern.runtime.problem.data import Logged, Run, Series
from pdekern.runtime.problem.spec import spec_of
from pdekern.runtime.problem.study import Study
from pdekern.runtime.solvers.base import Unsuited
from pdekern.runtime.solvers.ordinary.system import System

CASES = {
    "stiff": (
        """param p, q, r; a_t = -p*a + q*b*c; b_t = p*a - q*b*c - r*b^2; c_t = r*b^2
        a = 1 at t = 0; b = 0 at t = 0; c = 0 at t = 0; let y = 1e4*b + c""",
        [0.04, 1e4, 3e7],
        lambda y, t, p, q, r: [
            -p * y[0] + q * y[1] * y[2],
            p * y[0] - q * y[1] * y[2] - r * y[1] ** 2,
            r * y[1] ** 2,
        ],
        lambda p: [1, 0, 0],
        lambda y: 1e4 * y[:, 1] + y[:, 2],
    ),
    "second order": (
        "param p, q, r; p*y_tt = -sin(y) - q*y_t*abs(y_t) + if(t > 3, 0.2, 0)\n"
        "y = r at t = 0; y_t = 0 at t = 0",
        [0.7, 0.2, 1.5],
        lambda y, t, p, q, r: [y[1], (-np.sin(y[0]) - q * y[1] * abs(y[1]) + 0.2 * (t > 3)) / p],
        lambda p: [p[2], 0],
        lambda y: y[:, 0],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_sensitivities(name):
    model, params, rates, start, read = CASES[name]
    t, params = np.geomspace(0.01, 20, 12), np.array(params)

    def exact(p):
        return read(
            odeint(rates, start(p), np.append(0, t), tuple(p), rtol=1e-12, atol=1e-15, mxstep=10**5)[1:]
        )

    study = Study.of(spec_of(pdekern.compile(model).module), [Run("", (Series("y", t[:, None], t),))])
    found = System(study.first).responses(params, 1e-8, 10**5)[0]
    slopes = [(exact(params + h) - exact(params - h)) / 2e-4 for h in np.diag(1e-4 * params)]
    assert found[:, 0] == pytest.approx(exact(params), abs=1e-6)
    assert found[:, 1:] * params == pytest.approx(np.transpose(slopes), abs=1e-4)


def test_a_chain_of_enzymes_from_its_bounds_alone(tmp_path):
    truth, t = (
        {"V1": 800, "K1": 2e4, "V2": 500, "K2": 9e3, "V3": 300, "K3": 6e3, "loss": 3e-3},
        np.geomspace(5, 1500, 25),
    )

    def rates(y, _):
        flows = [truth[f"V{k + 1}"] * y[k] / (truth[f"K{k + 1}"] + y[k]) for k in range(3)]
        return -np.diff([0, *flows, truth["loss"] * y[3]])

    exact = odeint(rates, [1e5, 0, 0, 0], np.append(0, t), rtol=1e-10)[1:]
    model = """param V1, K1, V2, K2, V3, K3, loss in [1e-5, 1e5]
        s_t = -V1*s/(K1 + s); a_t = V1*s/(K1 + s) - V2*a/(K2 + a); b_t = V2*a/(K2 + a) - V3*b/(K3 + b)
        p_t = V3*b/(K3 + b) - loss*p; s = 1e5 at t = 0; a = 0 at t = 0; b = 0 at t = 0; p = 0 at t = 0"""
    values = np.random.default_rng(0).normal(exact, 200)
    fit = pdekern.fit(model, {"t": t, "s": values[:, 0], "a": values[:, 1], "p": values[:, 3]})
    assert fit.solver == "ordinary"
    assert all(abs(fit.params[name] - true) < 3.5 * fit.sd[name] < 0.6 * true for name, true in truth.items())
    fit.save(tmp_path / "a.fit")
    hidden = pdekern.load(tmp_path / "a.fit").predict({"t": t}, of="b")
    assert np.all(np.abs(hidden.mean - exact[:, 2]) < 4 * hidden.sd + 1)


def test_it_names_what_it_cannot_take():
    with pytest.raises(pdekern.FitError, match=r"ordinary solver cannot take.*values at the start"):
        pdekern.fit("c_t = -k*c", {"t": [1, 2, 3, 4], "c": [4, 3, 2.5, 2]}, solver="ordinary")


def between_jumps(rates, start, t, jumps):
    """SciPy's solution at these times. `jumps` maps a time to what is added there, and rates may jump too."""
    y, now, found = np.array(start, float), 0.0, {}
    for time in sorted({*t, *jumps}):
        middle = (now + time) / 2
        y = found[time] = odeint(rates, y, [now, time], (middle,), rtol=1e-12, atol=1e-13)[1]
        y, now = y + jumps.get(time, 0.0), time
    return np.array([found[time][-1] for time in t])


KNOTS, AMOUNTS = np.array([0.0, 4.0, 9.0, 20.0]), np.array([10.0, 0.0, 6.0, 3.0])
LOGGED = np.linspace(0, 20, 201)


def level(time):
    return AMOUNTS[KNOTS[1:].searchsorted(time)]


# Each has the model, its input, the rates given the stretch's middle, the jumps.
FORCED = {
    "lagged doses": (
        "input f(t) pulses; g_t = p*f(t - r^2) - g; y_t = g - q*y/(1 + y); g = 1 at t = 0",
        (KNOTS, AMOUNTS),
        lambda y, t, m, p, q, r: [-y[0], y[0] - q * y[1] / (1 + y[1])],
        lambda p, q, r: {time + r**2: np.array([p * a, 0]) for time, a in zip(KNOTS, AMOUNTS, strict=True)},
    ),
    "doses at readings": (
        "input f(t) pulses; g_t = -p*g; r*y_t = f(t) + 2*delta(t - 4) + g - q*y^2; g = 1 at t = 0",
        (KNOTS, AMOUNTS),
        lambda y, t, m, p, q, r: [-p * y[0], (y[0] - q * y[1] ** 2) / r],
        lambda p, q, r: {0.0: np.array([0, 10 / r]), 4.0: np.array([0, 2 / r]), 9.0: np.array([0, 6 / r])},
    ),
    "lagged steps": (
        "input f(t) steps; g_t = f(t) - g; y_t = p*g + f(t - r)*exp(-y/9) - q*y; g = 1 at t = 0",
        (KNOTS, AMOUNTS),
        lambda y, t, m, p, q, r: [level(m) - y[0], p * y[0] + level(m - r) * np.exp(-y[1] / 9) - q * y[1]],
        lambda p, q, r: dict.fromkeys([*KNOTS, *KNOTS + r], 0.0),
    ),
    "an infusion of unknown length": (
        "input f(t) pulses; let on = if(t < 4*r + p, 1, 0)\n"
        "g_t = f(t) - on*g; y_t = on/r + g - q*y; g = 1 at t = 0",
        (KNOTS, AMOUNTS),
        lambda y, t, m, p, q, r: [-y[0] * (m < 4 * r + p), (m < 4 * r + p) / r + y[0] - q * y[1]],
        lambda p, q, r: {0.0: np.array([10, 0]), 9.0: np.array([6, 0]), 4 * r + p: 0.0},
    ),
    "a logged signal": (
        "input f(t); g_t = p*f(t) - g; y_t = g + delta(t - r) - q*f(t)*y; g = 1 at t = 0",
        (LOGGED, 2 + np.sin(LOGGED)),
        lambda y, t, m, p, q, r: [p * (2 + np.sin(t)) - y[0], y[0] - q * (2 + np.sin(t)) * y[1]],
        lambda p, q, r: {r: np.array([0, 1])},
    ),
}  # fmt: skip


def system_of(model, t, knots, values):
    run = Run("", (Series("y", t[:, None], t),), {"f": Logged(knots[:, None], values)})
    return System(
        Study.of(spec_of(pdekern.compile(f"param p, q, r; {model}; y = 0 at t = 0").module), [run]).first
    )


@pytest.mark.parametrize("name", FORCED)
def test_values_and_sensitivities_under_doses_and_inputs(name):
    (model, table, rates, jumps), t, params = FORCED[name], np.arange(1.0, 16), np.array([0.7, 0.3, 1.3])

    def exact(p):
        return between_jumps(lambda *state: rates(*state, *p), [1, 0], t, jumps(*p))

    found, scales = system_of(model, t, *table).responses(params, 1e-8, 10**5)
    slopes = [(exact(params + h) - exact(params - h)) / 2e-4 for h in np.diag(1e-4 * params)]
    assert found[:, 0] == pytest.approx(exact(params), abs=1e-5)
    assert found[:, 1:] * params == pytest.approx(np.transpose(slopes), abs=1e-4)
    assert np.all((scales > 0.1) & (scales < 100))


def test_a_dose_whose_size_would_move_with_it_is_left_to_the_splines():
    with pytest.raises(Unsuited, match="dose"):
        system_of("input f(t) pulses; y_t = t*f(t - r) - p*q*y", np.arange(1.0, 16), KNOTS, AMOUNTS)
