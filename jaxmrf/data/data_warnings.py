"""Warnings about properties of a valid table that can make a fit misleading."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxmrf.data.columns import MAX_INFERRED_CATEGORIES
from jaxmrf.data.labels import is_non_response
from jaxmrf.data.messages import format_row_count, format_values
from jaxmrf.data.missing_codes import find_missing_codes, select_common_codes
from jaxmrf.data.redundancy import find_redundancy_warnings
from jaxmrf.data.rows import find_duplicate_row_warnings
from jaxmrf.data.table import Table

_MAX_DROPPED_FRACTION = 0.1
# The fraction of rows at a column's minimum or maximum that counts as a floor or ceiling effect.
_MIN_BOUNDARY_FRACTION = 0.15
# The number of equal values from which ties are not attributed to a small sample.
_MIN_TIED_ROWS = 5
_MAX_BINNED_VALUES = 7
# An outlier exceeds both this absolute z-score and this fraction of its column's variance.
_OUTLIER_Z_SCORE = 4.0
_OUTLIER_VARIANCE_FRACTION = 0.3


def find_data_warnings(table: Table) -> Iterator[str]:
    """Run every data check that gives a warning.

    Args:
        table: The result of `read_table` or `read_grouped_table`.

    Yields:
        The text of each warning.
    """
    yield from table.input_warnings
    yield from find_duplicate_row_warnings(table.values)
    yield from _find_missing_value_warnings(table)
    yield from _find_category_count_warnings(table)
    yield from _find_blume_capel_code_warnings(table)
    yield from _find_non_normality_warnings(table)
    yield from find_redundancy_warnings(table)
    yield from _find_group_label_warnings(table)
    yield from _find_group_category_warnings(table)


def _find_missing_value_warnings(table: Table) -> Iterator[str]:
    if table.dropped.incomplete > _MAX_DROPPED_FRACTION * table.num_input_rows:
        yield f"{table.describe_dropped_rows()} Pass na_action='impute' to keep incomplete rows."
    is_observed = (~table.missing).astype(np.float32)
    disjoint_pairs = np.argwhere(np.triu(is_observed.T @ is_observed == 0))
    if len(disjoint_pairs):
        names = table.names
        yield (
            "No row has both columns of these pairs: "
            f"{format_values((names[i], names[j]) for i, j in disjoint_pairs)}. Their edges are "
            "determined by the prior, and widen the intervals of adjacent edges."
        )


def _find_category_count_warnings(table: Table) -> Iterator[str]:
    names = [
        variable.name
        for variable in table.discrete
        if variable.type == "ordinal" and len(variable.categories) > MAX_INFERRED_CATEGORIES
    ]
    if names:
        yield (
            f"More than {MAX_INFERRED_CATEGORIES} categories in {format_values(names)}: each adds "
            "a threshold parameter. Merge categories, or use variable_type='blume-capel', which "
            "has two parameters for each variable."
        )


def _find_blume_capel_code_warnings(table: Table) -> Iterator[str]:
    """Check Blume-Capel columns, whose declared type disables the missing-value code error.

    A value's score is its distance from the baseline, so a code such as 99 has high leverage.
    """
    for variable, codes in zip(table.discrete, table.codes.T, strict=True):
        if variable.type == "blume-capel" and isinstance(variable.categories[0], int):
            observed = variable.categories[0] + codes[~np.isnan(codes)].astype(int)
            if suspected_missing_codes := find_missing_codes(observed).tolist():
                yield (
                    f"The Blume-Capel column {variable.name!r} holds "
                    f"{format_values(suspected_missing_codes)}, which is treated as a valid value. "
                    "If it is a missing-value code, replace it with NaN."
                )


def _find_non_normality_warnings(table: Table) -> Iterator[str]:
    censored_names, binned_names, outlier_names = [], [], []
    for variable, z_scores in zip(table.continuous, table.z_scores.T, strict=True):
        observed = z_scores[~np.isnan(z_scores)]
        row_count = len(observed)
        boundary_count = max(np.sum(observed == observed.min()), np.sum(observed == observed.max()))
        if boundary_count >= max(_MIN_BOUNDARY_FRACTION * row_count, _MIN_TIED_ROWS):
            censored_names.append(variable.name)
        elif len(np.unique(observed)) <= min(_MAX_BINNED_VALUES, row_count // _MIN_TIED_ROWS):
            binned_names.append(variable.name)
        if np.max(observed**2) > max(_OUTLIER_Z_SCORE**2, _OUTLIER_VARIANCE_FRACTION * row_count):
            outlier_names.append(variable.name)
    if censored_names:
        yield (
            f"The values of {format_values(censored_names)} show a floor or ceiling effect: at "
            f"least {_MIN_BOUNDARY_FRACTION:.0%} equal the minimum or the maximum, but a "
            "continuous variable is modelled as normal. Bin such a column into ordered categories "
            "or, if it has few distinct values, declare it with variable_type 'ordinal'."
        )
    if binned_names:
        yield (
            f"Only a few values occur in {format_values(binned_names)}, as in binned data, but a "
            "continuous variable is modelled as normal. Consider variable_type 'ordinal'."
        )
    if outlier_names:
        yield (
            f"One extreme value accounts for over {_OUTLIER_VARIANCE_FRACTION:.0%} of the variance "
            f"of {format_values(outlier_names)}, and can mask its edges. Correct the value if it "
            "is an error, or transform the column, for example with a logarithm."
        )


def _find_group_label_warnings(table: Table) -> Iterator[str]:
    if table.groups is None:
        return
    if table.dropped.unlabelled:
        yield f"Dropped {format_row_count(table.dropped.unlabelled)} with no group label."
    labels = table.groups.labels
    if all(isinstance(label, int) for label in labels):
        row_labels = np.array(labels)[table.groups.indices]
        suspected_missing_codes = select_common_codes(find_missing_codes(row_labels)).tolist()
    else:
        suspected_missing_codes = [label for label in labels if is_non_response(label)]
    if suspected_missing_codes:
        yield (
            f"groups has the label {format_values(suspected_missing_codes)}, which is treated as "
            "a group. If it is a missing-value code, replace it with NaN."
        )


def _find_group_category_warnings(table: Table) -> Iterator[str]:
    if table.groups is None:
        return
    category_counts = table.count_categories_by_group()
    constant_pairs = [
        (table.names[column_index], table.groups.labels[group_index])
        for group_index, column_index in np.argwhere(category_counts < 2)
    ]
    if constant_pairs:
        yield (
            f"These columns are constant or empty in these groups: {format_values(constant_pairs)}."
            " The evidence that their edges differ is then determined by the prior, so their "
            "verdicts are 'undecided'."
        )
    partly_used_names = [
        variable.name
        for variable, min_count, codes in zip(
            table.discrete, category_counts.min(axis=0), table.values.T, strict=True
        )
        if 1 < min_count < pd.Series(codes).nunique()
    ]
    if partly_used_names:
        yield (
            f"Not every group uses every category of {format_values(partly_used_names)}. Each "
            "variable has the union of the groups' categories, so check that the groups share one "
            "coding. The threshold of a category that a group lacks depends on the prior."
        )
