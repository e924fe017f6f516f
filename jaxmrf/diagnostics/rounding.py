"""Warnings for runs in which float32 is too coarse for the log density or for the position."""

from collections.abc import Callable, Mapping

import numpy as np

from jaxmrf.diagnostics.screening import estimate_quantiles

# Rounding errors in the energy lower the acceptance rate at every step size, so tuning shrinks the
# step size without bound. At the default target_accept that begins just above this spacing.
_MAX_DENSITY_SPACING = 0.25
# Likewise for the number of float32 values within the central 90% of a coordinate's draws.
_MIN_DISTINCT_VALUES = 16
# A higher target_accept needs finer values, so a run with other warnings gets stricter limits.
_STRICTNESS_WITH_WARNINGS = 4
_CENTRAL_INTERVAL = np.array([0.05, 0.95])
_SUBSAMPLE_SIZE = 64
_SUGGESTION = "Pass dtype='float64'"


def diagnose_density_rounding(
    sample_stats: Mapping[str, np.ndarray], has_warnings: bool
) -> str | None:
    """Check whether the spacing of the float32 values of "lp" is too large.

    Args:
        sample_stats: Arrays of shape (chain, draw).
        has_warnings: Whether the run has other warnings. A small log density can be a difference of
            large terms, which shows as values on a coarse grid. A piecewise constant density looks
            the same, so this is reported only to explain other warnings.

    Returns:
        The warning message, or None if the check passes.
    """
    log_density = sample_stats.get("lp")
    if log_density is None or not log_density.size:
        return None
    final_values = log_density[:, -1].astype(np.float32)
    typical_value = final_values[np.abs(final_values).argsort()[final_values.size // 2]]
    max_spacing = _MAX_DENSITY_SPACING / (_STRICTNESS_WITH_WARNINGS if has_warnings else 1)
    if (spacing := _compute_spacing(typical_value)) >= max_spacing:
        return (
            f"The log density is about {typical_value:.3g}, where float32 values are "
            f"{spacing:.3g} apart. Rounding then distorts the acceptance rate and the step size. "
            f"{_SUGGESTION}."
        )
    if has_warnings and np.isfinite(log_density).all():
        is_varying = np.any(log_density != log_density[:, :1])
        if is_varying and not np.any(log_density % max_spacing):
            return (
                f"Every value of the log density is a multiple of {max_spacing}, so it "
                f"may be a difference of terms that are too large for float32. {_SUGGESTION}."
            )
    return None


def diagnose_position_rounding(
    positions: np.ndarray, get_name: Callable[[int], str], has_warnings: bool
) -> str | None:
    """Check whether a coordinate's spread covers too few float32 values.

    Args:
        positions: Shape (chain, draw, coordinate).
        get_name: Maps a coordinate's index to its name.
        has_warnings: Whether the run has other warnings, which makes the limit stricter.

    Returns:
        The warning message for the first such coordinate, or None if there is none.
    """
    if positions.shape[0] * positions.shape[1] < 2:
        return None
    lower, upper = estimate_quantiles(positions, _CENTRAL_INTERVAL, _SUBSAMPLE_SIZE).T
    spacings = _compute_spacing(np.maximum(np.abs(lower), np.abs(upper)))
    min_count = _MIN_DISTINCT_VALUES * (_STRICTNESS_WITH_WARNINGS if has_warnings else 1)
    is_coarse = upper.astype(float) < lower + min_count * spacings
    if not is_coarse.any():
        return None
    index = int(is_coarse.argmax())
    return (
        f"{get_name(index)} is about {upper[index]:.3g}, where float32 values are "
        f"{spacings[index]:.3g} apart, and 90% of its draws lie within a range of "
        f"{upper[index] - lower[index]:.3g}. {_SUGGESTION}, or centre this coordinate."
    )


def _compute_spacing(values: np.ndarray) -> np.ndarray:
    """Return the float32 spacing at `values`, or 0 at 0. `np.spacing` overflows at the maximum."""
    return np.ldexp(float(np.finfo(np.float32).epsneg), np.frexp(values)[1]) * (values != 0)
