"""Encoding of new rows with the categories, means and standard deviations of a fitted table."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from jaxmrf.data.columns import normalize_series
from jaxmrf.data.frames import convert_to_frame
from jaxmrf.data.messages import format_values
from jaxmrf.data.variables import DiscreteVariable, Variable


class EncodedRows(NamedTuple):
    """New rows in the coding of a fit.

    Attributes:
        values: Category codes and z-scores of shape (n, p), with NaN for missing values.
        row_labels: The index of the input.
    """

    values: np.ndarray
    row_labels: pd.Index


def read_new_rows(
    rows: object, variables: Sequence[Variable], optional_names: Collection[Hashable] = ()
) -> EncodedRows:
    """Encode `rows` as values of `variables`.

    Args:
        rows: A table, or a single row. Columns are matched by name, and extra columns are ignored.
            An array or a list without names must have all p columns in order.
        variables: The p variables of the fit.
        optional_names: The variables that `rows` may omit. Their values are then missing.

    Returns:
        The encoded values and the row labels.

    Raises:
        TypeError: If `rows` is not a supported container.
        ValueError: If a required column is absent, or a value is not valid for its variable.
    """
    names = [variable.name for variable in variables]
    frame = _convert_rows(rows, names)
    if absent_names := [name for name in names if name not in frame and name not in optional_names]:
        raise ValueError(
            f"The new rows have no column {format_values(absent_names)}; their columns are "
            f"{format_values(frame.columns, 30)}. Each variable is predicted from all the others."
        )
    values = np.full((len(frame), len(names)), np.nan)
    for column_index, variable in enumerate(variables):
        if variable.name in frame:
            indices, distinct_cells = pd.factorize(normalize_series(frame[variable.name]))
            encoded = [_encode_cell(variable, cell) for cell in distinct_cells.tolist()]
            # The extra last entry maps the missing-value sentinel -1 to NaN.
            values[:, column_index] = np.array([*encoded, np.nan])[indices]
    return EncodedRows(values=values, row_labels=frame.index)


def _convert_rows(rows: object, names: list[Hashable]) -> pd.DataFrame:
    """Convert a table or a single row to a DataFrame, using `names` if it has no column names."""
    if isinstance(rows, pd.Series):
        return convert_to_frame(rows.to_frame().T)
    if isinstance(rows, Mapping) and not any(map(pd.api.types.is_list_like, rows.values())):
        return convert_to_frame([rows])
    if not isinstance(rows, np.ndarray | jax.Array | list):
        return convert_to_frame(rows)
    if any(isinstance(row, Mapping) for row in rows[:1]):
        return convert_to_frame(rows)
    if np.ndim(rows) == 1:
        rows = [rows if isinstance(rows, list) else rows.tolist()]
    frame = convert_to_frame(rows)
    if frame.shape[1] != len(names):
        raise ValueError(
            f"Rows without column names need all {len(names)} columns, in order; got "
            f"{frame.shape[1]}."
        )
    return frame.set_axis(pd.Index(names), axis=1)


def _encode_cell(variable: Variable, cell: object) -> float:
    value = _normalize_cell(cell)
    if value == "":
        return np.nan
    if isinstance(variable, DiscreteVariable):
        return _find_category_code(variable, cell)
    if isinstance(value, float) and np.isfinite(value):
        return (value - variable.mean) / variable.sd
    raise ValueError(
        f"Column {variable.name!r} holds {cell!r}, but it is continuous. Pass a finite number, or "
        "NaN for a missing value."
    )


def _find_category_code(variable: DiscreteVariable, cell: object) -> int:
    if cell in variable.categories:
        return variable.categories.index(cell)
    matching_codes = [
        code
        for code, label in enumerate(variable.categories)
        if _normalize_cell(label) == _normalize_cell(cell)
    ]
    if len(matching_codes) == 1:
        return matching_codes[0]
    raise ValueError(
        f"Column {variable.name!r} holds {cell!r}, which is not a fitted category: the categories "
        f"are {format_values(variable.categories, 12)}. Recode it, or set it to NaN."
    )


def _normalize_cell(cell: object) -> object:
    """Parse `cell` as `read_column` does: as a float, or else as stripped, casefolded text."""
    try:
        return float(cell)  # type: ignore[arg-type]
    except TypeError, ValueError:
        return cell.strip().casefold() if isinstance(cell, str) else cell
