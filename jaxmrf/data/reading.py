"""The entry points that validate an input table and encode it as a `Table`."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import pandas as pd

from jaxmrf._internal import validation
from jaxmrf.data.binary_coding import find_ambiguous_order_warnings, orient_binary_columns
from jaxmrf.data.column_options import broadcast_to_columns
from jaxmrf.data.columns import Column
from jaxmrf.data.encoding import encode_column
from jaxmrf.data.frames import read_frame
from jaxmrf.data.groups import Groups, split_groups
from jaxmrf.data.identifiers import find_repeated_index_warnings
from jaxmrf.data.messages import format_missing_counts, format_values
from jaxmrf.data.rows import check_placeholder_rows
from jaxmrf.data.source import SourceTable
from jaxmrf.data.table import DroppedRowCounts, Table
from jaxmrf.data.type_inference import read_typed_columns

NaAction = Literal["listwise", "impute"]


def read_table(
    data: object,
    variable_type: object = None,
    baseline_category: object = None,
    na_action: NaAction = "impute",
) -> Table:
    """Validate and encode a table, without modifying it.

    Args:
        data: A table with a row for each observation: a pandas or Polars DataFrame, an Arrow
            table, a NumPy or JAX array, a list of rows or a dict of columns.
        variable_type: A `VariableType` for all columns, a list with one for each column, or a
            partial dict by column name. The types of the other columns are inferred.
        baseline_category: The baseline of each Blume-Capel column, in the column's own coding and
            in the same forms as `variable_type`.
        na_action: "impute" keeps incomplete rows, and "listwise" drops them.

    Returns:
        The encoded table. `find_data_warnings` gives its warnings.

    Raises:
        TypeError: If `data` or one of its columns has an unsupported type.
        ValueError: If an option or a column is invalid, or an undeclared column likely holds
            missing-value codes or identifiers.
    """
    return _encode_frame(read_frame(data), None, variable_type, baseline_category, na_action)


def read_grouped_table(
    data: object,
    groups: object,
    variable_type: object = None,
    baseline_category: object = None,
    na_action: NaAction = "impute",
) -> Table:
    """Validate and encode a table for a comparison of groups.

    Args:
        data: As in `read_table`.
        groups: The name of a column of `data`, or a vector with a label for each row.
        variable_type: As in `read_table`.
        baseline_category: As in `read_table`.
        na_action: As in `read_table`.

    Returns:
        The encoded table. Each variable has the union of the groups' categories.

    Raises:
        TypeError: As in `read_table`.
        ValueError: As in `read_table`, and if `groups` is invalid, or a column is continuous or
            is constant within each group.
    """
    frame, row_groups = split_groups(read_frame(data), groups)
    table = _encode_frame(frame, row_groups, variable_type, baseline_category, na_action)
    if table.continuous:
        raise ValueError(
            "compare accepts binary, ordinal and Blume-Capel columns, and these are continuous: "
            f"{format_values(variable.name for variable in table.continuous)}. Drop them, bin them "
            "into categories, or declare their variable_type if they are long rating scales."
        )
    is_constant = table.count_categories_by_group().max(axis=0) <= 1
    if is_constant.any():
        raise ValueError(
            f"Column {table.names[int(is_constant.argmax())]!r} is constant within each group, so "
            "it is determined by groups. Drop it."
        )
    return table


def _encode_frame(
    frame: pd.DataFrame,
    groups: Groups | None,
    variable_type: object,
    baseline_category: object,
    na_action: NaAction,
) -> Table:
    validation.check_choice("na_action", na_action, get_args(NaAction))
    names = frame.columns.tolist()
    declared_types = broadcast_to_columns("variable_type", variable_type, names)
    baselines = broadcast_to_columns("baseline_category", baseline_category, names)
    columns, column_types = read_typed_columns(frame, declared_types)
    columns = orient_binary_columns(columns)
    declared_names = {
        name for name, declared in zip(names, declared_types, strict=True) if declared is not None
    }
    input_warnings = (
        *check_placeholder_rows(columns, frame.index, declared_names),
        *find_repeated_index_warnings(frame.index),
        *find_ambiguous_order_warnings(columns),
    )

    row_mask, dropped, missing_counts = _select_rows(columns, groups, na_action)
    selected_groups = None if groups is None else groups.select_rows(row_mask)
    variables, encoded_columns = [], []
    for column, column_type, baseline in zip(columns, column_types, baselines, strict=True):
        selected_column = column._replace(values=column.values[row_mask])
        variable, values = encode_column(selected_column, column_type, baseline)
        variables.append(variable)
        encoded_columns.append(values)
    # The values can be views of the input, which the caller may modify after the fit.
    source_columns = tuple(column._replace(values=column.values.copy()) for column in columns)
    return Table(
        variables=tuple(variables),
        values=np.stack(encoded_columns).T,
        dropped=dropped,
        missing_counts=missing_counts,
        groups=selected_groups,
        source=SourceTable(columns=source_columns, groups=groups),
        input_warnings=input_warnings,
    )


def _select_rows(
    columns: Sequence[Column], groups: Groups | None, na_action: NaAction
) -> tuple[np.ndarray, DroppedRowCounts, np.ndarray]:
    """Return the mask of the rows to fit, the dropped row counts, and `Table.missing_counts`."""
    is_missing = np.stack([np.isnan(column.values) for column in columns])
    is_nonempty = ~is_missing.all(axis=0)
    is_usable = is_nonempty if groups is None else is_nonempty & (groups.indices >= 0)
    is_selected = is_usable if na_action == "impute" else is_usable & ~is_missing.any(axis=0)
    missing_counts = (is_missing & is_usable).sum(axis=1)
    if is_selected.sum() < 2 <= is_usable.sum():
        names = [column.name for column in columns]
        raise ValueError(
            f"Only {is_selected.sum()} of the {is_missing.shape[1]} rows are complete, and a fit "
            f"needs at least 2; {format_missing_counts(names, missing_counts)}. Pass "
            "na_action='impute', or drop those columns."
        )
    dropped = DroppedRowCounts(
        incomplete=int(np.sum(is_usable & ~is_selected)),
        empty=int(np.sum(~is_nonempty)),
        unlabelled=int(np.sum(is_nonempty & ~is_usable)),
    )
    return np.asarray(is_selected), dropped, missing_counts
