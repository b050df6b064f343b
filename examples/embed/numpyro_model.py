"""The posterior of the diffusivity, with NumPyro and the array target."""

import heat_array as heat
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import LogNormal, MultivariateNormal
from numpyro.infer import MCMC, NUTS, init_to_value

numpyro.enable_x64()  # covariance matrices are too ill-conditioned for single precision

rng = np.random.default_rng(0)
X = rng.random((40, 2))
y = np.exp(-0.1 * np.pi**2 * X[:, 0]) * np.sin(np.pi * X[:, 1]) + 0.01 * rng.normal(size=len(X))
grid = np.mgrid[0:1:5j, 0:1:5j].reshape(2, -1).T  # where the equation is imposed


@jax.jit
def conditioned(hyper: jax.Array, D: jax.Array) -> jax.Array:
    """The covariance of the field at the readings, given that the equation holds on the grid."""
    equation = heat.covariance("pde", "pde", grid, None, hyper, [D])
    cross = heat.covariance("pde", "u", grid, X, hyper, [D])
    field = heat.covariance("u", "u", X, None, hyper, [D])
    return field - cross.T @ jnp.linalg.solve(equation + 1e-6 * jnp.eye(len(grid)), cross)


def model() -> None:
    hyper = numpyro.sample("hyper", LogNormal(np.log([1.0, 1.0, 0.5]), 0.5))
    D = numpyro.sample("D", LogNormal(np.log(0.3), 1.0))
    noise = numpyro.sample("noise", LogNormal(np.log(0.02), 1.0))
    numpyro.sample("y", MultivariateNormal(0.0, conditioned(hyper, D) + noise**2 * np.eye(len(X))), obs=y)


@jax.jit  # as a whole, which spares compiling each small operation of the set-up
def draw(key: jax.Array) -> jax.Array:
    start = init_to_value(values={"hyper": np.array([1.0, 1.0, 0.5]), "D": 0.3, "noise": 0.02})
    sampler = MCMC(NUTS(model, init_strategy=start), num_warmup=150, num_samples=150, progress_bar=False)
    sampler.run(key)
    return sampler.get_samples()["D"]


draws = np.asarray(draw(jax.random.key(0)))
print(f"D = {draws.mean():.4f} +- {draws.std():.4f}")
