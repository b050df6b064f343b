"""Typed records of a model, its data and its noise."""
