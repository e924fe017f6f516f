"""Inference of column types, with the checks that a declared `variable_type` disables."""

import re
from collections.abc import Hashable, Mapping, Sequence
from itertools import compress
from typing import get_args

import numpy as np
import pandas as pd

from jaxmrf._internal import validation
from jaxmrf.data.columns import MAX_INFERRED_CATEGORIES, Column, mask_negative_codes, read_column
from jaxmrf.data.identifiers import check_subject_column, is_row_identifier
from jaxmrf.data.labels import find_non_responses
from jaxmrf.data.messages import format_values
from jaxmrf.data.missing_codes import (
    are_rare_responses,
    find_continuous_missing_codes,
    find_missing_codes,
    find_shared_scale,
    is_plausible_code_set,
    select_common_codes,
)
from jaxmrf.data.variables import VariableType

_NUMERIC_TEXT = re.compile(r"[-+\d.,eE\s]*")


def read_typed_columns(
    frame: pd.DataFrame, declared_types: Sequence[VariableType | None]
) -> tuple[list[Column], list[VariableType]]:
    """Parse every column of `frame`, and resolve its type.

    Args:
        frame: The input table.
        declared_types: For each column, its declared type, or None to infer it.

    Returns:
        The columns and their types.

    Raises:
        TypeError: If the first invalid column has an unsupported dtype.
        ValueError: If the first invalid column has invalid values. Either error also names the
            other invalid columns.
    """
    columns: dict[Hashable, Column] = {}
    errors: dict[Hashable, Exception] = {}
    for name, series in frame.items():
        try:
            columns[name] = read_column(name, series)
        except (TypeError, ValueError) as error:
            errors[name] = error
        except OverflowError:
            errors[name] = _build_overflow_error(name)
    shared_scale = find_shared_scale(
        column.values for column in columns.values() if column.labels is None
    )
    column_types = []
    for name, declared_type in zip(frame.columns, declared_types, strict=True):
        if name in columns:
            try:
                column_types.append(_resolve_type(columns[name], declared_type, shared_scale))
            except ValueError as error:
                errors[name] = error
            except OverflowError:
                errors[name] = _build_overflow_error(name)
    # This check takes precedence, because the other errors suggest dropping the subject column.
    _check_subject_columns(frame, columns, declared_types)
    if errors:
        first_name, *other_names = (name for name in frame if name in errors)
        message = str(errors[first_name])
        if other_names:
            message += f" Other invalid columns: {format_values(other_names, 20)}."
        raise type(errors[first_name])(message)
    return list(columns.values()), column_types


def _build_overflow_error(name: Hashable) -> ValueError:
    return ValueError(
        f"Column {name!r} holds an integer whose magnitude exceeds the float64 maximum, "
        f"{np.finfo(float).max:.1e}. Correct it, or set it to NaN."
    )


def _resolve_type(
    column: Column, declared_type: VariableType | None, shared_scale: range
) -> VariableType:
    """Validate `declared_type`, or infer the type if it is None."""
    if declared_type is not None:
        option_name = f"variable_type of column {column.name!r}"
        validation.check_choice(option_name, declared_type, get_args(VariableType))
        if declared_type == "continuous" and column.labels is not None:
            raise ValueError(
                f"Column {column.name!r} holds the categories {format_values(column.labels)}, so "
                "it cannot be continuous. Declare it 'ordinal', or convert it to numbers."
            )
        return declared_type
    if column.labels is not None:
        _check_category_labels(column, column.labels)
        return "ordinal"
    return _infer_numeric_type(column, shared_scale)


def _infer_numeric_type(column: Column, shared_scale: range) -> VariableType:
    """Infer the type of a numeric column, and reject likely identifiers and missing-value codes.

    `shared_scale` is the rating scale that the table's other columns use.
    """
    observed = column.values[~np.isnan(column.values)]
    distinct_values, counts = np.unique(observed, return_counts=True)
    is_integral = bool(np.all(distinct_values == np.round(distinct_values)))
    suspected_missing_codes = find_missing_codes(observed) if is_integral else np.empty(0)
    if suspected_missing_codes.size and are_rare_responses(
        suspected_missing_codes, observed, shared_scale
    ):
        suspected_missing_codes = np.empty(0)
    category_count = len(distinct_values)
    if is_plausible_code_set(suspected_missing_codes):
        category_count -= len(suspected_missing_codes)

    inferred_type: VariableType = "ordinal"
    if not is_integral or category_count > MAX_INFERRED_CATEGORIES:
        inferred_type = "continuous"
        suspected_missing_codes = find_continuous_missing_codes(distinct_values, counts)
    suggestion = f"pass variable_type={{{column.name!r}: {inferred_type!r}}}"
    if is_integral and is_row_identifier(column.name, observed, distinct_values):
        raise ValueError(
            f"Column {column.name!r} looks like a row number or an ID: its {len(observed)} values "
            f"({format_values(map(column.get_label, observed), 3)}) are distinct integers. Drop "
            "it, or make it the index with index_col in read_csv; if it is a variable, "
            f"{suggestion}."
        )
    if suspected_missing_codes.size:
        raise ValueError(
            f"Column {column.name!r} holds "
            f"{format_values(map(column.get_label, suspected_missing_codes))}, which is separated "
            "from its other values and is likely a missing-value code. Replace it with NaN; if it "
            f"is a valid value, {suggestion}."
        )
    return inferred_type


def _check_category_labels(column: Column, labels: Sequence[object]) -> None:
    """Reject an observed category whose text or number denotes a missing value."""
    codes = column.values[~np.isnan(column.values)].astype(int)
    is_used = np.bincount(codes, minlength=len(labels)) > 0
    used_labels = list(compress(labels, is_used))
    suspected_labels = [label for label in find_non_responses(labels) if label in used_labels]
    if suspected_labels and not find_non_responses(used_labels):
        suspected_labels = []  # the label is the midpoint of the observed categories
    numeric_labels = np.array(
        [label if isinstance(label, int | float) else np.nan for label in labels], float
    )
    is_used_number = np.isfinite(numeric_labels) & is_used
    if len(used_labels) == is_used_number.sum():
        outliers = find_missing_codes(numeric_labels[codes])
        suspected_labels = select_common_codes(outliers).astype(int).tolist()
    else:
        # A number among text labels can be a missing-value code that has no value label.
        outliers = numeric_labels[is_used_number & ((numeric_labels < -5) | (numeric_labels > 90))]
        suspected_labels += select_common_codes(outliers).astype(int).tolist()
    if suspected_labels:
        raise ValueError(
            f"Column {column.name!r} has the categories {format_values(suspected_labels)}, which "
            "likely denote a missing value but would be treated as points of the scale. Set them "
            f"to NaN, for example with column.cat.remove_categories({suspected_labels!r}); if they "
            f"are valid categories, pass variable_type={{{column.name!r}: 'ordinal'}}."
        )


def _check_subject_columns(
    frame: pd.DataFrame,
    columns: Mapping[Hashable, Column],
    declared_types: Sequence[VariableType | None],
) -> None:
    """Test for subject identifiers among undeclared `columns` and unparsed text in `frame`."""
    parsed_columns = list(columns.values())
    for name, declared_type in zip(frame.columns, declared_types, strict=True):
        if name in columns and declared_type is None:
            check_subject_column(columns[name], parsed_columns, is_nominal=False)
        elif name not in columns and _is_nominal(frame[name]):
            codes, _ = pd.factorize(frame[name])
            nominal_column = Column(name, mask_negative_codes(codes))
            check_subject_column(nominal_column, parsed_columns, is_nominal=True)


def _is_nominal(series: pd.Series) -> bool:
    """Return whether `series` is categorical, or is text that is not mostly numbers."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return True
    if pd.api.types.infer_dtype(series) != "string":
        return False
    is_numeric = [bool(_NUMERIC_TEXT.fullmatch(text)) for text in series.dropna().unique()]
    return bool(np.mean(is_numeric) < 0.5)
