"""Discretisations of one run, behind the interface in `base`."""
