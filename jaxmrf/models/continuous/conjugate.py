"""Conjugate updates of a column: each edge's indicator with its weight, and then the pivot.

Let the slab be normal with precision λ, and let the column's quadratic terms have gradient h at
zero and curvature A. Given the other entries, an entry is then either N(h / P, 1 / P), with
P = A + λ, or absent. The odds of inclusion are

    prior odds · √(λ / P) · exp(h² / (2P)).

A Student t or Cauchy slab is a normal one with a random λ. For other priors, and in a mixed model,
that draw is a proposal, and a Metropolis test against the exact density corrects it.

An absent edge that stays absent changes nothing. So all entries are decided at once, and the loop
skips to the first one that changes. A sparse column therefore takes few steps.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

from jaxmrf._internal.pytrees import select
from jaxmrf.kernels.states import compute_normal_quantile
from jaxmrf.models.continuous.columns import ColumnConditional, ColumnState, find_next_index
from jaxmrf.models.continuous.inclusion_estimator import (
    compute_evaluation_threshold,
    estimate_flip_log_odds,
)
from jaxmrf.models.indexing import index_leading_axis
from jaxmrf.models.slab import EdgeSlab
from jaxmrf.priors.parameters import BetaPrime, Cauchy, Exponential, Slab, SymmetricSlab

# A χ² variate can round to 0 in float32.
_MIN_CHI_SQUARE = 1e-12


class ColumnNoise(NamedTuple):
    """The random variates of a column, one of each kind per entry. Index j is used for the pivot.

    Attributes:
        logistic: Standard logistic variates, for the indicators.
        normal: Standard normal variates, for the values.
        exponential: Standard exponential variates, for the Metropolis tests.
        absent_chi_square: χ² variates with ν degrees of freedom, if the slab is a t with ν.
        present_chi_square: χ² variates with ν + 1 degrees of freedom. They share their uniforms
            with `absent_chi_square`, because an entry uses only one of the two.
    """

    logistic: Array
    normal: Array
    exponential: Array
    absent_chi_square: Array | None = None
    present_chi_square: Array | None = None


class _EntryLoopState(NamedTuple):
    """The column, the next entry to update, and the estimated log odds of each entry's flip."""

    column_state: ColumnState
    entry_index: Array
    flip_log_odds: Array | None


def draw_column_noise(key: Array, shape: tuple[int, ...], slab: Slab) -> ColumnNoise:
    """Draw the variates in float32, by one call of the generator, as each call is slow to compile.

    Args:
        key: A PRNG key.
        shape: The shape of each array of variates.
        slab: The slab, which determines the degrees of freedom of the χ² variates.

    Returns:
        The variates.
    """
    degrees_of_freedom = _get_proposal_prior(slab).degrees_of_freedom
    num_uniforms = 3 if degrees_of_freedom is None else 4 + degrees_of_freedom // 2
    uniforms = jax.random.uniform(key, (num_uniforms, *shape), jnp.float32, minval=2.0**-24)
    noise = ColumnNoise(
        logistic=special.logit(uniforms[0]),
        normal=compute_normal_quantile(uniforms[1]),
        exponential=-jnp.log(uniforms[2]),
    )
    if degrees_of_freedom is None:
        return noise
    return noise._replace(
        absent_chi_square=_to_chi_square(uniforms[3:], degrees_of_freedom),
        present_chi_square=_to_chi_square(uniforms[3:], degrees_of_freedom + 1),
    )


def update_entries(
    column: ColumnConditional, log_prior_odds: Array, noise: ColumnNoise, *, redraw: bool
) -> tuple[ColumnState, Array]:
    """Draw each off-diagonal entry of a column in turn.

    Args:
        column: The conditional distribution of column j.
        log_prior_odds: The log prior odds of each entry, shape (q + p,). An infinite value forces
            the edge to be included or excluded.
        noise: The variates, each of shape (q + p,).
        redraw: Whether an edge that stays included gets a new weight.

    Returns:
        The new column, and the conditional log odds of inclusion, shape (q + p,). The odds are
        valid only for the entries after j.
    """
    initial_state = column.initial_state
    diagonal_prior, slab = column.block.diagonal_prior, column.slab
    proposal_prior = EdgeSlab(_get_proposal_prior(slab.base), slab.factors)
    is_slab_conjugate = proposal_prior.base is slab.base
    is_conjugate = (
        is_slab_conjugate and isinstance(diagonal_prior, Exponential) and column.coupling is None
    )
    gradient_fn, curvature = column.build_quadratic_terms(_compute_effective_rate(column))
    slab_precision = _compute_slab_precision(proposal_prior, initial_state.entries, noise)
    precision = curvature + slab_precision
    log_precision_ratio = jnp.log((precision / slab_precision).astype(jnp.float32))
    # These are the log odds of inclusion at h = 0.
    base_log_odds = log_prior_odds - log_precision_ratio / 2
    was_included = initial_state.entries != 0
    flip_sign = jnp.where(was_included, -1, 1)

    # An entry is drawn as included if h² exceeds `inclusion_threshold`. Its flip is evaluated if it
    # would be proposed under `evaluation_threshold`, which is shifted in favor of flipping.
    inclusion_threshold = 2 * precision * (noise.logistic - base_log_odds)
    evaluation_threshold = inclusion_threshold
    if not is_conjugate:
        shifted_logistic = flip_sign * compute_evaluation_threshold(flip_sign * noise.logistic)
        shifted_threshold = 2 * precision * (shifted_logistic - base_log_odds)
        is_estimated = (column.entry_indices > column.column_index) & jnp.isfinite(log_prior_odds)
        evaluation_threshold = jnp.where(is_estimated, shifted_threshold, inclusion_threshold)

    def compute_squared_gradients(state: ColumnState) -> Array:
        """Compute h², which is valid for the entries that still have their initial values."""
        return (gradient_fn(state) + curvature * initial_state.entries) ** 2

    def find_next_entry(state: ColumnState, index: Array) -> Array:
        may_flip = (compute_squared_gradients(state) > evaluation_threshold) != was_included
        needs_update = may_flip | (redraw & was_included)
        return find_next_index(index, needs_update & (column.entry_indices != column.column_index))

    def update_entry(loop_state: _EntryLoopState) -> _EntryLoopState:
        state, index, flip_log_odds = loop_state
        old_value = index_leading_axis(initial_state.entries, index)
        gradient = index_leading_axis(gradient_fn(state), index)
        entry_curvature = index_leading_axis(curvature, index)
        entry_precision = index_leading_axis(precision, index)
        gradient_at_zero = gradient + entry_curvature * old_value
        mean = gradient_at_zero / entry_precision
        drawn_value = mean + index_leading_axis(noise.normal, index) * lax.rsqrt(entry_precision)
        is_included = gradient_at_zero**2 > index_leading_axis(inclusion_threshold, index)
        if flip_log_odds is None:  # The draw is exact, so it needs no Metropolis test.
            new_state = column.set_entry(state, index, jnp.where(is_included, drawn_value, 0))
            return _EntryLoopState(new_state, find_next_entry(new_state, index), None)

        def propose_value(new_value: Array, log_uniform: Array) -> tuple[ColumnState, Array]:
            change = new_value - old_value
            quadratic_log_ratio = change * (gradient - entry_curvature * change / 2)
            slab_log_ratio: Array | int = 0
            if not is_slab_conjugate:
                slabs = slab.select(index), proposal_prior.select(index)
                new_log_weight = _compute_log_importance_weight(*slabs, new_value)
                slab_log_ratio = new_log_weight - _compute_log_importance_weight(*slabs, old_value)
            proposal = column.set_entry(state, index, new_value)
            log_correction = slab_log_ratio - quadratic_log_ratio
            return column.accept_or_reject(state, proposal, log_correction, log_uniform)

        log_uniform = -index_leading_axis(noise.exponential, index)
        was_absent = old_value == 0
        is_flip = is_included == was_absent
        is_forced = jnp.isinf(index_leading_axis(log_prior_odds, index))
        # A forced flip is always accepted, and a flip that is only evaluated is always rejected.
        flip_log_uniform = jnp.where(is_flip, jnp.where(is_forced, -jnp.inf, log_uniform), jnp.inf)
        flipped_value = jnp.where(was_absent, drawn_value, 0)
        new_state, log_ratio = propose_value(flipped_value, flip_log_uniform)
        if redraw:
            redrawn_state, _ = propose_value(drawn_value, log_uniform)
            new_state = select(is_included & ~is_flip, redrawn_state, new_state)

        log_odds = index_leading_axis(base_log_odds, index) + gradient_at_zero**2 / (
            2 * entry_precision
        )
        estimate = estimate_flip_log_odds(
            index_leading_axis(flip_sign, index) * log_odds, log_ratio
        )
        is_evaluated = (
            gradient_at_zero**2 > index_leading_axis(evaluation_threshold, index)
        ) == was_absent
        is_recorded = (column.entry_indices == index) & is_evaluated
        flip_log_odds = jnp.where(is_recorded, estimate, flip_log_odds)
        return _EntryLoopState(new_state, find_next_entry(new_state, index), flip_log_odds)

    initial_loop_state = _EntryLoopState(
        column_state=initial_state,
        entry_index=find_next_entry(initial_state, -jnp.ones_like(column.column_index)),
        flip_log_odds=None if is_conjugate else jnp.full_like(initial_state.entries, -jnp.inf),
    )
    final_state, _, flip_log_odds = lax.while_loop(
        lambda loop_state: loop_state.entry_index < len(was_included),
        update_entry,
        initial_loop_state,
    )
    if flip_log_odds is not None:
        return final_state, flip_sign * flip_log_odds
    # Using `base_log_odds` here would keep XLA from compiling the loop over columns as one kernel.
    excess = compute_squared_gradients(initial_state) - inclusion_threshold
    return final_state, noise.logistic + excess / (2 * precision)


def update_pivot(column: ColumnConditional, state: ColumnState, noise: ColumnNoise) -> ColumnState:
    """Draw ξ, which is Gamma under an exponential prior, in a model with no discrete variables.

    The proposal is the cubed normal of Marsaglia and Tsang (2000), "A Simple Method for Generating
    Gamma Variables", centered on the mode. A Metropolis test replaces their rejection loop. It
    accepts over 95% of the proposals, and is also valid under a Gamma prior.

    Args:
        column: The conditional distribution of column j.
        state: The current column.
        noise: The variates, of which those at index j are used.

    Returns:
        The column with its new pivot.
    """
    block = column.block
    shape = block.determinant_exponent + 2 / 3
    excess_shape = jnp.maximum(block.diagonal_prior.shape - 1, 0)
    rate = (column.diagonal_scatter + block.diagonal_prior.rate) / 2
    quadratic_form = state.quadratic_form
    # `center` is the positive root of shape / ξ + excess_shape / (ξ + βᵀCβ) = rate.
    half_coefficient = (shape + excess_shape - rate * quadratic_form) / 2
    discriminant = half_coefficient**2 + rate * shape * quadratic_form
    center = (half_coefficient + jnp.sqrt(discriminant)) / rate
    inverse_sd = 3 * jnp.sqrt(shape)
    old_root = jnp.cbrt(state.pivot / center)
    new_root = 1 + index_leading_axis(noise.normal, column.column_index) / inverse_sd
    log_jacobian = 2 * jnp.log(new_root / old_root)
    log_proposal_ratio = inverse_sd**2 * ((new_root - 1) ** 2 - (old_root - 1) ** 2) / 2
    new_state, _ = column.accept_or_reject(
        state,
        proposal=state._replace(pivot=center * new_root**3),
        log_correction=log_jacobian + log_proposal_ratio,
        log_uniform=-index_leading_axis(noise.exponential, column.column_index),
    )
    return new_state


def _to_chi_square(uniforms: Array, degrees_of_freedom: int) -> Array:
    """Sum an exponential for each two degrees of freedom, and a squared normal for an odd one."""
    num_pairs, remainder = divmod(degrees_of_freedom, 2)
    total = sum(-2 * jnp.log(uniforms[index]) for index in range(num_pairs))
    return jnp.asarray(
        total + (compute_normal_quantile(uniforms[num_pairs]) ** 2 if remainder else 0)
    )


def _compute_effective_rate(column: ColumnConditional) -> Array:
    """Approximate the diagonal prior by an exponential one, and return its rate.

    A Gamma prior with a shape above 1 shrinks K_jj less than its rate alone would.
    """
    prior = column.block.diagonal_prior
    excess_shape = jnp.maximum(prior.shape - 1, 0)
    excess_fraction = excess_shape / (column.block.determinant_exponent + 1 + excess_shape)
    return prior.rate - (column.diagonal_scatter + prior.rate) * excess_fraction


def _get_proposal_prior(slab: Slab) -> SymmetricSlab:
    """Return the slab that proposals assume. A Cauchy has heavy enough tails for any other."""
    return Cauchy(slab.curvature(jnp.zeros(())) ** -0.5) if isinstance(slab, BetaPrime) else slab


def _compute_log_importance_weight(slab: EdgeSlab, proposal_prior: EdgeSlab, entry: Array) -> Array:
    """Compute the log ratio of the slab to the proposal prior, or 0 for an absent entry."""
    return jnp.where(entry == 0, 0, slab.logpdf(-entry / 2) - proposal_prior.logpdf(-entry / 2))


def _compute_slab_precision(slab: EdgeSlab, entries: Array, noise: ColumnNoise) -> Array:
    """Compute λ for entries of K, which are -2 times the weights. A t slab draws it given them."""
    assert not isinstance(slab.base, BetaPrime)
    variance = (2 * slab.base.scale / slab.factors) ** 2
    degrees_of_freedom = slab.base.degrees_of_freedom
    if degrees_of_freedom is None:
        return jnp.ones_like(entries) / variance
    assert noise.absent_chi_square is not None
    assert noise.present_chi_square is not None
    chi_square = jnp.where(entries == 0, noise.absent_chi_square, noise.present_chi_square)
    return jnp.maximum(chi_square, _MIN_CHI_SQUARE) / (degrees_of_freedom * variance + entries**2)
