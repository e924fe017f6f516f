"""Posterior means, standard deviations and 95% equal-tailed intervals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxmrf.diagnostics.mixing import compute_exponents

INTERVAL_QUANTILES = 0.025, 0.975
_MAX_BATCH_ELEMENTS = 2**21

# Maps a slice of the quantities to their draws, with the quantities on the last axis.
type DrawGetter = Callable[[slice], np.ndarray]


class Estimates(NamedTuple):
    """Posterior summaries, each of shape (quantity,)."""

    mean: np.ndarray
    sd: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def to_columns(self, name: str) -> dict[str, np.ndarray]:
        """Return the mean as the column `name`, and the interval as two suffixed columns."""
        return {name: self.mean, f"{name}_lower": self.lower, f"{name}_upper": self.upper}


def compute_estimates(draws: np.ndarray) -> Estimates:
    """Summarize `draws` of shape (..., quantity) in one batch. NaN propagates.

    Each quantity is scaled by a power of two, which is exact, so that its squares cannot overflow.
    """
    sample_axes = tuple(range(draws.ndim - 1))
    exponents = compute_exponents(draws, axis=sample_axes)
    scaled = np.ldexp(draws.astype(float), -exponents)
    lower, upper = np.quantile(scaled, INTERVAL_QUANTILES, axis=sample_axes)
    statistics = [scaled.mean(axis=sample_axes), scaled.std(axis=sample_axes), lower, upper]
    return Estimates(*np.ldexp(statistics, exponents.ravel()))


def compute_estimates_in_batches(
    get_draws: DrawGetter, shape: tuple[int, ...], *, skip_zeros: bool = False
) -> Estimates:
    """Summarize many quantities, in batches that bound the size of the copies. NaN is skipped.

    Args:
        get_draws: Returns the draws of a slice of the quantities.
        shape: The shape of all the draws, (chain, draw, quantity).
        skip_zeros: Whether to condition on inclusion. A quantity that is 0 in every draw then
            gets NaN.
    """
    chain_count, draw_count, quantity_count = shape
    batch_size = max(_MAX_BATCH_ELEMENTS // (chain_count * draw_count), 1)
    statistics = [
        _summarize_batch(get_draws(slice(start, start + batch_size)), skip_zeros)
        for start in range(0, quantity_count, batch_size)
    ]
    return Estimates(*np.hstack(statistics))


def _summarize_batch(draws: np.ndarray, skip_zeros: bool) -> np.ndarray:
    """Return the fields of `Estimates`, stacked to shape (4, quantity).

    The quantiles are interpolated here because `np.nanquantile` loops over quantities in Python.
    """
    rows = np.array(draws.reshape(-1, draws.shape[-1]).T, order="C")
    if skip_zeros:
        rows[rows == 0] = np.nan
    rows.sort(axis=1)  # NaN sorts last.
    is_valid = ~np.isnan(rows)
    counts = np.maximum(is_valid.sum(axis=1, keepdims=True), 1)
    mean = np.where(is_valid, rows, 0).sum(axis=1, dtype=float, keepdims=True) / counts
    variance = np.where(is_valid, rows - mean, 0) ** 2 @ np.ones(rows.shape[1]) / counts[:, 0]

    ranks = (counts - 1) * np.array(INTERVAL_QUANTILES)
    below = np.take_along_axis(rows, np.floor(ranks).astype(int), axis=1).astype(float)
    above = np.take_along_axis(rows, np.ceil(ranks).astype(int), axis=1).astype(float)
    lower, upper = (below + (ranks % 1) * (above - below)).T
    return np.where(is_valid[:, 0], [mean[:, 0], np.sqrt(variance), lower, upper], np.nan)
