"""Detection of columns that identify rows, or subjects that have several rows each."""

import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice

import numpy as np
import pandas as pd
import scipy

from jaxmrf.data.columns import MAX_INFERRED_CATEGORIES, Column

_MIN_IDENTIFIER_ROWS = 10
# Distinct integers are identifiers if uniform draws from their range would have more ties.
_MAX_EXPECTED_TIES = 10
# A column whose name does not suggest subjects needs this mean number of rows for each value.
_MIN_ROWS_PER_SUBJECT = 1.5
_SUBJECT_NAME = re.compile(
    r"(?i:(.*[_ .]|case|user|resp|p|s)?id|id[_ .]?(no|nr|num|number|code)|subj|ppn?"
    r"|(participant|respondent|subject|subj|person|patient|individual)"
    r"[_ .]?(id|no|nr|num|number|code)?)|.*[a-z]I[dD]"
)
_ROW_NUMBER_NAME = re.compile(r"(?i:unnamed: 0|index|__index_level_\d__)")
# The fraction of values that must have the most common row count, in a balanced design.
_BALANCED_FRACTION = 0.8
_MIN_BALANCED_SUBJECTS = 6
# The test for clustering reads at most this many rows and columns.
_MAX_TESTED_ROWS = 5_000
_MAX_TESTED_COLUMNS = 20
_MIN_INTRACLASS_CORRELATION = 0.1
_SIGNIFICANCE_LEVEL = 0.01
_REPEATED_MEASURES_SUGGESTION = (
    "The model needs independent rows, so removing only the ID would give spurious edges. Keep "
    "one row for each subject, such as the first or the mean"
)


def is_row_identifier(name: Hashable, observed: np.ndarray, distinct_values: np.ndarray) -> bool:
    """Return whether the integers `observed`, with sorted `distinct_values`, identify the rows.

    Identifiers are unique. They also have a name such as "id", increase with the row index, or are
    too dense to be unique by chance.
    """
    value_count = len(distinct_values)
    if value_count < len(observed):
        return False
    if _is_subject_name(name) or _ROW_NUMBER_NAME.fullmatch(str(name).strip()):
        return True
    if value_count < _MIN_IDENTIFIER_ROWS:
        return False
    range_size = distinct_values[-1] - distinct_values[0] + 1
    expected_ties = value_count**2 / (2 * range_size)
    return bool(
        range_size == value_count
        or expected_ties > _MAX_EXPECTED_TIES
        or np.array_equal(observed, distinct_values)
    )


def check_subject_column(column: Column, columns: Sequence[Column], *, is_nominal: bool) -> None:
    """Reject `column` if it identifies subjects that have several rows.

    Args:
        column: The column to check.
        columns: The table's parsed columns, which are tested for clustering by `column`.
        is_nominal: Whether the values of `column` are arbitrary codes for unordered text.

    Raises:
        ValueError: If the rows are likely repeated measures of the subjects in `column`.
    """
    observed = column.values[~np.isnan(column.values)]
    if np.any(observed != np.round(observed)):
        return
    distinct_values, row_counts = np.unique(observed, return_counts=True)
    value_count = len(distinct_values)
    if not 3 <= value_count < len(observed):
        return
    has_many_values = value_count > MAX_INFERRED_CATEGORIES
    is_contiguous = np.count_nonzero(np.diff(observed)) == value_count - 1
    is_balanced = _is_balanced(row_counts)
    if _is_subject_name(column.name):
        is_subject = has_many_values or is_contiguous or is_balanced
    elif len(observed) < _MIN_ROWS_PER_SUBJECT * value_count:
        is_subject = False
    elif has_many_values:
        is_numbered_from_one = distinct_values[0] == 1 and distinct_values[-1] == value_count
        is_subject = (is_contiguous and is_balanced) or (
            (is_contiguous or is_balanced or is_numbered_from_one or is_nominal)
            and _is_clustered(column, columns)
        )
    else:
        is_subject = (
            value_count >= _MIN_BALANCED_SUBJECTS
            and is_contiguous
            and is_balanced
            and _is_clustered(column, columns)
        )
    if not is_subject:
        return
    message = (
        f"Column {column.name!r} looks like a row number or an ID that repeats, with "
        f"{value_count} values in {len(observed)} rows, so the rows are repeated measures or "
        f"clustered. {_REPEATED_MEASURES_SUGGESTION}."
    )
    if not is_nominal:
        variable_type = "continuous" if has_many_values and column.labels is None else "ordinal"
        message += (
            f" If it is a variable, pass variable_type={{{column.name!r}: {variable_type!r}}}."
        )
    raise ValueError(message)


def find_repeated_index_warnings(index: pd.Index) -> Iterator[str]:
    """Yield a warning for each level of `index` that has a subject name and duplicates."""
    for level, name in enumerate(index.names):
        if _is_subject_name(name) and index.get_level_values(level).dropna().has_duplicates:
            yield (
                f"The index {name!r} repeats, so the rows are repeated measures or clustered. "
                f"{_REPEATED_MEASURES_SUGGESTION}."
            )


def _is_subject_name(name: Hashable) -> bool:
    return bool(_SUBJECT_NAME.fullmatch(str(name).strip()))


def _is_balanced(row_counts: np.ndarray) -> bool:
    """Return whether most values have the same row count, of 2 or more."""
    return bool(np.bincount(row_counts)[2:].max() >= _BALANCED_FRACTION * len(row_counts))


def _is_clustered(column: Column, columns: Sequence[Column]) -> bool:
    """Return whether at least half of the other `columns` have a subject effect of `column`."""
    subjects = column.values[:_MAX_TESTED_ROWS]
    other_columns = (other for other in columns if other is not column)
    has_effect = [
        _has_subject_effect(subjects, other.values[:_MAX_TESTED_ROWS])
        for other in islice(other_columns, _MAX_TESTED_COLUMNS)
    ]
    return 2 * sum(has_effect) >= max(len(has_effect), 1)


def _has_subject_effect(subjects: np.ndarray, values: np.ndarray) -> bool:
    """Return whether the means of `values` differ between `subjects`, by a one-way F test.

    The between-subject variance comes from successive differences of the means, so a smooth
    trend, as with a score by age, does not count.
    """
    is_observed = ~np.isnan(subjects + values)
    observed = values[is_observed]
    _, indices, counts = np.unique(subjects[is_observed], return_inverse=True, return_counts=True)
    within_df = len(indices) - len(counts)
    if len(counts) < 3 or within_df < 1:
        return False
    means = np.bincount(indices, observed) / counts
    within_variance = np.sum((observed - means[indices]) ** 2) / within_df
    differences = np.diff(means)
    difference_weights = 1 / (1 / counts[1:] + 1 / counts[:-1])
    trend = np.average(differences, weights=difference_weights)
    between_variance = np.mean(difference_weights * (differences - trend) ** 2)
    # Successive differences overlap, which leaves them 2/3 of the degrees of freedom.
    between_df = 2 * (len(counts) - 1) / 3
    critical_ratio = scipy.special.fdtri(between_df, within_df, 1 - _SIGNIFICANCE_LEVEL)
    # The F ratio must also reach its expectation under the minimum intraclass correlation.
    variance_ratio = _MIN_INTRACLASS_CORRELATION / (1 - _MIN_INTRACLASS_CORRELATION)
    min_effect_ratio = 1 + 2 * difference_weights.mean() * variance_ratio
    return bool(between_variance > within_variance * max(critical_ratio, min_effect_ratio))
