"""Limit the duration of NUTS trajectories on a density that the metric whitens.

On a standard normal, NUTS doubles until its duration is between π and 2π. The draws are then
antithetic, which helps the means, while the squares, and so variances and tail quantiles, mix
slowly. Half that duration gives the slowest of these quantities about the same effective sample
size for half the gradients. The limit does not depend on the position, so the kernel stays exact.
"""

import jax.numpy as jnp
from jax import Array

NO_STEP_LIMIT = 2**31 - 1

_MAX_WHITENED_SD = 1.05
# The unit is the SD of the widest direction. A trajectory of n points lasts n step sizes.
_SUFFICIENT_DURATION = 1.8
# One iteration in this many has no limit, in case warmup missed a wider region.
_UNLIMITED_PERIOD = 4


def compute_step_limit(max_whitened_sd: Array, step_size: Array, iteration: Array) -> Array:
    """Compute the `max_steps` that stops a tree from doubling once its duration is sufficient.

    Args:
        max_whitened_sd: The SD of the density in its widest direction, in units of the metric.
        step_size: The scalar step size.
        iteration: The index of the current iteration.

    Returns:
        The limit, or `NO_STEP_LIMIT` if this iteration has none.
    """
    point_count = _SUFFICIENT_DURATION * max_whitened_sd / step_size
    is_limited = (max_whitened_sd < _MAX_WHITENED_SD) & (iteration % _UNLIMITED_PERIOD > 0)
    # A tree of n points doubles if 2 (n - 1) < max_steps.
    max_steps = jnp.maximum(jnp.ceil(2 * (point_count - 1)), 1).astype(jnp.int32)
    return jnp.where(is_limited, max_steps, NO_STEP_LIMIT)
