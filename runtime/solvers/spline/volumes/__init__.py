"""Finite volumes, for one equation of diffusion whose laws are too steep for collocation."""
