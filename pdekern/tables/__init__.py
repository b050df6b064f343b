"""Files, DataFrames and dicts of arrays, read as a model's measurements, inputs or points."""

from pdekern.tables.inputs import read_inputs
from pdekern.tables.points import read_points
from pdekern.tables.reader import read_measurements
from pdekern.tables.records import Clock, Layout, Reading
from pdekern.tables.runs import find_label, label_of

__all__ = [
    "Clock",
    "Layout",
    "Reading",
    "find_label",
    "label_of",
    "read_inputs",
    "read_measurements",
    "read_points",
]
