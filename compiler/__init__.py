"""A syntax tree to a system, its kernel formulas and a generated module."""
