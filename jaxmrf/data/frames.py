"""Conversion of supported containers to pandas, and detection of incorrectly parsed files."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import narwhals as nw
import numpy as np
import pandas as pd

from jaxmrf.data.columns import check_unicode, needs_arrow_conversion, normalize_series
from jaxmrf.data.messages import format_values

_MAX_ROWS_ABOVE_HEADER = 10
# A printed matrix may have extra columns for names, means and standard deviations.
_MAX_EXTRA_MATRIX_COLUMNS = 3
# This tolerance admits correlations that were rounded to two decimals.
_CORRELATION_TOLERANCE = 0.011
_MIN_FILLED_MATRIX_FRACTION = 0.9
_UNNAMED_COLUMN = re.compile(r"Unnamed: \d+|\s*")


def read_frame(data: object) -> pd.DataFrame:
    """Convert `data` to a DataFrame of observations, without modifying it.

    Args:
        data: Any container that `convert_to_frame` accepts.

    Returns:
        The table without its empty, unnamed columns, which spreadsheet exports often have.

    Raises:
        TypeError: If `data` is not a supported container.
        ValueError: If the table has under 2 rows or columns, is a correlation or covariance
            matrix, or has a misplaced header.
    """
    frame = convert_to_frame(data)
    unnamed = [name for name in frame if _UNNAMED_COLUMN.fullmatch(str(name))]
    frame = frame.drop(columns=[name for name in unnamed if frame[name].isna().all()])
    if frame.shape[1] < 2 or len(frame) < 2:
        raise ValueError(
            f"data needs at least 2 rows and 2 columns; got shape {frame.shape} with columns "
            f"{format_values(frame.columns)}. If it comes from a file, pass the correct sep to "
            "read_csv, such as ';', and skiprows if a title row precedes the header."
        )
    _check_not_covariance_matrix(frame)
    _check_header(frame)
    return frame


def convert_to_frame(data: object) -> pd.DataFrame:
    """Convert a table of any size to a DataFrame, keeping category orders and masks.

    Args:
        data: A pandas or Polars DataFrame, an Arrow table, a NumPy or JAX array, a list of rows
            or a dict of columns.

    Returns:
        A DataFrame whose dtypes pandas can compute with.

    Raises:
        TypeError: If `data` is not a supported container.
        ValueError: If a column name is duplicated or is not valid Unicode.
    """
    # An Arrow-backed string would fail on a surrogate before the error could name its column.
    with pd.option_context("mode.string_storage", "python"):
        frame = _convert_container(data)
    duplicate_names = frame.columns[frame.columns.duplicated()].unique()
    if len(duplicate_names):
        raise ValueError(
            f"Several columns are named {format_values(duplicate_names)}. Column names must be "
            "unique: rename them."
        )
    check_unicode("A column is named", frame.columns)
    for column_index, dtype in enumerate(frame.dtypes):
        if needs_arrow_conversion(dtype):
            frame.isetitem(column_index, normalize_series(frame.iloc[:, column_index]).array)
    return frame


def convert_to_series(values: object) -> pd.Series:
    """Convert a column from any supported library, keeping its category order and its mask."""
    if isinstance(values, pd.Series):
        return values
    wrapped = _wrap_series(values)
    if wrapped is not None:
        return _convert_narwhals_series(wrapped)
    pyarrow = nw.dependencies.get_pyarrow()
    if pyarrow is not None and isinstance(values, pyarrow.Array):
        return values.to_pandas()
    if isinstance(values, np.ma.MaskedArray):
        return pd.Series(values.data).mask(np.ma.getmaskarray(values))
    if isinstance(values, list | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(values)
    return pd.Series(np.asarray(values))


def _wrap_series(values: object) -> nw.Series[Any] | None:
    """Return `values` as a Narwhals series, or None if Narwhals does not support its type."""
    wrapped: object = nw.from_native(values, series_only=True, pass_through=True)
    return wrapped if isinstance(wrapped, nw.Series) else None


def _convert_narwhals_series(series: nw.Series) -> pd.Series:
    if series.implementation.is_pyarrow():
        return series.to_native().to_pandas()
    if series.dtype == nw.String and len(series):
        # Creating a Python string for each cell is slow, so only distinct strings are converted.
        texts = series.unique().to_list()
        indices = series.replace_strict(texts, list(range(len(texts))), return_dtype=nw.Int64)
        return pd.Series(pd.Series(texts).array.take(indices.to_numpy()))
    # Polars's own `to_pandas` needs pyarrow, which is not a dependency.
    lacks_numpy_dtype = series.dtype.is_nested() or series.dtype in (nw.Int128, nw.UInt128)
    converted = pd.Series(series.to_list() if lacks_numpy_dtype else series.to_numpy())
    if isinstance(series.dtype, nw.Enum):
        return converted.astype(pd.CategoricalDtype(list(series.dtype.categories), ordered=True))
    return converted.astype("category") if series.dtype == nw.Categorical else converted


def _convert_container(data: object) -> pd.DataFrame:
    if isinstance(data, list) and any(isinstance(row, np.ma.MaskedArray) for row in data):
        data = np.ma.stack(data)
    if isinstance(data, np.ma.MaskedArray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, dict):
        return pd.DataFrame({name: _convert_dict_column(values) for name, values in data.items()})
    if isinstance(data, pd.DataFrame | np.ndarray | list):
        return pd.DataFrame(data)
    if isinstance(data, jax.Array):
        return pd.DataFrame(np.asarray(data))
    frame: object = nw.from_native(data, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(
            "data must be a pandas or Polars DataFrame, an Arrow table or a NumPy array; got "
            f"{type(data).__name__}. Read a file with pandas.read_csv, and collect a lazy frame."
        )
    return pd.DataFrame({column.name: convert_to_series(column) for column in frame.iter_columns()})


def _convert_dict_column(values: object) -> object:
    """Convert a value of a dict of columns so that pandas keeps its category order and its mask."""
    if isinstance(values, pd.Series):
        return values
    pyarrow = nw.dependencies.get_pyarrow()
    is_arrow_array = pyarrow is not None and isinstance(values, pyarrow.Array)
    if is_arrow_array or isinstance(values, np.ma.MaskedArray) or _wrap_series(values) is not None:
        return convert_to_series(values).array
    return values


def _check_not_covariance_matrix(frame: pd.DataFrame) -> None:
    """Reject a correlation or covariance matrix, even if only one triangle is filled."""
    size = len(frame)
    if not size <= frame.shape[1] <= size + _MAX_EXTRA_MATRIX_COLUMNS:
        return
    numeric_frame = frame.select_dtypes("number", exclude=["timedelta", "complex"])
    values = numeric_frame.to_numpy(float, na_value=np.nan)
    for start in range(values.shape[1] - size + 1):
        matrix = values[:, start : start + size]
        if _is_covariance_like(matrix):
            matrix_type = "correlation" if np.allclose(np.diag(matrix), 1) else "covariance"
            raise ValueError(
                f"data is a symmetric {size} x {size} table, which looks like a {matrix_type} "
                "matrix. Pass the observations that it was computed from, with one row for each "
                "respondent: a correlation matrix or covariance matrix cannot be fitted."
            )


def _is_covariance_like(matrix: np.ndarray) -> bool:
    """Return whether `matrix` is symmetric where filled, with correlations within [-1, 1]."""
    variances = np.diag(matrix)
    if not np.all(np.isfinite(variances) & (variances > 0)):
        return False
    correlations = matrix / np.outer(np.sqrt(variances), np.sqrt(variances))
    is_asymmetric = np.abs(correlations - correlations.T) > _CORRELATION_TOLERANCE
    is_out_of_range = np.abs(correlations) > 1 + _CORRELATION_TOLERANCE
    is_filled = ~np.isnan(np.fmax(matrix, matrix.T))
    return bool(
        is_filled.mean() > _MIN_FILLED_MATRIX_FRACTION
        and not np.any(is_asymmetric | is_out_of_range)
    )


def _check_header(frame: pd.DataFrame) -> None:
    """Reject a table whose header was parsed as data, or whose first row was parsed as a header."""
    for row_number, (_, row) in enumerate(frame.head(_MAX_ROWS_ABOVE_HEADER).iterrows(), 1):
        cells = row.dropna()
        is_mostly_filled = 2 * len(cells) > len(row)
        if is_mostly_filled and all(
            _is_header_cell(cell, frame[name]) for name, cell in cells.items()
        ):
            raise ValueError(
                f"Row {row_number} holds {format_values(cells, 3)}, which look like column names, "
                f"and the columns are named {format_values(frame.columns, 3)}. If the file has a "
                "title row or a second header, skip it with the skiprows argument of read_csv."
            )
    names = [name for name in frame if not _UNNAMED_COLUMN.fullmatch(str(name))]
    if (
        names
        and all(_is_name_a_data_value(name, frame) for name in names)
        and not _are_item_numbers(names)
    ):
        raise ValueError(
            f"The columns are named {format_values(frame.columns)}, which look like a data row. If "
            "the file has no header, pass header=None to read_csv; if these are the intended "
            "names, rename the columns, for example with add_prefix('item')."
        )


def _is_header_cell(cell: object, column: pd.Series) -> bool:
    """Return whether `cell` is non-numeric text that occurs once in a non-binary `column`."""
    if not isinstance(cell, str) or isinstance(column.dtype, pd.CategoricalDtype):
        return False
    is_text = pd.isna(pd.to_numeric(cell, errors="coerce")) and not re.fullmatch(r"[-\d,. ]*", cell)
    return is_text and column.eq(cell).sum() == 1 and column.nunique() > 2


def _is_name_a_data_value(name: Hashable, frame: pd.DataFrame) -> bool:
    """Return whether the column name `name` is a plausible value of that column."""
    if not isinstance(name, str):
        return False
    column = frame[name]
    # pandas makes duplicate names unique with a suffix: "2", "2.1", "2.2".
    base_name = name.rpartition(".")[0]
    text = base_name if base_name and base_name in frame.columns else name
    if not pd.api.types.is_any_real_numeric_dtype(column):
        return bool(column.astype("string").eq(text).any())
    low, high = column.astype(float).agg(["min", "max"])
    return bool(2 * low - high <= pd.to_numeric(text, errors="coerce") <= 2 * high - low)


def _are_item_numbers(names: Sequence[Hashable]) -> bool:
    """Return whether `names` are ascending item numbers, such as "1", "2" or "1.9", "1.10"."""
    texts = [str(name) for name in names]
    if not all(re.fullmatch(r"\d+(\.\d+)*", text) for text in texts):
        return False
    item_numbers = [tuple(map(int, text.split("."))) for text in texts]
    return item_numbers == sorted(item_numbers) and len(set(map(len, item_numbers))) == 1
