"""The unit-free weights and the centralities of one network, from a fit or from one group."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import scipy

from jaxmrf.data.communities import read_communities
from jaxmrf.results.intervals import compute_estimates
from jaxmrf.results.prediction import impute_table_values, sum_conditional_variances

if TYPE_CHECKING:
    from jaxmrf.results.draws import Draws

_MAX_BATCH_ELEMENTS = 2**18


class UnitFreeNetwork:
    """The posterior of the unit-free weights 2 w_ij √(v_i v_j) of E edges.

    v_i is the variance of variable i given the others. For a continuous variable it is 1 / K_ii in
    each draw, so between two such variables the unit-free weight is the partial correlation. For a
    discrete variable it is the same in all draws.

    Args:
        draws: The network's draws.
        variances: v, shape (p,). The entries of continuous variables are not used.
    """

    def __init__(self, draws: Draws, variances: np.ndarray) -> None:
        self.draws = draws
        self.table = draws.table
        self._variances = variances

    @cached_property
    def mean(self) -> np.ndarray:
        """The posterior mean of the unit-free weights, shape (E,)."""
        batch_sums = [batch.sum(axis=0) for batch in self._iterate_batches()]
        return np.sum(batch_sums, axis=0) / len(self.draws.conditionals.weights)

    def stack_draws(self) -> np.ndarray:
        """Return all unit-free weights, shape (chain, draw, E), in the dtype of the weights."""
        weights = self.draws.weights
        batches = [batch.astype(weights.dtype) for batch in self._iterate_batches()]
        return np.concatenate(batches).reshape(weights.shape)

    def compute_draws(self, edges: np.ndarray | slice) -> np.ndarray:
        """Return the unit-free weights of `edges` in float64, shape (chain × draw, edge)."""
        return np.concatenate(list(self._iterate_batches(edges)))

    def compute_centrality(self, communities: object) -> pd.DataFrame:
        """Return the table of `Fit.centrality`."""
        names = self.table.names
        first_nodes, second_nodes = self.table.edge_endpoints
        strength, influence = self._sum_incident_weights(np.ones(len(first_nodes), bool))
        measures = {"strength": strength, "expected_influence": influence}
        if communities is not None:
            community_indices, _ = read_communities(communities, names)
            is_bridge = community_indices[first_nodes] != community_indices[second_nodes]
            strength, influence = self._sum_incident_weights(is_bridge)
            measures |= {"bridge_strength": strength, "bridge_expected_influence": influence}
        columns: dict[str, np.ndarray] = {}
        for name, draws in measures.items():
            columns |= compute_estimates(draws).to_columns(name)
        return pd.DataFrame(columns, index=pd.Index(names))

    def _sum_incident_weights(self, edge_mask: np.ndarray) -> np.ndarray:
        """Sum the unit-free weights of the edges in `edge_mask` at each variable.

        Returns:
            The sums of the absolute and of the signed weights, shape (2, chain × draw, p).
        """
        edge_indices = np.tile(np.arange(len(edge_mask)), 2)
        node_indices = np.concatenate(self.table.edge_endpoints)
        entries = np.tile(edge_mask.astype(float), 2)
        incidence = scipy.sparse.csr_array((entries, (edge_indices, node_indices)))
        return np.hstack(
            [(np.abs(batch) @ incidence, batch @ incidence) for batch in self._iterate_batches()]
        )

    def _iterate_batches(self, edges: np.ndarray | slice = slice(None)) -> Iterator[np.ndarray]:
        """Yield the unit-free weights of `edges` for consecutive batches of the pooled draws."""
        table, pooled = self.table, self.draws.conditionals
        draw_count = len(pooled.weights)
        conditional_sds = np.tile(np.sqrt(self._variances), (draw_count, 1))
        conditional_sds[:, table.is_continuous] = pooled.diagonal**-0.5
        first_nodes, second_nodes = (nodes[edges] for nodes in table.edge_endpoints)
        scales = 2 * table.edge_scales[edges]
        batch_size = max(_MAX_BATCH_ELEMENTS // (len(first_nodes) + 1), 1)
        for start in range(0, draw_count, batch_size):
            batch = slice(start, start + batch_size)
            weights, sds = pooled.weights[batch][:, edges], conditional_sds[batch]
            yield weights * scales * sds.take(first_nodes, axis=1) * sds.take(second_nodes, axis=1)


def build_unit_free_networks(group_draws: Sequence[Draws]) -> list[UnitFreeNetwork]:
    """Build a network for each group, on one scale.

    The variances are pooled over the groups, so that equal weights have equal unit-free weights.
    """
    variance_sums = [
        sum_conditional_variances(draws.conditionals, impute_table_values(draws.table))
        for draws in group_draws
    ]
    row_count = sum(len(draws.table.values) for draws in group_draws)
    variances = np.sum(variance_sums, axis=0) / row_count
    return [UnitFreeNetwork(draws, variances) for draws in group_draws]
