"""The posterior of effects that indicators select: edge weights, or differences between groups."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from jaxmrf.diagnostics.mixing import MixingStatistics, measure_mixing
from jaxmrf.results.inclusion import (
    BAYES_FACTOR_THRESHOLD,
    InclusionPosterior,
    check_bayes_factor_threshold,
)
from jaxmrf.results.intervals import DrawGetter, Estimates, compute_estimates_in_batches

# The exponential of a larger value is close to overflow in float64.
_MAX_LOG_BAYES_FACTOR = 700


class EffectPosterior:
    """The draws of some effects, with the posterior of their indicators.

    Args:
        draws: The effects, shape (chain, draw, effect). An excluded effect is exactly 0.
        inclusion: The posterior of each effect's indicator, or None without selection.
        num_superchains: The number of distinct initial points, for the nested R-hat.
    """

    def __init__(
        self, draws: np.ndarray, inclusion: InclusionPosterior | None, num_superchains: int | None
    ) -> None:
        self._draws = draws
        self._inclusion = inclusion
        self._num_superchains = num_superchains

    def build_columns(
        self, name: str, threshold: float, get_unit_free_draws: DrawGetter | None = None
    ) -> dict[str, Any]:
        """Return the estimates, evidence and diagnostics of `Fit.edges`, a row for each effect.

        Args:
            name: The column of the posterior mean, "weight" or "difference".
            threshold: The Bayes factor of a verdict.
            get_unit_free_draws: Returns the unit-free draws of a slice of the effects. Without it,
                the unit-free columns are omitted.
        """
        check_bayes_factor_threshold(threshold)
        shape = self._draws.shape
        estimates = compute_estimates_in_batches(self._get_draws, shape)
        columns = {
            # `estimates.mean` sums sorted draws, so its last bit can differ from `Fit.weights`.
            name: self._draws.mean(axis=(0, 1), dtype=float),
            "sd": estimates.sd,
            "lower": estimates.lower,
            "upper": estimates.upper,
        }
        if get_unit_free_draws is not None:
            unit_free_estimates = compute_estimates_in_batches(get_unit_free_draws, shape)
            columns |= unit_free_estimates.to_columns(f"unit_free_{name}")
        if self._inclusion is not None:
            columns |= self._estimates_given_inclusion.to_columns(f"{name}_given_inclusion")
            # An indicator is assumed to mix no faster than its effect.
            ess = np.fmin(self._mixing.ess, math.prod(shape[:2]))
            columns |= self._inclusion.build_columns(threshold, ess)
        return columns | self._mixing._asdict()

    def estimate_max_absence_bayes_factor(self) -> float:
        """Return the Bayes factor against a typical weak effect, had its estimate been exactly 0.

        Under a normal approximation, the log Bayes factor for an effect exceeds its minimum by
        z² / 2, where z is the posterior mean over the SD, given inclusion. The result is the
        median over the effects that are not "present". It is NaN if there are none, and without
        selection.
        """
        if self._inclusion is None:
            return np.nan
        is_weak = self._inclusion.compute_verdicts(BAYES_FACTOR_THRESHOLD) != "present"
        if not is_weak.any():
            return np.nan
        mean, sd = self._estimates_given_inclusion.mean, self._estimates_given_inclusion.sd
        z_scores = np.divide(mean, sd, out=np.zeros_like(sd), where=sd > 0)
        log_maxima = z_scores**2 / 2 - self._inclusion.log_bayes_factor
        return float(np.exp(np.median(log_maxima[is_weak]).clip(max=_MAX_LOG_BAYES_FACTOR)))

    @cached_property
    def _estimates_given_inclusion(self) -> Estimates:
        return compute_estimates_in_batches(self._get_draws, self._draws.shape, skip_zeros=True)

    @cached_property
    def _mixing(self) -> MixingStatistics:
        return measure_mixing(self._draws, self._num_superchains)

    def _get_draws(self, effects: slice) -> np.ndarray:
        return self._draws[..., effects]
