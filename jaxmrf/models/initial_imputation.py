"""The initial values of missing cells."""

import numpy as np

_NUM_SWEEPS = 10
# The covariance is shrunk towards the identity with the weight of this many rows.
_NUM_PRIOR_ROWS = 5


def impute_initial_values(
    values: np.ndarray, num_discrete: int, groups: np.ndarray | None
) -> np.ndarray:
    """Impute missing cells by stochastic EM on a normal distribution, with a fixed seed.

    The chains redraw these values. But the metric and the likelihood weight are computed from them,
    so they should preserve the correlations.

    Args:
        values: The table, shape (n, p + q), with NaN in the missing cells.
        num_discrete: The number p of leading columns that hold codes. Their imputed values are
            rounded, and clipped to the observed range.
        groups: The group of each row, shape (n,), to use as a predictor; or None.

    Returns:
        The complete table, shape (n, p + q).
    """
    rng = np.random.default_rng(0)
    is_missing = np.isnan(values)
    mean, sd = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    scores = np.where(is_missing, 0, (values - mean) / sd)
    if groups is not None:
        scores = np.hstack([scores, np.eye(groups.max() + 1)[groups]])
    for _ in range(_NUM_SWEEPS):
        center = scores.mean(axis=0)
        scatter = (scores - center).T @ (scores - center) + _NUM_PRIOR_ROWS * np.eye(len(center))
        precision = np.linalg.inv(scatter / (len(scores) + _NUM_PRIOR_ROWS))
        for column, rows in enumerate(map(np.flatnonzero, is_missing.T)):
            diagonal = precision[column, column]
            noise = rng.standard_normal(len(rows)) * diagonal**0.5
            scores[rows, column] += (noise - (scores[rows] - center) @ precision[column]) / diagonal
    imputed = mean + sd * scores[:, : len(sd)]
    max_codes = np.nanmax(values, axis=0)[:num_discrete]
    imputed[:, :num_discrete] = imputed[:, :num_discrete].round().clip(0, max_codes)
    return np.where(is_missing, imputed, values)
