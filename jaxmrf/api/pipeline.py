"""The steps behind `fit` and `compare`: prepare the data, sample, and build the result."""

import dataclasses
import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy
from jax import Array
from jax.typing import DTypeLike

from jaxmrf._internal import validation
from jaxmrf._internal.compilation import apply_library_settings, precompile
from jaxmrf.api.config import AnalysisConfig, get_fields
from jaxmrf.api.network_chain import build_network_chain, get_inclusion_log_sums
from jaxmrf.api.network_memory import check_memory_lower_bound, check_network_memory
from jaxmrf.data import Table, find_data_warnings, read_grouped_table, read_table
from jaxmrf.data.column_count import count_columns
from jaxmrf.data.redundancy import has_correlated_discrete_columns
from jaxmrf.models.assembly import (
    build_joint_prior_block,
    build_model,
    compute_effective_prior_log_odds,
)
from jaxmrf.models.float64 import check_float64, select_default_dtype
from jaxmrf.models.imputation import MissingCellImputer
from jaxmrf.models.observations import Observations
from jaxmrf.models.posterior import Posterior, build_posterior, get_initial_weight
from jaxmrf.models.protocols import GraphModel
from jaxmrf.results import Comparison, ConvergenceWarning, Fit
from jaxmrf.results.fit_data import FitData, arrange_draws
from jaxmrf.results.inclusion import InclusionPosterior
from jaxmrf.runner.chain import Chain
from jaxmrf.runner.checkpoints import Checkpoint, open_checkpoint
from jaxmrf.runner.driver import run_chains
from jaxmrf.runner.initial_state import InitialState
from jaxmrf.runner.run import Run
from jaxmrf.runner.states import ChainRecord, FinalChainState
from jaxmrf.version import __version__

# A precision scales with the inverse square of a column's SD, and float32 ends near 1e38.
_FLOAT32_MAX_LOG10_SD = 12
# Between highly correlated columns, the likelihood bounds a weight from below only. Its posterior
# is then skewed, and steps that suit the curvature at the mode diverge on the steep side.
_SKEWED_TARGET_ACCEPT = 0.9
# A warning points at the user's call, also through `refit`.
_PACKAGE_PREFIXES = (f"{Path(__file__).parents[1]}{os.sep}",)


class _PreparedData(NamedTuple):
    """A checked table, with the options resolved for it.

    `log_prior_odds` are the nominal odds of the model's indicators, or None without selection.
    """

    config: AnalysisConfig
    table: Table
    observations: Observations
    log_prior_odds: np.ndarray | None
    dtype: np.dtype


class _SamplingResult(NamedTuple):
    posterior: Posterior
    records: ChainRecord
    inclusion: InclusionPosterior | None
    thresholds_corrected: bool
    num_superchains: int | None


@apply_library_settings
def run_analysis[Result: (Fit, Comparison)](
    result_type: type[Result],
    fit_fn: Callable[..., Result],
    data: object,
    config: AnalysisConfig,
) -> Result:
    """Run `fit` or `compare`, which the result gets as its `fit_fn`."""
    prepared = _prepare_data(data, config)
    checkpoint = open_checkpoint(prepared.config.run, lambda: _describe_run(prepared))
    if prepared.config.run.progress:
        print(prepared.table.describe(), file=sys.stderr)
    for message in find_data_warnings(prepared.table):
        warnings.warn(message, skip_file_prefixes=_PACKAGE_PREFIXES)

    # Whatever the dtype, long sums and the precision matrix need float64 to be available.
    with jax.enable_x64(True):
        samples = _sample_posterior(prepared, checkpoint)

    fit_data = FitData(
        prepared.table,
        arrange_draws(prepared.table, samples.records),
        samples.records.sample_stats,
        samples.inclusion,
        config.get_refit_arguments(),
        _build_settings(prepared, samples),
    )
    result = result_type(fit_data, fit_fn)
    for message in result.problems():
        warnings.warn(message, ConvergenceWarning, skip_file_prefixes=_PACKAGE_PREFIXES)
    return result


def _prepare_data(data: object, config: AnalysisConfig) -> _PreparedData:
    """Make every check that needs no compilation, the quickest first."""
    config, selection = config.resolve(), config.model.edge_selection
    check_memory_lower_bound(config.run, count_columns(data), selection)
    table = _read_table(data, config)

    sampler = config.sampler
    if sampler.is_default_nuts and has_correlated_discrete_columns(table):
        sampler = dataclasses.replace(sampler, target_accept=_SKEWED_TARGET_ACCEPT)
    model = config.model.resolve_defaults(len(table.continuous), sampler.method.is_hamiltonian)
    config = dataclasses.replace(config, model=model, sampler=sampler)
    log_prior_odds = _compute_nominal_log_odds(config, table) if selection else None
    dtype = _resolve_dtype(config.dtype, table)

    check_float64()
    check_network_memory(config.run, table, dtype, selection)
    return _PreparedData(config, table, _build_observations(table), log_prior_odds, dtype)


def _sample_posterior(prepared: _PreparedData, checkpoint: Checkpoint | None) -> _SamplingResult:
    config, table, observations, log_prior_odds, dtype = prepared
    model_inputs = observations, config.model, config.sampler.method.is_hamiltonian, dtype
    has_imputation = observations.missing is not None and not config.model.prior_only
    imputer = MissingCellImputer.from_observations(observations) if has_imputation else None

    def build_chain(model: GraphModel, mode: Array) -> tuple[Chain, InitialState]:
        chain = build_network_chain(
            model,
            config.sampler,
            config.run,
            dtype=dtype,
            variable_count=len(table.variables),
            edge_prior=config.edge_prior,
            log_prior_odds=log_prior_odds,
            imputer=imputer,
            records_indicators=config.is_comparison,
        )
        return chain, InitialState.from_center(np.asarray(mode), config.run.num_chains)

    def start_uncalibrated_run() -> Run:
        model, mode = build_model(*model_inputs, get_initial_weight(observations, config.model))
        return Run(*build_chain(model, mode), config.run)

    precompile(start_uncalibrated_run)
    posterior = build_posterior(*model_inputs)
    chain, initial_state = build_chain(posterior.model, posterior.mode)
    records, final_state = run_chains(chain, initial_state, config.run, checkpoint)
    draws, thresholds_corrected = posterior.postprocess_draws(records.draws, observations)
    return _SamplingResult(
        posterior=posterior,
        records=records._replace(draws=draws),
        inclusion=_build_inclusion(prepared, final_state),
        thresholds_corrected=bool(thresholds_corrected),
        num_superchains=initial_state.num_superchains,
    )


def _build_inclusion(
    prepared: _PreparedData, final_state: FinalChainState
) -> InclusionPosterior | None:
    """Return the accumulated inclusion probabilities, in the table's order of the edges."""
    config, table, observations, nominal_log_odds, _ = prepared
    if nominal_log_odds is None:
        return None
    joint_prior = build_joint_prior_block(observations, config.model)
    log_odds = compute_effective_prior_log_odds(
        joint_prior, len(table.discrete), config.edge_prior, nominal_log_odds
    )
    order = np.arange(len(log_odds))
    order[: len(table.edge_order)] = np.argsort(table.edge_order)
    return InclusionPosterior(np.asarray(get_inclusion_log_sums(final_state)), log_odds).select(
        order
    )


def _build_settings(prepared: _PreparedData, samples: _SamplingResult) -> dict[str, Any]:
    config, table, posterior = prepared.config, prepared.table, samples.posterior
    num_samples = samples.records.draws["weights"].shape[1]
    return {
        "variable_type": {variable.name: variable.type for variable in table.variables},
        "baseline_category": {
            v.name: v.categories[v.baseline] for v in table.discrete if v.baseline is not None
        },
        "na_action": config.data.na_action,
        "num_dropped_rows": table.num_dropped,
        "num_imputed_cells": int(table.missing.sum()),
        **config.get_model_arguments(),
        "likelihood": config.model.likelihood_name,
        "likelihood_weight": float(posterior.likelihood_weight),
        "likelihood_weight_estimated": bool(posterior.likelihood_weight_estimated),
        "thresholds_corrected": samples.thresholds_corrected,
        "dtype": prepared.dtype.name,
        **config.sampler.resolve_settings(posterior.model),
        **config.get_run_arguments(),
        "num_samples": num_samples,
        "incomplete": num_samples < config.run.num_samples,
        "num_superchains": samples.num_superchains,
        "versions": {"jaxmrf": __version__, "jax": jax.__version__, "numpy": np.__version__},
    }


def _describe_run(prepared: _PreparedData) -> dict[str, Any]:
    """Return what a checkpoint must match, without sums whose rounding may differ."""
    config, table = prepared.config, prepared.table
    types = [(variable.type, getattr(variable, "baseline", None)) for variable in table.variables]
    columns = [(ascii((name, labels)), values) for name, values, labels in table.source.columns]
    return {
        "the data": (types, columns, table.dropped, table.groups and table.groups.indices),
        **config.get_model_arguments(),
        config.edge_prior_argument: (config.edge_prior, prepared.log_prior_odds),
        **get_fields(config.sampler),
        "dtype": prepared.dtype.name,
    }


def _read_table(data: object, config: AnalysisConfig) -> Table:
    options = config.data.variable_type, config.data.baseline_category, config.data.na_action
    if config.is_comparison:
        table = read_grouped_table(data, config.data.groups, *options)
    else:
        table = read_table(data, *options)
    if config.sampler.update_method == "gibbs" and table.discrete:
        raise ValueError(
            f"update_method='gibbs' needs every column to be continuous, and "
            f"{table.discrete[0].name!r} is not. Use 'nuts'"
            + ("." if config.is_comparison else ", or declare variable_type='continuous'.")
        )
    return table


def _compute_nominal_log_odds(config: AnalysisConfig, table: Table) -> np.ndarray:
    """Return the log prior odds of the model's indicators, in its order."""
    log_odds = config.edge_prior.compute_log_odds(table.names)[table.edge_order]
    differences = config.model.differences
    if differences is None or not differences.main_difference_selection:
        return log_odds
    threshold_log_odds = scipy.special.logit(scipy.special.expit(log_odds).mean())
    return np.pad(log_odds, (0, len(table.variables)), constant_values=threshold_log_odds)


def _build_observations(table: Table) -> Observations:
    baselines = [variable.baseline for variable in table.discrete]
    # The dropped rows count too, so that the program depends on the table's shape alone.
    capacity = len(table.values) + table.dropped.incomplete
    groups = None if table.groups is None else table.groups.indices
    return Observations.from_arrays(table.codes, baselines, table.z_scores, capacity, groups)


def _resolve_dtype(dtype: DTypeLike | None, table: Table) -> np.dtype:
    extreme = [v.name for v in table.continuous if abs(np.log10(v.sd)) > _FLOAT32_MAX_LOG10_SD]
    if dtype is None:
        dtype = np.float64 if extreme else select_default_dtype(len(table.values))
    dtype = validation.check_float_dtype(dtype)
    if extreme and dtype == np.float32:
        raise ValueError(
            f"In the units of column {extreme[0]!r}, draws would not fit in float32. Leave dtype "
            "unset, or rescale the column."
        )
    return dtype
