"""Telling a caller of each stage."""

from collections.abc import Callable

Progress = Callable[[str], None]


def silent(message: str) -> None:
    """Progress that nobody watches."""
