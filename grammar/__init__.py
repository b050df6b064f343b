"""Model text to a syntax tree, with errors that have a place."""

from pdekern.grammar.parser import parse

__all__ = ["parse"]
