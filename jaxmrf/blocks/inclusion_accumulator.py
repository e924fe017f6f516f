"""Rao-Blackwellised inclusion: running sums of each indicator's conditional probabilities.

The probabilities of inclusion and of exclusion are summed separately, in log space, so that neither
rounds to 0. Each batch of iterations has its own sums, whose spread gives the Monte Carlo error.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmrf._internal.numerics import get_context_array_module

NUM_BATCHES = 32


def init_log_sums(indicator_count: int) -> Array:
    """Return empty log sums of shape (batch, 2, E): inclusion, then exclusion."""
    return jnp.full((NUM_BATCHES, 2, indicator_count), -jnp.inf, jnp.result_type(float))


def update_log_sums(log_sums: Array, log_odds: Array, completed_fraction: Array) -> Array:
    """Add one iteration's conditional `log_odds`, of shape (E,).

    `completed_fraction` is that of the iterations after warmup. While it is negative, nothing is
    added.
    """
    batch = jnp.clip(completed_fraction * NUM_BATCHES, 0, NUM_BATCHES - 1).astype(jnp.int32)
    terms = jnp.where(
        completed_fraction < 0, -jnp.inf, jax.nn.log_sigmoid(jnp.stack([log_odds, -log_odds]))
    )
    total = jnp.logaddexp(lax.dynamic_index_in_dim(log_sums, batch, keepdims=False), terms)
    return lax.dynamic_update_index_in_dim(log_sums, total, batch, 0)


def compute_posterior_log_odds[T: (Array, np.ndarray)](log_sums: T) -> T:
    """Return each indicator's log odds from the sums of all chains, (chain, batch, 2, E)."""
    xp = get_context_array_module()
    totals = xp.logaddexp.reduce(log_sums.reshape(-1, *log_sums.shape[2:]), axis=0)
    # Only a mixed model's very short run can leave a sum empty. It then counts as half a draw.
    totals = xp.where(totals == -jnp.inf, math.log(0.5), totals)
    return totals[0] - totals[1]


def compute_accumulator_bytes(indicator_count: int) -> int:
    """Return the size of one chain's sums."""
    return 2 * NUM_BATCHES * indicator_count * np.dtype(float).itemsize
