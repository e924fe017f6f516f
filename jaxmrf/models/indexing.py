"""Array indexing without the bounds checks and negative-index handling of `values[indices]`."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def take_unchecked(values: Array, indices: Array | np.ndarray) -> Array:
    """Return `values[indices]` without the cost of checking the indices.

    Args:
        values: An array of shape (N, ...).
        indices: Integers in [0, N), of any shape.

    Returns:
        An array of shape `indices.shape + values.shape[1:]`. It is zero if `values` is empty, as
        the edge vector of a single node is.
    """
    if not values.size:
        return jnp.zeros(indices.shape + values.shape[1:], values.dtype)
    return values.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def index_leading_axis(values: Array, index: Array) -> Array:
    """Return `values[index]` as a dynamic slice.

    Args:
        values: An array of shape (N, ...).
        index: A non-negative scalar. An index past the end is clamped to N - 1.

    Returns:
        An array of shape `values.shape[1:]`.
    """
    return lax.dynamic_index_in_dim(values, index, keepdims=False, allow_negative_indices=False)
