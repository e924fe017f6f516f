"""The layout of the mixed MRF's parameters in its flat position."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmrf.models.edges import EdgeSet, edges_to_matrix, matrix_to_edges


class MixedParameters(NamedTuple):
    """The parameters of p discrete variables x and q continuous variables y.

    Attributes:
        main: The centered main effects τ, shape (K, p).
        means: The centered means ν, shape (q,).
        discrete: W_xx, shape (p, p).
        cross: W_yx, shape (q, p).
        continuous: W_yy, shape (q, q).
        diagonal: The diagonal of the precision matrix, shape (q,).
    """

    main: Array
    means: Array
    discrete: Array
    cross: Array
    continuous: Array
    diagonal: Array


class PositionSegments(NamedTuple):
    """The parts of a position: τ (K, p), ν (q,), all E weights, and the diagonal (q,)."""

    main: Array
    means: Array
    edges: Array
    diagonal: Array


class EdgeBlocks(NamedTuple):
    """Values on the edges as the blocks xx (p, p), yx (q, p) and yy (q, q) of a matrix."""

    discrete: Array
    cross: Array
    continuous: Array


class MixedLayout(NamedTuple):
    """A position holds τ, ν, the weights of all p + q nodes, and the precision's diagonal.

    The discrete nodes come first, so the position ends with the flat form of the precision matrix.
    """

    num_slots: int
    num_discrete: int
    num_continuous: int

    @property
    def num_nodes(self) -> int:
        return self.num_discrete + self.num_continuous

    @property
    def num_edges(self) -> int:
        return EdgeSet(self.num_nodes).num_edges

    @property
    def num_main_slots(self) -> int:
        return self.num_slots * self.num_discrete

    @property
    def position_size(self) -> int:
        return self.num_main_slots + self.num_edges + 2 * self.num_continuous

    def split_segments(self, position: Array) -> PositionSegments:
        edge_start = self.num_main_slots + self.num_continuous
        main, means, edges, diagonal = jnp.split(
            position, [self.num_main_slots, edge_start, edge_start + self.num_edges]
        )
        main = main.reshape(self.num_slots, self.num_discrete)
        return PositionSegments(main, means, edges, diagonal)

    def split_edges(self, edges: Array) -> EdgeBlocks:
        """Arrange values on the edges, shape (E,), as three blocks."""
        matrix, p = edges_to_matrix(edges, self.num_nodes), self.num_discrete
        return EdgeBlocks(discrete=matrix[:p, :p], cross=matrix[p:, :p], continuous=matrix[p:, p:])

    def join_edges(self, discrete: Array, cross: Array, continuous: Array) -> Array:
        """Invert `split_edges`. Only the upper triangles of the square blocks are read."""
        return matrix_to_edges(jnp.block([[discrete, cross.T], [cross, continuous]]))

    def split(self, position: Array) -> MixedParameters:
        segments = self.split_segments(position)
        return MixedParameters(
            main=segments.main,
            means=segments.means,
            diagonal=segments.diagonal,
            **self.split_edges(segments.edges)._asdict(),
        )

    def join(self, parameters: MixedParameters) -> Array:
        edges = self.join_edges(parameters.discrete, parameters.cross, parameters.continuous)
        main = parameters.main.ravel()
        return jnp.concatenate([main, parameters.means, edges, parameters.diagonal])
