"""Gaussian processes: conditioning, regression on the data alone, and the prior on a function."""
