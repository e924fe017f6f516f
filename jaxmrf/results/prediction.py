"""Predictions for new rows, and the predictability of each variable from the others."""

from collections.abc import Hashable, Iterable
from typing import cast

import numpy as np
import pandas as pd

from jaxmrf._internal import validation
from jaxmrf.data import DiscreteVariable, Table, format_values
from jaxmrf.data.new_rows import read_new_rows
from jaxmrf.models.initial_imputation import impute_initial_values
from jaxmrf.results.conditionals import ConditionalDistributions

_PREDICTABILITY_DRAW_COUNT = 400


def predict_variables(
    conditionals: ConditionalDistributions,
    new: object,
    variables: Hashable | Iterable[Hashable] | None,
    num_draws: int | None,
) -> dict[Hashable, pd.DataFrame]:
    """Return the tables of `Fit.predict`."""
    table = conditionals.table
    requested = _resolve_variable_names(variables, table.names)
    if num_draws is not None:
        conditionals = conditionals.thin_draws(validation.check_integer("num_draws", num_draws, 1))
    optional_columns = requested if len(requested) == 1 else []
    values, row_labels = read_new_rows(new, table.variables, optional_columns)
    predictions = {}
    for node in map(table.names.index, requested):
        variable = table.variables[node]
        predicted = conditionals.predict_node(node, values)
        if isinstance(variable, DiscreteVariable):
            columns = pd.Index(variable.categories, tupleize_cols=False)
        else:
            columns = pd.Index(["mean", "sd"])
            predicted = predicted * variable.sd + [variable.mean, 0]
        predictions[variable.name] = pd.DataFrame(predicted, index=row_labels, columns=columns)
    return predictions


def compute_predictability(conditionals: ConditionalDistributions, new: object) -> pd.DataFrame:
    """Return the table of `Fit.predictability`."""
    table = conditionals.table
    conditionals = conditionals.thin_draws(_PREDICTABILITY_DRAW_COUNT)
    if new is None:
        targets, predictors = table.values, impute_table_values(table)
    else:
        targets, _ = read_new_rows(new, table.variables)
        predictors = targets
        if np.isnan(targets).any(axis=1).all():
            raise ValueError("new must have at least one complete row, with no missing value.")
    rows = []
    for node, variable in enumerate(table.variables):
        predicted = conditionals.predict_node(node, predictors)
        is_scored = ~np.isnan(targets[:, node] + predicted[:, 0])
        predicted, observed = predicted[is_scored], targets[is_scored, node]
        training_values = pd.Series(table.values[:, node]).dropna()
        row = {"r_squared": np.nan, "accuracy": np.nan, "baseline_accuracy": np.nan}
        predicted_means = predicted[:, 0]
        if isinstance(variable, DiscreteVariable) and is_scored.any():
            predicted_means = predicted @ np.arange(predicted.shape[1])
            row["accuracy"] = np.mean(predicted.argmax(axis=1) == observed)
            row["baseline_accuracy"] = np.mean(observed == training_values.mode().min())
        baseline_error = np.sum((observed - training_values.mean()) ** 2)
        if baseline_error > 0:
            row["r_squared"] = 1 - np.sum((observed - predicted_means) ** 2) / baseline_error
        rows.append(row)
    return pd.DataFrame(rows, index=pd.Index(table.names))


def sum_conditional_variances(
    conditionals: ConditionalDistributions, values: np.ndarray
) -> np.ndarray:
    """Sum each discrete variable's conditional variance over rows, at the posterior mean.

    Args:
        conditionals: The posterior draws.
        values: Complete rows of category codes and z-scores, shape (n, p).

    Returns:
        The sums, shape (p,), with 0 for the continuous variables.
    """
    table, mean_conditionals = conditionals.table, conditionals.average_draws()
    sums = np.zeros(len(table.variables))
    for node in np.flatnonzero(~table.is_continuous).tolist():
        probabilities = mean_conditionals.predict_node(node, values)
        codes = np.arange(probabilities.shape[1])
        sums[node] = np.sum(probabilities * (codes - (probabilities @ codes)[:, None]) ** 2)
    return sums


def impute_table_values(table: Table) -> np.ndarray:
    """Return `table.values` with a single imputation of each missing value."""
    if not table.missing.any():
        return table.values
    order = table.node_order
    imputed = impute_initial_values(table.values[:, order], len(table.discrete), None)
    return imputed[:, np.argsort(order)]


def _resolve_variable_names(
    variables: Hashable | Iterable[Hashable] | None, names: list[Hashable]
) -> list[Hashable]:
    """Return the `variables` argument as a list. A tuple in `names` counts as a single name."""
    if variables is None:
        return names
    is_single_name = not pd.api.types.is_list_like(variables) or (
        isinstance(variables, tuple) and variables in names
    )
    requested = list(cast(Iterable[Hashable], [variables] if is_single_name else variables))
    if unknown := [name for name in requested if name not in names]:
        raise ValueError(
            f"variables names {format_values(unknown)}, but the fit has {format_values(names, 30)}."
        )
    return requested
