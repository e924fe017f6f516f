"""A vectorised screen that passes well-mixed quantities without sorting them or importing ArviZ.

Four quantiles of a subsample cut each quantity's range into five bins, and the draws in each bin
are counted for each batch of each chain. Scores on the bins approximate the four series that
`mixing` analyses: the normal scores, the folded normal scores and the two tail indicators. If the
means of b batches hold a fraction s of a series' variance, its ESS is about b / s; and that
fraction for the half chains is about R-hat² - 1. Only comparisons touch the draws, so heavy tails
and extreme magnitudes have no effect.
"""

import math
from itertools import product

import numpy as np

from jaxmrf.diagnostics.limits import MIN_ESS, MIN_LENGTH_TO_DETECT_STUCK
from jaxmrf.diagnostics.mixing import TAIL_PROBABILITIES, resolve_superchains

_BIN_EDGES = np.array([TAIL_PROBABILITIES[0], 0.3, 0.7, TAIL_PROBABILITIES[1]])
# Shape (series, bin): the means of the normal scores and of the folded ones within each bin, and
# then each bin's indicator. Those of the inner bins show a chain that is stuck there.
_BIN_SCORES = np.vstack(
    [[-2.06, -0.98, 0.0, 0.98, 2.06], [1.75, 0.42, -0.97, 0.42, 1.75], np.eye(5)]
)
_R_HAT_SERIES = [0, 1]
_ESS_SERIES = [0, 2, 3, 4, 5, 6]
# A quantity passes with this multiple of `MIN_ESS` and this fraction of the allowed R-hat² - 1.
_ESS_MARGIN = 2.0
_R_HAT_MARGIN = 0.6
# Short chains may be stuck if their means hold this fraction of the variance.
_STUCK_VARIANCE_FRACTION = 0.4
_MIN_BATCHES = 32
_MIN_BATCH_LENGTH = 4
_SUBSAMPLE_SIZE = 400
_BLOCK_ELEMENTS = 2**20
_CHUNK_ELEMENTS = 2**17


def screen_convergence(
    draws: np.ndarray, r_hat_limit: float, num_superchains: int | None = None
) -> np.ndarray:
    """Flag the quantities whose exact R-hat and ESS need to be computed.

    Args:
        draws: Floats of shape (chain, draw, quantity).
        r_hat_limit: The largest acceptable R-hat.
        num_superchains: Chain k started at the same point as chain k + `num_superchains`.

    Returns:
        Shape (2, quantity): scores for R-hat and for ESS. A quantity passes if both are under
        1, and they grow as its mixing worsens. Both are NaN if it appears to be constant.
    """
    chain_count, chain_length, quantity_count = draws.shape
    num_superchains = resolve_superchains(chain_length, num_superchains)
    batches_per_chain = 1 if num_superchains else 2 * math.ceil(_MIN_BATCHES / (2 * chain_count))
    # Chains too short for that many batches never pass, but their halves rank the quantities.
    is_too_short = not num_superchains and chain_length < _MIN_BATCH_LENGTH * batches_per_chain
    if is_too_short:
        batches_per_chain = 2

    scores = np.empty((2, quantity_count))
    block_width = max(_BLOCK_ELEMENTS // (chain_count * chain_length), 64)
    for start in range(0, quantity_count, block_width):
        block = slice(start, start + block_width)
        means = _compute_batch_means(draws[:, :, block], batches_per_chain)
        if num_superchains:
            r_hat_scores, ess_scores = _score_superchains(
                means, chain_length, r_hat_limit, num_superchains
            )
        else:
            r_hat_scores, ess_scores = _score_half_chains(means, chain_length, r_hat_limit)
        # Ties can empty a bin, which makes its score NaN.
        scores[0, block] = np.fmax.reduce(r_hat_scores[:, _R_HAT_SERIES], axis=1)
        scores[1, block] = np.fmax.reduce(ess_scores[:, _ESS_SERIES], axis=1)
    return scores + is_too_short


def estimate_quantiles(
    draws: np.ndarray, probabilities: np.ndarray, subsample_size: int
) -> np.ndarray:
    """Estimate quantiles by the order statistics of evenly spaced draws.

    Args:
        draws: Shape (chain, draw, quantity).
        probabilities: Values in [0, 1), of shape (probability,).
        subsample_size: The approximate number of draws to use.

    Returns:
        Shape (quantity, probability).
    """
    draw_count = draws.shape[0] * draws.shape[1]
    indices = np.arange(0, draw_count, max(draw_count // subsample_size, 1))
    subsample = np.ascontiguousarray(draws[np.divmod(indices, draws.shape[1])].T)
    subsample.sort(axis=1)
    return subsample[:, (probabilities * indices.size).astype(int)]


def _compute_batch_means(draws: np.ndarray, batches_per_chain: int) -> np.ndarray:
    """Return the standardised series' means, of shape (quantity, series, chain, batch)."""
    chain_count, chain_length, quantity_count = draws.shape
    bin_edges = estimate_quantiles(draws, _BIN_EDGES, _SUBSAMPLE_SIZE)
    # Where nearly all draws are tied, the lowest bin is kept for those below the tied value.
    is_tied = bin_edges[:, 0] == bin_edges[:, -1]
    with np.errstate(over="ignore"):
        bin_edges[is_tied, 0] = np.nextafter(bin_edges[is_tied, 0], -np.inf)
    batches = draws[:, chain_length % batches_per_chain :].reshape(
        chain_count, batches_per_chain, -1, quantity_count
    )
    cumulative = np.zeros((quantity_count, len(_BIN_EDGES) + 2, chain_count * batches_per_chain))
    cumulative[:, 1:-1] = _count_at_most(batches, bin_edges) / batches.shape[2]
    cumulative[:, -1] = 1
    fractions = cumulative[:, 1:] - cumulative[:, :-1]

    pooled_fractions = fractions.mean(axis=2, keepdims=True)
    centered_scores = _BIN_SCORES - _BIN_SCORES @ pooled_fractions
    with np.errstate(divide="ignore", invalid="ignore"):
        means = centered_scores @ fractions / np.sqrt(centered_scores**2 @ pooled_fractions)
    return means.reshape(quantity_count, len(_BIN_SCORES), chain_count, batches_per_chain)


def _count_at_most(batches: np.ndarray, bin_edges: np.ndarray) -> np.ndarray:
    """Count the draws at or below each of `bin_edges`, (quantity, edge).

    Args:
        batches: Shape (chain, batch, draw, quantity).

    Returns:
        Shape (quantity, edge, chain × batch).
    """
    # NumPy is several times as fast with uint8 sums, and with operands that it need not broadcast
    # along their last two axes.
    chunk_length = min(batches.shape[2], np.iinfo(np.uint8).max)
    tiled_edges = np.repeat(bin_edges.T[:, None], chunk_length, axis=1)
    counts = np.zeros((*batches.shape[:2], *bin_edges.T.shape), np.int32)
    chain_step = max(_CHUNK_ELEMENTS // batches[0, :, :chunk_length].size, 1)
    for chain, start in product(
        range(0, len(batches), chain_step), range(0, batches.shape[2], chunk_length)
    ):
        chains = slice(chain, chain + chain_step)
        chunk = batches[chains, :, None, start : start + chunk_length]
        is_at_most = (chunk <= tiled_edges[:, : chunk.shape[3]]).view(np.uint8)
        # Summing groups of draws first keeps the inner loop long, even for a few quantities.
        group_size = math.gcd(chunk.shape[3], 60)
        groups = is_at_most.reshape(*is_at_most.shape[:3], -1, group_size, len(bin_edges))
        counts[chains] += np.einsum("cbegq->cbeq", np.einsum("cbengq->cbegq", groups))
    return counts.reshape(-1, *bin_edges.T.shape).T


def _score_half_chains(
    means: np.ndarray, chain_length: int, r_hat_limit: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the R-hat scores and the ESS scores, each of shape (quantity, series)."""
    half_chain_count = 2 * means.shape[2]
    halves = means.reshape(*means.shape[:2], half_chain_count, -1).mean(axis=3)
    excess_variance = (halves**2).sum(axis=2) / (half_chain_count - 1) - 2 / chain_length
    # An offset that lasts for a half chain adds to the autocorrelation at every lag. Below
    # their noise of 1 / √N it does not count, as ArviZ stops summing at the first negative pair.
    noise_level = (means.shape[2] * chain_length) ** -0.5
    offset_scores = excess_variance / max(
        half_chain_count / (_ESS_MARGIN * MIN_ESS), noise_level / 2
    )
    r_hat_scores = np.maximum(excess_variance, 0) / (_R_HAT_MARGIN * (r_hat_limit**2 - 1))
    return r_hat_scores, np.maximum(_score_batches(means), offset_scores)


def _score_superchains(
    means: np.ndarray, chain_length: int, r_hat_limit: float, num_superchains: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the same scores as `_score_half_chains`, for short chains that are one batch each."""
    superchain_size = means.shape[2] // num_superchains
    grouped = means[:, :, : superchain_size * num_superchains].reshape(
        *means.shape[:2], superchain_size, -1
    )
    between_variance = grouped.mean(axis=2).var(axis=2, ddof=1)
    ess_scores = _score_batches(means)
    if chain_length >= MIN_LENGTH_TO_DETECT_STUCK:
        stuck_scores = (means**2).mean(axis=(2, 3)) / _STUCK_VARIANCE_FRACTION
        ess_scores = np.maximum(ess_scores, stuck_scores)
    return between_variance / (_R_HAT_MARGIN * (1 - r_hat_limit**-2)), ess_scores


def _score_batches(means: np.ndarray) -> np.ndarray:
    batch_count = means.shape[2] * means.shape[3]
    variance = (means**2).sum(axis=(2, 3)) / (batch_count - 1)
    return _ESS_MARGIN * MIN_ESS * variance / batch_count
