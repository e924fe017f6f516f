"""The chain of a network, which `fit`, `compare` and `sample_network` share."""

from collections.abc import Sequence

import numpy as np
from jax import Array

from jaxmrf.blocks import GibbsBlock, compose_blocks
from jaxmrf.models.gibbs_blocks import EdgePriorBlock, EdgeSelectionBlock, ImputationBlock
from jaxmrf.models.protocols import GraphModel, Imputer
from jaxmrf.priors.edges import EdgePrior
from jaxmrf.runner.chain import Chain
from jaxmrf.runner.config import RunConfig
from jaxmrf.runner.states import FinalChainState
from jaxmrf.samplers.config import SamplerConfig


def build_network_chain(
    model: GraphModel,
    sampler_config: SamplerConfig,
    run_config: RunConfig,
    *,
    dtype: np.dtype,
    variable_count: int,
    edge_prior: EdgePrior,
    log_prior_odds: Array | np.ndarray | None,
    imputer: Imputer | None = None,
    custom_blocks: Sequence[GibbsBlock] = (),
    records_indicators: bool = False,
) -> Chain:
    """Return a chain that imputes, updates the edge prior, runs `custom_blocks`, and selects edges.

    Args:
        log_prior_odds: Those of the model's indicators, or None for no selection.
    """
    blocks: list[GibbsBlock] = [] if imputer is None else [ImputationBlock(imputer)]
    initial_indicators = None
    if log_prior_odds is None:
        blocks += custom_blocks
    else:
        initial_indicators = np.ones(len(log_prior_odds), bool)
        if (hyperprior := edge_prior.build_hyperprior(np.ones(variable_count, bool))) is not None:
            blocks.append(EdgePriorBlock(hyperprior))
        blocks += [*custom_blocks, EdgeSelectionBlock(run_config.iteration_count)]
    return Chain(
        sampler=sampler_config.build(model, initial_indicators),
        dtype=dtype,
        blocks=compose_blocks(blocks),
        log_prior_odds=log_prior_odds,
        records_indicators=records_indicators,
    )


def get_inclusion_log_sums(final_state: FinalChainState) -> Array:
    """Return the sums of `blocks.inclusion_accumulator`, of shape (chain, batch, 2, E)."""
    return final_state.blocks[-1].log_sums
