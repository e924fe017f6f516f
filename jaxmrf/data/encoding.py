"""Encoding of a typed column as category codes or z-scores."""

from typing import cast

import numpy as np
import numpy.typing as npt

from jaxmrf.data.columns import Column
from jaxmrf.data.messages import format_values
from jaxmrf.data.variables import ContinuousVariable, DiscreteVariable, Variable, VariableType
from jaxmrf.models.observations import MAX_CATEGORIES

_MAX_MAGNITUDE = 1e50
# A range below this many units in the last place is rounding error.
_MIN_RANGE_ULPS = 8


def encode_column(
    column: Column, variable_type: VariableType, baseline: object
) -> tuple[Variable, np.ndarray]:
    """Encode a column for the model.

    Args:
        column: The column, restricted to the n rows to fit.
        variable_type: The type of the column.
        baseline: The baseline category as an input value. Only Blume-Capel columns use it.

    Returns:
        The variable, and its z-scores or category codes 0, 1, ... of shape (n,). Missing values
        remain NaN.

    Raises:
        ValueError: If the column is constant, or its values or `baseline` are invalid for
            `variable_type`.
    """
    distinct_values = np.unique(column.values[~np.isnan(column.values)])
    if len(distinct_values) < 2:
        constant = format_values(map(column.get_label, distinct_values)) or "empty"
        raise ValueError(
            f"Column {column.name!r} is {constant} in every row used, so it has no variance. Drop "
            "it; or, if its missing values mean 'no', replace them with 0."
        )
    if variable_type == "continuous":
        return _encode_continuous(column, distinct_values)
    if variable_type == "blume-capel":
        return _encode_blume_capel(column, distinct_values, baseline)
    return _encode_ordinal(column, distinct_values)


def _encode_ordinal(column: Column, distinct_values: np.ndarray) -> tuple[Variable, np.ndarray]:
    category_count, minimum = len(distinct_values), distinct_values[0]
    _check_category_count(column, category_count)
    if np.array_equal(distinct_values, np.round(minimum) + np.arange(category_count)):
        codes = column.values - minimum  # consecutive integers need no binary search
    else:
        ranks = np.searchsorted(distinct_values, column.values)
        codes = np.where(np.isnan(column.values), np.nan, ranks)
    return DiscreteVariable(column.name, tuple(map(column.get_label, distinct_values))), codes


def _encode_continuous(column: Column, distinct_values: np.ndarray) -> tuple[Variable, np.ndarray]:
    magnitude = np.abs(distinct_values).max()
    if not 1 / _MAX_MAGNITUDE < magnitude < _MAX_MAGNITUDE:
        raise ValueError(
            f"Column {column.name!r} has values of about {magnitude:.0e}, for which the precision "
            "matrix could overflow or underflow. Change its units, so that its magnitude is "
            f"between {1 / _MAX_MAGNITUDE:.0e} and {_MAX_MAGNITUDE:.0e}."
        )
    if np.ptp(distinct_values) < _MIN_RANGE_ULPS * np.spacing(magnitude):
        raise ValueError(
            f"Column {column.name!r} is {distinct_values[0]:.12g} in every row used, up to "
            "rounding error, so it has no variance. Drop it."
        )
    mean = float(np.nanmean(column.values))
    sd = float(np.nanstd(column.values, ddof=1))
    return ContinuousVariable(column.name, mean=mean, sd=sd), (column.values - mean) / sd


def _encode_blume_capel(
    column: Column, distinct_values: np.ndarray, baseline: object
) -> tuple[Variable, np.ndarray]:
    """Make every integer in the observed range a category, including unobserved ones."""
    if len(distinct_values) < 3 or np.any(distinct_values != np.round(distinct_values)):
        raise ValueError(
            f"Column {column.name!r} holds {format_values(map(column.get_label, distinct_values))},"
            " but a Blume-Capel variable needs integer values and at least three observed "
            "categories. Declare it 'ordinal'."
        )
    minimum, maximum = distinct_values[0], distinct_values[-1]
    _check_category_count(column, int(maximum - minimum) + 1)
    categories = tuple(map(column.get_label, np.arange(minimum, maximum + 1)))
    if np.ndim(cast(npt.ArrayLike, baseline)) or baseline not in categories:
        raise ValueError(
            f"The Blume-Capel column {column.name!r} needs a baseline_category in its own coding, "
            f"from {categories[0]!r} to {categories[-1]!r}; got {baseline!r}."
        )
    variable = DiscreteVariable(column.name, categories, baseline=categories.index(baseline))
    return variable, column.values - minimum


def _check_category_count(column: Column, category_count: int) -> None:
    if category_count > MAX_CATEGORIES:
        raise ValueError(
            f"Column {column.name!r} has {category_count} categories, and the limit is "
            f"{MAX_CATEGORIES}. Merge categories, or drop the column."
        )
