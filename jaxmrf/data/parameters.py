"""Validation of the network parameters passed to `simulate`, and their conversion to arrays."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmrf._internal.validation import coalesce
from jaxmrf.data.column_options import broadcast_to_columns
from jaxmrf.data.messages import format_values
from jaxmrf.data.variables import BLUME_CAPEL_TERMS, DiscreteVariable
from jaxmrf.models.observations import MAX_CATEGORIES

# `weights` and `precision` may differ by this partial correlation, which allows for rounding only.
_PARTIAL_CORRELATION_TOLERANCE = 0.005
_INDEX_COLUMN_SUGGESTION = "If it comes from a file, pass index_col=0 to read_csv."


class NetworkParameters(NamedTuple):
    """The parameters of p discrete and q continuous variables, in the data's units.

    Attributes:
        column_names: All p + q names, in the column order of the simulated table.
        discrete: The discrete variables.
        continuous_names: The names of the continuous variables.
        thresholds: The free thresholds of each discrete variable.
        weights: The blocks [W_xx, W_xy], shape (p, p + q).
        means: The means of the continuous variables where every score is 0, shape (q,).
        precision: The precision matrix of the continuous variables, shape (q, q).
    """

    column_names: list[Hashable]
    discrete: list[DiscreteVariable]
    continuous_names: list[Hashable]
    thresholds: list[np.ndarray]
    weights: np.ndarray
    means: np.ndarray
    precision: np.ndarray


def read_parameters(
    weights: object,
    thresholds: object,
    means: object,
    precision: object,
    categories: object,
    baseline_category: object,
) -> NetworkParameters:
    """Validate the arguments of `jaxmrf.simulate`, and align them by their labels.

    Args:
        weights: A symmetric matrix over all variables, or None if all are continuous.
        thresholds: A row for each discrete variable, or None. The `attrs` of a fit's thresholds
            supply the default categories and baselines.
        means: A mean for each continuous variable, or None for zeros.
        precision: The precision matrix of the continuous variables, or None.
        categories: One list of categories for all discrete variables, a partial dict, or None.
        baseline_category: The baselines of the Blume-Capel variables, or None.

    Returns:
        The parameters as arrays, with the discrete variables first.

    Raises:
        TypeError: If a parameter is not numeric.
        ValueError: If a parameter is invalid, or the parameters are inconsistent.
    """
    _check_argument_combination(weights, thresholds, means, precision)
    weight_frame = _convert_parameter("weights", weights)
    threshold_frame = _convert_parameter("thresholds", thresholds)
    mean_frame = _convert_parameter("means", means)
    precision_frame = _align_symmetric("precision", _convert_parameter("precision", precision))
    if weight_frame.empty:
        weight_frame = -precision_frame / 2 * (1 - np.eye(len(precision_frame)))
    weight_frame = _align_symmetric("weights", weight_frame)

    column_names = list(weight_frame.index)
    discrete_names, continuous_names = list(threshold_frame.index), list(precision_frame.index)
    _check_weights(weight_frame, discrete_names + continuous_names)
    _check_precision(precision_frame, weight_frame.loc[continuous_names, continuous_names])
    if means is None:
        mean_frame = pd.DataFrame(0.0, index=continuous_names, columns=[0])
    _check_means(mean_frame, continuous_names)

    if not isinstance(categories, Mapping | pd.Series):
        categories = dict.fromkeys(discrete_names, categories)
    categories_by_name = _map_option_by_name("categories", categories, column_names)
    baselines_by_name = _map_option_by_name("baseline_category", baseline_category, column_names)
    fit_metadata = getattr(thresholds, "attrs", {})
    variables, free_thresholds = [], []
    for name, row in _sort_threshold_columns(threshold_frame).iterrows():
        variable, values = _read_discrete_variable(
            row,
            categories=categories_by_name[name],
            baseline=baselines_by_name[name],
            fit_metadata=fit_metadata,
            discrete_names=discrete_names,
        )
        variables.append(variable)
        free_thresholds.append(values)
    return NetworkParameters(
        column_names=column_names,
        discrete=variables,
        continuous_names=continuous_names,
        thresholds=free_thresholds,
        weights=weight_frame.loc[discrete_names, discrete_names + continuous_names].to_numpy(),
        means=mean_frame.loc[continuous_names].to_numpy()[:, 0],
        precision=precision_frame.to_numpy(),
    )


def _check_argument_combination(
    weights: object, thresholds: object, means: object, precision: object
) -> None:
    if thresholds is None and precision is None:
        raise ValueError(
            "Give thresholds for discrete variables, or precision for continuous ones; both are "
            "None."
        )
    if thresholds is not None and weights is None:
        raise ValueError(
            "Discrete variables need weights; got None. For independent variables, pass zeros."
        )
    arguments = {
        "weights": weights,
        "thresholds": thresholds,
        "means": means,
        "precision": precision,
    }
    passed_names = [name for name, value in arguments.items() if value is not None]
    unlabelled_names = [
        name
        for name in passed_names
        if not isinstance(arguments[name], pd.DataFrame | pd.Series | Mapping)
    ]
    is_mixed_model = thresholds is not None and precision is not None
    if unlabelled_names and (is_mixed_model or unlabelled_names != passed_names):
        raise ValueError(
            "Pass weights, thresholds, means and precision all as labelled tables or, if the "
            "variables are all discrete or all continuous, all as arrays. The variable order is "
            f"ambiguous, because these have no labels: {', '.join(unlabelled_names)}."
        )


def _convert_parameter(parameter_name: str, values: Any) -> pd.DataFrame:
    """Convert `values` to a DataFrame of floats, which is empty if `values` is None."""
    try:
        if isinstance(values, Mapping):
            values = pd.DataFrame(map(pd.Series, values.values()), pd.Index(list(values)))
        elif isinstance(values, list | tuple):
            values = map(pd.Series, values)  # rows may differ in length
        frame = pd.DataFrame(values).astype(float)
    except TypeError, ValueError:
        raise TypeError(
            f"{parameter_name} must be an array or a table of numbers. {_INDEX_COLUMN_SUGGESTION}"
        ) from None
    if (is_infinite := np.isinf(frame.to_numpy())).any():
        raise ValueError(
            f"{parameter_name} must have finite values; got an infinity in the rows labelled "
            f"{format_values(frame.index[is_infinite.any(axis=1)])}."
        )
    if frame.index.has_duplicates:
        raise ValueError(
            f"{parameter_name} must have unique row labels; got duplicates of "
            f"{format_values(frame.index[frame.index.duplicated()].unique())}."
        )
    return frame


def _align_symmetric(parameter_name: str, matrix: pd.DataFrame) -> pd.DataFrame:
    """Return `matrix` with its columns in row order, after checking that it is symmetric."""
    # `read_csv` parses numeric row labels, but leaves the same column labels as strings.
    matrix = matrix.rename(columns={str(label): label for label in matrix.index})
    if len(matrix) != matrix.shape[1] or set(matrix.index) != set(matrix.columns):
        raise ValueError(
            f"{parameter_name} must be square, with the same labels on its rows and columns; got "
            f"[{format_values(matrix.index)}] and [{format_values(matrix.columns)}]. "
            f"{_INDEX_COLUMN_SUGGESTION}"
        )
    matrix = matrix.loc[:, matrix.index]
    values = matrix.to_numpy()
    largest_magnitude = np.abs(values[~np.isnan(values)]).max(initial=0)
    is_symmetric = np.isclose(values, values.T, atol=1e-12 * largest_magnitude)
    if not is_symmetric.all():
        row, column = np.argwhere(~is_symmetric)[0]
        labels = matrix.index.tolist()
        raise ValueError(
            f"{parameter_name} must be symmetric, with no NaN; got {values[row, column]} at "
            f"({labels[row]!r}, {labels[column]!r}) and {values[column, row]} at the transposed "
            "position. Set both entries of each edge."
        )
    return matrix


def _check_weights(weights: pd.DataFrame, variable_names: list[Hashable]) -> None:
    """Check that `weights` has a zero diagonal, and one row for each of `variable_names`."""
    row_names = list(weights.index)
    unmatched_names = [
        name
        for name in dict.fromkeys(row_names + variable_names)
        if variable_names.count(name) != row_names.count(name)
    ]
    if unmatched_names:
        raise ValueError(
            "Each variable needs a row in weights, and one in either thresholds or precision. That "
            f"does not hold for {format_values(unmatched_names)}."
        )
    if (is_nonzero := np.diag(weights) != 0).any():
        raise ValueError(
            "weights must have a zero diagonal; got nonzero entries for "
            f"{format_values(weights.index[is_nonzero])}."
        )


def _check_precision(precision: pd.DataFrame, weights: pd.DataFrame) -> None:
    """Check that `precision` is positive definite, and matches the continuous `weights`."""
    values = precision.to_numpy()
    root_diagonal = np.sqrt(np.abs(np.diag(values)))
    scales = np.outer(root_diagonal, root_diagonal)
    if not root_diagonal.all() or np.any(np.linalg.eigvalsh(values / scales) <= 0):
        raise ValueError(
            "precision must be positive definite; its smallest eigenvalue is "
            f"{np.linalg.eigvalsh(values)[0]:.3g}. Increase its diagonal."
        )
    differences = np.abs(np.triu((values + 2 * weights.to_numpy()) / scales, 1))
    if len(edges := np.argwhere(differences > _PARTIAL_CORRELATION_TOLERANCE)):
        names = precision.index.tolist()
        raise ValueError(
            "Between continuous variables, weights must be -precision / 2, and they differ at "
            f"{format_values((names[i], names[j]) for i, j in edges)}. Change both together; with "
            "no discrete variables, omit weights."
        )


def _check_means(means: pd.DataFrame, continuous_names: list[Hashable]) -> None:
    has_one_complete_column = means.count().tolist() == [len(continuous_names)]
    if set(means.index) != set(continuous_names) or not has_one_complete_column:
        raise ValueError(
            f"means needs one number for each row of precision, {continuous_names}; got "
            f"{means.count().sum()} with the labels [{format_values(means.index)}]."
        )


def _map_option_by_name(
    option_name: str, value: object, names: Sequence[Hashable]
) -> dict[Hashable, Any]:
    return dict(zip(names, broadcast_to_columns(option_name, value, names), strict=True))


def _sort_threshold_columns(thresholds: pd.DataFrame) -> pd.DataFrame:
    """Order the columns as categories 1, 2, ... (or 0, 1, ...), then the Blume-Capel terms."""
    thresholds = thresholds.rename(columns=str)
    labels = [label for label in thresholds.columns if label not in BLUME_CAPEL_TERMS]
    first_number = 0 if "0" in labels else 1
    expected_labels = [str(first_number + offset) for offset in range(len(labels))]
    if set(labels) != set(expected_labels):
        raise ValueError(
            "The columns of thresholds must be 1, 2, ..., and for Blume-Capel 'linear' and "
            f"'quadratic'; got {format_values(thresholds.columns, 10)}. {_INDEX_COLUMN_SUGGESTION}"
        )
    return thresholds.reindex(columns=expected_labels + BLUME_CAPEL_TERMS)


def _split_threshold_row(row: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return a row's ordinal thresholds, which are empty for Blume-Capel, and its two terms."""
    thresholds, terms = np.split(row.to_numpy(), [-len(BLUME_CAPEL_TERMS)])
    # Trailing NaNs pad the variables that have fewer categories.
    thresholds = thresholds[: len(np.trim_zeros(~np.isnan(thresholds), "b"))]
    is_ordinal = thresholds.size > 0 and not np.isnan(thresholds).any() and np.isnan(terms).all()
    is_blume_capel = thresholds.size == 0 and not np.isnan(terms).any()
    if not (is_ordinal or is_blume_capel):
        raise ValueError(
            f"The row of {row.name!r} in thresholds needs one value for each category after the "
            "first, with no NaN between them; or, for Blume-Capel, only 'linear' and 'quadratic'. "
            f"Got {row.to_dict()}."
        )
    return thresholds, terms


def _read_discrete_variable(
    row: pd.Series,
    *,
    categories: Sequence[Hashable] | None,
    baseline: object,
    fit_metadata: Mapping[str, Any],
    discrete_names: Sequence[Hashable],
) -> tuple[DiscreteVariable, np.ndarray]:
    """Return the variable that a `row` of thresholds defines, and its free thresholds.

    `categories` and `baseline` override the values in `fit_metadata`, which is the `attrs` of a
    fit's thresholds.
    """
    name = row.name
    thresholds, blume_capel_terms = _split_threshold_row(row)
    fitted_categories_by_name = fit_metadata.get("categories", {})
    fitted_categories = fitted_categories_by_name.get(name)
    fitted_baseline = fit_metadata.get("baseline_category", {}).get(name)
    # If a fitted variable is absent, this row may be that variable under a new name.
    may_be_renamed = not set(fitted_categories_by_name) <= set(discrete_names)
    if categories is None and fitted_categories is None and may_be_renamed:
        raise ValueError(f"The fit had no variable {name!r}, so pass its categories.")
    labels = coalesce(categories, fitted_categories, range(thresholds.size + 1))
    if np.ndim(labels) != 1 or not len(set(labels)) == len(labels) <= MAX_CATEGORIES:
        raise ValueError(
            f"The categories of {name!r} must be a list of at most {MAX_CATEGORIES} distinct "
            f"values; got {labels!r}."
        )
    labels = tuple(labels)
    if thresholds.size:
        if len(labels) != thresholds.size + 1:
            raise ValueError(
                f"{name!r} has {thresholds.size} thresholds, so it needs {thresholds.size + 1} "
                f"categories; got {format_values(labels)}. Pass categories."
            )
        return DiscreteVariable(name, labels), thresholds
    if baseline is None and fitted_baseline is not None and len(fitted_categories) == len(labels):
        baseline = labels[fitted_categories.index(fitted_baseline)]  # recoding keeps its index
    if len(labels) < 3 or baseline not in labels:
        raise ValueError(
            f"The Blume-Capel variable {name!r} needs three or more categories, and a "
            f"baseline_category among them; got the categories {format_values(labels)} and the "
            f"baseline {baseline!r}. Pass both."
        )
    return DiscreteVariable(name, labels, baseline=labels.index(baseline)), blume_capel_terms
