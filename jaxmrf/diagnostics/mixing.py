"""R-hat and effective sample sizes (ESS) of draws with shape (chain, draw, quantity).

They are those of Vehtari et al. (2021), "Rank-normalization, folding, and localization: An improved
R-hat for assessing convergence of MCMC". The values are ArviZ's. Its methods "rank", "bulk" and
"tail" would each sort the draws again, so the transformations are shared here.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy

MIN_DRAWS = 4
TAIL_PROBABILITIES = (0.05, 0.95)
# Shorter chains get the nested R-hat, if they started in superchains.
SHORT_CHAIN_LENGTH = 100
# An event in less than this fraction of the draws is rare. The R-hat and ESS of its indicator
# describe a few excursions, and say little about convergence.
RARE_FRACTION = 0.05
_BLOCK_ELEMENTS = 2**17
_LAG_COUNT = 20


class MixingStatistics(NamedTuple):
    """Convergence statistics, each of shape (quantity,).

    NaN marks a constant quantity, or chains with fewer than `MIN_DRAWS` draws.

    Attributes:
        ess: The ESS of the mean.
        r_hat: The larger of the rank-normalised split R-hats of the draws and of their distances
            from the median. It is the nested R-hat for short chains in superchains.
        ess_bulk: The ESS of the rank-normalised draws.
        ess_tail: The smaller ESS of the 5% and 95% quantiles.
    """

    ess: np.ndarray
    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def measure_mixing(
    draws: np.ndarray, num_superchains: int | None = None, skip_rare_events: bool = False
) -> MixingStatistics:
    """Compute every statistic of `MixingStatistics`.

    Args:
        draws: Floats of shape (chain, draw, quantity).
        num_superchains: Chain k started at the same point as chain k + `num_superchains`.
        skip_rare_events: Give an infinite ESS to a tail that ties have made a rare event in every
            chain. If any change of the quantity is that rare, also give it an R-hat of 1.

    Returns:
        The R-hat and the three ESS of each quantity.
    """
    chain_count, chain_length, quantity_count = draws.shape
    mixing = MixingStatistics(*np.full((4, quantity_count), np.nan))
    num_superchains = resolve_superchains(chain_length, num_superchains)
    if chain_length < get_min_chain_length(num_superchains):
        return mixing
    for indices, values in _iterate_varying_blocks(draws):
        with np.errstate(divide="ignore", invalid="ignore"):
            values /= 2  # so that no difference overflows
            split_draws = _drop_middle_draw(values)
            scores = _normalize_ranks(split_draws)
            medians = np.median(split_draws, axis=(1, 2), keepdims=True)
            mixing.r_hat[indices] = np.fmax(
                _compute_r_hat(scores, num_superchains),
                _compute_r_hat(_normalize_ranks(np.abs(split_draws - medians)), num_superchains),
            )
            if chain_length < MIN_DRAWS:
                # A chain that is independent of its initial position has an ESS of at least 1.
                for ess in (mixing.ess, mixing.ess_bulk, mixing.ess_tail):
                    ess[indices] = chain_count
                continue
            exponents = compute_exponents(values, axis=(1, 2))
            mixing.ess[indices] = _compute_ess(np.ldexp(values.astype(float), -exponents))
            mixing.ess_bulk[indices] = _compute_ess(scores)
            mixing.ess_tail[indices] = _compute_tail_ess(values, skip_rare_events)
            if skip_rare_events:
                rare_indices = indices[_is_rare(values != medians)]
                mixing.r_hat[rare_indices] = 1
                mixing.ess[rare_indices] = mixing.ess_bulk[rare_indices] = np.inf
    return mixing


def estimate_mean_ess(draws: np.ndarray) -> np.ndarray:
    """Compute only the ESS of the mean.

    Args:
        draws: Shape (chain, draw, quantity). They are not rescaled against overflow, so their
            magnitude should be at most about 1.

    Returns:
        Shape (quantity,), with NaN as in `MixingStatistics`.
    """
    ess = np.full(draws.shape[2], np.nan)
    if draws.shape[1] >= MIN_DRAWS:
        for indices, values in _iterate_varying_blocks(draws):
            ess[indices] = _compute_ess(values)
    return ess


def is_varying(draws: np.ndarray) -> np.ndarray:
    """Return whether each quantity has an R-hat: it takes several values, and none is NaN."""
    return draws.max(axis=(0, 1)) > draws.min(axis=(0, 1))


def get_min_chain_length(num_superchains: int | None) -> int:
    """Return the fewest draws in each chain for which there is an R-hat and an ESS."""
    return 1 if num_superchains else MIN_DRAWS


def resolve_superchains(chain_length: int, num_superchains: int | None) -> int | None:
    """Return `num_superchains` if `chain_length` calls for the nested R-hat, otherwise None."""
    return num_superchains if chain_length < SHORT_CHAIN_LENGTH else None


def compute_exponents(values: np.ndarray, axis: tuple[int, ...]) -> np.ndarray:
    """Return e such that `ldexp(values, -e)` is within (-1, 1), where squares cannot overflow."""
    max_magnitude = np.abs(values).max(
        axis=axis, keepdims=True, initial=0, where=np.isfinite(values)
    )
    return np.frexp(max_magnitude)[1]


def _get_array_stats() -> Any:
    from arviz_stats.base import array_stats  # takes about a second to import

    return array_stats


def _iterate_varying_blocks(draws: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield indices and copies, (quantity, chain, draw), of all but constant and NaN quantities."""
    varying_indices = np.flatnonzero(is_varying(draws))
    block_width = max(_BLOCK_ELEMENTS // (draws.shape[0] * draws.shape[1]), 1)
    for start in range(0, varying_indices.size, block_width):
        indices = varying_indices[start : start + block_width]
        yield indices, np.ascontiguousarray(draws[:, :, indices].transpose(2, 0, 1))


def _drop_middle_draw(values: np.ndarray) -> np.ndarray:
    """Return the draws that remain when chains of odd length are split into halves."""
    chain_length = values.shape[2]
    if chain_length % 2 and chain_length > 1:
        return np.delete(values, chain_length // 2, axis=2)
    return values


def _normalize_ranks(values: np.ndarray) -> np.ndarray:
    """Replace each quantity's draws by the normal scores of their ranks, averaged over ties."""
    rows = values.reshape(len(values), -1)
    scores = np.empty(rows.shape)
    score_table = _tabulate_normal_scores(rows.shape[1])
    for row, row_scores in zip(rows, scores, strict=True):
        # Most draws of most edges are 0, and ties slow `argsort` down, so zeros are left out of it.
        nonzero = np.flatnonzero(row != 0)
        order = nonzero[row[nonzero].argsort()]
        ordered = row[order]
        is_boundary = np.ones(order.size + 1, bool)
        is_boundary[1:-1] = ordered[1:] != ordered[:-1]
        bounds = np.flatnonzero(is_boundary)
        negative_count, zero_count = ordered.searchsorted(0), row.size - order.size
        # A run of ties from `start` to `stop` has its mean rank at index start + stop - 1.
        indices = bounds[:-1] + bounds[1:] - 1 + 2 * zero_count * (bounds[:-1] >= negative_count)
        if zero_count:
            row_scores.fill(score_table[2 * negative_count + zero_count - 1])
        row_scores[order] = np.repeat(score_table[indices], np.diff(bounds))
    return scores.reshape(values.shape)


@lru_cache(maxsize=1)
def _tabulate_normal_scores(count: int) -> np.ndarray:
    """Return Blom's scores of the ranks 1, 1.5, ..., `count`."""
    ranks = np.arange(2, 2 * count + 1) / 2
    return scipy.special.ndtri((ranks - 3 / 8) / (count + 1 / 4))


def _compute_r_hat(values: np.ndarray, num_superchains: int | None) -> np.ndarray:
    quantity_count, chain_count, chain_length = values.shape
    if num_superchains:
        # ArviZ needs superchains of equal size, so the remainder of the chains is left out.
        used_count = chain_count - chain_count % num_superchains
        return _get_array_stats().rhat_nested(
            values[:, :used_count],
            np.arange(used_count) % num_superchains,
            method="split" if chain_length > 1 else "identity",
        )
    if chain_count == 1:  # ArviZ rejects a single chain before splitting it
        return _get_array_stats().rhat(values.reshape(quantity_count, 2, -1), method="identity")
    return _get_array_stats().rhat(values, method="split")


def _compute_ess(values: np.ndarray) -> np.ndarray:
    """Return ArviZ's split ESS of each quantity's mean."""
    ess = _compute_ess_from_first_lags(values)
    if (is_unresolved := np.isnan(ess)).any():
        ess[is_unresolved] = _get_array_stats().ess(values[is_unresolved], method="mean")
    return ess


def _compute_ess_from_first_lags(values: np.ndarray) -> np.ndarray:
    """Return the ESS where Geyer's sequence ends within `_LAG_COUNT` lags, and NaN elsewhere.

    That holds for nearly every well-mixed quantity. The result is then ArviZ's, which would take
    an FFT and a Python loop for each quantity to compute it.
    """
    quantity_count, half_length = len(values), values.shape[2] // 2
    if half_length < 2 * _LAG_COUNT:
        return np.full(quantity_count, np.nan)
    halves = _drop_middle_draw(values).reshape(quantity_count, -1, half_length)
    means, draw_count = halves.mean(axis=2, dtype=float), halves[0].size
    # Zeros after each half chain keep the lagged products of different chains apart.
    padded = np.zeros((*means.shape, half_length + _LAG_COUNT))
    np.subtract(halves, means[:, :, None], out=padded[:, :, :half_length])
    rows = padded.reshape(quantity_count, -1)
    lagged = np.lib.stride_tricks.sliding_window_view(rows, rows.shape[1] - _LAG_COUNT + 1, axis=1)
    covariances = np.vecdot(lagged[:, :1], lagged) / draw_count

    within_variance = covariances[:, :1] * half_length / (half_length - 1)
    pooled_variance = covariances[:, :1] + means.var(axis=1, ddof=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        correlations = 1 - (within_variance - covariances) / pooled_variance
    correlations[:, 0] = 1
    pair_sums = correlations[:, ::2] + correlations[:, 1::2]
    has_ended = pair_sums <= 0
    last_correlation = correlations[np.arange(quantity_count), 2 * has_ended.argmax(axis=1)]
    total = np.minimum.accumulate(pair_sums, axis=1).clip(min=0).sum(axis=1)
    autocorrelation_time = np.maximum(
        2 * total - 1 + last_correlation.clip(min=0), 1 / np.log10(draw_count)
    )
    return np.where(has_ended.any(axis=1), draw_count / autocorrelation_time, np.nan)


def _compute_tail_ess(values: np.ndarray, skip_rare_events: bool) -> np.ndarray:
    ess = np.full(len(values), np.inf)
    for quantiles in np.quantile(values, TAIL_PROBABILITIES, axis=(1, 2), keepdims=True):
        is_below = values <= quantiles
        tail_ess = _compute_ess(is_below)
        if skip_rare_events:
            is_tied = (values == quantiles).mean(axis=(1, 2)) >= RARE_FRACTION
            tail_ess[is_tied & _is_rare(~is_below)] = np.inf
        ess = np.minimum(ess, tail_ess)
    return ess


def _is_rare(events: np.ndarray) -> np.ndarray:
    """Return whether each event, of shape (quantity, chain, draw), is rare in every chain."""
    return events.mean(axis=2).max(axis=1) < RARE_FRACTION
