"""General numerics, which know no differential equation."""
