"""Effective samples a second on two `pigpi` posteriors, against NumPyro and nutpie.

python benchmarks/sampler_speed.py [--draws 1000] [--unaided 20]

Every sampler runs one chain on one core, from the same mode. Time is the process's CPU time, and counts
warm-up, our metric and JAX's compilation. The score is ArviZ's bulk ESS of the worst parameter or noise.
The rivals get the density in JAX, with all the folding of constant terms that ours has. They run twice:
unaided, as a user would run them, and aided by our metric. Unaided, a draw takes hundreds of
steps, so those runs are short.
"""

import argparse
import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np

import pdekern
from pdekern.runtime.sampler.metric import Metric

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import references

# The right side of the last augmented row, from the field, its two derivatives and the parameters.
STUDIES = {
    "LIDAR 0.02": (
        references.LIDAR,
        references.lidar,
        0.02,
        lambda u, u_s, u_ss, p: p[0] * u_ss + p[1] * u_s + p[2] * u,
    ),
    "Burgers 0.01": (
        references.BURGERS,
        references.burgers,
        0.01,
        lambda u, u_s, u_ss, p: p[1] * u_ss - p[0] * u * u_s,
    ),
}
WARMUP = 400  # nutpie's default, and less than half of what NumPyro's examples use


def in_jax(density, right_side):
    import jax.numpy as jnp

    part, count, mean = density.constraints, len(density.params), density.processes.members[0].mean
    (rows,), (data,) = part.rows, density.likelihoods

    def read(readers, z):
        return [jnp.dot(modes, scale * z[own]) for _, own, scale, modes in readers]

    def log_density(state):
        params, log_noise, z = state[:count], state[count], state[count + 1 :]
        change, (u, u_s, u_ss, u_t) = z - part.start, read(rows.readers, z)
        raw = (
            u_t
            - right_side(mean + u, u_s, u_ss, params)
            - part.shift
            - jnp.dot(part.shift_by_z, change[: part.shift_by_z.shape[1]])
        )
        square = part.level + change @ (2 * part.slope + jnp.dot(part.quadratic, change))
        square += raw @ jnp.dot(np.ascontiguousarray(part.precision), raw) + z @ z / density.tempering
        errors = data.level + change[data.own] @ (2 * data.slope + jnp.dot(data.quadratic, change[data.own]))
        return (
            -0.5 * square / density.amplitude
            - 0.5 * errors * jnp.exp(-2 * log_noise)
            - density.readings[0] * log_noise
        )

    assert abs(float(log_density(density.mode)) - density(density.mode)[0]) < 1e-3, "not the same posterior"
    return log_density


def run_numpyro(log_density, start, warmup, draws):
    import jax
    from numpyro.infer import MCMC, NUTS

    chain = MCMC(
        NUTS(potential_fn=lambda state: -log_density(state)),
        num_warmup=warmup,
        num_samples=draws,
        progress_bar=False,
    )
    chain.run(jax.random.key(0), init_params=start, extra_fields=("num_steps",))
    return np.asarray(chain.get_samples()), np.mean(chain.get_extra_fields()["num_steps"])


def run_nutpie(log_density, start, warmup, draws):
    import jax
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    both = jax.jit(jax.value_and_grad(log_density))

    def evaluate(state):
        value, gradient = both(state)
        return float(value), np.asarray(gradient)

    model = from_pyfunc(
        len(start),
        lambda: evaluate,
        lambda *seeds: lambda state: {"state": state.copy()},
        [np.dtype(float)],
        [(len(start),)],
        ["state"],
        make_initial_point_fn=lambda seed: start.copy(),
    )
    trace = nutpie.sample(model, draws=draws, tune=warmup, chains=1, cores=1, seed=0, progress_bar=False)
    return trace.posterior["state"].values[0], trace.sample_stats["n_steps"].values.mean()


def compare(fit, right_side, draws, unaided):
    """Yields each sampler's name, warm-up, (draw, variable) draws, steps a draw and seconds."""
    began = time.process_time()
    post = fit.sample(draws, chains=1, jobs=1)
    seconds = time.process_time() - began
    yield (
        "pdekern",
        200,
        np.column_stack([post.draws[name][0] for name in post.ess]),
        post.stats["n_steps"].mean(),
        seconds,
    )

    density = fit.findings.outcomes[0].density
    log_density, metric = (
        in_jax(density, right_side),
        Metric.from_curvature(density.mode, density.curvature()),
    )
    root, offset = (
        np.ascontiguousarray(metric.root),
        np.random.default_rng(0).standard_normal(len(density.mode)),
    )
    for name, run in (("NumPyro", run_numpyro), ("nutpie", run_nutpie)):
        began = time.process_time()
        states, steps = run(log_density, metric.states(offset), unaided, unaided)
        yield f"{name}, unaided", unaided, states[:, : len(post.ess)], steps, time.process_time() - began
        began = time.process_time()
        positions, steps = run(
            lambda position: log_density(metric.centre + root @ position), offset, WARMUP, draws
        )
        yield (
            f"{name}, with our metric",
            WARMUP,
            metric.states(positions)[:, : len(post.ess)],
            steps,
            time.process_time() - began,
        )


def main(draws=1000, unaided=20):
    if hasattr(os, "sched_setaffinity"):  # JAX's threads would otherwise be charged for waiting
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    warnings.simplefilter("ignore", FutureWarning)
    import arviz
    import jax

    jax.config.update("jax_enable_x64", True)
    print(
        "| Posterior | Sampler | Warm-up + draws | Steps a draw | Seconds | ESS | ESS a second | Ours "
        "over it | Tail ESS a second |"
    )
    print("|---|---|---|---|---|---|---|---|---|")
    for study, (text, solution, noise, right_side) in STUDIES.items():
        fit, ours = pdekern.fit(text, references.noisy(solution(), noise, 0), method="pigpi"), None
        for name, warmup, values, steps, seconds in compare(fit, right_side, draws, unaided):
            size, tail = (
                min(float(arviz.ess(column[None], method=part)) for column in values.T)
                for part in ("bulk", "tail")
            )
            ours = ours or size / seconds
            cells = f"{warmup} + {len(values)} | {steps:.0f} | {seconds:.1f} | {size:.0f}"
            cells += f" | {size / seconds:.1f} | {ours * seconds / size:.1f}"
            print(f"| {study} | {name} | {cells} | {tail / seconds:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument(
        "--unaided", type=int, default=20, help="warm-up steps, and draws, of the unaided runs"
    )
    main(**vars(parser.parse_args()))
