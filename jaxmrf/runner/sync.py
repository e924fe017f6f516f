"""Synchronize separate or batched chains in warmup, by the tests of `runner.agreement`."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmrf.adaptation.schedules import NEVER
from jaxmrf.protocols import PyTree
from jaxmrf.runner.agreement import (
    RELOCATION_ITERATION,
    WarmupMoments,
    detect_disagreement,
    select_source_chains,
)
from jaxmrf.samplers.base import Sampler, SamplerState

# Separate chains all wait for each sync at these iterations, or at the end of their warmup if
# that is sooner, so timing cannot affect it. The second is for those that the first has extended.
SYNC_ITERATIONS = RELOCATION_ITERATION, RELOCATION_ITERATION, NEVER
type SyncedState = tuple[SamplerState, WarmupMoments]


def sync_separate_chains(sampler: Sampler, chains: list[SyncedState]) -> list[SyncedState]:
    """If the chains disagree, revoke their early ends and relocate those in negligible modes."""
    moments = jax.tree.map(
        lambda *leaves: np.stack(leaves), *(chain_moments for _, chain_moments in chains)
    )
    if not detect_disagreement(moments):
        return chains
    chains = [
        (sampler.extend_warmup(state, True), chain_moments) for state, chain_moments in chains
    ]
    iteration, warmup_end = np.array([(x.iteration, x.warmup_end) for x, _ in chains]).T
    return [chains[index] for index in select_source_chains(moments, iteration, warmup_end)]


def sync_batch(sampler: Sampler, batch: SyncedState, mesh_axes: tuple[str, ...]) -> SyncedState:
    """`sync_separate_chains` for chains in lockstep, if a sync is due at this iteration."""
    chain_count = len(batch[1].mean)

    def gather(leaf: Array) -> Array:
        return lax.all_gather(leaf, mesh_axes, tiled=True) if mesh_axes else leaf

    def sync_chains(carry: tuple[SyncedState, Array]) -> tuple[SyncedState, Array]:
        state, moments = carry[0]
        all_moments = jax.tree.map(gather, moments)
        state = sampler.extend_warmup(state, detect_disagreement(all_moments))
        iterations = (
            gather(jnp.broadcast_to(x, chain_count)) for x in (state.iteration, state.warmup_end)
        )
        sources = select_source_chains(all_moments, *iterations)
        if mesh_axes:
            sources = sources.reshape(-1, chain_count)[lax.axis_index(mesh_axes)]

        def gather_from_sources(axis: int | None, part: PyTree) -> PyTree:
            return part if axis is None else jax.tree.map(lambda x: gather(x)[sources], part)

        axes = sampler.chain_axes, 0
        moved = jax.tree.map(
            gather_from_sources, axes, (state, moments), is_leaf=lambda axis: axis is None
        )
        return moved, jnp.bool_(False)

    iteration, warmup_end = batch[0].iteration, batch[0].warmup_end
    is_due = iteration == jnp.minimum(warmup_end, RELOCATION_ITERATION)
    is_due = gather(jnp.atleast_1d(is_due | (iteration == warmup_end))).any()
    # A loop and not a `cond`, which under `vmap` would do the work at every draw.
    is_due &= sampler.schedule.may_end_early
    return lax.while_loop(lambda carry: carry[1], sync_chains, (batch, is_due))[0]


def find_next_sync(state: SamplerState) -> Array:
    """The next iteration at which each chain of a batch needs `sync_batch`, or `NEVER`."""
    limit = jnp.where(state.iteration < RELOCATION_ITERATION, RELOCATION_ITERATION, NEVER)
    return jnp.where(state.is_warmup, jnp.minimum(state.warmup_end, limit), NEVER)
