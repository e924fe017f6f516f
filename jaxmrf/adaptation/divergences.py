"""Detect during warmup that the curvature varies too much for a step size tuned on average.

A mean acceptance probability that meets its target can hide a region where that step size is
unstable. A chain then fails to enter the region, or fails to leave it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

# On a normal density that the metric fits, leapfrog is stable up to a step size of 2. A divergence
# below this step size requires seven times that curvature.
_SMALL_STEP_SIZE = 0.75
# A divergent step size must be below this fraction of a stable one to indicate varying curvature.
_STABLE_STEP_FRACTION = 0.9
_MIN_STABLE_ACCEPTANCE = 0.5
_SHRINK_FACTOR = 0.4
# A step this small diverges at a boundary of the support, as would any smaller one.
_MIN_SHRUNK_STEP_SIZE = 0.05


class DivergenceTracker(NamedTuple):
    """The extreme step sizes of the current and the previous warmup stage, each of shape (2,)."""

    min_divergent_step_size: Array
    max_stable_step_size: Array

    @staticmethod
    def init(dtype: jnp.dtype) -> DivergenceTracker:
        """Return a tracker that has recorded no transition."""
        return DivergenceTracker(jnp.full(2, jnp.inf, dtype), jnp.zeros(2, dtype))

    def update(
        self, step_size: Array, acceptance_rate: Array, is_divergent: Array
    ) -> DivergenceTracker:
        """Record one transition in the current stage."""
        is_current_stage = jnp.array([True, False])
        is_stable = ~is_divergent & (acceptance_rate > _MIN_STABLE_ACCEPTANCE)
        divergent_step_size = jnp.where(is_divergent & is_current_stage, step_size, jnp.inf)
        min_divergent = jnp.minimum(self.min_divergent_step_size, divergent_step_size)
        stable_step_size = jnp.where(is_stable & is_current_stage, step_size, 0)
        max_stable = jnp.maximum(self.max_stable_step_size, stable_step_size)
        return DivergenceTracker(min_divergent, max_stable)

    def begin_stage(self) -> DivergenceTracker:
        """Make the current stage the previous one, and start an empty stage."""
        empty = DivergenceTracker.init(self.max_stable_step_size.dtype)
        return DivergenceTracker(
            empty.min_divergent_step_size.at[1].set(self.min_divergent_step_size[0]),
            empty.max_stable_step_size.at[1].set(self.max_stable_step_size[0]),
        )

    @property
    def has_small_step_divergence(self) -> Array:
        """Whether a step size that should have been stable diverged in either stage."""
        return jnp.any(self.min_divergent_step_size < _SMALL_STEP_SIZE)

    def shrink_step_size(self, step_size: Array) -> Array:
        """Return `step_size`, reduced if the divergences indicate varying curvature."""
        # A poor metric also makes a small step diverge, but then every larger one diverges too.
        limit = jnp.minimum(_SMALL_STEP_SIZE, _STABLE_STEP_FRACTION * self.max_stable_step_size)
        shrunk = jnp.maximum(_SHRINK_FACTOR * step_size, _MIN_SHRUNK_STEP_SIZE)
        shrunk = jnp.minimum(step_size, shrunk)
        return jnp.where(jnp.any(self.min_divergent_step_size < limit), shrunk, step_size)
