"""The state of a chain, and what is kept of it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmrf.protocols import Metric, PyTree
from jaxmrf.runner.agreement import WarmupMoments
from jaxmrf.samplers.base import SamplerState


class ChainState(NamedTuple):
    """The state of one chain, or of a batch of chains along a leading axis.

    Attributes:
        key_data: Shape (2, 2), the bits of two fixed keys: the sampler's and the blocks'.
        sampler: The position, the indicators and the tuning.
        blocks: The state of each Gibbs block.
        warmup_moments: Those of `runner.agreement`, or None if warmup cannot end early.
    """

    key_data: Array
    sampler: SamplerState
    blocks: tuple[PyTree, ...]
    warmup_moments: WarmupMoments | None


class ChainRecord(NamedTuple):
    """What is kept of an iteration. `indicators` is None unless the chain records them."""

    draws: PyTree
    indicators: Any
    sample_stats: dict[str, Any]

    def mask_failed(self, failed: Array) -> ChainRecord:
        """Set the float draws to NaN where `failed`, which has a chain axis or is a scalar."""

        def mask_leaf(draws: Array) -> Array:
            if not jnp.issubdtype(draws.dtype, jnp.floating):
                return draws
            is_failed = jnp.expand_dims(failed, range(failed.ndim, draws.ndim))
            return jnp.where(is_failed, jnp.nan, draws)

        return self._replace(draws=jax.tree.map(mask_leaf, self.draws))


class FinalChainState(NamedTuple):
    """A chain's last position and tuning, its number of warmup iterations, and its blocks' states.

    `metric` is None if the model has its own.
    """

    position: PyTree
    step_size: Array | None
    metric: Metric | None
    trajectory_length: Array | None
    num_warmup: Array
    blocks: tuple[PyTree, ...]
