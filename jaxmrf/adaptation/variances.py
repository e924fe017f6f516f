"""Estimate a diagonal metric from one window of draws, in constant memory (Welford, 1962)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

# Stan regularizes a variance with this many pseudo-observations of this variance.
_PRIOR_COUNT = 5.0
_PRIOR_VARIANCE = 1e-3
# These multiply the previous SD if no coordinate moved, or if only some did not.
_STUCK_CHAIN_FACTOR = 0.1
_STUCK_COORDINATE_FACTOR = 30.0
_MAX_SD_RATIO = 3.0


class WelfordState(NamedTuple):
    """The running moments of k series: the positions and, if k is 2, their gradients.

    Attributes:
        draw_count: The number of draws.
        mean: The means, of shape (k, d).
        sum_of_squares: The sums of squared deviations, of shape (k, d).
        sum_of_products: The sums of the first series' deviations times the last's, of shape (d,).
        last_position: The most recent position, of shape (d,).
        sum_of_squared_jumps: The sums of squared successive differences, of shape (d,).
    """

    draw_count: Array
    mean: Array
    sum_of_squares: Array
    sum_of_products: Array
    last_position: Array
    sum_of_squared_jumps: Array

    @staticmethod
    def init(draw: Array) -> WelfordState:
        """Return an empty window that follows `draw`, of shape (k, d)."""
        zeros = jnp.zeros_like(draw)
        return WelfordState(
            draw_count=jnp.zeros((), draw.dtype),
            mean=zeros,
            sum_of_squares=zeros,
            sum_of_products=zeros[0],
            last_position=draw[0],
            sum_of_squared_jumps=zeros[0],
        )

    def update(self, draw: Array) -> WelfordState:
        """Add a draw of shape (k, d)."""
        old_deviation = draw - self.mean
        mean = self.mean + old_deviation / (self.draw_count + 1)
        new_deviation = draw - mean
        return WelfordState(
            draw_count=self.draw_count + 1,
            mean=mean,
            sum_of_squares=self.sum_of_squares + old_deviation * new_deviation,
            sum_of_products=self.sum_of_products + old_deviation[0] * new_deviation[-1],
            last_position=draw[0],
            sum_of_squared_jumps=(
                self.sum_of_squared_jumps
                + (draw[0] - self.last_position) ** 2 * (self.draw_count > 0)
            ),
        )

    @property
    def sd(self) -> Array:
        """The sample SDs, of shape (k, d)."""
        return jnp.sqrt(self.sum_of_squares / jnp.maximum(self.draw_count - 1, 1))

    @property
    def effective_count(self) -> Array:
        """The approximate effective sample size of each coordinate; 1.5 for a free random walk."""
        return jnp.where(
            self.sum_of_squares[0] > 0,
            self.draw_count * self.sum_of_squared_jumps / (4 * self.sum_of_squares[0]),
            0,
        )

    @property
    def virial(self) -> Array:
        """-cov(x_i, g_i), which is 1 for a stationary chain on a smooth density."""
        return -self.sum_of_products / jnp.maximum(self.draw_count - 1, 1)


def estimate_initial_sd(gradient: Array) -> Array:
    """Estimate the SDs from one gradient. This is exact 1 unit from the mean of a narrow normal."""
    return jnp.maximum(jnp.abs(gradient), 1) ** -0.5


def estimate_regularized_sd(moments: WelfordState) -> Array:
    """Return Stan's estimate, in which the variance v of n draws is (n v + 0.005) / (n + 5)."""
    total = moments.draw_count * moments.sd[0] ** 2 + _PRIOR_COUNT * _PRIOR_VARIANCE
    return jnp.sqrt(total / (moments.draw_count + _PRIOR_COUNT))


def estimate_sd_from_variance(moments: WelfordState, previous_sd: Array) -> Array:
    """Return the sample SD, shrunk toward `previous_sd` if that is larger.

    A small effective sample size underestimates the SD, so it lowers `previous_sd` only partly.
    """
    effective_count = moments.effective_count
    ratio = moments.sd[0] / previous_sd
    estimate = previous_sd * ratio ** (effective_count / (effective_count + _PRIOR_COUNT))
    estimate = jnp.maximum(estimate, moments.sd[0])
    return _replace_degenerate_sd(estimate, moments, previous_sd, stuck_factor=1.0)


def estimate_fisher_sd(moments: WelfordState, previous_sd: Array) -> Array:
    """Return √(SD of the draws / SD of the gradients), the diagonal of least Fisher divergence.

    For independent normals it is exact after two draws, however close they are (Seyboldt et al.,
    2026, arXiv:2603.18845).

    It never exceeds the true SD of a smooth density. It can at a boundary of the support, which the
    gradient does not reflect. The estimate therefore grows to at most a few times the sample SD,
    and that bound approaches the sample SD as the effective sample size grows.
    """
    position_sd, gradient_sd = moments.sd
    effective_count = moments.effective_count
    max_ratio = jnp.exp(5 / jnp.sqrt(effective_count)) + (8 / effective_count) ** 4
    # A constant gradient carries no information, and the sample SD is only a lower bound.
    fallback = jnp.maximum(previous_sd, position_sd)
    estimate = jnp.where(gradient_sd > 0, jnp.sqrt(position_sd) / jnp.sqrt(gradient_sd), fallback)
    growth_limit = jnp.maximum(previous_sd, _MAX_SD_RATIO * position_sd)
    estimate = jnp.minimum(estimate, jnp.minimum(growth_limit, max_ratio * position_sd))
    # If a coordinate with a nonzero gradient stayed constant while others moved, its steps were
    # below the resolution of its dtype.
    stuck_factor = jnp.where(moments.mean[1] != 0, _STUCK_COORDINATE_FACTOR, 1)
    return _replace_degenerate_sd(estimate, moments, previous_sd, stuck_factor)


def _replace_degenerate_sd(
    estimate: Array, moments: WelfordState, previous_sd: Array, stuck_factor: Array | float
) -> Array:
    """Keep the metric finite and positive where the window carries no information."""
    has_moved = moments.sum_of_squares[0] > 0
    stuck_sd = previous_sd * jnp.where(has_moved.any(), stuck_factor, _STUCK_CHAIN_FACTOR)
    estimate = jnp.where(has_moved, estimate, stuck_sd)
    return jnp.where(jnp.isfinite(estimate**2) & (estimate**2 > 0), estimate, previous_sd)
