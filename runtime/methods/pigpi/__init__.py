"""PDE-informed Gaussian process inference."""
