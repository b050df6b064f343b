"""The methods that `fit` offers, and `simulate`."""
