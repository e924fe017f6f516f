"""`sample_network`: draws from a network model, by a call that can be traced."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array

from jaxmrf._internal import validation
from jaxmrf._internal.compilation import apply_library_settings, jit_cached
from jaxmrf._internal.pytrees import pytree, static
from jaxmrf.api.config import get_fields
from jaxmrf.api.network_chain import build_network_chain, get_inclusion_log_sums
from jaxmrf.blocks import GibbsBlock
from jaxmrf.blocks.inclusion_accumulator import compute_posterior_log_odds
from jaxmrf.models import GaussianModel, NetworkModel
from jaxmrf.models.assembly import compute_effective_prior_log_odds
from jaxmrf.models.edges import EdgeSet
from jaxmrf.models.float64 import check_float64
from jaxmrf.priors import Bernoulli
from jaxmrf.priors.edges import EdgePrior
from jaxmrf.runner.chain import Chain
from jaxmrf.runner.config import RunConfig
from jaxmrf.runner.driver import scan_chains
from jaxmrf.runner.initial_state import InitialState
from jaxmrf.runner.memory import check_memory
from jaxmrf.runner.start_checks import find_failed_starts
from jaxmrf.samplers.config import SamplerConfig


class NetworkTrace(NamedTuple):
    """The draws of a network. Edges are in the order of `np.triu_indices(p + q, 1)`.

    Attributes:
        draws: with leading axes (chain, draw). "weights" (E,) are in the data's units. With the
            continuous columns as z-scores come "thresholds" (p, K), laid out as `models.simulate`
            takes them, the "diagonal" of the precision matrix and, in a mixed model, the "means".
            Under a `StochasticBlock` prior there are "blocks".
        sample_stats: each of shape (chain, draw), under ArviZ's names.
        inclusion_probability, log_bayes_factor: (E,), as in a `Fit`; None without edge selection.
        likelihood_weight: the power to which the discrete likelihood is raised.
        thresholds_corrected: whether calibration corrected the thresholds.
        failed: whether the data, a prior or a chain was unusable. The numbers are then NaN.
    """

    draws: dict[str, Array]
    sample_stats: dict[str, Array]
    inclusion_probability: Array | None
    log_bayes_factor: Array | None
    likelihood_weight: Array
    thresholds_corrected: Array
    failed: Array


@pytree
class _RunShape:
    num_chains: int = static()
    num_samples: int = static()
    thin: int = static()


@apply_library_settings
def sample_network(
    network: NetworkModel,
    *,
    edge_prior: EdgePrior = Bernoulli(0.5),
    blocks: Sequence[GibbsBlock] = (),
    num_chains: int = 4,
    num_samples: int = 2000,
    thin: int = 1,
    seed: int | Array = 0,
    **sampler_options: Any,
) -> NetworkTrace:
    """Sample a model from `models.build`, as one scan over vmapped chains.

    It selects edges and corrects the thresholds as `fit` does, but checks no diagnostics. The
    model, the seed and the numbers of a `Bernoulli` or `BetaBernoulli` prior may be traced.

    Args:
        network: the result of `models.build`.
        edge_prior: as in `fit`.
        blocks: Gibbs blocks of your own. Each iteration runs them after the update of `edge_prior`
            and before that of the edges, and their records join `draws`. `log_bayes_factor` is
            relative to `edge_prior`, even if a block replaces its odds.
        num_chains: how many chains to run.
        num_samples: the draws kept from each chain.
        thin: the iterations for each draw kept.
        seed: an int or a JAX key.
        **sampler_options: `update_method`, `num_warmup`, `adaptation`, `metric`, `scale_adapter`,
            `target_accept` and `max_tree_depth`, as in `fit`.

    Returns:
        A `NetworkTrace`, whose draws have the leading shape (num_chains, num_samples).

    Raises:
        ValueError: if an option is out of range, or the draws would not fit in memory.
        TypeError: if an argument has the wrong type, or an option has an unknown name.
    """
    validation.check_instance("network", network, (NetworkModel,))
    validation.check_instance("edge_prior", edge_prior, get_args(EdgePrior))
    own_names = list(validation.get_signature_parameters(sample_network))[1:-1]
    valid_names = [*own_names, *get_fields(SamplerConfig())]
    validation.check_option_names("sample_network", sampler_options, valid_names)
    sampler_config = SamplerConfig(**sampler_options)
    config = RunConfig(num_chains=num_chains, num_samples=num_samples, thin=thin, seed=seed)
    config, model = config.resolve(), network.model
    if isinstance(model, GaussianModel) and not sampler_config.method.is_hamiltonian:
        model = dataclasses.replace(model, selection_includes_sweep=True)
    check_float64()
    # A draw is about as large as a position, and a traced run holds all of them on the device.
    check_memory(config, network.mode.size * network.dtype.itemsize)

    with jax.enable_x64(True):
        variable_count, nominal_log_odds, log_prior_odds = len(network.scales), None, None
        if network.edge_selection:
            nominal_log_odds = edge_prior.compute_log_odds(range(variable_count))
            log_prior_odds = compute_effective_prior_log_odds(
                network.joint_prior, network.num_discrete, edge_prior, nominal_log_odds
            )
        chain = build_network_chain(
            model,
            sampler_config,
            config,
            dtype=network.dtype,
            variable_count=variable_count,
            edge_prior=edge_prior,
            log_prior_odds=nominal_log_odds,
            custom_blocks=blocks,
        )
        shape = _RunShape(config.num_chains, config.num_samples, config.thin)
        return _run_network(network, chain, log_prior_odds, config.seed_array, shape)


@jit_cached
def _run_network(
    network: NetworkModel, chain: Chain, log_prior_odds: Array | None, seed: Array, shape: _RunShape
) -> NetworkTrace:
    config = RunConfig(
        num_chains=shape.num_chains, num_samples=shape.num_samples, thin=shape.thin, seed=seed
    )
    initial = InitialState.from_center(network.mode, config.num_chains)
    state = chain.init_batch(seed, jnp.arange(config.num_chains), initial)
    records, final = scan_chains(chain, state, config)
    draws, thresholds_corrected = network.posterior.postprocess_draws(records.draws)
    draws.pop("centred", None)
    scales = jnp.outer(network.scales, network.scales)[EdgeSet(len(network.scales)).endpoints]
    draws["weights"] /= scales.astype(network.dtype)[None, None]

    is_finite = [jnp.isfinite(x).all() for x in jax.tree.leaves((draws, log_prior_odds))]
    failed = network.failed | find_failed_starts(state, initial).any() | ~jnp.stack(is_finite).all()
    inclusion_probability = log_bayes_factor = None
    if log_prior_odds is not None:
        log_odds = compute_posterior_log_odds(get_inclusion_log_sums(final))
        log_odds = jnp.where(failed, jnp.nan, log_odds)
        inclusion_probability = jax.nn.sigmoid(log_odds)
        log_bayes_factor = log_odds - log_prior_odds
    return NetworkTrace(
        draws=records._replace(draws=draws).mask_failed(failed).draws,
        sample_stats=records.sample_stats,
        inclusion_probability=inclusion_probability,
        log_bayes_factor=log_bayes_factor,
        likelihood_weight=jnp.where(failed, jnp.nan, network.posterior.likelihood_weight),
        thresholds_corrected=jnp.asarray(thresholds_corrected) & ~failed,
        failed=failed,
    )
