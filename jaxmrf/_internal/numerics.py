"""Support for code that runs once: in NumPy, which compiles nothing, unless it is traced."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxmrf._internal.compilation import is_tracing


def get_context_array_module() -> Any:
    """Return `jax.numpy` inside a transformation, and otherwise NumPy."""
    return jnp if is_tracing() else np


def convert_leaves[T](tree: T, dtype: DTypeLike | None = None) -> T:
    """Convert every leaf to an array of `get_context_array_module`."""
    return jax.tree.map(lambda leaf: get_context_array_module().asarray(leaf, dtype), tree)


def iterate_until_converged[T](
    step_fn: Callable[[Any, T], tuple[T, Any, Any]], carry: T, max_iterations: int
) -> tuple[T, Any, Any]:
    """Iterate `step_fn` until convergence or `max_iterations`.

    Args:
        step_fn: Maps `(index, carry)` to `(carry, aux, converged)`.

    Returns:
        The final `(carry, aux, converged)`.
    """
    if not is_tracing():
        for index in range(max_iterations):
            carry, aux, converged = step_fn(index, carry)
            if converged:
                break
        return carry, aux, converged
    step_fn, zero = jax.jit(step_fn), jnp.int32(0)  # traced once, for both its shapes and its body
    aux = jax.tree.map(jnp.zeros_like, jax.eval_shape(step_fn, zero, carry)[1])
    return lax.while_loop(
        lambda loop: (loop[0] < max_iterations) & ~loop[1][2],
        lambda loop: (loop[0] + 1, step_fn(loop[0], loop[1][0])),
        (zero, (carry, aux, jnp.bool_(False))),
    )[1]
