"""DataFrames of values for edges or thresholds, labelled with the data's column names."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxmrf.data import Table


def build_edge_matrix(table: Table, edge_values: np.ndarray | float) -> pd.DataFrame:
    """Return the symmetric p × p matrix of `edge_values`, shape (E,), with a zero diagonal."""
    names = pd.Index(table.names)
    first_nodes, second_nodes = table.edge_endpoints
    matrix = np.zeros((len(names), len(names)))
    matrix[first_nodes, second_nodes] = edge_values
    matrix[second_nodes, first_nodes] = edge_values
    return pd.DataFrame(matrix, index=names, columns=names)


def build_edge_frame(table: Table, columns: dict[str, Any]) -> pd.DataFrame:
    """Return a row for each edge, with the labels of its endpoints before `columns`."""
    names = pd.Index(table.names)
    first_nodes, second_nodes = table.edge_endpoints
    labels: dict[str, Any] = {"node1": names[first_nodes], "node2": names[second_nodes]}
    if upper_categories := table.upper_categories:
        categories = np.array([upper_categories.get(name, "") for name in table.names], object)
        labels["upper_category1"] = categories[first_nodes]
        labels["upper_category2"] = categories[second_nodes]
    return pd.DataFrame(labels | columns)


def mark_borderline_edges(edges: pd.DataFrame) -> pd.Series:
    """Return whether Monte Carlo error could change the verdict in each row of `Fit.edges`."""
    return edges["note"].str.startswith("borderline")


def build_threshold_frame(
    table: Table, thresholds: np.ndarray, baseline_category: Mapping[Hashable, Hashable]
) -> pd.DataFrame:
    """Return the table of `Fit.thresholds`, from the concatenated free `thresholds`."""
    variables, values = table.discrete, iter(thresholds)
    rows = [{label: next(values) for label in variable.threshold_labels} for variable in variables]
    frame = pd.DataFrame(rows, index=pd.Index([variable.name for variable in variables]))
    frame.attrs = {
        "categories": {variable.name: list(variable.categories) for variable in variables},
        "baseline_category": baseline_category,
    }
    # The numbered categories precede the Blume-Capel terms.
    return frame[sorted(frame.columns, key=lambda label: isinstance(label, str))]
