"""Metropolis steps under the pseudolikelihood, along lines that involve one node or two.

Arrays are indexed by (round, node). In a round every node has a partner or is its own partner, and
both partners hold the values of their edge; see `jaxmrf.models.discrete.matched`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmrf.kernels.metropolis import compute_acceptance_probability
from jaxmrf.models.discrete.conditional import promote_to_float64, sum_log_normalizers
from jaxmrf.models.discrete.density import DiscreteDensity
from jaxmrf.models.discrete.matched import MatchedRows, build_partner_mask, sum_with_partner
from jaxmrf.models.indexing import take_unchecked

# Maps the weights (p, p), a round's partners (p,) and its inputs to the step, and to those terms of
# the log acceptance ratio that belong to no node.
type ProposalFn[Inputs] = Callable[[Array, Array, Inputs], tuple[Array, Array]]


class LineDirections(NamedTuple):
    """The directions of R rounds. A unit step adds 1 to the weight between two partners.

    Attributes:
        partner: Each node's partner, shape (R, p).
        main_direction: What a unit step adds to the main effects, shape (R, K, p).
        linear_slope: The derivative of each node's linear terms of the log density, shape (R, p).
    """

    partner: Array
    main_direction: Array
    linear_slope: Array

    @staticmethod
    def from_rounds(
        density: DiscreteDensity, partners: np.ndarray, main_direction: Array
    ) -> LineDirections:
        nodes = np.arange(density.num_variables)[None]
        edge_terms = jnp.where(partners != nodes, density.conditional_products[nodes, partners], 0)
        logits = promote_to_float64(jax.vmap(density.effects.compute_logits)(main_direction))
        main_terms = jnp.sum(density.category_counts[None] * logits, axis=1)
        slope = promote_to_float64(density.likelihood_weight) * (main_terms + edge_terms)
        return LineDirections(jnp.asarray(partners), main_direction, slope)


class LineSweepResult(NamedTuple):
    """The new main effects (K, p), the accepted steps (R, p) and the log ratios (R, p)."""

    main: Array
    steps: Array
    log_ratios: Array


class _SweepState(NamedTuple):
    main: Array
    rows: MatchedRows
    nonlinear_terms: Array


def sweep_lines[Inputs](
    density: DiscreteDensity,
    position: Array,
    lines: LineDirections,
    proposal_fn: ProposalFn[Inputs],
    proposal_inputs: Inputs,
    uniforms: Array,
) -> LineSweepResult:
    """In each round, accept or reject a step along the line of each pair of partners.

    Args:
        density: The target, which is evaluated as a weighted pseudolikelihood.
        position: Shape (d,).
        lines: The directions of the R rounds.
        proposal_fn: Proposes the steps of one round.
        proposal_inputs: A pytree for `proposal_fn`, with a leading axis of length R.
        uniforms: Shape (R, p). A step is accepted where its uniform is below its acceptance
            probability, so a uniform of 1 rejects it.
    """

    def compute_nonlinear_terms(main: Array, weights: Array, rows: MatchedRows) -> Array:
        """Compute each node's terms that are not linear in a step: the prior and normalizers."""
        effects = density.effects
        normalizers = sum_log_normalizers(effects.compute_masked_logits(main), weights, rows)
        log_prior = effects.log_prior(main, effects.compute_mean_rest_scores(weights))
        return (
            promote_to_float64(log_prior)
            - promote_to_float64(density.likelihood_weight) * normalizers
        )

    def run_round(
        state: _SweepState, round_inputs: tuple[LineDirections, Inputs, Array]
    ) -> tuple[_SweepState, tuple[Array, Array]]:
        line, inputs, uniform = round_inputs
        rows = state.rows.replace_matching(line.partner)

        def apply_step(step: Array) -> tuple[Array, Array]:
            weight_delta = jnp.where(build_partner_mask(line.partner), step[:, None], 0)
            return state.main + step[None] * line.main_direction, rows.weights + weight_delta

        step, log_ratio = proposal_fn(rows.weights, line.partner, inputs)
        proposed_terms = compute_nonlinear_terms(*apply_step(step), rows)
        node_deltas = proposed_terms - state.nonlinear_terms
        node_deltas += promote_to_float64(step) * line.linear_slope
        log_ratio += sum_with_partner(node_deltas, line.partner).astype(state.main.dtype)
        # Both partners use the ratio of the first, so that rounding cannot make them disagree.
        first_partner = jnp.minimum(np.arange(len(step), dtype=np.int32), line.partner)
        log_ratio = take_unchecked(log_ratio, first_partner)
        is_accepted = uniform < compute_acceptance_probability(log_ratio)
        step = jnp.where(is_accepted, step, 0)
        main, weights = apply_step(step)
        new_state = _SweepState(
            main=main,
            rows=rows.update_weights(weights),
            nonlinear_terms=jnp.where(is_accepted, proposed_terms, state.nonlinear_terms),
        )
        return new_state, (step, log_ratio)

    main, edges = density.split(position)
    rows = MatchedRows.from_rows(density.rows, density.build_weight_matrix(edges))
    state = _SweepState(main, rows, compute_nonlinear_terms(main, rows.weights, rows))
    state, history = lax.scan(run_round, state, (lines, proposal_inputs, uniforms))
    return LineSweepResult(state.main, *history)
