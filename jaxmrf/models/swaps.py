"""A Metropolis move that transfers an edge between two correlated variables.

Either of two correlated variables j and k can explain a weak edge to a third variable i. Single
flips pass from one graph to the other only through the graph with both edges or with neither, which
becomes less probable as the number of rows grows. A swap makes the transition directly:

    w_ik = w_ij · sign(r_jk) · sd_j / sd_k,        w_ij = 0.

It draws i uniformly from the variables that are adjacent to exactly one of j and k. A swap does not
change that set, so the acceptance ratio is the posterior ratio times the Jacobian, sd_j / sd_k. The
hierarchical graph prior enters it through the same estimate as in a flip; see
`continuous.normalizer_ratio`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmrf._internal.compilation import minimize_compile_time
from jaxmrf._internal.numerics import get_context_array_module
from jaxmrf._internal.pytrees import pytree, select, static
from jaxmrf.models.continuous.normalizer_ratio import LogNormalizerRatio
from jaxmrf.models.edges import EdgeSet
from jaxmrf.models.indexing import index_leading_axis, take_unchecked
from jaxmrf.models.layout import ParameterLayout
from jaxmrf.models.protocols import Graph

# With fewer rows, single flips mix well enough, and omitting the swaps saves their compile time.
MIN_ROWS_FOR_SWAPS = 1001
_MIN_PAIR_CORRELATION = 0.7
_SWAPS_PER_PAIR = 2
_MAX_SWAPS = 4
_DIAGONAL_INFLATION = 1e6


class _SwapState(NamedTuple):
    position: Array
    indicators: Array
    logdensity: Array


class _SwapProposal(NamedTuple):
    """A proposed swap.

    Attributes:
        edge_indices: The edges ij and ik, shape (2,).
        weight_ratio: w_ik / w_ij.
        log_slab_ratio: The pair's entry of `EdgeSwaps.log_slab_ratios`.
        is_valid: Whether any variable i is adjacent to exactly one of j and k.
    """

    edge_indices: Array
    weight_ratio: Array
    log_slab_ratio: Array
    is_valid: Array


@pytree
class EdgeSwaps:
    """The swap move for a network of m variables.

    Attributes:
        cumulative_pair_weights: The cumulative unnormalized probability of drawing each pair
            (j, k), shape (m²,).
        weight_ratios: w_ik / w_ij for each pair, shape (m²,).
        log_slab_ratios: For each pair, the log of the slab's density at 0 for w_ik over that for
            w_ij, shape (m²,). A model's log density includes this term for each excluded edge,
            and the posterior does not.
        num_proposals: The number of proposals in an iteration. It is 0 if no pair is correlated.
        num_continuous: The number of continuous variables, q.
    """

    cumulative_pair_weights: Array
    weight_ratios: Array
    log_slab_ratios: Array
    num_proposals: Array
    num_continuous: int = static()

    @staticmethod
    def from_columns(
        codes: Array | np.ndarray, z_scores: Array | np.ndarray, slab_factors: np.ndarray
    ) -> EdgeSwaps:
        """Find the correlated pairs of a table.

        Args:
            codes: The discrete columns, shape (n, p).
            z_scores: The continuous columns, shape (n, q).
            slab_factors: The result of `compute_slab_factors`, shape (m, m).

        Returns:
            The move for these m = p + q variables.
        """
        xp = get_context_array_module()
        columns = xp.hstack([codes, z_scores])
        sd = columns.std(axis=0)
        correlations = xp.corrcoef(columns.T)
        correlated_pairs = xp.triu(xp.abs(correlations) > _MIN_PAIR_CORRELATION, 1)
        # The more strongly a pair is correlated, the more it depends on swaps to mix.
        cumulative_pair_weights = xp.cumsum(correlated_pairs / (1.1 - xp.abs(correlations)))
        weight_ratios = xp.sign(correlations) * xp.outer(sd, 1 / sd)
        num_proposals = xp.minimum(_SWAPS_PER_PAIR * correlated_pairs.sum(), _MAX_SWAPS)
        swaps = EdgeSwaps(
            cumulative_pair_weights=cumulative_pair_weights,
            weight_ratios=weight_ratios.ravel(),
            # The factors are an outer product, so any one row gives the ratios for every i.
            log_slab_ratios=xp.log(xp.outer(1 / slab_factors[0], slab_factors[0])).ravel(),
            num_proposals=num_proposals.astype(np.int32),
            num_continuous=z_scores.shape[1],
        )
        return jax.device_put(swaps)

    @property
    def edge_set(self) -> EdgeSet:
        """The edges between all m variables."""
        return EdgeSet(math.isqrt(len(self.weight_ratios)))

    @property
    def layout(self) -> ParameterLayout:
        """The end of the model's position: the weights of all edges, and the diagonal of K."""
        return ParameterLayout(weights=(self.edge_set.num_edges,), diagonal=(self.num_continuous,))

    def swap_edges(
        self,
        key: Array,
        position: Array,
        graph: Graph,
        log_prior_odds: Array,
        *,
        logdensity_fn: Callable[[Array], Array],
        log_normalizer_ratio: LogNormalizerRatio | None,
    ) -> tuple[Array, Graph]:
        """Propose `num_proposals` swaps in turn, each with a Metropolis test.

        Args:
            key: A PRNG key.
            position: The parameters, shape (d,).
            graph: The current graph. Under the hierarchical graph prior, its `auxiliary` is the
                auxiliary precision matrix, shape (q, q).
            log_prior_odds: The log prior odds of each edge, shape (E,).
            logdensity_fn: The model's log density.
            log_normalizer_ratio: The table of the hierarchical graph prior, or None.

        Returns:
            The new position and graph.
        """
        weights_offset = self.layout.get_slice(position, "weights").start

        def correct_prior_odds(edge_indices: Array) -> Array:
            if log_normalizer_ratio is None or graph.auxiliary is None:
                return log_prior_odds
            num_edges = len(log_prior_odds)
            auxiliary_precision = _remove_edge_pair(graph.auxiliary, edge_indices - num_edges)
            corrections = log_normalizer_ratio.evaluate_edges(auxiliary_precision)
            return log_prior_odds - jnp.pad(corrections, (num_edges - len(corrections), 0))

        # Step 0 only evaluates the current position, so the density is compiled once, not twice.
        def step(step_index: Array, state: _SwapState) -> _SwapState:
            step_key = jax.random.fold_in(key, step_index)
            pair_uniform, node_uniform, accept_uniform = jax.random.uniform(step_key, (3,))
            edge_indices, weight_ratio, log_slab_ratio, is_valid = self._propose_swap(
                pair_uniform, node_uniform, state.indicators
            )
            coordinates = weights_offset + edge_indices
            is_included = state.indicators[edge_indices]
            ratios = jnp.stack([1 / weight_ratio, weight_ratio]).astype(state.position.dtype)
            weights = jnp.where(is_included, 0, state.position[coordinates[::-1]] * ratios)
            swapped_position = state.position.at[coordinates].set(weights)
            swapped_indicators = state.indicators.at[edge_indices].set(~is_included)
            new_position, new_indicators = select(
                is_valid & (step_index > 0),
                (swapped_position, swapped_indicators),
                (state.position, state.indicators),
            )
            with minimize_compile_time(True):
                proposal = _SwapState(new_position, new_indicators, logdensity_fn(new_position))
                log_odds = correct_prior_odds(edge_indices)
            # These are the prior and Jacobian terms of a move from edge ij to edge ik.
            forward_terms = jnp.diff(log_odds[edge_indices])[0] + jnp.log(jnp.abs(weight_ratio))
            forward_terms += log_slab_ratio
            is_forward = state.indicators[edge_indices[0]]
            log_ratio = proposal.logdensity - state.logdensity
            log_ratio += jnp.where(is_forward, forward_terms, -forward_terms)
            is_accepted = (step_index == 0) | (jnp.log(accept_uniform) < log_ratio)
            return select(is_accepted, proposal, state)

        initial_state = _SwapState(position, graph.indicators, logdensity=jnp.zeros(()))
        num_steps = self.num_proposals + (self.num_proposals > 0)
        state = lax.fori_loop(jnp.int32(0), num_steps, step, initial_state)
        return state.position, graph._replace(indicators=state.indicators)

    def _propose_swap(
        self, pair_uniform: Array, node_uniform: Array, indicators: Array
    ) -> _SwapProposal:
        """Draw the pair (j, k) and then the variable i, by inverting their CDFs."""
        num_nodes = self.edge_set.num_nodes
        cumulative_weights = self.cumulative_pair_weights
        pair_index = jnp.sum(cumulative_weights <= pair_uniform * cumulative_weights[-1])
        pair = jnp.stack(jnp.divmod(pair_index, num_nodes))
        incident_edges = take_unchecked(jnp.asarray(self.edge_set.index_matrix), pair)
        is_outside_pair = (pair[:, None] != np.arange(num_nodes)[None]).all(axis=0)
        has_one_edge = indicators[incident_edges[0]] != indicators[incident_edges[1]]
        candidate_counts = jnp.cumsum(is_outside_pair & has_one_edge)
        node = jnp.sum(candidate_counts <= node_uniform * candidate_counts[-1])
        return _SwapProposal(
            edge_indices=index_leading_axis(incident_edges.T, node),
            weight_ratio=index_leading_axis(self.weight_ratios, pair_index),
            log_slab_ratio=index_leading_axis(self.log_slab_ratios, pair_index),
            is_valid=candidate_counts[-1] > 0,
        )


def _remove_edge_pair(auxiliary_precision: Array, negative_edge_indices: Array) -> Array:
    """Set both edges of a swap to 0, if both are between continuous variables.

    A swap and its reverse then use the same normalizer ratios. Those do not depend on K_ii, which
    is inflated to keep the matrix positive definite. The edge indices count from the end.
    """
    edge_set = EdgeSet(len(auxiliary_precision))
    is_swapped_edge = jnp.isin(np.arange(-edge_set.num_edges, 0), negative_edge_indices)
    is_swapped = edge_set.to_matrix(is_swapped_edge)
    is_common_node = is_swapped.sum(axis=1) == 2
    inflation = jnp.diag(_DIAGONAL_INFLATION * is_common_node * jnp.diag(auxiliary_precision))
    return jnp.where(is_swapped & is_common_node.any(), 0, auxiliary_precision) + inflation
