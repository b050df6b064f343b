"""Populations: each run has its own parameters, drawn from a distribution that the runs share."""
