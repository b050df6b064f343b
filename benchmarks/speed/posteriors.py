"""`sample` against NumPyro's NUTS around a Diffrax solver."""

import os
from functools import partial

import numpy as np
import pandas as pd
from contest import Contest
from scipy.integrate import odeint

LYNX = """
param alpha, gamma > 0 ~ normal(1, 0.5); param beta, delta > 0 ~ normal(0.05, 0.05)
param hare0, lynx0 ~ lognormal(log(10), 1); param s1, s2 ~ lognormal(-1, 1)
hare_t = (alpha - beta*lynx)*hare; lynx_t = (delta*hare - gamma)*lynx
hare = hare0 at t = 0; lynx = lynx0 at t = 0
noise hare ~ lognormal(s1); noise lynx ~ lognormal(s2)
"""
EPIDEMIC = "param b, g > 0; s_t = -b*s*i; i_t = b*s*i - g*i; s = 0.99 at t = 0; i = 0.01 at t = 0; field s, i"
CHAINS = 2  # one on each core


def ours(text, table):
    import pdekern

    fit = pdekern.fit(text, table)
    return lambda: fit.sample().draws


def numpyro_nuts(build, *arguments):
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={CHAINS}"
    import jax

    jax.config.update("jax_enable_x64", True)
    from numpyro.infer import MCMC, NUTS, init_to_value

    model, start, draws = build(*arguments)
    # With so few parameters, forward mode is quicker than an adjoint.
    kernel = NUTS(
        model,
        dense_mass=True,
        regularize_mass_matrix=False,
        init_strategy=init_to_value(values=start),
        forward_mode_differentiation=True,
    )

    @jax.pmap  # compiled once: `MCMC.run` would compile again at each call
    def chain(key):
        sampler = MCMC(kernel, num_warmup=300, num_samples=draws, progress_bar=False)
        sampler.run(key)
        return sampler.get_samples()

    return lambda: jax.tree.map(np.asarray, chain(jax.random.split(jax.random.key(0), CHAINS)))


def integrated(rate, first, times, tolerance):
    import diffrax

    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, _: rate(y)),
        diffrax.Tsit5(),
        0.0,
        times[-1],
        None,
        first,
        saveat=diffrax.SaveAt(ts=times),
        stepsize_controller=diffrax.PIDController(rtol=tolerance, atol=tolerance / 10),
        adjoint=diffrax.ForwardMode(),
        max_steps=2000,
        throw=False,
    ).ys


def lynx_model(table):
    import jax.numpy as jnp
    from numpyro import distributions, sample

    def model():
        alpha, gamma = (sample(k, distributions.TruncatedNormal(1, 0.5, low=0)) for k in ("alpha", "gamma"))
        beta, delta = (sample(k, distributions.TruncatedNormal(0.05, 0.05, low=0)) for k in ("beta", "delta"))
        first = jnp.array([sample(k, distributions.LogNormal(np.log(10), 1)) for k in ("hare0", "lynx0")])
        sd = jnp.array([sample(k, distributions.LogNormal(-1, 1)) for k in ("s1", "s2")])

        def rate(logs):
            return jnp.array([alpha - beta * jnp.exp(logs[1]), delta * jnp.exp(logs[0]) - gamma])

        logs = integrated(rate, jnp.log(first), table["t"].to_numpy(float), 1e-4)
        sample("pelts", distributions.Normal(logs, sd), obs=np.log(table[["hare", "lynx"]].to_numpy()))

    start = {"alpha": 0.55, "beta": 0.028, "gamma": 0.8, "delta": 0.024, "hare0": 34.0, "lynx0": 5.9}
    return model, start | {"s1": 0.25, "s2": 0.25}, 2000


def flat_model(solution, truth, noise, readings):
    """Flat priors on the parameters and Jeffreys' on the noise, as ours are."""
    from numpyro import distributions, factor, sample

    def model():
        anything = distributions.ImproperUniform(distributions.constraints.positive, (), ())
        params, sd = [sample(name, anything) for name in truth], sample("sd", anything)
        factor("jeffreys", -distributions.util.jnp.log(sd))
        sample("readings", distributions.Normal(solution(*params), sd), obs=readings)

    return model, {name: float(value) for name, value in truth.items()} | {"sd": noise}, 500


def cosine_model(problem, modes, reaction):
    """A short cosine series, which is not stiff, in place of hundreds of differences."""
    x, k = (np.arange(modes) + 0.5) * problem.length / modes, np.pi * np.arange(modes) / problem.length
    values, slopes = np.cos(np.outer(x, k)), -k * np.sin(np.outer(x, k))
    inverse = np.linalg.inv(values)

    def solution(*params):
        def rate(c):
            diffusivity, source = reaction(values @ c, slopes @ c, *params)
            return inverse @ source - diffusivity * k**2 * c

        series = integrated(rate, inverse @ problem.initial(x), problem.times, 1e-5)
        return (series @ np.cos(np.outer(k, problem.sensors))).ravel()

    return flat_model(solution, problem.truth, problem.noise, problem.readings)


def steepening(u, slope, a, nu):
    return nu, -a * u * slope


def consumption(u, slope, D, V):
    return D, -V * u / (0.5 + u)


def infection(y, b, g):
    return -b * y[0] * y[1], (b * y[0] - g) * y[1]


def epidemic_model(table, truth):
    import jax.numpy as jnp

    def solution(b, g):
        return integrated(lambda y: jnp.array(infection(y, b, g)), jnp.array([0.99, 0.01]), table["t"], 1e-5)[
            :, 1
        ]

    return flat_model(solution, truth, 0.01, table["i"])


def thousands(draws):
    """Of effective draws, for the worst of the unknowns."""
    import arviz

    return min(float(arviz.ess(values)) for values in draws.values()) / 1000


def posteriors(problems, folder, data=None):
    times, truth = np.arange(1.0, 31), {"b": 0.6, "g": 0.15}
    infected = odeint(lambda y, _: infection(y, *truth.values()), [0.99, 0.01], [0, *times])[1:, 1]
    table = {"t": times, "i": infected + np.random.default_rng(0).normal(0, 0.01, len(times))}
    cases = {"epidemic": (EPIDEMIC, table, epidemic_model, table, truth)}
    for name, modes, reaction in (("Burgers", 32, steepening), ("uptake", 20, consumption)):
        cases[name] = (
            problems[name].text,
            problems[name].table,
            cosine_model,
            problems[name],
            modes,
            reaction,
        )
    if data:
        pelts = pd.read_csv(data / "lynx_hare" / "data.csv")
        cases = {"`lynx_hare`": (LYNX, pelts, lynx_model, pelts)} | cases
    for name, (text, table, *rival) in cases.items():
        first = {}

        def error(draws, first=first):
            """The largest gap between a parameter's mean and ours, in standard deviations."""
            if not first:
                return first.update(draws)
            return max(
                abs(draws[k].mean() - first[k].mean()) / first[k].std() for k in first.keys() & draws.keys()
            )

        contenders = {
            "`Fit.sample`": partial(ours, text, table),
            "NumPyro, Diffrax": partial(numpyro_nuts, *rival),
        }
        yield Contest(name, contenders, error, thousands)
