"""Hamiltonian Monte Carlo for any density with a gradient."""
