"""The construction of a model from observations and a configuration. It needs float64 enabled."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jax.typing import DTypeLike

from jaxmrf._internal.compilation import get_default_platform
from jaxmrf._internal.numerics import convert_leaves
from jaxmrf._internal.validation import require_memory
from jaxmrf.models.cholesky import to_cholesky
from jaxmrf.models.config import ModelConfig
from jaxmrf.models.continuous.joint_prior import estimate_effective_log_odds
from jaxmrf.models.continuous.normalizer_ratio import (
    LogNormalizerRatio,
    tabulate_log_normalizer_ratio,
)
from jaxmrf.models.continuous.precision import PrecisionBlock
from jaxmrf.models.discrete.density import DiscreteDensity
from jaxmrf.models.execution_policy import ExecutionPolicy, select_policy
from jaxmrf.models.gaussian import GaussianDensity, GaussianModel, build_gaussian_metric
from jaxmrf.models.groups.curvature import build_group_metric
from jaxmrf.models.groups.density import GroupDensity, build_design_matrix
from jaxmrf.models.groups.model import GroupModel
from jaxmrf.models.likelihoods import DiscreteLikelihood, Pseudolikelihood, resolve_likelihood
from jaxmrf.models.mixed.curvature import build_mixed_metric
from jaxmrf.models.mixed.density import MixedDensity
from jaxmrf.models.mixed.model import MixedMRF
from jaxmrf.models.mode import find_mode
from jaxmrf.models.observations import Observations
from jaxmrf.models.ordinal import OrdinalMRF, build_ordinal_metric
from jaxmrf.models.protocols import GraphModel
from jaxmrf.models.slab import EdgeSlab, build_discrete_slab, compute_slab_factors, get_base_slab
from jaxmrf.models.swaps import MIN_ROWS_FOR_SWAPS, EdgeSwaps
from jaxmrf.priors import Standardized
from jaxmrf.priors.edges import EdgePrior
from jaxmrf.protocols import PyTree

# A Gaussian sample is small below this many rows for each variable.
_SMALL_SAMPLE_ROWS_PER_VARIABLE = 5
# Otherwise it is large once the rows exceed the variables by this many.
_LARGE_SAMPLE_EXCESS_ROWS = 100
_HESSIAN_COPIES = 6


def check_model_memory(num_discrete: int, num_groups: int = 1) -> None:
    """Raise a `ValueError` if the Hessians, with p³ entries in each group, exceed the memory."""
    num_bytes = _HESSIAN_COPIES * num_groups * num_discrete**3 * np.dtype(float).itemsize
    require_memory(
        num_bytes, f"A model of {num_discrete:,} discrete variables", "Use fewer variables."
    )


def select_likelihood(data: Observations, config: ModelConfig) -> DiscreteLikelihood:
    """Return the configured likelihood, or the cheapest one if its weight is 0.

    Raises:
        ValueError: If `config.likelihood` is an object and no variable is discrete.
    """
    likelihood = resolve_likelihood(config.likelihood)
    if likelihood is config.likelihood and not data.codes.size:
        raise ValueError(
            f"likelihood={likelihood!r} applies to discrete variables, but every variable is "
            "continuous. Omit likelihood, or declare the discrete variables."
        )
    return Pseudolikelihood() if config.prior_only else likelihood


def build_model(
    data: Observations,
    config: ModelConfig,
    is_hamiltonian: bool,
    dtype: DTypeLike,
    likelihood_weight: float,
    *,
    policy: ExecutionPolicy | None = None,
) -> tuple[GraphModel, Array]:
    """Build the model that suits the types of the variables, and find its mode.

    Args:
        data: The rows.
        config: The options, after `ModelConfig.resolve_defaults`.
        is_hamiltonian: Whether the sampler is Hamiltonian.
        dtype: The dtype of the discrete block.
        likelihood_weight: The power of the discrete variables' likelihood.
        policy: How to divide the work. The default is that of the default device.

    Returns:
        The model, and its mode on the complete graph, shape (d,).

    Raises:
        ValueError: If the likelihood does not support the data.
    """
    policy = policy or select_policy(get_default_platform())
    likelihood = select_likelihood(data, config)

    def build_discrete_density(group_data: Observations) -> DiscreteDensity:
        return DiscreteDensity.from_observations(
            group_data,
            data,
            likelihood=likelihood,
            likelihood_weight=likelihood_weight,
            slab=build_discrete_slab(config.interaction_prior, data),
            threshold_prior=config.threshold_prior,
            center=config.center,
            dtype=dtype,
            policy=policy,
        )

    if config.differences is not None:
        groups = [build_discrete_density(group_data) for group_data in data.split_by_group()]
        return _build_group_model(data, config, groups, dtype, policy)

    discrete = build_discrete_density(data) if data.codes.size else None
    selects_edges = config.edge_selection and not config.prior_only
    supports_swaps = discrete is None or discrete.likelihood.supports_edge_swaps
    swaps = None
    if selects_edges and supports_swaps and data.capacity >= MIN_ROWS_FOR_SWAPS:
        slab_factors = compute_slab_factors(config.interaction_prior, data)
        swaps = EdgeSwaps.from_columns(data.codes, data.z_scores, slab_factors)
    if discrete is not None and not data.z_scores.size:
        mode, metric = find_mode(discrete, Partial(build_ordinal_metric))
        return OrdinalMRF(discrete, metric, swaps), mode

    model: GaussianModel | MixedMRF
    if discrete is None:
        model, mode = _build_gaussian_model(data, config, is_hamiltonian, swaps)
    else:
        model, mode = _build_mixed_model(data, config, discrete, swaps)
    return to_cholesky(model, mode) if config.parameterization == "cholesky" else (model, mode)


def build_joint_prior_block(data: Observations, config: ModelConfig) -> PrecisionBlock | None:
    """Build the block whose prior shifts the edges' odds from the nominal ones, if any."""
    is_joint = config.graph_prior == "joint" and data.num_continuous > 1
    return _build_precision_block(data, config) if is_joint else None


def compute_effective_prior_log_odds(
    joint_prior: PrecisionBlock | None,
    num_discrete: int,
    edge_prior: EdgePrior,
    nominal_log_odds: np.ndarray,
) -> Any:
    """Compute each edge's effective log prior odds of inclusion, with the weights integrated out.

    Args:
        joint_prior: The result of `build_joint_prior_block`.
        num_discrete: The number of discrete variables.
        edge_prior: The prior on graphs.
        nominal_log_odds: The log odds that `edge_prior` states, shape (E,).

    Returns:
        An array of shape (E,). It is `nominal_log_odds` unless there is a `joint_prior`.
    """
    if joint_prior is None:
        return nominal_log_odds
    is_continuous = np.arange(num_discrete + joint_prior.num_variables) >= num_discrete
    hyperprior = edge_prior.build_hyperprior(is_continuous)
    return estimate_effective_log_odds(joint_prior, nominal_log_odds, is_continuous, hyperprior)


def _build_group_model(
    data: Observations,
    config: ModelConfig,
    groups: list[DiscreteDensity],
    dtype: DTypeLike,
    policy: ExecutionPolicy,
) -> tuple[GroupModel, Array]:
    assert config.differences is not None
    prior = config.differences.slab
    slab: Any = build_discrete_slab(prior, data)
    # Thresholds are log odds, which have no units to standardize.
    threshold_scale = 1.0 if isinstance(prior, Standardized) else prior.scale
    design = build_design_matrix(len(groups), threshold_scale)
    edge_scales = slab.base.scale / slab.factors / threshold_scale
    density = GroupDensity(
        groups=jax.tree.map(lambda *leaves: jax.device_put(np.stack(leaves)), *groups),
        design=_to_device(design, dtype),
        edge_scales=_to_device(edge_scales, dtype),
        degrees_of_freedom=slab.base.degrees_of_freedom,
        selects_main_differences=config.differences.main_difference_selection,
        policy=policy,
    )
    mode, metric = find_mode(density, Partial(build_group_metric))
    return GroupModel(density, metric), mode


def _build_mixed_model(
    data: Observations, config: ModelConfig, discrete: DiscreteDensity, swaps: EdgeSwaps | None
) -> tuple[MixedMRF, Array]:
    block = _build_precision_block(data, config)
    log_normalizer_ratio = _tabulate_hierarchical_prior(block, config)
    scores = (data.codes - data.mean_codes) * (not config.prior_only)
    column_sums = None
    if _has_imputation(data, config):
        column_sums = np.hstack([scores, data.z_scores]).sum(axis=0)
    slab_factors = compute_slab_factors(config.interaction_prior, data)
    density = MixedDensity(
        discrete=discrete,
        block=block,
        cross_scatter=_to_device(data.z_scores.T @ scores),
        score_scatter=_to_device(scores.T @ scores),
        cross_slab_factors=_to_device(slab_factors[-1, : discrete.num_variables]),
        means_prior=_to_device(config.means_prior),
        column_sums=_to_device(column_sums),
    )
    search_density = dataclasses.replace(density, block=block.tilt_for_mode_search())
    mode, metric = find_mode(search_density, Partial(build_mixed_metric))
    return MixedMRF(density, metric, log_normalizer_ratio, swaps), mode


def _build_gaussian_model(
    data: Observations, config: ModelConfig, is_hamiltonian: bool, swaps: EdgeSwaps | None
) -> tuple[GaussianModel, Array]:
    block = _build_precision_block(data, config)
    log_normalizer_ratio = _tabulate_hierarchical_prior(block, config)
    mode, metric = find_mode(
        GaussianDensity(block.tilt_for_mode_search()), Partial(build_gaussian_metric)
    )
    num_rows = len(data.z_scores)
    is_small_sample = (
        config.prior_only or num_rows < _SMALL_SAMPLE_ROWS_PER_VARIABLE * block.num_variables
    )
    is_large_sample = (
        not is_small_sample and num_rows >= block.num_variables + _LARGE_SAMPLE_EXCESS_ROWS
    )
    # Redrawing the weights undoes the long moves of NUTS. It helps only in a small sample, where K
    # is near the boundary of the positive definite cone and trajectories end early.
    redraws_weights = is_small_sample or not is_hamiltonian
    sample_means = _to_device(data.z_scores.mean(axis=0)) if _has_imputation(data, config) else None
    density = GaussianDensity(block, sample_means)
    model = GaussianModel(
        density, metric, log_normalizer_ratio, redraws_weights, is_large_sample, swaps
    )
    return model, mode


def _build_precision_block(data: Observations, config: ModelConfig) -> PrecisionBlock:
    # A Gaussian model integrates its mean out, which costs one degree of freedom.
    is_gaussian, uses_data = not data.codes.size, not config.prior_only
    values = data.z_scores - is_gaussian * data.z_scores.mean(axis=0)
    scatter = uses_data * (values.T @ values)
    degrees_of_freedom = uses_data * (len(values) - is_gaussian)
    prior = config.interaction_prior
    slab = EdgeSlab(get_base_slab(prior), compute_slab_factors(prior, data)[-1, -1])
    fields = scatter, degrees_of_freedom, config.determinant_tilt, slab, config.diagonal_prior
    return PrecisionBlock(*_to_device(fields))


def _tabulate_hierarchical_prior(
    block: PrecisionBlock, config: ModelConfig
) -> LogNormalizerRatio | None:
    """Tabulate the log ratios of normalizers, if edges of K are selected under that prior."""
    is_hierarchical = config.edge_selection and config.graph_prior == "hierarchical"
    return tabulate_log_normalizer_ratio(block) if is_hierarchical and block.num_edges else None


def _has_imputation(data: Observations, config: ModelConfig) -> bool:
    return data.missing is not None and not config.prior_only


def _to_device(tree: PyTree, dtype: DTypeLike = float) -> PyTree:
    return jax.device_put(convert_leaves(tree, dtype))
