"""The kernel solver: a Gaussian process conditioned on the equations at collocation points."""
