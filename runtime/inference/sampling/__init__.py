"""Densities for the sampler, and emulators of those that are costly."""
