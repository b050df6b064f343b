"""A DataFrame or a Parquet file as a Table."""

from pathlib import Path
from typing import Any

import numpy as np

from pdekern.errors import DataError
from pdekern.tables.records import Column, Expected, Table


def frame_table(frame: Any, file: str = "") -> Table:
    def place(row: int) -> str:
        return f"{file}, " * bool(file) + f"row {frame.index[row]}"

    parts = [
        (name, frame.index.get_level_values(level))
        for level, name in enumerate(frame.index.names)
        if name is not None and name not in frame.columns
    ]
    columns = []
    for name, values in (*parts, *frame.items()):
        header = " ".join(map(str, name)) if isinstance(name, tuple) else str(name)
        header = "" if header.startswith("Unnamed: ") else header.strip()
        columns.append(Column(header, np.asarray(values.array), place))
    return Table(file or "the table", tuple(columns))


def read_parquet(path: Path, source: str, expected: Expected) -> Table:
    import pandas as pd

    if expected.table not in (None, 1, "1"):
        raise DataError(f"{source} is Parquet, which holds one table. Leave table= out.")
    try:
        return frame_table(pd.read_parquet(path), source)
    except ImportError:
        raise DataError(
            f"{source} is Parquet, which needs pyarrow. Install it with: pip install 'pdekern[parquet]'"
        ) from None
    except (OSError, ValueError, TypeError, NotImplementedError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"{source} is not a readable Parquet file ({cause}).") from None
