"""Refuse a run that cannot fit in memory, before anything compiles."""

import jax
import numpy as np

from jaxmrf._internal.validation import require_memory
from jaxmrf.protocols import PyTree
from jaxmrf.runner.chain import Chain
from jaxmrf.runner.config import RunConfig
from jaxmrf.runner.initial_state import InitialState

_STATISTICS_BYTES_PER_DRAW = 48
# Summarising the draws takes a second copy of them.
_COPY_COUNT = 2
# Below this many coordinates over all chains, their states are not worth a trace to measure.
_NEGLIGIBLE_COORDINATE_COUNT = 2**16
# Reading the limits takes a millisecond, which a small call of `sample` would notice.
_NEGLIGIBLE_BYTES = 2**25


def check_memory(config: RunConfig, bytes_per_draw: int, bytes_per_chain: int = 0) -> None:
    run_bytes = compute_run_bytes(config, bytes_per_draw, bytes_per_chain)
    if run_bytes < _NEGLIGIBLE_BYTES:
        return
    require_memory(
        run_bytes,
        f"{config.num_chains:,} chains of {config.num_samples:,} draws",
        "Lower num_chains, or lower num_samples and raise thin, which runs as long and keeps less.",
    )


def compute_run_bytes(config: RunConfig, bytes_per_draw: int, bytes_per_chain: int) -> int:
    draw_bytes = config.num_samples * (bytes_per_draw + _STATISTICS_BYTES_PER_DRAW)
    return _COPY_COUNT * config.num_chains * (draw_bytes + bytes_per_chain)


def compute_state_bytes(chain: Chain, initial: InitialState, config: RunConfig) -> int:
    """Return the size of one chain's state. A metric's estimator can exceed the draws by far."""
    if sum(x.size for x in jax.tree.leaves(initial.position)) < _NEGLIGIBLE_COORDINATE_COUNT:
        return 0
    indices = np.arange(config.num_chains, dtype=np.int32)
    states = jax.eval_shape(Chain.init_batch, chain, config.seed_array, indices, initial)
    return count_bytes(states) // config.num_chains


def count_bytes(tree: PyTree) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))
