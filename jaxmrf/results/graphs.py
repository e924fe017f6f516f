"""The posterior over whole graphs, from indicators of shape (chain, draw, edge)."""

from collections.abc import Hashable, Sequence
from itertools import compress

import numpy as np
import pandas as pd

_MIN_VISITS_TO_RANK = 10


def rank_graphs(
    indicators: np.ndarray, pairs: Sequence[tuple[Hashable, Hashable]], max_count: int
) -> pd.DataFrame:
    """Return the table of `Fit.most_probable_graphs`. Ties are in order of first visit."""
    pooled = indicators.reshape(-1, len(pairs))
    packed = np.ascontiguousarray(np.packbits(pooled, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first_indices, visit_counts = np.unique(keys, return_index=True, return_counts=True)
    order = np.lexsort((first_indices, -visit_counts))[:max_count]
    graphs, visit_counts = pooled[first_indices[order]], visit_counts[order]
    columns = {
        "probability": visit_counts / len(pooled),
        "visits": visit_counts,
        "num_edges": graphs.sum(axis=1),
        "edges": [list(compress(pairs, graph)) for graph in graphs],
        "note": np.where(visit_counts < _MIN_VISITS_TO_RANK, "too few visits to rank", ""),
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(1, len(order) + 1, name="rank"))


def tabulate_edge_counts(indicators: np.ndarray) -> pd.DataFrame:
    """Return the table of `Fit.edge_count_distribution`."""
    edge_counts = indicators.sum(axis=2).ravel()
    probabilities = np.bincount(edge_counts, minlength=indicators.shape[2] + 1) / edge_counts.size
    index = pd.RangeIndex(len(probabilities), name="num_edges")
    return pd.DataFrame({"probability": probabilities}, index=index)
