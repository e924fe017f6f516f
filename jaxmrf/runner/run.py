"""A run in progress: the states of its chains, the draws so far, and the call that adds a chunk."""

import dataclasses
import math
import time
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax import Array

from jaxmrf._internal.compilation import (
    Program,
    get_program,
    jit_cached,
    jit_unoptimized,
    minimize_compile_time,
)
from jaxmrf.runner.chain import Chain
from jaxmrf.runner.chunks import compute_next_budget, count_slots, plan_strides
from jaxmrf.runner.config import RunConfig
from jaxmrf.runner.devices import ShardedChain, broadcast_from_first_process, to_host
from jaxmrf.runner.initial_state import InitialState
from jaxmrf.runner.loop import Chunk, advance_chain
from jaxmrf.runner.start_checks import check_starts
from jaxmrf.runner.states import ChainRecord, ChainState, FinalChainState
from jaxmrf.runner.sync import SYNC_ITERATIONS, sync_separate_chains

# A smaller leaf costs less to pass in each call than to put on the device.
_MAX_HOST_LEAF_SIZE = 256
# Each program's latest iterations per second, so that a short second run takes a single chunk.
_iteration_rates: WeakKeyDictionary[Program, float] = WeakKeyDictionary()


class ChainGroupState(NamedTuple):
    """The progress of the chains that one call of the program advances: one chain, or all.

    Attributes:
        leaves: Those of their `ChainState`.
        iteration: The number of completed iterations.
        warmup_end: The iteration at which warmup ends.
        last_budget: The length of the last chunk.
        pending_syncs: How many synchronizations remain.
    """

    leaves: list[Any]
    iteration: int
    warmup_end: int
    last_budget: int
    pending_syncs: int

    @property
    def next_sync(self) -> int:
        return min(self.warmup_end, SYNC_ITERATIONS[-self.pending_syncs])

    @property
    def sampling_iteration_count(self) -> int:
        return max(self.iteration - self.warmup_end, 0)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _RecordSize:
    """The scalars in one chain's draw. Being static, it is known without running the program."""

    value: int


class Run:
    """Threads may advance different groups at once. A group changes only when a chunk is stored."""

    def __init__(
        self,
        chain: Chain,
        initial: InitialState,
        config: RunConfig,
        saved_arrays: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """Start the chains, or restore the `saved_arrays` of `to_arrays`, and compile the loop."""
        self.config = config
        self._chain = jax.tree.map(
            lambda x: jax.device_put(x) if np.size(x) > _MAX_HOST_LEAF_SIZE else x, chain
        )
        group_indices = _list_group_indices(config)
        states, record_size = self._init_states(initial, group_indices)
        structure: Any = jax.tree.structure(states[0])
        self._structure = structure
        needs_sync = len(states) > 1 and chain.sampler.schedule.may_end_early
        pending_syncs = len(SYNC_ITERATIONS) if needs_sync else 0
        if saved_arrays is not None:
            pending_syncs = int(saved_arrays["pending_reviews"])
            stacked = [saved_arrays[f"state_{k}"] for k in range(structure.num_leaves)]
            states = [structure.unflatten(leaves) for leaves in zip(*stacked, strict=True)]

        advance: Callable[..., tuple[ChainState, ChainRecord]] = advance_chain
        constants = self._chain
        if config.devices is not None:
            advance, constants = ShardedChain.advance, ShardedChain.create(chain, config.devices)
            states = list(map(constants.shard_state, states))
        self._constant_leaves = jax.tree.leaves(constants)
        self.groups = [self._build_group(jax.tree.leaves(x), 0, pending_syncs) for x in states]

        self._slot_count = count_slots(record_size, np.size(group_indices[0]))
        empty_chunk = Chunk(np.int32(0), np.zeros(self._slot_count, np.int32), np.int32(0))
        self._program, arguments = get_program(
            advance, constants, states[0], empty_chunk, single_core=config.saturates_cores
        )
        self._program.compile(*arguments)  # on this thread, which has the caller's contexts
        _iteration_rates.setdefault(self._program, 0.0)

        leading_shape = config.num_chains, config.num_samples
        self._records: ChainRecord = jax.tree.map(
            lambda x: np.zeros(leading_shape + x.shape[1 + config.is_batched :], x.dtype),
            self._program.output_types[1],
        )
        if saved_arrays is not None:
            for k, buffer in enumerate(jax.tree.leaves(self._records)):
                saved_draws = saved_arrays[f"draws_{k}"]
                buffer[:, : saved_draws.shape[1]] = saved_draws

    @property
    def progress(self) -> tuple[int, int]:
        """The completed and the planned iterations, summed over all chains."""
        group_size = self.config.num_chains // len(self.groups)
        completed = sum(group.iteration for group in self.groups)
        planned = sum(map(self._get_last_iteration, self.groups))
        return group_size * completed, group_size * planned

    @property
    def num_draws(self) -> int:
        """The number of draws that every chain has."""
        return min(map(self._count_draws, self.groups))

    @property
    def has_pending_sync(self) -> bool:
        return self.groups[0].pending_syncs > 0

    def can_advance(self, group_index: int) -> bool:
        group = self.groups[group_index]
        stop = group.next_sync if group.pending_syncs else self._get_last_iteration(group)
        return group.iteration < stop

    def sync_warmup(self) -> None:
        """Compare the chains, once every group has reached its `next_sync`."""
        states = [self._structure.unflatten(group.leaves) for group in self.groups]
        synced = sync_separate_chains(
            self._chain.sampler, [(state.sampler, state.warmup_moments) for state in states]
        )
        groups = []
        for group, state, (sampler, moments) in zip(self.groups, states, synced, strict=True):
            if sampler is not state.sampler:
                leaves = jax.tree.leaves(state._replace(sampler=sampler, warmup_moments=moments))
                group = self._build_group(leaves, group.last_budget, group.pending_syncs)
            groups.append(group)
        has_finished_warmup = all(group.iteration == group.warmup_end for group in groups)
        pending_syncs = 0 if has_finished_warmup else groups[0].pending_syncs - 1
        self.groups = [group._replace(pending_syncs=pending_syncs) for group in groups]

    def advance(self, group_index: int) -> None:
        """Run one chunk of a group, and store its draws."""
        group, start_time = self.groups[group_index], time.perf_counter()
        budget = compute_next_budget(group.last_budget, _iteration_rates[self._program])
        budget = broadcast_from_first_process(budget, self.config.devices)
        if group.pending_syncs:
            budget = min(budget, group.next_sync - group.iteration)
        strides, draw_range = plan_strides(
            group.sampling_iteration_count, budget, self._slot_count, self.config
        )
        record_count = 0 if group.pending_syncs else np.count_nonzero(strides)
        chunk = Chunk(np.int32(budget), strides, np.int32(record_count))

        outputs = self._program.run(*self._constant_leaves, *group.leaves, *chunk)
        leaf_count = len(group.leaves)
        advanced = self._build_group(outputs[:leaf_count], budget, group.pending_syncs)
        elapsed = time.perf_counter() - start_time
        _iteration_rates[self._program] = (advanced.iteration - group.iteration) / elapsed
        if advanced.sampling_iteration_count:
            self._store_records(group_index, draw_range, outputs[leaf_count:])
        self.groups[group_index] = advanced

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return everything that a later `Run` needs as its `saved_arrays`."""
        groups = list(self.groups)  # other threads may replace entries meanwhile
        arrays = {"pending_reviews": np.asarray(groups[0].pending_syncs)}
        for k, leaves in enumerate(zip(*(group.leaves for group in groups), strict=True)):
            arrays[f"state_{k}"] = np.stack(list(map(to_host, leaves)))
        # One more draw, for the flags of a stride that is incomplete.
        draw_count = max(map(self._count_draws, groups)) + 1
        for k, buffer in enumerate(jax.tree.leaves(self._records)):
            arrays[f"draws_{k}"] = buffer[:, :draw_count]
        return arrays

    def collect_results(self) -> tuple[ChainRecord, FinalChainState]:
        """Return NumPy arrays. The records have the leading axes (chain, draw)."""
        join: Any = np.concatenate if self.config.is_batched else np.stack
        final_state = jax.tree.map(
            lambda *leaves: join(leaves)[: self.config.num_chains],
            *map(self._finalize_group, self.groups),
        )
        return jax.tree.map(itemgetter(np.s_[:, : self.num_draws]), self._records), final_state

    def _init_states(
        self, initial: InitialState, group_indices: list[np.ndarray]
    ) -> tuple[list[ChainState], int]:
        """Return each group's first state, and the number of scalars in one chain's draw."""
        states = []
        for indices in group_indices:
            starts = jax.tree.map(itemgetter(indices % self.config.num_chains), initial)
            state, record_size = _init_group(self._chain, self.config.seed_array, indices, starts)
            states.append(state)
        if self._chain.initial_radius is not None:  # otherwise the starts are the model's own
            check_starts(initial, group_indices, states)
        return states, record_size.value

    def _finalize_group(self, group: ChainGroupState) -> FinalChainState:
        leaves = group.leaves if self.config.devices is None else map(to_host, group.leaves)
        finalize = _finalize_batch if self.config.is_batched else Chain.finalize
        return jax.tree.map(np.asarray, finalize(self._chain, self._structure.unflatten(leaves)))

    def _store_records(self, group_index: int, draw_range: slice, outputs: list[Array]) -> None:
        buffers, draw_count = jax.tree.leaves(self._records), draw_range.stop - draw_range.start
        first_statistic = len(buffers) - len(self._records.sample_stats)
        for k, (buffer, output) in enumerate(zip(buffers, outputs, strict=True)):
            values = to_host(output)[: max(draw_count, 1)]
            if self.config.is_batched:
                values = values[:, : len(buffer)].swapaxes(0, 1)
            else:
                buffer, values = buffer[group_index : group_index + 1], values[None]
            if k >= first_statistic and buffer.dtype == bool:
                # A thinned draw's flags cover its whole stride, which may take several chunks.
                buffer[:, draw_range.start : draw_range.start + values.shape[1]] |= values
            elif draw_count:
                buffer[:, draw_range] = values

    def _build_group(self, leaves: list[Any], budget: int, pending_syncs: int) -> ChainGroupState:
        sampler_state = self._structure.unflatten(leaves).sampler
        return ChainGroupState(
            leaves=leaves,
            iteration=int(to_host(sampler_state.iteration).max()),
            warmup_end=int(to_host(sampler_state.warmup_end).max()),
            last_budget=budget,
            pending_syncs=pending_syncs,
        )

    def _get_last_iteration(self, group: ChainGroupState) -> int:
        return group.warmup_end + self.config.iteration_count

    def _count_draws(self, group: ChainGroupState) -> int:
        return group.sampling_iteration_count // self.config.thin


def _list_group_indices(config: RunConfig) -> list[np.ndarray]:
    """Return each group's chain indices: a scalar for a separate chain, or one vector for a batch.

    A batch is padded to a multiple of the device count, and the extra chains are dropped later.
    """
    device_count = len(config.devices) if config.devices else 1
    indices = np.arange(device_count * math.ceil(config.num_chains / device_count), dtype=np.int32)
    return [indices] if config.is_batched else list(indices)


@jit_unoptimized
def _init_group(
    chain: Chain, seed: Array, indices: Array, initial: InitialState
) -> tuple[ChainState, _RecordSize]:
    with minimize_compile_time(True):
        state = (chain.init_batch if indices.ndim else chain.init)(seed, indices, initial)
    record = jax.vmap(chain.record, (chain.state_axes,)) if indices.ndim else chain.record
    size = sum(x.size for x in jax.tree.leaves(jax.eval_shape(record, state)))
    return state, _RecordSize(size // indices.size)


_finalize_batch = jit_cached(Chain.finalize_batch)
