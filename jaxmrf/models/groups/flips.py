"""Adding and deleting differences, by the proposal of `discrete.flips` in several dimensions.

In the metric's whitened coordinates the precision of z is about I, so the Newton step from 0 is the
gradient there, which the metric predicts. The shared parameters and the thresholds follow along
its regression. Under a node-separable likelihood, indicators that share no variable flip
independently, in one round.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmrf.kernels.metropolis import compute_acceptance_probability
from jaxmrf.models.discrete.flips import (
    EdgeUpdate,
    compute_conditional_log_odds,
    noise_logpdf,
    transform_to_noise,
)
from jaxmrf.models.discrete.matched import MatchedRows
from jaxmrf.models.edges import EdgeSet, RoundRobinSchedule, edges_to_matrix
from jaxmrf.models.groups.curvature import GroupMetric
from jaxmrf.models.groups.density import DensityTerms, GroupDensity
from jaxmrf.models.indexing import take_unchecked


class _SweepState(NamedTuple):
    """`rows` caches the groups' rest scores if the likelihood separates by node."""

    position: Array
    indicators: Array
    rows: MatchedRows | None
    terms: DensityTerms
    log_ratios: Array


def flip_differences(
    key: Array,
    density: GroupDensity,
    metric: GroupMetric,
    position: Array,
    indicators: Array,
    log_odds_at_zero: Array,
) -> EdgeUpdate:
    """Propose one flip of each indicator.

    Args:
        key: A random key.
        density: The target.
        metric: The metric at its mode.
        position: Shape (G d,).
        indicators: Booleans of shape (`density.num_indicators`,).
        log_odds_at_zero: Each indicator's log prior odds plus the log density of its slab at 0.
    """
    num_variables, num_edges = density.shared.num_variables, density.shared.num_edges
    map_groups = density.policy.map_groups
    components, quantiles, uniforms = jax.random.uniform(key, (3, position.size), position.dtype)
    noise = transform_to_noise(components, quantiles)
    uniforms = uniforms[: len(indicators)]
    # The variables' round is first, so no round changes another indicator's z before its own round.
    whitened = metric.whiten(position)
    log_jacobian_terms = metric.compute_log_jacobian_terms()
    is_included = density.expand_to_coordinates(indicators)
    signs = jnp.where(indicators, -1, 1)
    first, second = EdgeSet(num_variables).endpoints

    def sum_affected_terms(terms: DensityTerms) -> Array:
        """Sum, for each indicator, those terms of the log density that its flip changes."""
        endpoint_terms = take_unchecked(terms.node_terms, first) + take_unchecked(
            terms.node_terms, second
        )
        edge_terms = terms.edge_terms + endpoint_terms
        return density.arrange_by_indicator(terms.node_terms, edge_terms) + terms.global_term

    def run_round(state: _SweepState, schedule: tuple[Array, Array]) -> tuple[_SweepState, None]:
        is_proposed, partner = schedule
        is_moving = density.expand_to_coordinates(is_proposed)
        scale_blockwise = metric.restrict(
            density.get_active_mask(state.indicators | is_proposed)
        ).scale_blockwise
        excluded_position = state.position - scale_blockwise(
            jnp.where(is_moving & is_included, whitened, 0)
        )
        gradient = metric.predict_gradient(excluded_position, partner)
        candidate = jnp.where(is_included, whitened, gradient + noise)
        step = jnp.where(is_moving, jnp.where(is_included, -whitened, candidate), 0)
        main_log_proposal, edge_log_proposal = density.split(
            jnp.where(is_moving, noise_logpdf(candidate - gradient) - log_jacobian_terms, 0)
        )
        log_proposal = density.arrange_by_indicator(
            main_log_proposal.sum(axis=(0, 1)), edge_log_proposal.sum(axis=0)
        )
        rows = state.rows
        if rows is not None:
            rows = rows.replace_matching(jnp.broadcast_to(partner, rows.partner.shape))
        proposed_terms = density.compute_terms(state.position + scale_blockwise(step), rows)
        log_ratios = signs * (log_odds_at_zero - log_proposal) + sum_affected_terms(proposed_terms)
        log_ratios -= sum_affected_terms(state.terms)
        is_flipped = is_proposed & (uniforms < compute_acceptance_probability(log_ratios))

        accepted_step = jnp.where(density.expand_to_coordinates(is_flipped), step, 0)
        position = state.position + scale_blockwise(accepted_step)
        if rows is not None:
            weights = density.build_weight_matrices(position)
            rows = map_groups(lambda inputs: MatchedRows.update_weights(*inputs), (rows, weights))
        is_node_changed = edges_to_matrix(is_flipped, num_variables).any(axis=1)
        is_node_changed |= is_flipped[num_edges:] if density.selects_main_differences else False
        is_changed = DensityTerms(is_node_changed, is_flipped[:num_edges], is_flipped.any())
        new_state = _SweepState(
            position=position,
            rows=rows,
            terms=jax.tree.map(jnp.where, is_changed, proposed_terms, state.terms),
            log_ratios=jnp.where(is_proposed, log_ratios, state.log_ratios),
            indicators=state.indicators ^ is_flipped,
        )
        return new_state, None

    rows = None
    if density.groups.likelihood.is_node_separable:
        stacked = density.groups.rows, density.build_weight_matrices(position)
        rows = map_groups(lambda inputs: MatchedRows.from_rows(*inputs), stacked)
    state = _SweepState(
        position=position,
        indicators=indicators,
        rows=rows,
        terms=density.compute_terms(position, rows),
        log_ratios=jnp.zeros_like(log_odds_at_zero),
    )
    state, _ = lax.scan(run_round, state, _schedule_rounds(density))
    return EdgeUpdate(
        # A deleted difference is 0 only up to rounding.
        position=jnp.where(density.get_active_mask(state.indicators), state.position, 0),
        indicators=state.indicators,
        log_odds=compute_conditional_log_odds(signs, state.log_ratios),
    )


def _schedule_rounds(density: GroupDensity) -> tuple[Array, Array]:
    """Return the indicators of each round, (R, indicators), and each node's partner, (R, p)."""
    num_variables, num_edges = density.shared.num_variables, density.shared.num_edges
    indices = np.arange(density.num_indicators)
    if density.groups.likelihood.is_node_separable:
        matchings = RoundRobinSchedule(num_variables)
        is_paired = matchings.partners != matchings.nodes
        node_rounds = [indices >= num_edges] if density.selects_main_differences else []
        edge_rounds = [
            np.isin(indices, edges[mask])
            for edges, mask in zip(matchings.edges, is_paired, strict=True)
        ]
        is_proposed = np.array(node_rounds + edge_rounds)
    else:
        is_proposed = indices[::-1, None] == indices
    partners = np.tile(np.arange(num_variables, dtype=np.int32), (len(is_proposed), 1))
    round_indices, edge_indices = np.nonzero(is_proposed[:, :num_edges])
    first, second = (nodes[edge_indices] for nodes in EdgeSet(num_variables).endpoints)
    partners[round_indices, first] = second
    partners[round_indices, second] = first
    return jnp.asarray(is_proposed), jnp.asarray(partners)
