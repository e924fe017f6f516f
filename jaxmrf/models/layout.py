"""Named parameters within a flat position vector."""

import itertools
import math

import jax.numpy as jnp
from jax import Array


class ParameterLayout:
    """The names and shapes of the parameters that fill the end of a position, in order.

    A position may have other parameters before these. The layout of a precision matrix therefore
    applies both to the Gaussian model and to the mixed model, whose position ends with one.

    Attributes:
        shapes: The shape of each parameter, by name.
        size: The total number of entries in the parameters.
    """

    def __init__(self, **shapes: tuple[int, ...]) -> None:
        self.shapes = shapes
        self.size = sum(map(math.prod, shapes.values()))
        offsets = itertools.accumulate(map(math.prod, shapes.values()), initial=0)
        self._offsets = dict(zip(shapes, offsets, strict=False))

    def get_slice(self, position: Array, name: str) -> slice:
        """Locate one parameter.

        Args:
            position: A vector of shape (d,), with d at least `size`. Only its length is used.
            name: The name of the parameter.

        Returns:
            The slice of `position` that holds the parameter, with non-negative bounds.
        """
        start = len(position) - self.size + self._offsets[name]
        return slice(start, start + math.prod(self.shapes[name]))

    def get_parameter(self, position: Array, name: str) -> Array:
        """Read one parameter.

        Args:
            position: A vector of shape (d,), with d at least `size`.
            name: The name of the parameter.

        Returns:
            An array of shape `shapes[name]`.
        """
        return position[self.get_slice(position, name)].reshape(self.shapes[name])

    def split(self, position: Array) -> dict[str, Array]:
        """Read all parameters.

        Args:
            position: A vector of shape (d,), with d at least `size`.

        Returns:
            An array of shape `shapes[name]` for each name.
        """
        segments = jnp.split(position[len(position) - self.size :], [*self._offsets.values()][1:])
        return {
            name: segment.reshape(shape)
            for (name, shape), segment in zip(self.shapes.items(), segments, strict=True)
        }

    def join(self, **parameters: Array) -> Array:
        """Flatten and concatenate the parameters, which is the inverse of `split`.

        Args:
            **parameters: An array of shape `shapes[name]` for each name.

        Returns:
            A vector of shape (size,).
        """
        return jnp.concatenate([parameters[name].ravel() for name in self.shapes])

    def replace_parameters(self, position: Array, values: Array) -> Array:
        """Overwrite all parameters of this layout, and keep the entries that precede them.

        Args:
            position: A vector of shape (d,), with d at least `size`.
            values: The joined parameters, shape (size,).

        Returns:
            A vector of shape (d,).
        """
        return jnp.concatenate([position[: len(position) - self.size], values])
