"""The warmup of any kernel that has a step size and a metric."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxmrf._internal.compilation import with_highest_precision
from jaxmrf._internal.pytrees import get_array_module, pytree, select, static
from jaxmrf._internal.validation import coalesce
from jaxmrf.adaptation.divergences import DivergenceTracker
from jaxmrf.adaptation.durations import NO_STEP_LIMIT, compute_step_limit
from jaxmrf.adaptation.metrics import EstimatorState, MetricEstimator
from jaxmrf.adaptation.schedules import NEVER
from jaxmrf.adaptation.step_size import StepSizeSearch
from jaxmrf.adaptation.trajectory_length import TrajectoryLengthState
from jaxmrf.kernels.metrics import as_metric
from jaxmrf.kernels.rattle import build_integrator
from jaxmrf.kernels.states import apply_mask, sample_normal_like
from jaxmrf.protocols import (
    Adapter,
    Constraints,
    GradientKernelState,
    Kernel,
    KernelInfo,
    KernelState,
    Metric,
    PyTree,
)
from jaxmrf.samplers.base import Sampler, SamplerState
from jaxmrf.samplers.update_methods import UpdateMethod

# Until the first windows have estimated the scales, long trajectories add no information.
_EARLY_ITERATION_COUNT = 24
_EARLY_MAX_STEPS = 31
_MIN_STEP_SIZE = 1e-30
# The adapted step size carries over to a new metric whose relative RMS change is below this.
_MAX_METRIC_CHANGE = 0.3


class AdaptationState(NamedTuple):
    """The `tuning` of an `AdaptiveSampler`.

    Attributes:
        step_size: The step size of the next transition.
        adapter: The state of the scale adapter.
        divergences: The step sizes that diverged, and those that were stable.
        noise: One whitened vector of shape (d,), with which each new metric is probed. Storing it
            avoids compiling a second random number generator.
        fixed_metric: A metric that is not adapted. If both it and `estimator` are None, the model's
            metric is used.
        estimator: The state of the metric estimator, or None.
        trajectory_length: The state of the ChEES adaptation, or None for other samplers.
        is_extended: Whether an early end of warmup was canceled. It is None without an `estimator`.
    """

    step_size: Array
    adapter: PyTree
    divergences: DivergenceTracker
    noise: Array
    fixed_metric: Metric | None
    estimator: EstimatorState | None
    trajectory_length: TrajectoryLengthState | None = None
    is_extended: Array | None = None


class StepSizeUpdate(NamedTuple):
    """The fields that step size adaptation changes in each warmup iteration."""

    step_size: Array
    adapter: PyTree
    divergences: DivergenceTracker
    warmup_end: Array

    def apply_to(self, tuning: AdaptationState) -> AdaptationState:
        """Return `tuning` with the first three fields replaced."""
        return tuning._replace(
            step_size=self.step_size, adapter=self.adapter, divergences=self.divergences
        )


class FlatDraw(NamedTuple):
    """A position of shape (d,), with its gradient if the metric estimator can use it."""

    position: Array
    gradient: Array | None


@pytree
class AdaptiveSampler(Sampler):
    """Adapts the step size of a kernel and, given an `estimator`, its metric.

    Attributes:
        adapter: The adapter of the step size.
        target_accept: The target of the mean acceptance probability.
        estimator: The estimator of the metric, or None for a fixed metric.
        shrink_on_divergence: Whether a divergence at a small step size forces the full warmup and
            then reduces the step size; see `adaptation.divergences`. It also enables the limit on
            trees for a nearly normal density; see `adaptation.durations`.
        method: The kernel, its capabilities and its initial step size.
        max_tree_depth: A trajectory has fewer than `2**max_tree_depth` steps.
    """

    adapter: Adapter
    target_accept: ArrayLike
    estimator: MetricEstimator | None
    shrink_on_divergence: ArrayLike
    method: UpdateMethod = static()
    max_tree_depth: int = static()

    @with_highest_precision
    def init(
        self,
        position: PyTree,
        key: Array | None = None,
        indicators: Array | None = None,
        *,
        step_size: ArrayLike | None = None,
        inverse_mass_matrix: ArrayLike | Metric | None = None,
    ) -> SamplerState:
        constraints = self.model.get_constraints(indicators)
        kernel_state = self._build_unit_kernel(indicators, constraints).init(position)
        draw = self._flatten_draw(kernel_state, indicators)
        size, dtype = draw.position.size, draw.position.dtype

        metric = estimator_state = None
        needs_default_metric = self.estimator is None and self.model.metric is None
        if inverse_mass_matrix is not None or needs_default_metric:
            metric = as_metric(coalesce(inverse_mass_matrix, 1.0), size, dtype)
        if self.estimator is not None:
            estimator_state = self.estimator.init(draw.position, draw.gradient, metric)

        initial_scale = self.method.initial_scale
        requested_step_size = coalesce(step_size, self.adapter.initial_scale)
        default_step_size = 1.0 if initial_scale is None else initial_scale(size)
        step_size = jnp.asarray(coalesce(requested_step_size, default_step_size), dtype)
        if step_size.ndim:
            raise ValueError(f"step_size must be one number; got shape {step_size.shape}.")
        adapter_state = self.adapter.init(step_size, self.target_accept)

        noise = jnp.zeros_like(draw.position)
        if self.estimator is not None or initial_scale is None:
            noise = sample_normal_like(jax.random.key(0) if key is None else key, draw.position)
        tuning = AdaptationState(
            step_size=step_size,
            adapter=adapter_state,
            divergences=DivergenceTracker.init(dtype),
            noise=noise,
            fixed_metric=metric if self.estimator is None else None,
            estimator=estimator_state,
            is_extended=None if self.estimator is None else jnp.bool_(False),
        )
        state = self._build_initial_state(kernel_state, tuning, indicators)
        if requested_step_size is None and initial_scale is None:
            # The first `advance_stage` searches for a step size.
            return state._replace(stage_end=state.iteration)
        return state._replace(stage_end=self.schedule.find_next_restart(state.iteration))

    @property
    def can_end_early(self) -> bool:
        return self.estimator is not None

    def extend_warmup(self, state: SamplerState, condition: ArrayLike) -> SamplerState:
        xp = get_array_module((state.iteration, condition))
        full_length = self.schedule.num_warmup
        iteration, end = xp.asarray(state.iteration), xp.asarray(state.warmup_end)
        should_extend = condition & (iteration == end) & (end < full_length)
        next_restart = self.schedule.find_next_restart(iteration.max())
        is_extended = xp.asarray(state.tuning.is_extended) | should_extend
        return state._replace(
            tuning=state.tuning._replace(is_extended=is_extended),
            warmup_end=xp.where(should_extend, full_length, end).astype(end.dtype),
            stage_end=xp.where(should_extend, next_restart, state.stage_end),
        )

    def advance_stage(self, state: SamplerState) -> SamplerState:
        # This is a loop because a `cond` under `vmap` would run its body at every step.
        return lax.while_loop(
            lambda state: state.iteration >= state.stage_end, self._begin_stage, state
        )

    def transition(self, key: Array, state: SamplerState) -> tuple[SamplerState, PyTree]:
        tuning = state.tuning
        constraints = self.model.get_constraints(state.indicators)
        limits: dict[str, ArrayLike] = {}
        if self.method.builds_tree:
            limits["max_tree_depth"] = self.max_tree_depth
        if self.method.is_hamiltonian:
            limits["max_steps"] = self._compute_max_steps(state)
        kernel = self._build_kernel(state, constraints, **limits)
        kernel_state, info = kernel.step(key, state.kernel)

        # Only the small fields pass through the `cond`, which under `vmap` copies its result.
        unchanged = StepSizeUpdate(
            tuning.step_size, tuning.adapter, tuning.divergences, state.warmup_end
        )
        update = lax.cond(
            state.is_warmup, lambda: self._adapt_step_size(state, info), lambda: unchanged
        )
        tuning = update.apply_to(tuning)
        if self.estimator is not None:
            draw = self._flatten_draw(kernel_state, state.indicators)
            tuning = tuning._replace(
                estimator=self._update_estimator(state, tuning.estimator, draw)
            )
        next_state = state._replace(
            kernel=kernel_state,
            tuning=tuning,
            warmup_end=update.warmup_end,
            iteration=state.iteration + 1,
        )
        return next_state, info

    def step_size(self, state: SamplerState) -> Array:
        return state.tuning.step_size

    def metric(self, state: SamplerState) -> Metric:
        if state.tuning.estimator is not None:
            return state.tuning.estimator.metric
        return coalesce(state.tuning.fixed_metric, self.model.metric)

    def init_kernel(self, position: PyTree, indicators: Array | None) -> PyTree:
        return self._build_unit_kernel(indicators).init(position)

    def _refresh_kernel(
        self, kernel_state: PyTree, position: PyTree, indicators: Array | None
    ) -> PyTree:
        kernel = self._build_unit_kernel(indicators)
        return self.method.refresh_state(kernel, kernel_state, position)

    def _build_kernel(
        self, state: SamplerState, constraints: Constraints | None, **options: ArrayLike
    ) -> Kernel:
        """Build the kernel with the current step size, metric and mask."""
        return self.method.build_kernel(
            self.model.logdensity,
            state.tuning.step_size,
            self.metric(state),
            active=self.model.get_active_mask(state.indicators),
            constraints=constraints,
            **options,
        )

    def _build_unit_kernel(
        self, indicators: Array | None, constraints: Constraints | None = None
    ) -> Kernel:
        """Build a kernel for `init`, which depends on neither the step size nor the metric."""
        active = self.model.get_active_mask(indicators)
        return self.method.build_kernel(
            self.model.logdensity, 1.0, 1.0, active=active, constraints=constraints
        )

    def _flatten_draw(self, kernel_state: KernelState, indicators: Array | None) -> FlatDraw:
        """Omit the gradient on a manifold, where it does not describe the constrained density."""
        position = ravel_pytree(kernel_state.position)[0]
        if (
            not isinstance(kernel_state, GradientKernelState)
            or self.model.get_constraints(None) is not None
        ):
            return FlatDraw(position, gradient=None)
        gradient = ravel_pytree(kernel_state.logdensity_grad)[0]
        return FlatDraw(position, apply_mask(gradient, self.model.get_active_mask(indicators)))

    def _compute_max_steps(self, state: SamplerState) -> ArrayLike:
        max_steps, iteration = 2**self.max_tree_depth - 1, state.iteration
        if self.estimator is None:
            return max_steps
        is_early = self.schedule.is_in_window(iteration) & (iteration < _EARLY_ITERATION_COUNT)
        limit = jnp.where(is_early, _EARLY_MAX_STEPS, NO_STEP_LIMIT)
        if self.method.builds_tree and state.indicators is None:
            max_sd = state.tuning.estimator.max_whitened_sd
            duration_limit = compute_step_limit(max_sd, state.tuning.step_size, iteration)
            # With the `args` of a single step, the density is not the one that warmup measured.
            is_limited = ~state.is_warmup & ~state.is_stale & self.shrink_on_divergence
            limit = jnp.where(is_limited, duration_limit, limit)
        return jnp.minimum(max_steps, limit)

    def _update_estimator(
        self, state: SamplerState, estimator_state: EstimatorState, draw: FlatDraw
    ) -> EstimatorState:
        """Add `draw` to the estimator if a window is open."""
        assert self.estimator is not None
        in_window = self.schedule.is_in_window(state.iteration) & (state.stage_end != NEVER)
        return self.estimator.update(
            estimator_state, draw.position, draw.gradient, state.iteration, in_window
        )

    def _adapt_step_size(self, state: SamplerState, info: KernelInfo) -> StepSizeUpdate:
        tuning = state.tuning
        adapter_state = self.adapter.update(tuning.adapter, info.acceptance_rate)
        is_divergent = jnp.logical_and(self.shrink_on_divergence, info.is_divergent)
        divergences = tuning.divergences.update(
            tuning.step_size, info.acceptance_rate, is_divergent
        )
        warmup_end = jnp.where(
            divergences.has_small_step_divergence, self.schedule.num_warmup, state.warmup_end
        )
        final_step_size = divergences.shrink_step_size(self.adapter.finalize(adapter_state))
        stays_in_warmup = state.iteration + 1 < warmup_end
        step_size = jnp.where(stays_in_warmup, self.adapter.scale(adapter_state), final_step_size)
        return StepSizeUpdate(
            step_size=jnp.clip(step_size, _MIN_STEP_SIZE, 1 / _MIN_STEP_SIZE),
            adapter=adapter_state,
            divergences=divergences,
            warmup_end=warmup_end.astype(jnp.int32),
        )

    def _begin_stage(self, state: SamplerState) -> SamplerState:
        """Close the window that ends here, if any, and restart the step size adaptation."""
        previous = state.tuning
        is_window_end = self.schedule.is_window_end(state.iteration)
        state = state._replace(stage_end=self.schedule.find_next_restart(state.iteration))
        if self.estimator is not None:
            state = self._close_window(state, is_window_end)
        step_size = self._select_stage_step_size(state, previous)
        tuning = state.tuning._replace(
            step_size=step_size,
            adapter=self.adapter.init(step_size, self.target_accept),
            divergences=previous.divergences.begin_stage(),
        )
        return state._replace(tuning=tuning)

    def _close_window(self, state: SamplerState, is_window_end: Array) -> SamplerState:
        """If `is_window_end`, update the metric, and schedule an early end if it has converged."""
        assert self.estimator is not None
        tuning = state.tuning
        closed, has_converged = self.estimator.close_window(tuning.estimator)
        # The buffer is large, and closing a window does not change it, so it bypasses the select.
        estimator_state = select(
            is_window_end, closed._replace(buffer=None), tuning.estimator._replace(buffer=None)
        )._replace(buffer=closed.buffer)
        end = self.schedule.compute_early_end(state.iteration)
        needs_full_length = tuning.divergences.has_small_step_divergence | tuning.is_extended
        ends_early = is_window_end & has_converged & ~needs_full_length & (end < state.warmup_end)
        return state._replace(
            tuning=tuning._replace(estimator=estimator_state),
            warmup_end=jnp.where(ends_early, end, state.warmup_end),
            stage_end=jnp.where(ends_early, NEVER, state.stage_end),
        )

    def _select_stage_step_size(self, state: SamplerState, previous: AdaptationState) -> Array:
        """Return the first step size of a stage, given the adaptation state of the previous one."""
        if self.method.initial_scale is None:
            integrator = build_integrator(
                self.model.logdensity,
                state.position,
                self.metric(state),
                self.model.get_active_mask(state.indicators),
                self.model.get_constraints(state.indicators),
            )
            return StepSizeSearch(self.target_accept).run(
                previous.noise, integrator, state.kernel, jnp.ones_like(previous.step_size)
            )
        step_size = self.adapter.finalize(previous.adapter)
        if previous.estimator is None:
            return step_size
        # A slow adapter needs its progress, which stays valid unless the metric has changed much.
        old_probe = previous.estimator.metric.scale(previous.noise)
        new_probe = self.metric(state).scale(previous.noise)
        mean_squared_change = jnp.mean(((new_probe - old_probe) / state.tuning.estimator.sd) ** 2)
        is_similar = mean_squared_change < _MAX_METRIC_CHANGE**2
        return jnp.where(is_similar, step_size, self.method.initial_scale(len(new_probe)))
