"""The base class of samplers, and their common state."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmrf._internal.compilation import with_highest_precision
from jaxmrf._internal.pytrees import pytree
from jaxmrf.adaptation.schedules import NEVER, Schedule
from jaxmrf.kernels.metrics import as_inverse_mass_matrix
from jaxmrf.protocols import Metric, PyTree
from jaxmrf.samplers.density import Density


class SamplerState(NamedTuple):
    """The state of one chain of a sampler.

    Attributes:
        kernel: The `KernelState`.
        tuning: The adaptation state, whose type depends on the sampler.
        indicators: The boolean vector that selects the model's mask and constraints, or None.
        iteration: The number of completed iterations.
        warmup_end: The iteration at which adaptation stops.
        stage_end: The next iteration at which `Sampler.advance_stage` begins a stage, or `NEVER`.
        is_stale: Whether the cached values in `kernel` belong to the `args` of a single step.
    """

    kernel: PyTree
    tuning: PyTree
    indicators: Array | None
    iteration: Array
    warmup_end: Array
    stage_end: Array
    is_stale: Array

    @property
    def position(self) -> PyTree:
        """The current position."""
        return self.kernel.position

    @property
    def is_warmup(self) -> Array:
        """Whether the next iteration belongs to warmup."""
        return self.iteration < self.warmup_end


@pytree
class Sampler:
    """A kernel with its adaptation, as a pytree. It adapts during warmup, and is fixed afterward.

    A step is `advance_stage`, then `transition`. The former rarely acts and may call LAPACK, so
    the chain runner keeps it out of the inner loop, which XLA can then compile as a whole.

    Attributes:
        model: The `Model` to sample.
        schedule: The stages of warmup.
    """

    model: PyTree
    schedule: Schedule

    @property
    def chain_axes(self) -> PyTree:
        """The `vmap` axes of a batch of states, with None for the fields that all chains share."""
        return 0

    @property
    def can_end_early(self) -> bool:
        """Whether the state supports an early end of warmup, and therefore `extend_warmup`."""
        return False

    def extend_warmup(self, state: SamplerState, condition: ArrayLike) -> SamplerState:
        """Cancel an early end of warmup that falls on the current iteration.

        It computes with NumPy unless its arguments are traced.

        Args:
            state: A state, which may have a leading chain axis.
            condition: A flag. If it is false, the values of `state` are unchanged.

        Returns:
            The state, with the full warmup restored.
        """
        raise NotImplementedError

    def pooling(self, *axis_names: str) -> Sampler:
        """Adapt jointly across chains. Only ChEES does so; other samplers are unchanged.

        Args:
            *axis_names: The names of the `vmap` or mesh axes along which the chains lie.

        Returns:
            The sampler to call under those axes.
        """
        return self

    def init(
        self,
        position: PyTree,
        key: Array | None = None,
        indicators: Array | None = None,
        *,
        step_size: ArrayLike | None = None,
        inverse_mass_matrix: ArrayLike | Metric | None = None,
    ) -> SamplerState:
        """Create the state of one chain.

        Args:
            position: The initial position, a pytree of floats.
            key: A random key for the step size search. None uses a fixed key.
            indicators: A boolean vector that selects the model's mask and constraints, or None.
            step_size: The step size from which adaptation starts, or None for the default.
            inverse_mass_matrix: The metric from which adaptation starts: a scalar, an array of
                shape (d,) or (d, d), a `Metric`, or None for the default.

        Returns:
            The state before the first iteration.

        Raises:
            TypeError: If a leaf of `position` does not have a floating-point dtype.
            ValueError: If the update method does not support an argument, or the model's mask or
                constraints.
        """
        raise NotImplementedError

    @with_highest_precision
    def step(
        self, key: Array, state: SamplerState, args: tuple[PyTree, ...] | None = None
    ) -> tuple[SamplerState, PyTree]:
        """Run one iteration, and adapt the kernel if it belongs to warmup.

        Args:
            key: A random key.
            state: The current state.
            args: The arguments of the log density for this step only. The adaptation state is kept.

        Returns:
            The next state, and the kernel's diagnostics as a named tuple.

        Raises:
            TypeError: If `args` is not a tuple, or the sampler was built from a `Model`.
        """
        if args is None:
            sampler = self
            state = lax.while_loop(lambda state: state.is_stale, self._refresh_cache, state)
        elif isinstance(self.model, Density):
            sampler = dataclasses.replace(self, model=self.model.with_args(args))
            state = sampler._refresh_cache(state)._replace(is_stale=jnp.bool_(True))
        else:
            raise TypeError("args are for a log density function. A Model holds its own data.")
        return sampler.transition(key, sampler.advance_stage(state))

    def advance_stage(self, state: SamplerState) -> SamplerState:
        """Begin the next stage of warmup if one is due, and otherwise return `state` unchanged."""
        return state

    def transition(self, key: Array, state: SamplerState) -> tuple[SamplerState, PyTree]:
        """Run `step` without `advance_stage`, and return the next state and the diagnostics."""
        raise NotImplementedError

    def refresh_state(
        self, state: SamplerState, position: PyTree, indicators: Array | None
    ) -> SamplerState:
        """Recompute the kernel's cached values after an update outside the kernel.

        Args:
            state: The state before the update.
            position: The new position, which must satisfy the model's constraints.
            indicators: The new indicators, or None.

        Returns:
            The state at `position`. It keeps the adaptation state, and whatever
            `UpdateMethod.refresh_state` preserves of the kernel state.
        """
        kernel_state = self._refresh_kernel(state.kernel, position, indicators)
        return state._replace(kernel=kernel_state, indicators=indicators)

    def step_size(self, state: SamplerState) -> Array | None:
        """Return the adapter's current scale during warmup, and its final scale afterward."""
        return None

    def trajectory_length(self, state: SamplerState) -> Array | None:
        """Return the current maximum duration of a trajectory for ChEES, and otherwise None."""
        return None

    def metric(self, state: SamplerState) -> Metric | None:
        """Return the current metric, or None if the sampler has none."""
        return None

    def inverse_mass_matrix(self, state: SamplerState) -> PyTree:
        """Return the current metric as an array, unless that is larger. Kernels accept either."""
        return as_inverse_mass_matrix(self.metric(state))

    def init_kernel(self, position: PyTree, indicators: Array | None) -> PyTree:
        """Return a new kernel state at `position`, without a projection onto any constraints."""
        raise NotImplementedError

    def _refresh_kernel(
        self, kernel_state: PyTree, position: PyTree, indicators: Array | None
    ) -> PyTree:
        return self.init_kernel(position, indicators)

    def _refresh_cache(self, state: SamplerState) -> SamplerState:
        state = self.refresh_state(state, state.position, state.indicators)
        return state._replace(is_stale=jnp.bool_(False))

    def _build_initial_state(
        self, kernel_state: PyTree, tuning: PyTree, indicators: Array | None
    ) -> SamplerState:
        return SamplerState(
            kernel=kernel_state,
            tuning=tuning,
            indicators=indicators,
            warmup_end=jnp.asarray(self.schedule.num_warmup, jnp.int32),
            iteration=jnp.int32(0),
            stage_end=jnp.int32(NEVER),
            is_stale=jnp.bool_(False),
        )
