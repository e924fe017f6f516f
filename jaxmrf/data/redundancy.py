"""Detection of redundant columns: highly correlated pairs, sum scores and dummy variables."""

from collections.abc import Iterator

import numpy as np
import scipy

from jaxmrf.data.messages import format_values
from jaxmrf.data.table import Table
from jaxmrf.data.variables import DiscreteVariable

_MAX_CORRELATION = 0.9
_MIN_PAIRWISE_ROWS = 8
# A unit-norm linear combination of z-scores counts as constant below this variance.
_COLLINEAR_VARIANCE = 1e-4
# With under two rows for each column, chance can approach that variance, so this one applies.
_EXACTLY_COLLINEAR_VARIANCE = 1e-12
_MIN_SQUARED_LOADING = 1e-3
_DUMMY_SIGNIFICANCE_LEVEL = 1e-3


def has_correlated_discrete_columns(table: Table) -> bool:
    """Return whether two discrete columns have an absolute correlation over `_MAX_CORRELATION`."""
    codes = table.codes
    if codes.shape[1] < 2:
        return False
    correlations = _compute_pairwise_correlations(codes, ~np.isnan(codes))
    return bool(_mark_correlated_pairs(correlations).any())


def find_redundancy_warnings(table: Table) -> Iterator[str]:
    """Yield warnings for highly correlated pairs, sets of dummies, and collinear columns."""
    names, is_observed = table.names, ~table.missing
    correlations = _compute_pairwise_correlations(table.values, is_observed)
    is_correlated = _mark_correlated_pairs(correlations)
    if is_correlated.any():
        yield (
            f"These pairs of columns are highly correlated (|r| > {_MAX_CORRELATION}): "
            f"{format_values((names[i], names[j]) for i, j in np.argwhere(is_correlated))}. Their "
            "weights depend on the prior and mix slowly. Keep one column of each pair."
        )
    dummy_sets = list(_find_dummy_sets(table))
    for dummy_indices in dummy_sets:
        yield (
            f"The columns {format_values((names[i] for i in dummy_indices), 20)} are mutually "
            "exclusive, like the dummies of one nominal variable. The edges among them are "
            "artefacts of that coding. Drop them, or pass that variable to compare as groups."
        )
    if len(table.values) <= len(names):
        yield (
            f"With {len(table.values)} rows for {len(names)} columns, {format_values(names)} are "
            "necessarily collinear, and the result depends strongly on the prior."
        )
    # Excluding one column of each dependency above keeps it from being reported twice.
    is_reported = is_correlated.any(axis=0)
    is_reported[[dummy_indices[-1] for dummy_indices in dummy_sets]] = True
    indices = np.flatnonzero(~is_reported)
    indices = indices[
        _select_testable_columns(is_observed.T[indices], correlations[np.ix_(indices, indices)])
    ]
    columns, is_complete = table.values.T[indices], is_observed.T[indices].all(axis=0)
    complete_columns = columns if is_complete.all() else columns[:, is_complete]
    collinear_indices = indices[_mark_collinear_columns(complete_columns)]
    if collinear_indices.size:
        yield (
            f"The columns {format_values((names[i] for i in collinear_indices), 20)} are "
            "collinear, like a sum score and its items. The edges among them are artefacts of that "
            "dependency. Drop the sum score."
        )


def _mark_correlated_pairs(correlations: np.ndarray) -> np.ndarray:
    return np.abs(np.triu(correlations, 1)) > _MAX_CORRELATION


def _compute_pairwise_correlations(values: np.ndarray, is_observed: np.ndarray) -> np.ndarray:
    """Correlate the columns of `values`, shape (n, p), over their pairwise complete rows.

    A pair gets 0 if it has too few such rows, or if either column is constant in them.
    """
    if is_observed.all():
        return np.corrcoef(values.T)
    zero_filled, mask = np.where(is_observed, values, 0), is_observed.astype(float)
    # Entry (i, j) is a sum over the rows in which both i and j are observed.
    row_counts = mask.T @ mask
    sums = zero_filled.T @ mask
    sums_of_squares = (zero_filled**2).T @ mask
    # Both moments are scaled by the squared row count, which cancels in the correlation.
    variances = row_counts * sums_of_squares - sums**2
    covariances = row_counts * (zero_filled.T @ zero_filled) - sums * sums.T
    is_estimable = (row_counts >= _MIN_PAIRWISE_ROWS) & (np.minimum(variances, variances.T) > 1e-6)
    denominators = np.sqrt(np.where(is_estimable, variances * variances.T, 1))
    return np.where(is_estimable, covariances / denominators, 0)


def _select_testable_columns(is_observed: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """Return the sorted indices of columns that have enough complete rows to test collinearity.

    If missing values leave too few for all columns, those that load most on the smallest
    principal component of the pairwise `correlations` are chosen. `is_observed` has shape (p, n).
    """
    column_count, row_count = is_observed.shape
    if is_observed.all(axis=0).sum() >= min(2 * column_count, row_count):
        return np.arange(column_count)
    _, eigenvectors = np.linalg.eigh(np.where(np.eye(column_count), 1, correlations))
    order = np.argsort(-np.abs(eigenvectors[:, 0]))
    complete_counts = np.logical_and.accumulate(is_observed[order]).sum(axis=1)
    return np.sort(order[complete_counts >= 2 * np.arange(1, column_count + 1)])


def _mark_collinear_columns(columns: np.ndarray) -> np.ndarray:
    """Mark the complete `columns`, shape (p, n), that are in a constant linear combination."""
    column_count, row_count = columns.shape
    if column_count < 2 or row_count <= column_count + 1:
        return np.zeros(column_count, bool)
    covariance = np.cov(columns)
    sd = np.sqrt(np.diag(covariance))
    # A column is constant here only because incomplete rows were dropped, so it gets correlation 0.
    sd = np.where(sd > 1e-9, sd, np.inf)
    correlations = np.where(np.eye(column_count), 1, covariance / np.outer(sd, sd))
    eigenvalues, eigenvectors = np.linalg.eigh(correlations)
    has_many_rows = row_count >= 2 * column_count
    tolerance = _COLLINEAR_VARIANCE if has_many_rows else _EXACTLY_COLLINEAR_VARIANCE
    null_space = eigenvectors[:, eigenvalues < tolerance]
    return np.sum(null_space**2, axis=1) > _MIN_SQUARED_LOADING


def _find_dummy_sets(table: Table) -> Iterator[list[int]]:
    """Yield the indices of each set of binary columns that are significantly mutually exclusive.

    Columns are mutually exclusive if no row has two of them in the upper category.
    """
    binary_indices = [
        index
        for index, variable in enumerate(table.variables)
        if isinstance(variable, DiscreteVariable) and len(variable.categories) == 2
    ]
    columns = table.values.T[binary_indices]
    is_upper = (columns == 1).astype(np.float32)
    has_overlap = is_upper @ is_upper.T > 0
    is_unassigned = np.ones(len(columns), bool)
    for first_member in range(len(columns)):
        if not is_unassigned[first_member]:
            continue
        members = [first_member]
        is_candidate = is_unassigned & ~has_overlap[first_member]
        while is_candidate.any():
            members.append(int(is_candidate.argmax()))
            is_candidate &= ~has_overlap[members[-1]]
        if len(members) > 1 and _is_exclusivity_significant(columns[members], len(columns)):
            is_unassigned[members] = False
            yield [binary_indices[member] for member in members]


def _is_exclusivity_significant(columns: np.ndarray, binary_column_count: int) -> bool:
    """Return whether independent `columns` with these margins would rarely be mutually exclusive.

    The p-value has a Bonferroni correction for all subsets of this size among
    `binary_column_count` columns.
    """
    complete_columns = columns[:, ~np.isnan(columns).any(axis=0)]
    row_count, upper_counts = complete_columns.shape[1], complete_columns.sum(axis=1)
    log_exclusive_count = _compute_log_multinomial(row_count, upper_counts)
    log_total_count = sum(_compute_log_multinomial(row_count, count) for count in upper_counts)
    log_p_value = log_exclusive_count - log_total_count
    log_subset_count = _compute_log_multinomial(binary_column_count, np.array(len(columns)))
    return bool(log_p_value + log_subset_count < np.log(_DUMMY_SIGNIFICANCE_LEVEL))


def _compute_log_multinomial(total: float, subset_sizes: np.ndarray) -> float:
    """Return the log number of ways to choose disjoint subsets of `total` items, by size."""
    return (
        scipy.special.gammaln(total + 1)
        - scipy.special.gammaln(subset_sizes + 1).sum()
        - scipy.special.gammaln(total - subset_sizes.sum() + 1)
    )
