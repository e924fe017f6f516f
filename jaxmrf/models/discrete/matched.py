"""Rows with cached rest scores, for updates that change one weight of each variable.

A weight enters only the conditionals of its two variables. The edges of a matching therefore move
independently, and all rest scores are updated in one pass over the table, with no matrix product.
"""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmrf._internal.pytrees import pytree
from jaxmrf.models.discrete.conditional import BlockIndex, RowBlocks
from jaxmrf.models.indexing import take_unchecked


@pytree
class MatchedRows:
    """A `RestScoreSource` for weights that differ from the cached ones only between partners.

    Attributes:
        rows: The data.
        weights: The weights of the cache, shape (p, p).
        rest_scores: The rest scores under `weights`, shape (blocks, p, B).
        partner: The index of each variable's partner, or its own if it has none; shape (p,).
    """

    rows: RowBlocks
    weights: Array
    rest_scores: Array
    partner: Array

    @staticmethod
    def from_rows(rows: RowBlocks, weights: Array) -> MatchedRows:
        """Cache the rest scores under `weights`, shape (p, p). No variable has a partner yet."""
        rest_scores = rows.map_blocks(
            lambda index, _: rows.compute_rest_scores(weights, index), jnp.zeros_like(rows.scores)
        )
        return MatchedRows(rows, weights, rest_scores, jnp.arange(len(weights), dtype=jnp.int32))

    @property
    def counts(self) -> Array:
        return self.rows.counts

    def sum_blocks[T](self, term_fn: Callable[[BlockIndex], T]) -> T:
        return self.rows.sum_blocks(term_fn)

    def compute_rest_scores(self, weights: Array, block_index: BlockIndex) -> Array:
        return self.rest_scores[block_index] + self._compute_delta(weights, block_index)

    def replace_matching(self, partner: Array) -> MatchedRows:
        return dataclasses.replace(self, partner=partner)

    def update_weights(self, weights: Array) -> MatchedRows:
        """Move the cache to `weights`, which may differ only between partners."""
        rest_scores = self.rows.map_blocks(
            lambda index, block: block + self._compute_delta(weights, index), self.rest_scores
        )
        return dataclasses.replace(self, weights=weights, rest_scores=rest_scores)

    def _compute_delta(self, weights: Array, block_index: BlockIndex) -> Array:
        steps = jnp.where(build_partner_mask(self.partner), weights - self.weights, 0)
        steps = steps.sum(axis=1, keepdims=True)
        return 2 * steps * take_unchecked(self.rows.scores[block_index], self.partner)


def build_partner_mask(partner: Array) -> Array:
    """Return whether each two variables are partners, shape (p, p)."""
    nodes = np.arange(len(partner), dtype=np.int32)
    return (partner[:, None] == nodes[None]) & (nodes[:, None] != nodes[None])


def sum_with_partner(node_values: Array, partner: Array) -> Array:
    """Add to each variable's value that of its partner, if it has one; shape (p,)."""
    is_paired = partner != np.arange(len(partner), dtype=np.int32)
    return node_values + jnp.where(is_paired, take_unchecked(node_values, partner), 0)
