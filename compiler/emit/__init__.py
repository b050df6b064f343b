"""From formulas to source code, or to an explanation."""
