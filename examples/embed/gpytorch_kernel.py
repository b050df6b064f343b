"""A GPyTorch kernel whose samples obey the heat equation on a grid, from the array target."""

import gpytorch
import heat_array as heat
import torch

torch.set_default_dtype(torch.float64)  # covariance matrices are too ill-conditioned for single precision
torch.manual_seed(0)


class HeatKernel(gpytorch.kernels.Kernel):
    def __init__(self, grid: torch.Tensor) -> None:
        super().__init__()
        self.register_buffer("grid", grid)
        self.log_hyper = torch.nn.Parameter(torch.tensor([1.0, 1.0, 0.5]).log())
        self.log_params = torch.nn.Parameter(torch.tensor([0.3]).log())

    def forward(self, X: torch.Tensor, Z: torch.Tensor, diag: bool = False, **_: object) -> torch.Tensor:
        known = self.log_hyper.exp(), self.log_params.exp()
        equation = heat.covariance("pde", "pde", self.grid, None, *known) + 1e-6 * torch.eye(len(self.grid))
        left, right = (heat.covariance("pde", "u", self.grid, points, *known) for points in (X, Z))
        matrix = heat.covariance("u", "u", X, Z, *known) - left.T @ torch.linalg.solve(equation, right)
        return matrix.diagonal() if diag else matrix


class Field(gpytorch.models.ExactGP):
    def __init__(self, X: torch.Tensor, y: torch.Tensor) -> None:
        super().__init__(X, y, gpytorch.likelihoods.FixedNoiseGaussianLikelihood(torch.full_like(y, 0.01**2)))
        self.kernel = HeatKernel(torch.cartesian_prod(torch.linspace(0, 1, 5), torch.linspace(0, 1, 5)))

    def forward(self, X: torch.Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(torch.zeros(len(X)), self.kernel(X))


X = torch.rand(40, 2)
y = torch.exp(-0.1 * torch.pi**2 * X[:, 0]) * torch.sin(torch.pi * X[:, 1]) + 0.01 * torch.randn(len(X))
model = Field(X, y)
likelihood = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
optimiser = torch.optim.LBFGS(model.parameters(), max_iter=50, line_search_fn="strong_wolfe")


def loss() -> torch.Tensor:
    optimiser.zero_grad()
    value = -likelihood(model(X), y)
    value.backward()
    return value


optimiser.step(loss)
print(f"D = {model.kernel.log_params.exp().item():.4f}")
