"""Ordinary equations from a given start, integrated in machine code with their sensitivities."""
