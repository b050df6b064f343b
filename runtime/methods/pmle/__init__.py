"""Regression whose hyperparameters are found by likelihood, with or without a penalty for the equation."""
