"""The state of a fit or a comparison, which is exactly what `jaxmrf.io` saves."""

from typing import Any, NamedTuple

import numpy as np

from jaxmrf.data import Table
from jaxmrf.results.blocks import canonicalize_block_labels
from jaxmrf.results.inclusion import InclusionPosterior
from jaxmrf.runner.states import ChainRecord


class FitData(NamedTuple):
    """The data from which a `Fit` or a `Comparison` is built.

    Edges and variables are in the order of the table's columns throughout.

    Attributes:
        table: The encoded observations.
        draws: The output of `arrange_draws`.
        sample_stats: The sampler's diagnostics, each of shape (chain, draw).
        inclusion: The posterior of the edge indicators, followed by the threshold indicators of a
            comparison that selects them. It is None without selection.
        options: The arguments of the call, including the defaults, but without the data.
        settings: The values to which the options were resolved.
    """

    table: Table
    draws: dict[str, np.ndarray]
    sample_stats: dict[str, np.ndarray]
    inclusion: InclusionPosterior | None
    options: dict[str, Any]
    settings: dict[str, Any]


def arrange_draws(table: Table, records: ChainRecord) -> dict[str, np.ndarray]:
    """Convert a model's records to the stored draws, in the order of the table's columns.

    The arrays of `records` are reused and may be modified in place. Weights are converted to the
    data's units. A fit's other parameters stay on the standardized scale, where a mean of 1e9
    loses no precision.
    """
    recorded, indicators = records.draws, records.indicators
    edge_count = len(table.edge_order)

    weights = recorded["weights"]
    if np.any(np.diff(table.edge_order) < 0):
        weights = weights.take(np.argsort(table.edge_order), axis=2)
    if table.continuous:
        weights /= table.edge_scales.astype(weights.dtype)
    draws = {"weights": weights}

    if table.groups is not None:
        if indicators is None:
            indicators = np.ones((*weights.shape[:2], edge_count), bool)
        draws["indicators"] = indicators[..., :edge_count].view(np.int8)
        draws["thresholds"] = _flatten_thresholds(table, recorded["thresholds"])
        draws["centred_thresholds"] = _flatten_thresholds(table, recorded["centred"])
    elif table.discrete:
        draws["standardised_thresholds"] = _flatten_thresholds(table, recorded["thresholds"])
    if table.continuous:
        draws["standardised_diagonal"] = recorded["diagonal"]
        sample_means = recorded.get("sample_means", np.zeros_like(recorded["diagonal"]))
        draws["standardised_means"] = recorded.get("means", sample_means)
    if indicators is not None and indicators.shape[2] > edge_count:
        draws["threshold_indicators"] = indicators[..., edge_count:].view(np.int8)
    if "blocks" in recorded:
        blocks = recorded["blocks"][..., np.argsort(table.node_order)]
        draws["blocks"] = canonicalize_block_labels(blocks)
    return draws


def _flatten_thresholds(table: Table, padded_thresholds: np.ndarray) -> np.ndarray:
    """Concatenate each variable's free thresholds: shape (..., p, K) becomes (..., threshold)."""
    counts = np.array([len(variable.threshold_labels) for variable in table.discrete])
    is_free = np.arange(padded_thresholds.shape[-1]) < counts[:, None]
    return padded_thresholds[..., is_free]
