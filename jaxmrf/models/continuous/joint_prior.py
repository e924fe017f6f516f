"""The prior odds of each edge under the joint graph prior, p(G) ρ_G(K) with one normalization.

That prior weights each graph by Z(G), so its effective odds differ from the nominal ones. Given the
other entries of K, an edge's odds are the nominal ones times B (see `normalizer_ratio`). A Gibbs
chain on the prior averages the resulting probabilities, so even a very small one is estimated well.

Z(G) also shifts a hyperprior, and with it the odds of edges that have a discrete endpoint. The
chain then updates the hyperprior, with those edges summed out.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmrf._internal.compilation import jit_cached
from jaxmrf._internal.numerics import get_context_array_module
from jaxmrf.models.continuous.normalizer_ratio import (
    LogNormalizerRatio,
    tabulate_log_normalizer_ratio,
)
from jaxmrf.models.continuous.precision import PrecisionBlock
from jaxmrf.models.continuous.sweeps import run_conjugate_sweep
from jaxmrf.models.edges import EdgeSet
from jaxmrf.models.protocols import Hyperprior

_MIN_BURN_IN = 20
_SWEEPS_PER_BURN_IN_SWEEP = 20
_MIN_SWEEPS = 20
# These are the draws for each estimate. If all edges of K have the same nominal odds, they are
# exchangeable, and their draws are pooled.
_NUM_POOLED_DRAWS = 40_000
_NUM_UNPOOLED_DRAWS = 2_000
# A hyperprior moves all edges together, so pooling gains little. Its number of sweeps is set by a
# limit on the total number of edge updates.
_MAX_EDGE_UPDATES = 20_000_000
_MAX_SWEEPS = 100_000


class _PriorChainState(NamedTuple):
    precision: Array
    hyperprior_state: Array | None
    probability_sums: Array


def estimate_effective_log_odds(
    block: PrecisionBlock,
    nominal_log_odds: np.ndarray,
    is_continuous: np.ndarray,
    hyperprior: Hyperprior | None,
) -> np.ndarray:
    """Estimate each edge's marginal log odds under the joint graph prior.

    The chain has a fixed seed, so the result is deterministic.

    Args:
        block: The prior of K. Its likelihood is ignored.
        nominal_log_odds: The log odds that the edge prior states for all edges, shape (E,).
        is_continuous: Whether each node is continuous, shape (p + q,).
        hyperprior: The unknown part of the edge prior, if it has one.

    Returns:
        The effective log odds, shape (E,).
    """
    xp = get_context_array_module()
    is_exchangeable = xp.all(nominal_log_odds[-block.num_edges :] == nominal_log_odds[-1])
    num_pooled_sweeps = max(_NUM_POOLED_DRAWS // block.num_edges, _MIN_SWEEPS)
    num_sweeps = xp.where(is_exchangeable, num_pooled_sweeps, _NUM_UNPOOLED_DRAWS)
    if hyperprior is not None:
        sweep_budget = _MAX_EDGE_UPDATES // len(nominal_log_odds)
        num_sweeps = int(np.clip(sweep_budget, _NUM_UNPOOLED_DRAWS, _MAX_SWEEPS))
    log_normalizer_ratio = tabulate_log_normalizer_ratio(block)
    sums = xp.asarray(
        _sum_probabilities(block, log_normalizer_ratio, nominal_log_odds, hyperprior, num_sweeps)
    )
    endpoints = np.array(EdgeSet(len(is_continuous)).endpoints)
    continuous_endpoint_counts = is_continuous[endpoints].sum(axis=0)
    for count in np.unique(continuous_endpoint_counts):
        has_count = continuous_endpoint_counts == count
        is_pooled = hyperprior is not None or is_exchangeable & (count == 2)
        pooled_sums = sums[:, has_count].mean(axis=1, keepdims=True)
        sums = xp.where((has_count & is_pooled)[None], pooled_sums, sums)
    return xp.log(sums[0]) - xp.log(sums[1])


@jit_cached
def _sum_probabilities(
    block: PrecisionBlock,
    log_normalizer_ratio: LogNormalizerRatio,
    nominal_log_odds: Array,
    hyperprior: Hyperprior | None,
    num_sweeps: Array,
) -> Array:
    """Sum each edge's probabilities of inclusion and of exclusion over the sweeps; shape (2, E)."""
    prior = block.drop_likelihood()
    # The edges with a discrete endpoint precede those of K.
    padding = (len(nominal_log_odds) - block.num_edges, 0)
    burn_in = _MIN_BURN_IN + num_sweeps // _SWEEPS_PER_BURN_IN_SWEEP

    def run_sweep(sweep_index: Array, state: _PriorChainState) -> _PriorChainState:
        key = jax.random.fold_in(jax.random.key(0), sweep_index)
        hyperprior_state, log_odds = state.hyperprior_state, nominal_log_odds
        if hyperprior is not None:
            key, prior_key = jax.random.split(key)
            indicators = jnp.pad(block.edge_set.to_vector(state.precision) != 0, padding)
            hyperprior_state, log_odds = hyperprior.update(prior_key, hyperprior_state, indicators)
        entry_log_odds = block.edge_set.to_matrix(log_odds[-block.num_edges :])
        sweep = run_conjugate_sweep(key, prior, state.precision, entry_log_odds, redraw=True)
        log_odds += jnp.pad(log_normalizer_ratio.evaluate_edges(sweep.entries), padding)
        probabilities = jax.nn.sigmoid(jnp.stack([log_odds, -log_odds]))
        return _PriorChainState(
            precision=sweep.entries,
            hyperprior_state=hyperprior_state,
            probability_sums=state.probability_sums + (sweep_index >= burn_in) * probabilities,
        )

    initial_state = _PriorChainState(
        precision=prior.compute_empty_graph_mean(),
        hyperprior_state=None if hyperprior is None else hyperprior.init(),
        probability_sums=jnp.zeros((2, len(nominal_log_odds))),
    )
    return lax.fori_loop(0, burn_in + num_sweeps, run_sweep, initial_state).probability_sums
