"""Inclusion probabilities, Bayes factors and verdicts, from Rao-Blackwellized log sums."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy

from jaxmrf._internal import validation
from jaxmrf.blocks.inclusion_accumulator import compute_posterior_log_odds
from jaxmrf.diagnostics.mixing import estimate_mean_ess

# The default Bayes factor at which an edge is "present". At its reciprocal, it is "absent".
BAYES_FACTOR_THRESHOLD = 10
# The probability of a state with fewer expected visits comes from the far tail of a sum. Unless the
# terms agree closely, larger terms may have been missed, and their variance does not show it.
_MIN_EXPECTED_VISITS = 5
_MAX_RELATIVE_ERROR = 0.1
# A state that n independent draws never visit has a probability under 3 / n, with 95% confidence.
_RULE_OF_THREE = 3
# The half-width of an interval for a Bayes factor, in Monte Carlo standard errors.
_MCSE_MULTIPLIER = 2


class InclusionPosterior:
    """The marginal posterior of E indicators, with its Monte Carlo error.

    Args:
        log_sums: The log of each batch's sums of conditional probabilities, shape
            (chain, batch, 2, E). Index 0 of the third axis is inclusion, and index 1 is exclusion.
        log_prior_odds: The marginal prior log odds of inclusion, shape (E,).
    """

    def __init__(self, log_sums: np.ndarray, log_prior_odds: np.ndarray) -> None:
        self.log_prior_odds = log_prior_odds
        log_batch_sizes = scipy.special.logsumexp(log_sums[..., 0], axis=2)
        # A short run leaves batches empty. In an interrupted run, they differ between the chains.
        is_nonempty = np.isfinite(log_batch_sizes).all(axis=0)
        self.log_sums = log_sums[:, is_nonempty]
        self._log_batch_sizes = log_batch_sizes[:, is_nonempty]
        self._log_odds = compute_posterior_log_odds(self.log_sums)

    def select(self, indices: np.ndarray) -> InclusionPosterior:
        """Return the posterior of the indicators at `indices`, in that order."""
        return InclusionPosterior(self.log_sums[..., indices], self.log_prior_odds[indices])

    @property
    def probability(self) -> np.ndarray:
        return scipy.special.expit(self._log_odds)

    @property
    def prior_probability(self) -> np.ndarray:
        return scipy.special.expit(self.log_prior_odds)

    @property
    def log_bayes_factor(self) -> np.ndarray:
        return self._log_odds - self.log_prior_odds

    def compute_verdicts(self, threshold: float) -> np.ndarray:
        """Return "present", "absent" or "undecided" for each indicator, at this Bayes factor."""
        check_bayes_factor_threshold(threshold)
        return _classify_bayes_factors(self.log_bayes_factor, threshold)

    def build_columns(self, threshold: float, ess: np.ndarray) -> dict[str, Any]:
        """Return the columns of `Fit.edges` from `inclusion_probability` to `note`.

        Args:
            threshold: The Bayes factor of a verdict.
            ess: Each indicator's effective sample size, shape (E,). It limits the bound on a Bayes
                factor that cannot be estimated precisely.
        """
        log_bayes_factor, relative_error = self.log_bayes_factor, self._relative_error
        rare_probability = scipy.special.expit(-np.abs(self._log_odds))
        mcse = relative_error / (1 - rare_probability)
        is_precise = relative_error <= _MAX_RELATIVE_ERROR
        is_bound = (rare_probability * ess < _MIN_EXPECTED_VISITS) & ~is_precise

        # This bounds the rarer state's probability, whichever terms the sums have missed.
        max_rare_probability = (
            rare_probability * (1 + _MCSE_MULTIPLIER * relative_error) + _RULE_OF_THREE / ess
        )
        signs = np.where(self._log_odds > 0, 1, -1)
        log_bounds = (
            -signs * scipy.special.logit(np.fmin(max_rare_probability, 1)) - self.log_prior_odds
        )
        endpoints = np.where(
            is_bound,
            [log_bounds, signs * np.inf],
            log_bayes_factor + np.outer([-_MCSE_MULTIPLIER, _MCSE_MULTIPLIER], mcse),
        )
        endpoint_verdicts = _classify_bayes_factors(endpoints, threshold)
        is_borderline = endpoint_verdicts[0] != endpoint_verdicts[1]
        return {
            "inclusion_probability": self.probability,
            "inclusion_mcse": rare_probability * relative_error,
            "log_bayes_factor": log_bayes_factor,
            "log_bayes_factor_mcse": np.where(is_bound, np.nan, mcse),
            "verdict": self.compute_verdicts(threshold),
            "note": list(
                map(_format_note, is_borderline, is_bound, log_bounds, signs, strict=True)
            ),
        }

    @cached_property
    def _relative_error(self) -> np.ndarray:
        """The relative standard error of the rarer state's probability, from the batch means."""
        log_sums = np.where(self._log_odds > 0, self.log_sums[:, :, 1], self.log_sums[:, :, 0])
        log_means = log_sums - self._log_batch_sizes[..., None]
        with np.errstate(invalid="ignore"):
            means = np.exp(log_means - log_means.max(axis=(0, 1)))
            ess = np.fmin(estimate_mean_ess(np.nan_to_num(means)), self._log_batch_sizes.size)
            return means.std(axis=(0, 1)) / means.mean(axis=(0, 1)) / np.sqrt(ess - 1)


def check_bayes_factor_threshold(threshold: float) -> None:
    """Raise unless `threshold` is a finite Bayes factor of at least 1."""
    validation.check_positive("threshold", threshold)
    if threshold < 1:
        raise ValueError(f"threshold must be a Bayes factor of 1 or more; got {threshold}.")


def _classify_bayes_factors(log_bayes_factors: np.ndarray, threshold: float) -> np.ndarray:
    log_threshold = np.log(threshold)
    conditions = [log_bayes_factors >= log_threshold, log_bayes_factors <= -log_threshold]
    return np.select(conditions, ["present", "absent"], default="undecided")


def _format_note(is_borderline: bool, is_bound: bool, log_bound: float, sign: int) -> str:
    """Return one indicator's `note`. A `sign` of 1 marks a lower bound, and -1 an upper bound."""
    notes = ["borderline"] if is_borderline else []
    if is_bound and not np.isfinite(log_bound):
        notes.append("too few effective draws for a bound")
    elif is_bound:
        rounded_bound = float(f"{np.exp(log_bound):.2g}")
        notes.append(f"bound: BF {'>' if sign > 0 else '<'} {rounded_bound:g}")
    return "; ".join(notes)
