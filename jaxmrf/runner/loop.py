"""The loop over a chain's iterations, which one compiled program serves in warmup and after."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmrf._internal.compilation import with_highest_precision
from jaxmrf.protocols import PyTree
from jaxmrf.runner.chain import CHAIN_AXIS, Chain
from jaxmrf.runner.states import ChainRecord, ChainState
from jaxmrf.runner.sync import find_next_sync, sync_batch

type _Stats = dict[str, Array]


class Chunk(NamedTuple):
    """The iterations of one call. All are traced, so new values compile nothing.

    Attributes:
        warmup_budget: The most iterations of warmup. Sampling follows only if warmup needs fewer.
        strides: Shape (slot,), the iterations before each record.
        record_count: How many of the slots to fill.
    """

    warmup_budget: ArrayLike
    strides: Any
    record_count: ArrayLike


class _Carry(NamedTuple):
    state: ChainState
    records: ChainRecord
    warmup_budget: Array


@with_highest_precision
def advance_chain(
    chain: Chain, state: ChainState, chunk: Chunk, mesh_axes: tuple[str, ...] = ()
) -> tuple[ChainState, ChainRecord]:
    """Run the iterations of `chunk`.

    Args:
        state: Of one chain, or of a batch. A batch syncs its own warmup, as in `runner.sync`;
            for separate chains, the caller must.
        mesh_axes: Inside `shard_map`, the axes along which devices advance in lockstep.

    Returns:
        The new state, and records with the leading axes (slot,) or (slot, chain). A record's
        boolean statistics cover its whole stride, so thinning hides no divergence.
    """
    is_batched = state.key_data.ndim > 2
    syncs_warmup = is_batched and chain.sampler.can_end_early
    pooled = chain
    if is_batched:
        pooled = replace(chain, sampler=chain.sampler.pooling(CHAIN_AXIS, *mesh_axes))

    # The loops stay outside `vmap`, under which a loop of varying length would copy the records.
    def vectorize[R](
        function: Callable[[ChainState], R], out_axes: PyTree
    ) -> Callable[[ChainState], R]:
        if not is_batched:
            return function
        return jax.vmap(function, (chain.state_axes,), out_axes, CHAIN_AXIS)

    def reduce_max(iterations: Array) -> Array:
        return lax.pmax(iterations.max(), mesh_axes) if mesh_axes else iterations.max()

    # With `jit`, one trace gives both the shapes and the body.
    step = jax.jit(vectorize(pooled.step, (chain.state_axes, 0)))
    record = jax.jit(vectorize(chain.record, 0))
    advance_stage = vectorize(pooled.advance_stage, chain.sampler.chain_axes)
    shapes = record.eval_shape(state)._replace(sample_stats=step.eval_shape(state)[1])
    zero_stats = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes.sample_stats)

    def run_iteration(_: Array, carry: tuple[ChainState, _Stats]) -> tuple[ChainState, _Stats]:
        state, stats = step(carry[0])
        flags = {name: x | stats[name] for name, x in carry[1].items() if x.dtype == bool}
        return state, stats | flags

    def run_stage(carry: _Carry) -> _Carry:
        """Run warmup up to its next stage or sync, or else fill the records."""
        state, records, budget = carry
        if syncs_warmup:
            assert state.warmup_moments is not None
            synced, moments = sync_batch(
                chain.sampler, (state.sampler, state.warmup_moments), mesh_axes
            )
            state = state._replace(sampler=synced, warmup_moments=moments)
        sampler_state = advance_stage(state)
        state = state._replace(sampler=sampler_state)
        next_event = sampler_state.stage_end
        if syncs_warmup:
            next_event = jnp.minimum(next_event, find_next_sync(sampler_state))
        stop = jnp.minimum(reduce_max(sampler_state.warmup_end), -reduce_max(-next_event))
        stage_length = jnp.minimum(stop - sampler_state.iteration.max(), budget)
        is_warmup = stage_length > 0

        def fill_slot(
            slot: Array, carry: tuple[ChainState, ChainRecord]
        ) -> tuple[ChainState, ChainRecord]:
            stride = jnp.where(is_warmup, stage_length, chunk.strides[slot])
            state, stats = lax.fori_loop(0, stride, run_iteration, (carry[0], zero_stats))
            return state, jax.tree.map(
                lambda rows, row: lax.dynamic_update_index_in_dim(rows, row, slot, 0),
                carry[1],
                record(state)._replace(sample_stats=stats),
            )

        slot_count = jnp.where(is_warmup, 1, chunk.record_count)
        state, records = lax.fori_loop(0, slot_count, fill_slot, (state, records))
        return _Carry(state, records, jnp.where(is_warmup, budget - stage_length, 0))

    records = jax.tree.map(lambda x: jnp.zeros((len(chunk.strides), *x.shape), x.dtype), shapes)
    initial = _Carry(state, records, jnp.asarray(chunk.warmup_budget, jnp.int32))
    final = lax.while_loop(lambda carry: carry.warmup_budget > 0, run_stage, initial)
    return final.state, final.records
