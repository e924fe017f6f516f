"""Effective sample sizes, and the checks that a run has found the expected posterior."""

from typing import NamedTuple

import jax
import numpy as np
from arviz_stats.base import array_stats

from benchmarks.densities import Target


class EdgeEstimates(NamedTuple):
    """Posterior summaries with their Monte Carlo errors. Each field has shape (edge,)."""

    weight_mean: np.ndarray
    weight_sd: np.ndarray
    weight_mcse: np.ndarray
    inclusion: np.ndarray
    inclusion_mcse: np.ndarray


def compute_ess(draws: np.ndarray) -> np.ndarray:
    """Return ArviZ's effective sample size (ESS) of the mean, for draws (chain, draw, ...)."""
    return array_stats.ess(draws.astype(float), chain_axis=0, draw_axis=1, method="mean")


def estimate_edges(weights: np.ndarray, indicators: np.ndarray) -> EdgeEstimates:
    """Summarise draws of the weights and the indicators, each of shape (chain, draw, edge)."""
    weight_sd = weights.std(axis=(0, 1), dtype=float)
    indicator_sd = indicators.std(axis=(0, 1), dtype=float)
    return EdgeEstimates(
        weight_mean=weights.mean(axis=(0, 1), dtype=float),
        weight_sd=weight_sd,
        weight_mcse=weight_sd / np.sqrt(compute_ess(weights)),
        inclusion=indicators.mean(axis=(0, 1), dtype=float),
        inclusion_mcse=indicator_sd / np.sqrt(compute_ess(indicators)),
    )


def compute_weight_ess(weights: np.ndarray, indicators: np.ndarray) -> float:
    """Return the median ESS of the weights whose inclusion probability is above 0.9."""
    return _compute_median_ess(weights[..., indicators.mean(axis=(0, 1)) > 0.9])


def compute_indicator_ess(indicators: np.ndarray) -> float:
    """Return the median ESS of the indicators whose inclusion probability is in (0.1, 0.9)."""
    inclusion = indicators.mean(axis=(0, 1))
    return _compute_median_ess(indicators[..., (inclusion > 0.1) & (inclusion < 0.9)])


def _compute_median_ess(draws: np.ndarray) -> float:
    return np.median(compute_ess(draws)) if draws.size else np.nan


def compute_discrepancy(actual: EdgeEstimates, reference: EdgeEstimates) -> float:
    """Return the largest difference between two runs, as a fraction of its tolerance.

    The runs agree if the result is below 1. With e the root sum of squares of the two Monte Carlo
    errors, an inclusion probability may differ by 4e + 0.015, a mean weight by
    4e + 0.05 SD + 0.0001, and the SD of an edge that is always included by 10%.
    """
    inclusion_error = np.hypot(actual.inclusion_mcse, reference.inclusion_mcse)
    weight_error = np.hypot(actual.weight_mcse, reference.weight_mcse)
    always_included = reference.inclusion == 1
    scaled_differences = [
        (actual.inclusion - reference.inclusion) / (4 * inclusion_error + 0.015),
        (actual.weight_mean - reference.weight_mean)
        / (4 * weight_error + 0.05 * reference.weight_sd + 0.0001),
        (actual.weight_sd[always_included] / reference.weight_sd[always_included] - 1) / 0.1,
    ]
    return float(np.abs(np.concatenate(scaled_differences)).max())


def compute_smallest_ess(draws: np.ndarray) -> float:
    """Return the smallest ESS over the coordinates of `draws` and their centred squares."""
    centred_squares = (draws - draws.mean(axis=(0, 1))) ** 2
    return float(min(compute_ess(draws).min(), compute_ess(centred_squares).min()))


def compute_max_moment_error(draws: np.ndarray, target: Target) -> float:
    """Return the largest error of a mean or a variance, in standard errors.

    The standard error combines the Monte Carlo errors of `draws` and of the moments of `target`.
    """
    values = np.asarray(jax.vmap(jax.vmap(target.quantities))(draws))
    inverse_reference_ess = (target.mcse / target.sd) ** 2
    errors = []
    for samples, expected in [(values, target.mean), ((values - target.mean) ** 2, target.sd**2)]:
        relative_error = np.sqrt(1 / compute_ess(samples) + inverse_reference_ess)
        standard_error = samples.std(axis=(0, 1)) * relative_error
        errors.append((samples.mean(axis=(0, 1)) - expected) / standard_error)
    return float(np.abs(errors).max())
