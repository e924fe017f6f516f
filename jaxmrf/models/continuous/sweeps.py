"""Sweeps over the columns of an augmented precision matrix, by conjugate or random-walk updates."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmrf.kernels.metropolis import compute_acceptance_probability
from jaxmrf.models.continuous.columns import (
    AugmentedPrecision,
    ColumnConditional,
    ColumnState,
    DiscreteCoupling,
    find_next_index,
)
from jaxmrf.models.continuous.conjugate import (
    ColumnNoise,
    draw_column_noise,
    update_entries,
    update_pivot,
)
from jaxmrf.models.continuous.normalizer_ratio import LogNormalizerRatio
from jaxmrf.models.continuous.precision import PrecisionBlock
from jaxmrf.models.indexing import index_leading_axis


class ConjugateSweepResult(NamedTuple):
    """The result of `run_conjugate_sweep`.

    Attributes:
        entries: The new augmented precision matrix, shape (q, q + p).
        auxiliary_precision: The new auxiliary matrix, shape (q, q), if one was given.
        conditional_log_odds: Each edge's conditional log odds of inclusion, shape (q, q + p). Only
            the entries to the right of the diagonal are valid.
    """

    entries: Array
    auxiliary_precision: Array | None
    conditional_log_odds: Array


class RandomWalkSweepResult(NamedTuple):
    """The result of `run_random_walk_sweep`.

    Attributes:
        entries: The new augmented precision matrix, shape (q, q + p).
        acceptance_probabilities: The acceptance probability of each entry, shape (q, q + p).
    """

    entries: Array
    acceptance_probabilities: Array


class _ConjugateSweepState(NamedTuple):
    matrix: AugmentedPrecision
    auxiliary_precision: AugmentedPrecision | None


class _RandomWalkLoopState(NamedTuple):
    column_state: ColumnState
    entry_index: Array
    acceptance_probabilities: Array


def run_conjugate_sweep(
    key: Array,
    block: PrecisionBlock,
    entries: Array,
    log_odds: Array,
    *,
    redraw: bool,
    coupling: DiscreteCoupling | None = None,
    log_normalizer_ratio: LogNormalizerRatio | None = None,
    auxiliary_precision: Array | None = None,
) -> ConjugateSweepResult:
    """Update every column of a matrix, and with it the graph, which is its sparsity pattern.

    Args:
        key: A PRNG key.
        block: The likelihood and the prior of K.
        entries: The augmented precision matrix, shape (q, q + p).
        log_odds: The log prior odds of each entry, shape (q, q + p).
        redraw: Whether to also redraw the weights that stay included, and the pivots, which makes
            this a Gibbs sweep.
        coupling: The terms of the discrete variables, or None if p is 0.
        log_normalizer_ratio: The table for the hierarchical graph prior, or None for the joint one.
        auxiliary_precision: For the hierarchical graph prior, a matrix of shape (q, q) that follows
            the prior on the current graph. An edge's normalizer ratio at this matrix divides its
            prior odds.

    Returns:
        The new matrices and the conditional log odds of inclusion.
    """
    prior = block.drop_likelihood()
    num_continuous, num_entries = entries.shape

    def update_matrices(
        state: _ConjugateSweepState, inputs: tuple[Array, Array, ColumnNoise]
    ) -> tuple[_ConjugateSweepState, Array]:
        matrix, auxiliary = state
        column_index, column_log_odds, combined_noise = inputs
        noise = jax.tree.map(lambda variates: variates[:num_entries], combined_noise)
        if auxiliary is not None and log_normalizer_ratio is not None:
            corrections = log_normalizer_ratio.evaluate_column(auxiliary, column_index)
            column_log_odds -= jnp.pad(corrections, (0, num_entries - num_continuous))
        column = ColumnConditional(block, coupling, matrix, column_index)
        matrix, conditional_log_odds = _update_column(column, column_log_odds, noise, redraw=redraw)
        if auxiliary is not None:
            is_included = index_leading_axis(matrix.entries, column_index)[:num_continuous] != 0
            forcing_log_odds = jnp.where(is_included, jnp.inf, -jnp.inf)
            noise = jax.tree.map(lambda variates: variates[num_entries:], combined_noise)
            column = ColumnConditional(prior, None, auxiliary, column_index)
            auxiliary, _ = _update_column(column, forcing_log_odds, noise, redraw=True)
        return _ConjugateSweepState(matrix, auxiliary), conditional_log_odds

    num_variates = num_entries + (0 if auxiliary_precision is None else num_continuous)
    noise = draw_column_noise(key, (num_continuous, num_variates), block.slab.base)
    column_indices = jnp.arange(num_continuous, dtype=jnp.int32)
    inputs = column_indices, log_odds.astype(jnp.float32), noise
    matrix = AugmentedPrecision.from_entries(entries, coupling)
    auxiliary = None
    if auxiliary_precision is not None:
        auxiliary = AugmentedPrecision.from_entries(auxiliary_precision, coupling=None)
    (matrix, auxiliary), conditional_log_odds = lax.scan(
        update_matrices, _ConjugateSweepState(matrix, auxiliary), inputs
    )
    return ConjugateSweepResult(
        entries=matrix.entries,
        auxiliary_precision=None if auxiliary is None else auxiliary.entries,
        conditional_log_odds=conditional_log_odds,
    )


def run_random_walk_sweep(
    key: Array,
    block: PrecisionBlock,
    entries: Array,
    proposal_sd: Array,
    coupling: DiscreteCoupling | None = None,
) -> RandomWalkSweepResult:
    """Make one normal random-walk proposal for each entry on or to the right of the diagonal.

    An entry below the diagonal moves with its transpose.

    Args:
        key: A PRNG key.
        block: The likelihood and the prior of K.
        entries: The augmented precision matrix, shape (q, q + p).
        proposal_sd: The SD of each proposal, shape (q, q + p). An entry whose SD is 0 is skipped.
        coupling: The terms of the discrete variables, or None if p is 0.

    Returns:
        The new matrix and the acceptance probabilities.
    """

    def update_column(
        matrix: AugmentedPrecision, inputs: tuple[Array, Array, Array]
    ) -> tuple[AugmentedPrecision, Array]:
        column_index, increments, exponentials = inputs
        column = ColumnConditional(block, coupling, matrix, column_index)
        is_proposed = (increments != 0) & (column.entry_indices >= column_index)

        def update_entry(loop_state: _RandomWalkLoopState) -> _RandomWalkLoopState:
            state, index, probabilities = loop_state
            old_value, increment = (
                index_leading_axis(state.entries, index),
                index_leading_axis(increments, index),
            )
            is_diagonal = index == column_index
            new_value = jnp.where(is_diagonal, old_value, old_value + increment)
            pivot = jnp.where(is_diagonal, state.pivot + increment, state.pivot)
            proposal = column.set_entry(state, index, new_value)._replace(pivot=pivot)
            slab = column.slab.select(index)
            slab_log_ratio = slab.logpdf(-new_value / 2) - slab.logpdf(-old_value / 2)
            state, log_ratio = column.accept_or_reject(
                state,
                proposal,
                slab_log_ratio,
                log_uniform=-index_leading_axis(exponentials, index),
            )
            probabilities = probabilities.at[index].set(compute_acceptance_probability(log_ratio))
            return _RandomWalkLoopState(state, find_next_index(index, is_proposed), probabilities)

        initial_loop_state = _RandomWalkLoopState(
            column_state=column.initial_state,
            entry_index=find_next_index(column_index - 1, is_proposed),
            acceptance_probabilities=jnp.zeros_like(increments),
        )
        state, _, probabilities = lax.while_loop(
            lambda loop_state: loop_state.entry_index < len(increments),
            update_entry,
            initial_loop_state,
        )
        return column.build_matrix(state), probabilities

    noise = draw_column_noise(key, entries.shape, block.slab.base)
    column_indices = jnp.arange(block.num_variables, dtype=jnp.int32)
    inputs = column_indices, proposal_sd * noise.normal, noise.exponential
    matrix = AugmentedPrecision.from_entries(entries, coupling)
    matrix, probabilities = lax.scan(update_column, matrix, inputs)
    return RandomWalkSweepResult(matrix.entries, probabilities)


def _update_column(
    column: ColumnConditional, log_prior_odds: Array, noise: ColumnNoise, *, redraw: bool
) -> tuple[AugmentedPrecision, Array]:
    state, conditional_log_odds = update_entries(column, log_prior_odds, noise, redraw=redraw)
    if redraw:
        state = update_pivot(column, state, noise)
    return column.build_matrix(state), conditional_log_odds
