"""Detection of rows that are not independent observations: placeholders and duplicates."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence

import numpy as np
import pandas as pd

from jaxmrf.data.columns import Column
from jaxmrf.data.messages import format_values

_MIN_BLOCK_COLUMNS = 3
_MIN_BLOCK_ROWS = 3
# A column may hold the placeholder in other rows too, up to this fraction of the block's rows.
_MAX_MISMATCH_FRACTION = 0.1
_MIN_DUPLICATE_FRACTION = 0.05
_MIN_DUPLICATE_COUNT = 10


def check_placeholder_rows(
    columns: Sequence[Column], index: pd.Index, declared_names: Collection[Hashable]
) -> list[str]:
    """Check for rows filled with one value that the other rows lack, such as 0 among 1 to 5.

    Args:
        columns: The table's columns.
        index: The row labels, for the message.
        declared_names: The columns whose `variable_type` is declared.

    Returns:
        A warning for each block of such rows that is not an error.

    Raises:
        ValueError: If a block spans most columns, and not all of their types are declared.
    """
    messages = []
    min_column_count = min(_MIN_BLOCK_COLUMNS, len(columns))
    for value, candidates in _group_by_extreme_value(columns).items():
        if not value.is_integer() or len(candidates) < min_column_count:
            continue
        candidate_values = np.stack([column.values for column in candidates])
        row_indices, column_indices = _find_constant_block(candidate_values, value)
        if 2 * len(row_indices) > len(index):
            continue  # `value` is the mode of sparse items
        names = [candidates[i].name for i in column_indices]
        spans_most_columns = 2 * len(names) > len(columns)
        if len(names) < min_column_count:
            continue
        if len(row_indices) < _MIN_BLOCK_ROWS and not spans_most_columns:
            continue
        spans_all_columns = len(names) == len(columns)
        location = "every column" if spans_all_columns else f"the columns {format_values(names)}"
        message = (
            f"{len(row_indices)} of the {len(index)} rows hold {value:g} in {location}, unlike the "
            f"other rows: those with index {format_values(index[row_indices].tolist(), 20)}. That "
            f"creates spurious edges. If {value:g} is a placeholder for missing values, drop those "
            "rows or replace it with NaN."
        )
        if spans_most_columns and any(name not in declared_names for name in names):
            raise ValueError(f"{message} If the values are valid, declare variable_type.")
        messages.append(message)
    return messages


def find_duplicate_row_warnings(values: np.ndarray) -> Iterator[str]:
    """Yield a warning if more rows of `values`, shape (n, p), are copies than chance explains."""
    is_complete = ~np.isnan(values).any(axis=1)
    # Copies with different missing cells are unequal, so the complete rows are also tested alone.
    for rows in [values] if is_complete.all() else [values, values[is_complete]]:
        duplicate_count = _count_isolated_duplicates(rows)
        if duplicate_count >= max(_MIN_DUPLICATE_FRACTION * len(rows), _MIN_DUPLICATE_COUNT):
            yield (
                f"At least {duplicate_count} of the {len(values)} rows are duplicates of other "
                "rows, more than expected by chance. Each counts as an independent observation, "
                "which creates spurious edges. If a join or a repeated export created them, remove "
                "them with drop_duplicates()."
            )
            return


def _group_by_extreme_value(columns: Sequence[Column]) -> dict[float, list[Column]]:
    """Return the numeric columns with over two values, by their minimum and by their maximum."""
    columns_by_value = defaultdict(list)
    for column in columns:
        if column.labels is None:
            minimum, maximum = np.fmin.reduce(column.values), np.fmax.reduce(column.values)
            if np.any((column.values > minimum) & (column.values < maximum)):
                columns_by_value[minimum].append(column)
                columns_by_value[maximum].append(column)
    return columns_by_value


def _find_constant_block(cells: np.ndarray, value: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that mostly hold `value`, and the columns that hold it in just those rows.

    `cells` has shape (p, n), and both results are index arrays.
    """
    is_value, is_observed = cells == value, ~np.isnan(cells)
    value_counts = is_value.sum(axis=0, dtype=np.int32)
    observed_counts = is_observed.sum(axis=0, dtype=np.int32)
    row_indices = np.flatnonzero(2 * value_counts > observed_counts)
    match_counts = is_value[:, row_indices].sum(axis=1)
    # A mismatch is `value` outside those rows, or another observed value inside them.
    outside_counts = np.count_nonzero(is_value, axis=1) - match_counts
    mismatch_counts = outside_counts + is_observed[:, row_indices].sum(axis=1) - match_counts
    has_few_mismatches = mismatch_counts <= _MAX_MISMATCH_FRACTION * match_counts
    return row_indices, np.flatnonzero((2 * match_counts > len(row_indices)) & has_few_mismatches)


def _count_isolated_duplicates(values: np.ndarray) -> int:
    """Count the extra copies of rows that differ from every other row in 2 or more columns.

    Where rows coincide by chance, as short rating scales do, rows that differ in a single column
    are common too. A copied row has no such neighbours.
    """
    row_hashes = np.zeros(len(values), np.uint64)
    for column_index, cells in enumerate(values.T):
        row_hashes += _hash_cells(cells, column_index)
    hashes, first_rows, counts = np.unique(row_hashes, return_index=True, return_counts=True)
    extra_counts = counts - 1
    if extra_counts.sum() < max(_MIN_DUPLICATE_FRACTION * len(values), _MIN_DUPLICATE_COUNT):
        return 0
    is_repeated, is_isolated = counts > 1, np.ones(len(hashes), bool)
    for column_index, cells in enumerate(values.T):
        # Rows that are equal outside this column have the same partial hash.
        partial_hashes = hashes - _hash_cells(cells[first_rows], column_index)
        sorted_hashes = np.sort(partial_hashes)
        shared_hashes = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
        is_isolated[is_repeated] &= ~pd.Index(partial_hashes[is_repeated]).isin(shared_hashes)
        # If most repeated rows have neighbours, the few isolated ones are also due to chance.
        if is_isolated[is_repeated].mean() < 0.5:
            return 0
    return int(extra_counts[is_isolated].sum())


def _hash_cells(cells: np.ndarray, column_index: int) -> np.ndarray:
    """Return hashes that depend on `column_index`, so that their sum is a row hash."""
    return pd.util.hash_array(cells.view(np.uint64) + np.uint64(column_index))
