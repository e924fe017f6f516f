"""Kernel states, and the flat, masked and whitened coordinates in which kernels operate."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxmrf._internal.compilation import with_highest_precision
from jaxmrf.kernels.metrics import as_metric
from jaxmrf.protocols import LogDensity, Metric, PyTree


class DensityState(NamedTuple):
    """A position with its cached log density."""

    position: PyTree
    logdensity: Array


class GradientState(NamedTuple):
    """A position with its cached log density and gradient."""

    position: PyTree
    logdensity: Array
    logdensity_grad: PyTree


class FlatSpace:
    """A log density and a metric L Lᵀ on the active coordinates of a flattened position.

    Args:
        logdensity_fn: Maps a position to its scalar log density.
        position: A pytree with the structure, shapes and dtypes of a position.
        inverse_mass_matrix: A scalar, a diagonal of shape (d,), a matrix of shape (d, d), or a
            `Metric`.
        active: A boolean mask of shape (d,), or None if every coordinate is active.

    Attributes:
        unravel: Maps a vector of shape (d,) to a pytree with the structure of `position`.
    """

    def __init__(
        self,
        logdensity_fn: LogDensity,
        position: PyTree,
        inverse_mass_matrix: ArrayLike | Metric,
        active: Array | None,
    ) -> None:
        flat_position, self.unravel = ravel_pytree(position)
        self._logdensity_fn = logdensity_fn
        self._active = None if active is None else jnp.asarray(active, bool)
        metric = as_metric(inverse_mass_matrix, flat_position.size, flat_position.dtype)
        self._metric = metric if self._active is None else metric.restrict(self._active)

    def logdensity(self, position: Array) -> Array:
        """Return the log density at a flat position of shape (d,)."""
        return self._logdensity_fn(self.unravel(position))

    def evaluate_state(self, position: Array) -> GradientState:
        """Return a flat position of shape (d,) with its log density and gradient."""
        return init_gradient_state(self.logdensity, position)

    def apply_mask(self, vector: Array) -> Array:
        """Return a vector of shape (d,) with its inactive coordinates set to 0."""
        return apply_mask(vector, self._active)

    def unwhiten_vector(self, whitened: Array) -> Array:
        """Return L z, the masked change of the position for a whitened vector z of shape (d,)."""
        return self.apply_mask(self._apply_factor(whitened))

    def whiten_gradient(self, gradient: Array) -> Array:
        """Return Lᵀ g, the masked gradient in whitened coordinates, for g of shape (d,)."""
        apply_transpose = jax.linear_transpose(self._apply_factor, gradient)
        (whitened,) = apply_transpose(self.apply_mask(gradient))
        return self.apply_mask(whitened)

    def flatten_state[State: DensityState | GradientState](self, state: State) -> State:
        """Return `state` with its position and gradient flattened to shape (d,)."""
        return _map_vectors(lambda tree: ravel_pytree(tree)[0], state)

    def unflatten_state[State: DensityState | GradientState](self, state: State) -> State:
        """Invert `flatten_state`."""
        return _map_vectors(self.unravel, state)

    @with_highest_precision
    def _apply_factor(self, whitened: Array) -> Array:
        return self._metric.scale(whitened).astype(whitened.dtype)


def _map_vectors(function: Callable[[PyTree], PyTree], state: PyTree) -> PyTree:
    """Apply `function` to the position of a state and, if it has one, to its gradient."""
    position, logdensity, *gradient = state
    return type(state)(function(position), logdensity, *map(function, gradient))


def init_gradient_state(logdensity_fn: LogDensity, position: PyTree) -> GradientState:
    """Return `position` with the value and the gradient of `logdensity_fn` at it."""
    logdensity, gradient = jax.value_and_grad(logdensity_fn)(position)
    return GradientState(position, logdensity, gradient)


def sample_normal_like(key: Array, position: PyTree) -> Array:
    """Sample standard normal noise with the shape (d,) and the dtype of the flat `position`."""
    flat_position = ravel_pytree(position)[0]
    return jax.random.normal(key, flat_position.shape, flat_position.dtype)


def compute_normal_quantile(uniform: Array) -> Array:
    """Return the standard normal quantile in far fewer operations than `special.ndtri`."""
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform - 1)


def apply_mask(vector: Array, active: Array | None) -> Array:
    """Return `vector` with exact zeros at its inactive coordinates."""
    return vector if active is None else jnp.where(jnp.asarray(active, bool), vector, 0)


def check_float_leaves(name: str, position: PyTree) -> None:
    """Reject integer and boolean leaves, which would otherwise be sampled as real numbers.

    Args:
        name: The name of the argument, for the error message.
        position: The pytree to check.

    Raises:
        TypeError: If a leaf does not have a floating-point dtype.
    """
    for path, leaf in jax.tree.leaves_with_path(position):
        dtype = leaf.dtype if hasattr(leaf, "dtype") else np.asarray(leaf).dtype
        if not jnp.issubdtype(dtype, jnp.floating):
            raise TypeError(
                f"{name}{jax.tree_util.keystr(path)} has dtype {dtype}, but only real parameters "
                "can be sampled. Use floats, such as 0.0, and pass constants through args."
            )


def init_position(position: PyTree, active: Array | None = None) -> PyTree:
    """Validate an initial position, and convert its leaves to JAX arrays.

    Args:
        position: A pytree of floats.
        active: A boolean mask of shape (d,), or None if every coordinate is active.

    Returns:
        The position, with exact zeros at the inactive coordinates.

    Raises:
        TypeError: If a leaf does not have a floating-point dtype.
        AssertionError: If `active` does not have shape (d,).
    """
    check_float_leaves("position", position)
    arrays = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), position)
    flat_position, unravel = ravel_pytree(arrays)
    if active is not None:
        import chex  # A module-level import would slow down `import jaxmrf`.

        message = "active must have one entry for each coordinate of position"
        chex.assert_shape(jnp.asarray(active), flat_position.shape, custom_message=message)
    return unravel(apply_mask(flat_position, active))
