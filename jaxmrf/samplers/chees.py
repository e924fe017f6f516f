"""ChEES-HMC, in which all chains take the same number of steps and adapt jointly.

Under `vmap`, NUTS makes every chain wait for the deepest tree, whereas here all chains do equal
work. See Hoffman, Radul and Sountsov (2021), and `adaptation.trajectory_length`.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmrf._internal.compilation import with_highest_precision
from jaxmrf._internal.pytrees import pytree, static
from jaxmrf.adaptation.metrics import EstimatorState
from jaxmrf.adaptation.trajectory_length import TrajectoryBatch, TrajectoryLengthState
from jaxmrf.kernels.hamiltonian import HamiltonianInfo
from jaxmrf.protocols import KernelState, Metric, PyTree
from jaxmrf.samplers.adaptive import AdaptationState, AdaptiveSampler, FlatDraw
from jaxmrf.samplers.base import SamplerState

# In each iteration, the metric estimator takes the draws of this many chains, in round-robin order.
_MAX_CHAINS_FOR_METRIC = 32
_HARMONIC_MEAN_OFFSET = 0.25
_MIN_FINITE_FRACTION = 0.3
_MIN_TRAJECTORY_LENGTH = 0.5
# The upper bound on the length treats the step size as at least this, so that a brief collapse of
# the step size does not reduce the length.
_MIN_STEP_SIZE_FOR_BOUND = 0.01


@pytree
class CheesSampler(AdaptiveSampler):
    """Adapts the step size, the metric and the trajectory length across chains.

    The adaptation state is identical in every chain, so `chain_axes` keeps a single copy of it.

    Attributes:
        axis_names: The axes along which the chains lie: that of a `vmap`, and any of a device mesh.
    """

    axis_names: tuple[str, ...] = static(default=())

    @property
    def chain_axes(self) -> PyTree:
        batched: PyTree = 0
        shared: PyTree = None
        return SamplerState(
            kernel=batched,
            tuning=shared,
            indicators=batched,
            iteration=shared,
            warmup_end=shared,
            stage_end=shared,
            is_stale=shared,
        )

    def pooling(self, *axis_names: str) -> CheesSampler:
        return dataclasses.replace(self, axis_names=axis_names)

    @with_highest_precision
    def init(
        self,
        position: PyTree,
        key: Array | None = None,
        indicators: Array | None = None,
        *,
        step_size: ArrayLike | None = None,
        inverse_mass_matrix: ArrayLike | Metric | None = None,
        trajectory_length: ArrayLike | None = None,
    ) -> SamplerState:
        """Extend `Sampler.init` with the scalar `trajectory_length` from which adaptation starts.

        All chains take the adaptation state of the first.
        """
        state = super().init(
            position, key, indicators, step_size=step_size, inverse_mass_matrix=inverse_mass_matrix
        )
        length_state = TrajectoryLengthState.init(state.tuning.noise, trajectory_length)
        gathered = self._gather_chains(state.tuning._replace(trajectory_length=length_state))
        return state._replace(tuning=jax.tree.map(lambda leaf: leaf[0], gathered))

    def transition(self, key: Array, state: SamplerState) -> tuple[SamplerState, HamiltonianInfo]:
        # The paper jitters the duration down to 0, but a short trajectory costs a whole iteration
        # and moves little.
        jitter = (1 + _compute_halton_point(state.iteration + 1)) / 2
        duration = jitter * self.trajectory_length(state)
        step_count = jnp.ceil(duration / state.tuning.step_size)
        step_count = jnp.clip(step_count, 1, self._compute_max_steps(state)).astype(jnp.int32)
        constraints = self.model.get_constraints(state.indicators)
        kernel = self._build_kernel(state, constraints, num_integration_steps=step_count)
        kernel_state, info = kernel.step(key, state.kernel)
        tuning, warmup_end = lax.cond(
            state.is_warmup,
            lambda: self._adapt_across_chains(state, kernel_state, info),
            lambda: (state.tuning, state.warmup_end),
        )
        next_state = state._replace(
            kernel=kernel_state, tuning=tuning, warmup_end=warmup_end, iteration=state.iteration + 1
        )
        return next_state, info._replace(proposal=None)

    def trajectory_length(self, state: SamplerState) -> Array:
        return state.tuning.trajectory_length.get_length(state.is_warmup)

    def _adapt_across_chains(
        self, state: SamplerState, kernel_state: KernelState, info: HamiltonianInfo
    ) -> tuple[AdaptationState, Array]:
        """Return the next adaptation state and `warmup_end`."""
        assert info.proposal is not None
        start = self._flatten_draw(state.kernel, None).position
        active = self.model.get_active_mask(state.indicators)
        trajectory = TrajectoryBatch(
            start=start,
            end=info.proposal.position,
            velocity=info.proposal.velocity,
            active=jnp.ones(start.shape, bool) if active is None else active,
            acceptance_rate=info.acceptance_rate,
        )
        batch = self._gather_chains(trajectory)
        is_finite = self._gather_chains(info.proposal.is_finite)
        pooled_info = info._replace(
            acceptance_rate=_pool_acceptance_rates(batch.acceptance_rate, is_finite),
            is_divergent=self._gather_chains(info.is_divergent).any(),
        )
        update = self._adapt_step_size(state, pooled_info)
        max_length = 2**self.max_tree_depth * jnp.maximum(
            update.step_size, _MIN_STEP_SIZE_FOR_BOUND
        )
        length_state = state.tuning.trajectory_length.update(
            batch, min_length=_MIN_TRAJECTORY_LENGTH, max_length=max_length
        )
        tuning = update.apply_to(state.tuning)._replace(trajectory_length=length_state)
        if self.estimator is None:
            return tuning, update.warmup_end

        def add_draw(estimator: EstimatorState, draw: FlatDraw) -> tuple[EstimatorState, None]:
            return self._update_estimator(state, estimator, draw), None

        chain_count = len(batch.start)
        draw_count = min(chain_count, _MAX_CHAINS_FOR_METRIC)
        chain_indices = (state.iteration * draw_count + jnp.arange(draw_count)) % chain_count
        draws = self._gather_chains(self._flatten_draw(kernel_state, state.indicators))
        draws = jax.tree.map(lambda leaf: leaf[chain_indices], draws)
        estimator_state, _ = lax.scan(add_draw, state.tuning.estimator, draws)
        return tuning._replace(estimator=estimator_state), update.warmup_end

    def _gather_chains[Tree](self, tree: Tree) -> Tree:
        """Stack the values of all chains along a new leading axis."""
        tree = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], tree)
        for axis_name in self.axis_names:
            tree = lax.all_gather(tree, axis_name, tiled=True)
        return tree


def _pool_acceptance_rates(acceptance_rates: Array, is_finite: Array) -> Array:
    """Return an offset harmonic mean over the chains.

    A harmonic mean is sensitive to the worst chains, and the offset keeps a single chain from
    making it 0. No step size prevents a trajectory from leaving the support, so non-finite
    trajectories lower the result only if they are the large majority.
    """
    mean_inverse = jnp.mean(1 / (acceptance_rates + _HARMONIC_MEAN_OFFSET), where=is_finite)
    finite_fraction = is_finite.mean(dtype=acceptance_rates.dtype)
    weight = jnp.minimum(finite_fraction / _MIN_FINITE_FRACTION, 1)
    return jnp.where(is_finite.any(), weight * (1 / mean_inverse - _HARMONIC_MEAN_OFFSET), 0)


def _compute_halton_point(index: Array) -> Array:
    """Return a term of the base-2 Halton sequence, which is more even than random numbers."""
    bit_positions = jnp.arange(24, dtype=jnp.int32)
    bits = index >> bit_positions & 1
    return jnp.sum(bits * jnp.exp2(-1 - bit_positions.astype(jnp.float32)))
