"""Estimate the low-rank correction to a diagonal metric from recent draws.

With C the covariance of the scaled draws and G that of their gradients, the matrix of least Fisher
divergence solves Σ G Σ = C (Seyboldt et al., 2026). Without gradients, Σ = C.

With few draws in many dimensions, most eigenvalues of Σ are noise, and a metric that uses them is
worse than a diagonal one. Only the eigenvectors are therefore kept. The scale along each is
estimated on held-out draws, for which a spurious direction has no unusual variance.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmrf.kernels.metrics import RANK_BLOCK_SIZE

# A correction needs d draws, clipped to this range. Fewer draws than coordinates carry little
# information, and the eigendecomposition is expensive for many.
_MIN_REQUIRED_DRAWS = 24
_MAX_REQUIRED_DRAWS = 60
_HELD_OUT_FRACTION = 0.25
_SIGNIFICANT_Z_SCORE = 3.0
_MIN_EFFECTIVE_DRAWS = 10
# A leapfrog step of a cheap density costs about as much as applying this many entries of U.
_STEP_COST = 3750
_STEP_COST_PER_COORDINATE = 30
# A correction must be predicted to improve the efficiency by this factor.
_MIN_EFFICIENCY_GAIN = 1.3


class DrawBuffer(NamedTuple):
    """A ring buffer of the m most recent draws.

    Attributes:
        rows: The positions and, if k is 2, their gradients, of shape (k, m, d).
        write_count: The number of draws written so far.
    """

    rows: Array
    write_count: Array

    def add_draw(self, draw: Array, iteration: Array, is_enabled: Array) -> DrawBuffer:
        """Write a draw of shape (k, d). The thinning interval grows with `iteration`."""
        capacity = self.rows.shape[1]
        should_write = is_enabled & (iteration % (1 + iteration // (2 * capacity)) == 0)
        index = self.write_count % capacity
        old_row = lax.dynamic_index_in_dim(self.rows, index, axis=1, keepdims=False)
        row = jnp.where(should_write, draw, old_row)
        rows = lax.dynamic_update_index_in_dim(self.rows, row, index, axis=1)
        return DrawBuffer(rows, self.write_count + should_write)

    @property
    def usable_count(self) -> Array:
        """The number of stored draws, excluding the first quarter of all draws as a transient."""
        return jnp.minimum(self.write_count - self.write_count // 4, self.rows.shape[1])

    @property
    def has_enough_draws(self) -> Array:
        """Whether there are enough draws to attempt a correction."""
        size = self.rows.shape[2]
        return self.usable_count >= min(max(size, _MIN_REQUIRED_DRAWS), _MAX_REQUIRED_DRAWS)

    @property
    def is_saturated(self) -> Array:
        """Whether the draws span every direction that the buffer's capacity allows."""
        _, capacity, size = self.rows.shape
        is_full = self.usable_count == capacity
        return is_full | (self.usable_count * (1 - _HELD_OUT_FRACTION) > 1.2 * size)


class DirectionalScales(NamedTuple):
    """The estimated scale of the density along r directions.

    Attributes:
        directions: Orthonormal rows, of shape (r, d).
        log_scale: The log of the scale factor along each direction, of shape (r,).
        standard_error: The standard error of `log_scale`, of shape (r,).
        log_sd: The log SD of the position along each direction, of shape (r,). It exceeds
            `log_scale` unless the direction is an independent normal, and is infinite if unknown.
    """

    directions: Array
    log_scale: Array
    standard_error: Array
    log_sd: Array


def estimate_directional_scales(buffer: DrawBuffer, sd: Array) -> DirectionalScales:
    """Estimate the principal directions and their scales, relative to the diagonal `sd` (d,)."""
    series_count, capacity, size = buffer.rows.shape
    age = (buffer.write_count - 1 - jnp.arange(capacity)) % capacity
    is_used = (age < buffer.usable_count)[:, None]
    is_held_out = (age < buffer.usable_count * _HELD_OUT_FRACTION)[:, None]
    rows = buffer.rows * jnp.stack([1 / sd, sd])[:series_count, None]
    rows -= jnp.mean(rows, axis=1, where=is_used, keepdims=True)
    training_rows = rows * (is_used & ~is_held_out)
    held_out_rows = rows * is_held_out

    if size > series_count * capacity:
        basis = jnp.linalg.qr(training_rows.reshape(-1, size).T)[0]
        directions = basis @ _compute_eigenvectors(training_rows @ basis)
    else:
        directions = _compute_eigenvectors(training_rows)

    projections = held_out_rows @ directions
    sum_of_squares = jnp.sum(projections**2, axis=1)
    count = jnp.sum(is_held_out, dtype=sd.dtype)
    squared_jumps = (projections[0, 1:] - projections[0, :-1]) ** 2
    squared_jump_sum = jnp.sum(squared_jumps, axis=0, where=is_held_out[1:] & is_held_out[:-1])
    effective_count = jnp.clip(count * squared_jump_sum / (2 * sum_of_squares[0]), 1, count - 2)
    if series_count == 1:
        # The variance of a random walk that has not mixed reflects only the distance traveled, so
        # the diagonal is left uncorrected in such directions.
        has_mixed = (effective_count > _MIN_EFFECTIVE_DRAWS).astype(sd.dtype)
        log_scale = has_mixed * jnp.log(sum_of_squares[0] / count) / 2
        variance_per_draw = has_mixed / 2
        log_sd = jnp.full_like(log_scale, jnp.inf)
    else:
        log_scale = jnp.log(sum_of_squares[0] / sum_of_squares[1]) / 4
        cross_products = jnp.sum(projections[0] * projections[1], axis=0)
        correlation = cross_products / jnp.sqrt(sum_of_squares).prod(axis=0)
        variance_per_draw = jnp.maximum(1 - correlation**2, 0) / 4
        # A position and its gradient have covariance -1, which cancels most of the sampling error.
        log_sd = log_scale - jnp.log(jnp.abs(correlation)) / 2
    standard_error = jnp.sqrt(variance_per_draw / effective_count)
    is_finite = jnp.isfinite(log_scale + standard_error)
    return DirectionalScales(
        directions=jnp.where(is_finite, directions, 0).T,
        log_scale=jnp.where(is_finite, log_scale, 0),
        standard_error=jnp.where(is_finite, standard_error, jnp.inf),
        log_sd=jnp.where(is_finite, log_sd, jnp.inf),
    )


def _compute_eigenvectors(rows: Array) -> Array:
    """Return the eigenvectors of Σ as columns, from centered rows of shape (k, m, d)."""
    covariances = rows.mT @ rows
    if len(rows) == 1:
        return jnp.linalg.eigh(covariances[0])[1]
    eps = jnp.finfo(rows.dtype).eps
    covariances /= jnp.trace(covariances, axis1=1, axis2=2)[:, None, None]
    ridge = 100 * eps**0.8 * jnp.eye(rows.shape[2], dtype=rows.dtype)
    position_covariance, gradient_covariance = covariances + ridge
    # With G = R Rᵀ and Rᵀ C R = V Λ Vᵀ, the inverse of Σ is R V Λ^(-1/2) Vᵀ Rᵀ.
    cholesky = jnp.linalg.cholesky(gradient_covariance)
    eigenvalues, eigenvectors = jnp.linalg.eigh(cholesky.T @ position_covariance @ cholesky)
    factor = cholesky @ eigenvectors * jnp.maximum(eigenvalues, eps * eigenvalues[-1]) ** -0.25
    return jnp.linalg.eigh(factor @ factor.T)[1]


def shrink_log_scales(scales: DirectionalScales, significant_only: bool) -> tuple[Array, Array]:
    """Shrink the log scales toward their median, according to their standard errors.

    Args:
        scales: The estimates along r directions.
        significant_only: Whether to set deviations of at most 3 standard errors to 0.

    Returns:
        The median log scale, and the shrunken deviations from it, of shape (r,).
    """
    median = jnp.median(scales.log_scale)
    deviation = scales.log_scale - median
    weight = jnp.nan_to_num(deviation**2 / (deviation**2 + scales.standard_error**2))
    if significant_only:
        weight *= jnp.abs(deviation) > _SIGNIFICANT_Z_SCORE * scales.standard_error
    return median, weight * deviation


def select_rank(log_scale: Array, size: int, capacity: int) -> Array:
    """Select the rank of the correction that minimizes the cost per trajectory.

    If the remaining directions stay uncorrected with scales s_i, a trajectory takes about
    max(s) mean(s⁻⁴)^(1/4) steps: the widest direction sets its length, and the narrow ones set its
    step size.

    Args:
        log_scale: The log scale factors, of shape (r,), in order of decreasing magnitude.
        size: The dimension d.
        capacity: The maximum rank.

    Returns:
        The rank, a multiple of `RANK_BLOCK_SIZE`.
    """
    ranks = jnp.arange(0, capacity + 1, RANK_BLOCK_SIZE)
    uncorrected = jnp.where(jnp.arange(len(log_scale)) >= ranks[:, None], log_scale, 0)
    mean_excess = jnp.sum(jnp.expm1(-4 * uncorrected), axis=1) / size
    log_step_count = jnp.max(uncorrected, axis=1, initial=0) + jnp.log1p(mean_excess) / 4
    step_overhead = ranks * (size / (_STEP_COST + _STEP_COST_PER_COORDINATE * size))
    log_cost = log_step_count + jnp.log1p(step_overhead)
    log_cost += (ranks > 0) * jnp.log(_MIN_EFFICIENCY_GAIN)
    return ranks[jnp.argmin(log_cost)].astype(jnp.int32)
