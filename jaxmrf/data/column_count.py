"""A fast estimate of the column count, for the memory check that precedes reading a table."""

import pandas as pd

_INSPECTED_ROW_COUNT = 100


def count_columns(data: object) -> int:
    """Return a lower bound on the columns that `read_frame` keeps, or 0 if `data` is no table.

    It neither converts `data` nor iterates over its columns.
    """
    if isinstance(data, pd.DataFrame):  # a spreadsheet export can have thousands of empty columns
        return int(data.head(_INSPECTED_ROW_COUNT).notna().any().sum())
    if isinstance(data, dict):
        return len(data)
    if isinstance(data, list):
        return len(data[0]) if data and isinstance(data[0], list | tuple | dict) else 0
    shape: tuple[int, ...] = getattr(data, "shape", ())
    return shape[1] if len(shape) == 2 else 0
