"""From a syntax tree to a system of equations."""
