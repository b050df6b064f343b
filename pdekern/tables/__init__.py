"""Files, DataFrames and dicts of arrays, read as a model's measurements or points."""

from pdekern.tables.reader import read_measurements, read_points
from pdekern.tables.records import Clock, Layout, Reading

__all__ = ["Clock", "Layout", "Reading", "read_measurements", "read_points"]
