"""Solvers, methods and results, working from a generated module alone."""
