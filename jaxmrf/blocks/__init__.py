"""Gibbs blocks: the updates that an iteration makes before the sampler's transition."""

from jaxmrf.blocks.composition import BlockSequence, GibbsBlock, SharedState, compose_blocks

__all__ = ["BlockSequence", "GibbsBlock", "SharedState", "compose_blocks"]
