"""Run several chains: from Python in compiled chunks, or as one scan inside a caller's program.

Returning to Python between chunks gives a progress bar, Ctrl-C and checkpoints with no callback in
the program, and moves the draws off the device. The draws do not depend on where the chunks end.
"""

import os
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Executor, wait
from contextlib import closing
from functools import partial
from operator import itemgetter

import jax
import jax.numpy as jnp
from jax import lax
from tqdm.auto import tqdm

from jaxmrf._internal.compilation import create_thread_pool
from jaxmrf.adaptation.schedules import NEVER
from jaxmrf.runner.chain import Chain
from jaxmrf.runner.checkpoints import Checkpoint
from jaxmrf.runner.config import RunConfig
from jaxmrf.runner.devices import broadcast_from_first_process, spans_processes
from jaxmrf.runner.initial_state import InitialState
from jaxmrf.runner.loop import Chunk, advance_chain
from jaxmrf.runner.run import Run
from jaxmrf.runner.states import ChainRecord, ChainState, FinalChainState

# Without a timeout, Windows would not deliver Ctrl-C until a wait for threads was over.
_WAIT_TIMEOUT_SECONDS = 0.2


def scan_chains(
    chain: Chain, state: ChainState, config: RunConfig
) -> tuple[ChainRecord, FinalChainState]:
    """Like `run_chains`, from a batch of states, as one scan that can be traced."""

    def sample_draw(state: ChainState, _: None) -> tuple[ChainState, ChainRecord]:
        chunk = Chunk(NEVER, jnp.array([config.thin], jnp.int32), 1)
        state, records = advance_chain(chain, state, chunk)
        return state, jax.tree.map(itemgetter(0), records)

    state, records = lax.scan(sample_draw, state, length=config.num_samples)
    return jax.tree.map(lambda x: x.swapaxes(0, 1), records), chain.finalize_batch(state)


def run_chains(
    chain: Chain, initial: InitialState, config: RunConfig, checkpoint: Checkpoint | None
) -> tuple[ChainRecord, FinalChainState]:
    """Warm up and sample.

    Returns:
        The records, with leading axes (chain, draw), and each chain's final state. After a
        `KeyboardInterrupt` there are fewer draws; if there are none, it is raised again.
    """
    with tqdm(desc="Compiling", disable=not config.progress) as bar:
        run = Run(chain, initial, config, checkpoint.saved_arrays if checkpoint else None)
        bar.set_description("Sampling", refresh=False)
        bar.n, bar.total = run.progress
        bar.initial = bar.last_print_n = bar.n
        bar.unpause()
        try:
            with closing(_run_chunks(run)) as chunks:
                for _ in chunks:
                    if config.progress:
                        completed, bar.total = run.progress
                        bar.update(completed - bar.n)
                    if checkpoint and broadcast_from_first_process(
                        checkpoint.is_due, config.devices
                    ):
                        checkpoint.save(run.to_arrays)
            if checkpoint:
                checkpoint.save(run.to_arrays)
        except KeyboardInterrupt:
            if spans_processes(config.devices):  # the others may not have stopped
                raise
            if checkpoint:
                checkpoint.save(run.to_arrays)
            if not run.num_draws:
                raise
    return run.collect_results()


def _run_chunks(run: Run) -> Generator[None]:
    """Yield after each chunk. Groups alternate, so that all have draws if the run is stopped."""
    is_serial = len(run.groups) == 1 or run.config.chain_method == "sequential"
    # More threads than cores, so that a slow chain does not leave a core idle at the end.
    pool = create_thread_pool(2 * (os.process_cpu_count() or 1))
    advance_groups = _advance_round_robin if is_serial else partial(_advance_on_threads, pool)
    try:
        while run.has_pending_sync:
            yield from advance_groups(run)
            run.sync_warmup()
        yield from advance_groups(run)
    finally:
        pool.shutdown(cancel_futures=True)


def _advance_round_robin(run: Run) -> Generator[None]:
    while ready := list(filter(run.can_advance, range(len(run.groups)))):
        for index in ready:
            run.advance(index)
            yield


def _advance_on_threads(pool: Executor, run: Run) -> Generator[None]:
    ready = filter(run.can_advance, range(len(run.groups)))
    running = {pool.submit(run.advance, index): index for index in ready}
    while running:
        for future in wait(running, _WAIT_TIMEOUT_SECONDS, FIRST_COMPLETED).done:
            future.result()
            if run.can_advance(index := running.pop(future)):
                running[pool.submit(run.advance, index)] = index
        yield
