"""Gibbs updates for the edge priors whose inclusion probabilities are unknown.

Each class implements the `Hyperprior` protocol: given the edge indicators, it draws the inclusion
probabilities and returns their log odds. Only edges between the nodes in `node_mask` inform the
update, which marginalizes over the other edges. There are p nodes and E = p (p - 1) / 2 edges.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmrf._internal.pytrees import pytree
from jaxmrf.protocols import PyTree

# The sweeps over the nodes in each update. They are cheap, and triple the effective sample size
# of the block assignments.
_SWEEP_COUNT = 4


@pytree
class BetaBernoulliHyperprior:
    """One Beta-distributed inclusion probability for all edges. It has no state.

    Attributes:
        beta_shapes: The shape parameters (a, b) of the Beta prior, shape (2,).
        node_mask: The nodes whose edges inform the update, shape (p,).
    """

    beta_shapes: Array | np.ndarray
    node_mask: Array | np.ndarray

    def init(self) -> None:
        """Return the initial state, which is None."""
        return

    def update(self, key: Array, state: None, indicators: Array) -> tuple[None, Array]:
        """Draw the inclusion probability from its conjugate posterior.

        Args:
            key: A PRNG key.
            state: None.
            indicators: The indicators, of which the first E are those of the edges. Edges with an
                endpoint outside `node_mask` must be 0.

        Returns:
            None, and the log odds of the drawn probability for each edge, shape (E,).
        """
        node_count, active_count = len(self.node_mask), self.node_mask.sum()
        edge_count = node_count * (node_count - 1) // 2
        included_count = indicators[:edge_count].sum()
        excluded_count = active_count * (active_count - 1) // 2 - included_count
        posterior_shapes = self.beta_shapes + jnp.stack([included_count, excluded_count])
        return None, jnp.full(edge_count, _draw_beta_log_odds(key, posterior_shapes))


class _BlockStatistics(NamedTuple):
    """A partition of the nodes into at most p blocks, and its sufficient statistics.

    Attributes:
        assignments: The block index of each node, shape (p,).
        sizes: The number of nodes in each block, shape (p,).
        active_sizes: The number of those nodes that are in `node_mask`, shape (p,).
        edge_counts: The number of edges between each pair of blocks, shape (p, p). The diagonal
            counts each edge within a block twice.
    """

    assignments: Array
    sizes: Array
    active_sizes: Array
    edge_counts: Array


@pytree
class StochasticBlockHyperprior:
    """An inclusion probability for each pair of blocks. The state is each node's block index.

    A collapsed Gibbs sampler reassigns one node at a time, with the probabilities integrated out,
    and then draws the probabilities given the blocks.

    Attributes:
        beta_shapes: The Beta shapes (a, b) between blocks in row 0 and within a block in row 1;
            shape (2, 2).
        log_gamma_table: log Γ(a + n), log Γ(b + n) and log Γ(a + b + n) for both rows of
            `beta_shapes` and n = 0, ..., E; shape (2, 3, E + 1).
        log_existing_block_weights: At index n, the log prior weight of a block that has n other
            nodes; shape (p,).
        log_new_block_weights: At index t, the log prior weight of a new block if the other nodes
            occupy t blocks; shape (p,).
        node_mask: The nodes whose edges inform the update, shape (p,).
    """

    beta_shapes: Array | np.ndarray
    log_gamma_table: Array | np.ndarray
    log_existing_block_weights: Array | np.ndarray
    log_new_block_weights: Array | np.ndarray
    node_mask: Array | np.ndarray

    def init(self) -> Array:
        """Assign each node to its own block, because blocks merge more easily than they split."""
        return self._block_indices

    def update(self, key: Array, state: Array, indicators: Array) -> tuple[Array, Array]:
        """Update the block assignments, and draw the inclusion probabilities given them.

        Args:
            key: A PRNG key.
            state: The block index of each node, shape (p,).
            indicators: The indicators, of which the first E are those of the edges. Edges with an
                endpoint outside `node_mask` must be 0.

        Returns:
            The new block indices, consecutive from 0, and each edge's log odds, shape (E,).
        """
        node_count = len(state)
        assignment_key, probability_key = jax.random.split(key)
        rows, columns = np.triu_indices(node_count, 1)
        edge_count = len(rows)
        # The diagonal indexes the zero that pads the indicators.
        edge_lookup = np.full((node_count, node_count), edge_count)
        edge_lookup[rows, columns] = edge_lookup[columns, rows] = np.arange(edge_count)
        adjacency = jnp.pad(indicators[:edge_count], (0, 1)).astype(jnp.int32)[edge_lookup]
        assignments = self._update_assignments(assignment_key, state, adjacency)
        statistics = self._compute_statistics(assignments, adjacency)
        block_log_odds = self._draw_block_log_odds(probability_key, statistics)
        return assignments, block_log_odds[assignments[rows], assignments[columns]]

    @property
    def _block_indices(self) -> Array:
        return jnp.arange(len(self.node_mask), dtype=jnp.int32)

    def _update_assignments(self, key: Array, assignments: Array, adjacency: Array) -> Array:
        """Run the collapsed Gibbs sweeps, and renumber the occupied blocks consecutively."""
        node_count = len(assignments)
        nodes = np.tile(np.arange(node_count, dtype=np.int32), _SWEEP_COUNT)
        gumbel_noise = jax.random.gumbel(key, (len(nodes), node_count), jnp.float32)

        def step(carry: _BlockStatistics, inputs: PyTree) -> tuple[_BlockStatistics, None]:
            return self._reassign_node(carry, *inputs), None

        statistics, _ = lax.scan(
            step,
            self._compute_statistics(assignments, adjacency),
            (nodes, adjacency[nodes], gumbel_noise),
        )
        # Consecutive indices keep the loops over blocks short.
        is_occupied = statistics.sizes > 0
        is_lower_block = self._block_indices < statistics.assignments[:, None]
        return jnp.sum(is_occupied & is_lower_block, axis=1, dtype=jnp.int32)

    def _draw_block_log_odds(self, key: Array, statistics: _BlockStatistics) -> Array:
        """Draw the log odds of each pair of occupied blocks, as a symmetric (p, p) matrix."""
        node_count, active_sizes = len(self.node_mask), statistics.active_sizes
        block_pairs = jnp.asarray(np.column_stack(np.tril_indices(node_count)), jnp.int32)

        def draw_pair(pair_index: Array, log_odds: Array) -> Array:
            row, column = block_pairs[pair_index]
            is_within = (row == column).astype(jnp.int32)
            # The shifts halve the counts within a block, where each node pair occurs twice.
            included_count = statistics.edge_counts[row, column] >> is_within
            pair_count = (active_sizes[row] * (active_sizes[column] - is_within)) >> is_within
            prior_shapes = self.beta_shapes[is_within]
            shapes = prior_shapes + jnp.stack([included_count, pair_count - included_count])
            draw = _draw_beta_log_odds(jax.random.fold_in(key, pair_index), shapes)
            return log_odds.at[row, column].set(draw).at[column, row].set(draw)

        block_count = statistics.assignments.max() + 1
        zeros = jnp.zeros((node_count, node_count), self.beta_shapes.dtype)
        return lax.fori_loop(0, block_count * (block_count + 1) // 2, draw_pair, zeros)

    def _compute_statistics(self, assignments: Array, adjacency: Array) -> _BlockStatistics:
        zeros = jnp.zeros_like(assignments)
        return _BlockStatistics(
            assignments=assignments,
            sizes=zeros.at[assignments].add(1),
            active_sizes=zeros.at[assignments].add(self.node_mask.astype(jnp.int32)),
            edge_counts=(
                jnp.zeros_like(adjacency).at[assignments[:, None], assignments[None]].add(adjacency)
            ),
        )

    def _reassign_node(
        self, statistics: _BlockStatistics, node: Array, adjacency_row: Array, gumbel_noise: Array
    ) -> _BlockStatistics:
        """Draw the block of `node` from its full conditional, with the Gumbel-max trick."""
        block_indices = self._block_indices
        is_active = self.node_mask[node].astype(jnp.int32)
        # The number of edges from `node` to each block.
        node_edges = jnp.zeros_like(block_indices).at[statistics.assignments].add(adjacency_row)

        def add_node(current: _BlockStatistics, block: Array, sign: int) -> _BlockStatistics:
            """Add `node` to `block` if `sign` is 1, and remove it if `sign` is -1."""
            return _BlockStatistics(
                assignments=current.assignments.at[node].set(block),
                sizes=current.sizes.at[block].add(sign),
                active_sizes=current.active_sizes.at[block].add(sign * is_active),
                edge_counts=(
                    current.edge_counts.at[block]
                    .add(sign * node_edges)
                    .at[:, block]
                    .add(sign * node_edges)
                ),
            )

        without_node = add_node(statistics, statistics.assignments[node], -1)
        sizes, active_sizes = without_node.sizes, without_node.active_sizes
        new_block = jnp.argmin(sizes > 0).astype(jnp.int32)
        new_block_scores = jnp.where(
            block_indices == new_block, self.log_new_block_weights[jnp.sum(sizes > 0)], -jnp.inf
        )
        log_prior = jnp.where(sizes > 0, self.log_existing_block_weights[sizes], new_block_scores)
        scores = log_prior + gumbel_noise

        def add_log_likelihood(block: Array, scores: Array) -> Array:
            is_within = (block_indices == block).astype(jnp.int32)
            included_counts = without_node.edge_counts[block] >> is_within
            pair_counts = (active_sizes[block] * (active_sizes - is_within)) >> is_within
            log_beta_with_node = self._compute_log_beta(
                is_within, included_counts + node_edges, pair_counts + is_active * active_sizes
            )
            return scores.at[block].add(
                jnp.sum(
                    log_beta_with_node
                    - self._compute_log_beta(is_within, included_counts, pair_counts)
                )
            )

        last_block = jnp.max(jnp.where(sizes > 0, block_indices, new_block))
        candidate_count = jnp.maximum(last_block, new_block) + 1
        scores = lax.fori_loop(0, candidate_count, add_log_likelihood, scores)
        return add_node(without_node, jnp.argmax(scores).astype(jnp.int32), 1)

    def _compute_log_beta(
        self, is_within: Array, included_counts: Array, pair_counts: Array
    ) -> Array:
        """Return log B(a + included, b + excluded) for each block pair, from the lookup table."""
        table = jnp.asarray(self.log_gamma_table)

        def get_log_gamma(term_index: int, counts: Array) -> Array:
            return table.at[is_within, term_index, counts].get(mode="promise_in_bounds")

        excluded_counts = pair_counts - included_counts
        return (
            get_log_gamma(0, included_counts)
            + get_log_gamma(1, excluded_counts)
            - get_log_gamma(2, pair_counts)
        )


def _draw_beta_log_odds(key: Array, shapes: Array) -> Array:
    """Draw a Beta variable's logit in log space, so that a tiny shape cannot cause underflow."""
    log_gammas = jax.random.loggamma(key, shapes, dtype=shapes.dtype)
    return log_gammas[0] - log_gammas[1]
