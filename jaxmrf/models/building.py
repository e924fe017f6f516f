"""The construction of a model from arrays, by a call that can be traced."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict, Unpack

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxmrf._internal import validation
from jaxmrf._internal.compilation import apply_library_settings, is_tracing, with_highest_precision
from jaxmrf._internal.numerics import get_context_array_module
from jaxmrf._internal.pytrees import pytree, static
from jaxmrf.models.assembly import build_joint_prior_block, check_model_memory
from jaxmrf.models.config import GraphPriorName, ModelConfig, ParameterizationName
from jaxmrf.models.continuous.precision import PrecisionBlock
from jaxmrf.models.float64 import check_float64, select_default_dtype
from jaxmrf.models.likelihoods import DiscreteLikelihood, LikelihoodName
from jaxmrf.models.observations import Observations, validate_categories
from jaxmrf.models.posterior import Posterior, build_posterior
from jaxmrf.models.protocols import GraphModel
from jaxmrf.priors.parameters import DiagonalPrior, InteractionPrior, Slab, ThresholdPrior


class BuildOptions(TypedDict, total=False):
    """The options of `jaxmrf.fit` that `build` takes, with the same meanings and defaults."""

    edge_selection: bool
    likelihood: LikelihoodName | DiscreteLikelihood
    prior_only: bool
    center: bool
    graph_prior: GraphPriorName
    parameterization: ParameterizationName
    interaction_prior: InteractionPrior
    threshold_prior: ThresholdPrior
    means_prior: Slab
    diagonal_prior: DiagonalPrior | None
    determinant_tilt: ArrayLike | None


@pytree
class NetworkModel:
    """The posterior of a network of p discrete variables followed by q continuous ones.

    Attributes:
        posterior: The model, its mode and its calibrated likelihood.
        scales: What each column was divided by, shape (p + q,): 1, or the SD of a continuous one.
        joint_prior: Under `graph_prior="joint"`, the prior that shifts the edges' odds.
        failed: Whether traced data or a prior's traced parameters were invalid, a boolean scalar.
        num_discrete: p.
        edge_selection: Whether edges are selected.
        dtype: The dtype of the draws.
    """

    posterior: Posterior
    scales: Any
    joint_prior: PrecisionBlock | None
    failed: Any
    num_discrete: int = static()
    edge_selection: bool = static()
    dtype: np.dtype = static()

    @property
    def model(self) -> GraphModel:
        """The log density with its metric and updates, as `samplers.build` takes them."""
        return self.posterior.model

    @property
    def mode(self) -> Array:
        """The mode on the complete graph, shape (d,), which is a suitable initial position."""
        return self.posterior.mode


class _PreparedData(NamedTuple):
    """The observations, the continuous columns' SDs (q,), and whether a column is invalid."""

    observations: Observations
    continuous_sd: Any
    is_invalid: Any


@apply_library_settings
@with_highest_precision
def build(
    codes: ArrayLike | None = None,
    values: ArrayLike | None = None,
    *,
    num_categories: int | Sequence[int] | None = None,
    baselines: Sequence[int | None] | None = None,
    dtype: DTypeLike | None = None,
    **options: Unpack[BuildOptions],
) -> NetworkModel:
    """Build and calibrate the model that `jaxmrf.fit` would build from these complete rows.

    The data and the priors' parameters may be traced; float64 must then be enabled.

    Args:
        codes: The discrete variables' categories, counted from 0; shape (n, p).
        values: The continuous variables, shape (n, q). They are standardized.
        num_categories: The number of categories of all discrete variables, or of each. A category
            need not occur in `codes`.
        baselines: For each discrete variable, its baseline category if it is Blume-Capel, or None.
        dtype: The dtype of the discrete variables' arithmetic and of the draws, as in `jaxmrf.fit`.
        **options: The options of `jaxmrf.fit` that define the posterior, except `edge_prior`.
            `likelihood` is a name or a `DiscreteLikelihood`.

    Returns:
        A pytree for `jaxmrf.sample_network`. Invalid traced inputs set its `failed` flag.

    Raises:
        TypeError: If an option is unknown or has the wrong type.
        ValueError: If an option or a shape is invalid, or if an untraced column is constant, is not
            finite or has a code that is out of range.
    """
    fields = dataclasses.fields(ModelConfig)
    option_names = [field.name for field in fields if field.name != "differences"]
    validation.check_option_names("build", options, option_names)
    config = ModelConfig(**options)
    config.validate()
    check_float64()
    with jax.enable_x64(True):
        data, continuous_sd, failed = _prepare_data(codes, values, num_categories, baselines)
        num_rows, num_discrete = data.codes.shape
        num_continuous = len(continuous_sd)
        dtype = validation.check_float_dtype(
            select_default_dtype(num_rows) if dtype is None else dtype
        )
        config = config.resolve_defaults(num_continuous, is_hamiltonian=True)
        check_model_memory(num_discrete)
        # A prior's constructor cannot check a traced parameter.
        for name in ("interaction_prior", "threshold_prior", "means_prior", "diagonal_prior"):
            for parameter in jax.tree.leaves(getattr(config, name)):
                failed |= parameter <= 0
        failed |= (config.determinant_tilt < 0) | config.is_prior_too_steep(num_continuous)
        return NetworkModel(
            posterior=build_posterior(data, config, is_hamiltonian=True, dtype=dtype),
            scales=get_context_array_module().pad(
                continuous_sd, (num_discrete, 0), constant_values=1
            ),
            joint_prior=build_joint_prior_block(data, config),
            failed=failed,
            num_discrete=num_discrete,
            edge_selection=config.edge_selection,
            dtype=dtype,
        )


def _prepare_data(
    codes: ArrayLike | None,
    values: ArrayLike | None,
    num_categories: int | Sequence[int] | None,
    baselines: Sequence[int | None] | None,
) -> _PreparedData:
    xp = get_context_array_module()
    arrays = [xp.asarray(array, float) for array in (codes, values) if array is not None]
    if {array.ndim for array in arrays} != {2} or len({len(array) for array in arrays}) > 1:
        raise ValueError(
            "Give codes, values or both, each with a row for each respondent and a column for each "
            f"variable; got shapes {[array.shape for array in arrays]}."
        )
    table = xp.hstack(arrays)
    p = 0 if codes is None else arrays[0].shape[1]
    if min(table.shape) < 2:
        raise ValueError(f"A network needs 2 rows and 2 variables or more; got {table.shape}.")
    sizes, baselines = validate_categories(p, num_categories, baselines)
    max_codes = np.array(sizes, int)[None] - 1
    is_invalid_cell = xp.hstack(
        [table[:, :p] != xp.clip(table[:, :p].round(), 0, max_codes), ~xp.isfinite(table[:, p:])]
    )
    is_constant = (table == table[:1]).all(axis=0)
    is_invalid = is_invalid_cell.any() | is_constant.any()
    if is_tracing():
        # Under vmap the other data sets would wait for a chain that cannot converge, so invalid
        # data are replaced by noise.
        noise = np.random.default_rng(0).random(table.shape)
        noise[:, :p] = np.floor(noise[:, :p] * (max_codes + 1))
        table = xp.where(is_invalid, noise, table)
    elif is_invalid:
        raise ValueError(_describe_invalid_column(table, sizes, is_invalid_cell, is_constant))
    centered = table[:, p:] - table[:, p:].mean(axis=0, keepdims=True)
    sd = centered.std(axis=0, ddof=1)
    observations = Observations(
        table[:, :p].astype(int),
        baselines,
        centered / sd[None],
        len(table),
        declared_num_categories=sizes,
    )
    return _PreparedData(observations, sd, is_invalid)


def _describe_invalid_column(
    table: np.ndarray,
    num_categories: tuple[int, ...],
    is_invalid_cell: np.ndarray,
    is_constant: np.ndarray,
) -> str:
    """Write the error message for the first invalid column of the codes and the values."""
    index, num_discrete = (is_invalid_cell.any(axis=0) | is_constant).argmax(), len(num_categories)
    name = f"codes[:, {index}]" if index < num_discrete else f"values[:, {index - num_discrete}]"
    invalid_values = table[is_invalid_cell[:, index], index]
    if not invalid_values.size:
        return f"{name} must not be constant; got {table[0, index]:g} in every row."
    value = invalid_values[0]
    if not np.isfinite(value):
        return f"{name} must be finite; got {value}. For missing values, use jaxmrf.fit."
    return (
        f"{name} must contain integers in [0, num_categories={num_categories[index]}); "
        f"got {value:g}."
    )
