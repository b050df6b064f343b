"""Estimation and diagnosis, written once for every solver."""
