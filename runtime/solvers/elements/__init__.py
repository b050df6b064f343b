"""Finite elements on the weak form, in two and three space coordinates."""
