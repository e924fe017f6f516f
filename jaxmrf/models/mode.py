"""The mode of a model on the complete graph, where chains start and the metric is evaluated."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmrf._internal.compilation import jit_unoptimized, minimize_compile_time
from jaxmrf.kernels.states import apply_mask
from jaxmrf.protocols import Metric, PyTree

_MAX_ROUNDS = 50
_STEPS_PER_ROUND = 8
# In units of log density. A typical posterior draw lies much further below the mode than this.
_TOLERANCE = 0.1


class _Density(Protocol):
    def build_initial_position(self) -> Array:
        """Return the position at which the search starts."""

    def get_active_mask(self, indicators: None) -> Array: ...

    def logdensity(self, position: Array) -> Array: ...


class _SearchState(NamedTuple):
    position: Array
    metric: Any
    improvement: Array
    round_count: Array


@jit_unoptimized
def find_mode[DensityT: _Density, MetricT: Metric](
    density: DensityT, metric_fn: Callable[[DensityT, Array], MetricT]
) -> tuple[Array, MetricT]:
    """Maximize a log density on the complete graph.

    Each round whitens the density by its Hessian and takes a few steps of L-BFGS, which backtracks
    where Newton's method would overshoot: on rare categories, and on nearly duplicate items.

    Args:
        density: A pytree with the log density.
        metric_fn: A `jax.tree_util.Partial` that maps `density` and a position to a metric.

    Returns:
        The mode, shape (d,), and the metric there.
    """
    import optax  # It is slow to import.

    build_metric = jax.jit(metric_fn)  # One trace serves both the shapes and the loop body.
    active = density.get_active_mask(None)
    initial_position = density.build_initial_position()
    dtype = initial_position.dtype
    optimizer = optax.lbfgs(
        memory_size=_STEPS_PER_ROUND,
        scale_init_precond=False,
        linesearch=optax.scale_by_backtracking_linesearch(
            max_backtracking_steps=30, decrease_factor=0.5, increase_factor=2.0
        ),
    )

    def run_round(state: _SearchState) -> _SearchState:
        metric = build_metric(density, state.position)

        def unwhiten(whitened: Array) -> Array:
            return state.position + apply_mask(metric.scale(whitened), active)

        def compute_loss(whitened: Array) -> Array:
            return -density.logdensity(unwhiten(whitened))

        def take_step(
            carry: tuple[Array, PyTree], _: None
        ) -> tuple[tuple[Array, PyTree], tuple[Array, Array]]:
            whitened, optimizer_state = carry
            loss, gradient = jax.value_and_grad(compute_loss)(whitened)
            update, optimizer_state = optimizer.update(
                gradient,
                optimizer_state,
                whitened,
                value=loss,
                grad=gradient,
                value_fn=compute_loss,
            )
            return (whitened + update, optimizer_state), (whitened, loss)

        zeros = jnp.zeros_like(initial_position)
        _, (iterates, losses) = lax.scan(
            take_step, (zeros, optimizer.init(zeros)), length=_STEPS_PER_ROUND
        )
        best_index = jnp.nanargmin(losses)
        improvement = (losses[0] - losses[best_index]).astype(dtype)
        return _SearchState(
            position=unwhiten(iterates[best_index]),
            metric=metric,
            improvement=improvement,
            round_count=state.round_count + 1,
        )

    def should_continue(state: _SearchState) -> Array:
        return (state.improvement > _TOLERANCE) & (state.round_count < _MAX_ROUNDS)

    with minimize_compile_time(True):
        initial_state = _SearchState(
            position=initial_position,
            metric=jax.tree.map(jnp.zeros_like, build_metric.eval_shape(density, initial_position)),
            improvement=jnp.array(jnp.inf, dtype),
            round_count=jnp.int32(0),
        )
        final_state = lax.while_loop(should_continue, run_round, initial_state)
    return final_state.position, final_state.metric
