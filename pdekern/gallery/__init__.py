"""Worked examples. Each is a whole script that a user may copy, so none imports another.

Each has a `MODEL`, the `REFERENCE` values of its parameters, `measure`, which makes readings from those
without pdekern, and `draw`.
"""

EXAMPLES = ("well", "heater", "drug", "invasion", "spikes", "soil", "vortex", "beam", "battery")
