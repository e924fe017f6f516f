"""Random starting points around a given position."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxmrf.kernels.states import apply_mask, sample_normal_like
from jaxmrf.protocols import Model, PyTree

DEFAULT_INITIAL_RADIUS = 2.0  # as in Stan
# Doubling the distance from the mode of a normal multiplies the drop in its log density by 4,
# whatever its scale. Far larger ratios occur on exponential walls, which warmup is slow to descend.
_MAX_DROP_RATIO = 1e3
_MAX_DROP_PER_COORDINATE = 10.0


class _SearchState(NamedTuple):
    """`logdensity` is that at `fraction` of the offset, and is NaN if the point is unusable."""

    fraction: Array
    logdensity: Array
    center_logdensity: Array
    trial_count: Array
    done: Array


def jitter_uniformly(
    key: Array, evaluate_logdensity: Callable[[PyTree], Array], center: PyTree, radius: ArrayLike
) -> PyTree:
    """Add a uniform offset to each coordinate, halved until the point is usable.

    A low density is no reason to halve it, as starts near one mode would hide all others.

    Args:
        evaluate_logdensity: maps a position to its log density, or to NaN if it is unusable.
        radius: the largest offset. A negative one mirrors the offsets.
    """
    flat, unravel = ravel_pytree(center)
    offset = radius * jax.random.uniform(key, flat.shape, flat.dtype, -1, 1)

    # The trials are at 0, 1, 1/2, 1/4, ... of the offset, so that one copy of the density serves.
    def try_next_fraction(search: _SearchState) -> _SearchState:
        is_first = search.trial_count == 0
        fraction = jnp.where(search.trial_count == 1, 1, search.fraction / 2)
        value = evaluate_logdensity(unravel(flat + fraction * offset)).astype(flat.dtype)
        center_logdensity = jnp.where(is_first, value, search.center_logdensity)
        inner_drop = jnp.abs(center_logdensity - value) + _MAX_DROP_PER_COORDINATE * flat.size
        is_steep = center_logdensity - search.logdensity > _MAX_DROP_RATIO * inner_drop
        accepted = (search.trial_count > 1) & jnp.isfinite(search.logdensity) & ~is_steep
        exhausted = jnp.where(is_first, ~jnp.isfinite(value) | (radius == 0), fraction == 0)
        fraction = jnp.where(accepted, search.fraction, fraction)
        return _SearchState(
            fraction, value, center_logdensity, search.trial_count + 1, accepted | exhausted
        )

    zero = jnp.zeros((), flat.dtype)
    initial = _SearchState(zero, zero, zero, jnp.int32(0), jnp.bool_(False))
    return unravel(
        flat + lax.while_loop(lambda x: ~x.done, try_next_fraction, initial).fraction * offset
    )


def jitter_by_metric(key: Array, model: Model, center: PyTree, enabled: Array) -> PyTree:
    """Add noise from the model's normal approximation, halved until the density is plausible."""
    flat, unravel = ravel_pytree(center)
    noise = apply_mask(sample_normal_like(key, flat), model.get_active_mask(None))
    if model.metric is not None:
        noise = model.metric.scale(noise)

    # The first trial is at the center, so that one copy of the density also gives the minimum.
    def try_next_fraction(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        fraction, min_logdensity, _ = carry
        logdensity = model.logdensity(unravel(flat + fraction * noise)).astype(min_logdensity.dtype)
        is_first, is_finite = jnp.isnan(min_logdensity), jnp.isfinite(logdensity)
        done = jnp.where(
            is_first,
            ~(enabled & is_finite),
            (fraction == 0) | is_finite & (logdensity > min_logdensity),
        )
        fraction = jnp.where(done, fraction, jnp.where(is_first, 1, fraction / 2))
        min_logdensity = jnp.where(
            is_first, logdensity - _MAX_DROP_PER_COORDINATE * flat.size, min_logdensity
        )
        return fraction, min_logdensity, done

    initial = jnp.zeros((), flat.dtype), jnp.full((), jnp.nan, float), jnp.bool_(False)
    return unravel(
        flat + lax.while_loop(lambda carry: ~carry[2], try_next_fraction, initial)[0] * noise
    )
