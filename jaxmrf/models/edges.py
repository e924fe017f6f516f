"""The order of a network's edges, and conversions between edge vectors and matrices.

Throughout, p is the number of nodes and E the number of edges.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmrf.models.indexing import take_unchecked


class Endpoints(NamedTuple):
    """The two nodes of every edge. The pair can index a (p, p) matrix directly.

    Attributes:
        first: The row of each edge, shape (E,). It is the source of a directed edge.
        second: The column of each edge, shape (E,). It is the target of a directed edge.
    """

    first: np.ndarray
    second: np.ndarray


@dataclasses.dataclass(frozen=True)
class EdgeSet:
    """The edges between all distinct nodes, in the row-major order of their adjacency matrix.

    Undirected edges are the entries above the diagonal, as in `np.triu_indices(p, 1)`. Directed
    edges are all entries off the diagonal.

    Attributes:
        num_nodes: The number of nodes, p.
        directed: Whether (i, j) and (j, i) are different edges.
    """

    num_nodes: int
    directed: bool = False

    @property
    def num_edges(self) -> int:
        """The number of edges, E."""
        num_ordered_pairs = self.num_nodes * (self.num_nodes - 1)
        return num_ordered_pairs if self.directed else num_ordered_pairs // 2

    @property
    def endpoints(self) -> Endpoints:
        """The two nodes of every edge."""
        if self.directed:
            return Endpoints(*np.nonzero(~np.eye(self.num_nodes, dtype=bool)))
        return Endpoints(*np.triu_indices(self.num_nodes, 1))

    @property
    def index_matrix(self) -> np.ndarray:
        """The index of the edge at each pair of nodes, shape (p, p), with 0 on the diagonal."""
        indices = np.zeros((self.num_nodes, self.num_nodes), np.int32)
        indices[self.endpoints] = np.arange(self.num_edges)
        return indices if self.directed else indices + indices.T

    def to_matrix(self, edge_values: Array) -> Array:
        """Arrange one value for each edge as a matrix.

        Args:
            edge_values: The values, shape (E,).

        Returns:
            A matrix of shape (p, p) with a zero diagonal. It is symmetric unless `directed`.
        """
        matrix = take_unchecked(edge_values, self.index_matrix)
        is_diagonal = np.eye(self.num_nodes, dtype=bool)
        return jnp.where(is_diagonal, jnp.zeros((), edge_values.dtype), matrix)

    def to_vector(self, matrix: Array) -> Array:
        """Read the value of each edge from a matrix.

        Args:
            matrix: A matrix of shape (p, p). Unless `directed`, only its upper triangle is read.

        Returns:
            The values, shape (E,).
        """
        flat_indices = np.ravel_multi_index(self.endpoints, matrix.shape)
        return take_unchecked(matrix.ravel(), flat_indices.astype(np.int32))


def edges_to_matrix(edge_values: Array, num_nodes: int) -> Array:
    """Arrange the values of undirected edges as a matrix.

    Args:
        edge_values: The values, shape (E,).
        num_nodes: The number of nodes, p.

    Returns:
        The symmetric matrix, shape (p, p), with a zero diagonal.
    """
    return EdgeSet(num_nodes).to_matrix(edge_values)


def matrix_to_edges(matrix: Array) -> Array:
    """Read the values of undirected edges from a matrix, whose shape gives the number of nodes.

    Args:
        matrix: A matrix of shape (p, p).

    Returns:
        The entries above the diagonal, shape (E,).
    """
    return EdgeSet(len(matrix)).to_vector(matrix)


def scatter_to_edges(pair_values: Array) -> Array:
    """Index values by undirected edge instead of by the edge's other node.

    Args:
        pair_values: K values for each node and each other node, shape (p, K, p).

    Returns:
        A matrix of shape (p K, E). The K rows of a node are 0 at edges that are not incident to it.
    """
    num_nodes, num_slots, _ = pair_values.shape
    first, second = EdgeSet(num_nodes).endpoints
    nodes = jnp.arange(num_nodes)[:, None, None]
    at_first = pair_values[..., second] * (nodes == first)
    at_second = pair_values[..., first] * (nodes == second)
    return (at_first + at_second).reshape(num_nodes * num_slots, len(first))


class RoundRobinSchedule:
    """A sequence of R matchings that together cover each undirected edge once.

    For even p, R is p - 1. For odd p, R is p, and in each round one node is its own partner.

    Attributes:
        nodes: The node indices 0 to p - 1, shape (1, p).
        partners: Each node's partner in each round, shape (R, p).
        edges: The index of the edge to that partner, shape (R, p).
    """

    def __init__(self, num_nodes: int) -> None:
        num_rounds = num_nodes - 1 + num_nodes % 2
        rounds = np.arange(num_rounds)
        partners = (2 * rounds[:, None] - rounds) % num_rounds
        if num_rounds < num_nodes:
            partners[rounds, rounds] = num_rounds
            partners = np.column_stack([partners, rounds])
        self.nodes = np.arange(num_nodes)[None]
        self.partners = partners.astype(np.int32)
        self.edges = EdgeSet(num_nodes).index_matrix[self.nodes, partners]

    def expand_to_rounds(self, edge_values: Array, unpaired: float) -> Array:
        """Give each node, in each round, the value of the edge to its partner.

        Args:
            edge_values: The values, shape (E,).
            unpaired: The value for a node that is its own partner.

        Returns:
            An array of shape (R, p).
        """
        is_paired = self.partners != self.nodes
        return jnp.where(is_paired, take_unchecked(edge_values, self.edges), unpaired)

    def collect_by_edge(self, node_values: Array) -> Array:
        """Give each edge the value of its first endpoint in the round that covers the edge.

        Args:
            node_values: The values, shape (R, p).

        Returns:
            An array of shape (E,).
        """
        first_endpoints = np.flatnonzero(self.partners > self.nodes)
        edge_order = np.argsort(self.edges.ravel()[first_endpoints])
        return take_unchecked(node_values.ravel(), first_endpoints[edge_order])
