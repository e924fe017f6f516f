"""A Markov chain as pure functions: its initial state, one iteration, and its record."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxmrf._internal.compilation import with_highest_precision
from jaxmrf._internal.pytrees import cast_floats, pytree, static
from jaxmrf._internal.random import to_threefry_key, wrap_threefry_key
from jaxmrf.blocks import BlockSequence, SharedState
from jaxmrf.blocks.composition import merge_records
from jaxmrf.protocols import GradientKernelState, PyTree
from jaxmrf.runner.agreement import init_moments, update_moments
from jaxmrf.runner.initial_state import InitialState
from jaxmrf.runner.jitter import jitter_by_metric, jitter_uniformly
from jaxmrf.runner.states import ChainRecord, ChainState, FinalChainState
from jaxmrf.samplers.base import Sampler, SamplerState

CHAIN_AXIS = "jaxmrf_chains"
_ARVIZ_NAMES = {"logdensity": "lp", "is_divergent": "diverging", "num_integration_steps": "n_steps"}
# A chain has four keys. It keeps the first two, and needs these only to start.
_JITTER_KEY_INDEX, _INIT_KEY_INDEX = 2, 3


@pytree
class Chain:
    """A sweep over Gibbs blocks, followed by one transition of a sampler.

    Attributes:
        sampler: Updates the position, given the blocks' states.
        dtype: That of the recorded draws.
        blocks: Updated in order at the start of each iteration.
        log_prior_odds: Shape (E,), those of the indicators; or None for a chain without any.
        records_indicators: False if the draws already show them, as exact zeros do.
        initial_radius: Chains start uniformly within this distance of their initial position. If it
            is None, the offset is drawn from the model's metric.
    """

    sampler: Sampler
    dtype: np.dtype = static()
    blocks: BlockSequence = BlockSequence(())
    log_prior_odds: Any = None
    records_indicators: bool = static(default=False)
    initial_radius: ArrayLike | None = None

    @property
    def state_axes(self) -> Any:
        """The `vmap` axes of a batch of states."""
        axes: tuple[Any, ...] = 0, self.sampler.chain_axes, 0, 0
        return ChainState(*axes)

    def init(self, seed: ArrayLike, index: Array, initial: InitialState) -> ChainState:
        """Start chain `index` with all indicators true. `initial` has no chain axis here."""

        def derive_key_data(index: Array) -> Array:
            key = jax.random.fold_in(to_threefry_key(seed), index)
            key = jax.random.fold_in(key, initial.restart_count)
            return jax.random.bits(key, (4, 2), jnp.uint32)

        key_data = derive_key_data(index)
        position = self._jitter_position(derive_key_data, index, initial)
        tuning: dict[str, Any] = {
            "step_size": initial.step_size,
            "inverse_mass_matrix": initial.metric,
        }
        if initial.trajectory_length is not None:
            tuning["trajectory_length"] = initial.trajectory_length
        indicators = None
        if self.log_prior_odds is not None:
            indicators = jnp.ones(len(self.log_prior_odds), bool)
        init_key = wrap_threefry_key(key_data[_INIT_KEY_INDEX])
        sampler_state = self.sampler.init(position, init_key, indicators, **tuning)

        moments = None
        if self.sampler.can_end_early:
            is_unconstrained = self.sampler.model.get_constraints(None) is None
            has_random_start = self.initial_radius is not None and is_unconstrained
            has_gradient = isinstance(sampler_state.kernel, GradientKernelState)
            moments = init_moments(position, initial.jitter & has_random_start & has_gradient)
        block_states = self.blocks.init(self.sampler.model)
        return ChainState(key_data[:2], sampler_state, block_states, moments)

    @with_highest_precision
    def init_batch(self, seed: ArrayLike, indices: Array, initial: InitialState) -> ChainState:
        """Vectorise `init` over the chain axis of `indices` and `initial`."""
        chain = replace(self, sampler=self.sampler.pooling(CHAIN_AXIS))
        init = jax.vmap(chain.init, (None, 0, 0), self.state_axes, axis_name=CHAIN_AXIS)
        return init(seed, indices, initial)

    def step(self, state: ChainState) -> tuple[ChainState, dict[str, Array]]:
        """Return the state after one iteration, and its scalar statistics under ArviZ's names."""
        # One call derives both keys, since each call is slow to compile.
        sampler_key, block_key = jax.vmap(jax.random.fold_in, (0, None))(
            wrap_threefry_key(state.key_data), state.sampler.iteration
        )
        sampler, sampler_state, block_states = self.sampler, state.sampler, state.blocks
        if self.blocks.blocks:
            model, block_states, shared = self.blocks.sweep(
                block_key, sampler.model, block_states, self._build_shared_state(sampler_state)
            )
            sampler = replace(sampler, model=model)
            sampler_state = sampler.refresh_state(sampler_state, shared.position, shared.indicators)
        sampler_state, info = sampler.transition(sampler_key, sampler_state)
        stats = {
            _ARVIZ_NAMES.get(name, name): value
            for name, value in info._asdict().items()
            if isinstance(value, Array) and not value.ndim
        }
        moments = state.warmup_moments
        if moments is not None:
            moments = update_moments(moments, sampler_state, stats.get("lp", 0.0))
        return ChainState(state.key_data, sampler_state, block_states, moments), stats

    def advance_stage(self, state: ChainState) -> SamplerState:
        """Begin the sampler's next stage of warmup, if one is due, given the blocks' states."""
        model = self.blocks.condition(self.sampler.model, state.blocks)
        return replace(self.sampler, model=model).advance_stage(state.sampler)

    def record(self, state: ChainState) -> ChainRecord:
        """Return the record of `state`, with empty `sample_stats`."""
        indicators = state.sampler.indicators
        draws = self.sampler.model.record(state.sampler.position, indicators)
        if block_draws := self.blocks.record(state.blocks):
            draws = merge_records(draws, block_draws)
        return ChainRecord(
            draws=cast_floats(draws, self.dtype),
            indicators=indicators if self.records_indicators else None,
            sample_stats={},
        )

    def finalize(self, state: ChainState) -> FinalChainState:
        sampler, sampler_state = self.sampler, state.sampler
        return FinalChainState(
            position=sampler_state.position,
            step_size=sampler.step_size(sampler_state),
            metric=sampler.metric(sampler_state) if sampler.model.metric is None else None,
            trajectory_length=sampler.trajectory_length(sampler_state),
            num_warmup=sampler_state.warmup_end,
            blocks=state.blocks,
        )

    def finalize_batch(self, state: ChainState) -> FinalChainState:
        return jax.vmap(self.finalize, (self.state_axes,))(state)

    def _build_shared_state(self, state: SamplerState) -> SharedState:
        return SharedState(
            position=state.position,
            indicators=state.indicators,
            log_prior_odds=self.log_prior_odds,
            iteration=state.iteration,
            selection_start=jnp.asarray(self.sampler.schedule.selection_start),
            warmup_end=state.warmup_end,
        )

    def _jitter_position(
        self, derive_key_data: Callable[[Array], Array], index: Array, initial: InitialState
    ) -> PyTree:
        model = self.sampler.model
        if model.get_constraints(None) is not None:
            return initial.position  # projecting noise could reach another connected component
        if initial.num_superchains is not None:
            index %= initial.num_superchains
        if self.initial_radius is None:
            key = wrap_threefry_key(derive_key_data(index)[_JITTER_KEY_INDEX])
            return jitter_by_metric(key, model, initial.position, initial.jitter)

        def evaluate_logdensity(position: PyTree) -> Array:
            kernel = self.sampler.init_kernel(position, None)
            is_finite = jnp.isfinite(ravel_pytree(kernel)[0]).all()
            has_value = hasattr(kernel, "logdensity")  # a user's kernel need not keep it
            value = kernel.logdensity if has_value else model.logdensity(position)
            return jnp.where(is_finite, value, jnp.nan)

        # Chains 2k and 2k + 1 get opposite offsets, so the starts never lie on one side.
        key = wrap_threefry_key(derive_key_data(index - index % 2)[_JITTER_KEY_INDEX])
        radius = jnp.asarray(self.initial_radius)
        radius = jnp.where(index % 2 == 0, radius, -radius)
        return jitter_uniformly(key, evaluate_logdensity, initial.position, radius * initial.jitter)
