"""How many iterations and records each call of the compiled program has."""

import numpy as np

from jaxmrf.runner.config import RunConfig

_TARGET_CHUNK_SECONDS = 0.25
# Beyond this duration, a chunk is at most `_MAX_GROWTH_FACTOR` times as long as the last one.
_UNRESTRICTED_CHUNK_SECONDS, _MAX_GROWTH_FACTOR = 0.02, 4
_MAX_RECORDS = 2048
# A chunk's records hold at most this many scalars for each chain, up to `_MAX_BUFFERED_CHAINS`.
# More chains than that share the same buffer size.
_MAX_SCALARS_PER_CHAIN, _MAX_BUFFERED_CHAINS = 2**18, 16


def compute_next_budget(last_budget: int, iterations_per_second: float) -> int:
    """Return the iterations for a chunk, from the length and the speed of the last one."""
    limit = max(
        _MAX_GROWTH_FACTOR * last_budget, iterations_per_second * _UNRESTRICTED_CHUNK_SECONDS
    )
    return max(int(min(iterations_per_second * _TARGET_CHUNK_SECONDS, limit)), 1)


def count_slots(record_size: int, num_chains: int) -> int:
    """Return how many records a chunk holds, if each has `record_size` scalars for each chain."""
    scalar_count = record_size * max(num_chains // _MAX_BUFFERED_CHAINS, 1)
    return min(max(_MAX_SCALARS_PER_CHAIN // max(scalar_count, 1), 1), _MAX_RECORDS)


def plan_strides(
    completed: int, budget: int, slot_count: int, config: RunConfig
) -> tuple[np.ndarray, slice]:
    """Return the strides that follow `completed` iterations of sampling, and the draws they fill.

    The range of draws is empty if `budget` ends before the next one.
    """
    thin, first_draw = config.thin, completed // config.thin
    budgeted_count = (completed + budget) // thin - first_draw
    draw_count = min(budgeted_count, slot_count, config.num_samples - first_draw)
    strides = np.zeros(slot_count, np.int32)
    strides[:draw_count] = thin
    strides[0] = thin - completed % thin if draw_count else budget
    return strides, slice(first_draw, first_draw + draw_count)
