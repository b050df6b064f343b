"""Model text to a syntax tree, with errors that have a place."""
