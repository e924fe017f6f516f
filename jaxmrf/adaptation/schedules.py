"""Warmup schedules, which assign each iteration, counted from 0, to a stage."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmrf._internal.pytrees import get_array_module, pytree

# The iteration of an event that does not occur.
NEVER = np.iinfo(np.int32).max
# The metric does not count as converged before this iteration.
MIN_CONVERGENCE_ITERATION = 80
# Windows grow geometrically, so this many boundaries cover any warmup. With a fixed length, a
# different `num_warmup` reuses the compiled program.
_BOUNDARY_COUNT = 52
_MIN_LENGTH_FOR_WINDOWS = 20
_MIN_FINAL_STAGE_LENGTH = 75


@pytree
class Schedule:
    """The stages of a warmup.

    Attributes:
        num_warmup: Adaptation stops at this iteration, or earlier if `may_end_early`.
        selection_start: The indicators are updated from this iteration on.
        boundaries: Window k covers iterations `boundaries[k]` to `boundaries[k + 1] - 1`. The array
            is padded with its last value. It is None if no metric is estimated.
        may_end_early: Whether warmup may end once the metric has converged.
    """

    num_warmup: ArrayLike
    selection_start: ArrayLike
    boundaries: np.ndarray | None
    may_end_early: ArrayLike = False

    def is_in_window(self, iteration: Array) -> Array:
        """Return whether the draw of `iteration` contributes to the metric."""
        if self.boundaries is None:
            return jnp.bool_(False)
        return (iteration >= self.boundaries[0]) & (iteration < self.boundaries[-1])

    def is_window_end(self, iteration: Array) -> Array:
        """Return whether a window ended just before `iteration`, which then has a new metric."""
        if self.boundaries is None:
            return jnp.bool_(False)
        return jnp.any(iteration == self.boundaries[1:]) & (iteration > self.boundaries[0])

    def find_next_restart(self, iteration: Array) -> Array:
        """Return the first window end or `selection_start` after `iteration`, or else `NEVER`."""
        window_ends = () if self.boundaries is None else (self.boundaries[1:],)
        xp = get_array_module((self, iteration))
        restarts = xp.hstack([*window_ends, self.selection_start]).astype(np.int32)
        return xp.min(restarts, where=restarts > iteration, initial=NEVER)

    def compute_early_end(self, iteration: Array) -> Array:
        """Return the end of warmup if the metric converges at `iteration`.

        It leaves a final stage in which only the step size adapts.
        """
        is_allowed = jnp.logical_and(self.may_end_early, iteration >= MIN_CONVERGENCE_ITERATION)
        end = iteration + jnp.maximum(iteration // 2, _MIN_FINAL_STAGE_LENGTH)
        return jnp.minimum(jnp.where(is_allowed, end, NEVER), self.num_warmup).astype(jnp.int32)


def step_size_schedule(num_warmup: int) -> Schedule:
    """Build the schedule for a known metric, in which only the step size adapts.

    Args:
        num_warmup: The number of warmup iterations.

    Returns:
        A schedule without windows, which updates any indicators from the first iteration.
    """
    return Schedule(num_warmup, selection_start=0, boundaries=None)


def growing_schedule(
    num_warmup: int, first_width: int = 8, has_indicators: bool = False, may_end_early: bool = False
) -> Schedule:
    """Build a schedule whose windows start at iteration 0 and grow geometrically.

    Each window is half as long as all earlier ones together. The last quarter of warmup adapts only
    the step size.

    Args:
        num_warmup: The number of warmup iterations. Below 20 there are no windows.
        first_width: The length of the first window, and the minimum length of the others.
        has_indicators: If true, the windows take the first half of warmup, with every indicator
            held true.
        may_end_early: Whether warmup may end once the metric has converged.

    Returns:
        The schedule.
    """
    if num_warmup < _MIN_LENGTH_FOR_WINDOWS:
        return step_size_schedule(num_warmup)
    end = num_warmup // 2 if has_indicators else num_warmup - num_warmup // 4
    boundaries, width = [0], first_width
    while boundaries[-1] + 2 * width <= end:
        boundaries.append(boundaries[-1] + width)
        width = max(first_width, boundaries[-1] // 2)
    return Schedule(
        num_warmup,
        selection_start=end if has_indicators else 0,
        boundaries=_pad_boundaries([*boundaries, end]),
        may_end_early=may_end_early,
    )


def windowed_schedule(num_warmup: int, has_indicators: bool = False) -> Schedule:
    """Build Stan's schedule: 75 iterations of step size only, windows of 25, 50, 100, ..., then 50.

    The last window is extended to fill the remaining iterations.

    Args:
        num_warmup: The number of warmup iterations. Below 150 the three stages take 15%, 75% and
            10%, and below 20 there are no windows.
        has_indicators: If true, the three stages take 85% of warmup, with every indicator held true
            so that every coordinate has a variance. The step size then adapts to the sampled masks.

    Returns:
        The schedule.
    """
    length = num_warmup - int(0.15 * num_warmup) if has_indicators else num_warmup
    if length < _MIN_LENGTH_FOR_WINDOWS:
        return step_size_schedule(num_warmup)
    if length < 150:
        boundaries = [int(0.15 * length), length - int(0.1 * length)]
    else:
        boundaries, width, end = [75], 25, length - 50
        while boundaries[-1] + 3 * width <= end:
            boundaries.append(boundaries[-1] + width)
            width *= 2
        boundaries.append(end)
    return Schedule(
        num_warmup,
        selection_start=length if has_indicators else 0,
        boundaries=_pad_boundaries(boundaries),
    )


def _pad_boundaries(boundaries: list[int]) -> np.ndarray:
    return np.array(boundaries + boundaries[-1:] * (_BOUNDARY_COUNT - len(boundaries)), np.int32)
