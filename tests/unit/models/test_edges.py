"""The edge order, and conversions between edge vectors and matrices."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest

from jaxmrf.models.edges import EdgeSet


@pytest.mark.parametrize("num_nodes", [1, 2, 5])
@pytest.mark.parametrize("directed", [False, True])
def test_edges_are_in_row_major_order(num_nodes, directed):
    list_pairs = itertools.permutations if directed else itertools.combinations
    expected = list(list_pairs(range(num_nodes), 2))
    edge_set = EdgeSet(num_nodes, directed)
    assert list(zip(*edge_set.endpoints, strict=True)) == expected
    assert edge_set.num_edges == len(expected)
    assert [edge_set.index_matrix[pair] for pair in expected] == list(range(len(expected)))


@pytest.mark.parametrize(
    ("edge_set", "expected"),
    [
        (EdgeSet(1), [[0]]),
        (EdgeSet(3), [[0, 1, 2], [1, 0, 3], [2, 3, 0]]),
        (EdgeSet(3, directed=True), [[0, 1, 2], [3, 0, 4], [5, 6, 0]]),
    ],
    ids=["single node", "undirected", "directed"],
)
def test_edge_vector_round_trips_through_matrix(edge_set, expected):
    values = np.arange(1, edge_set.num_edges + 1, dtype=np.float32)
    matrix = edge_set.to_matrix(jnp.asarray(values))
    np.testing.assert_array_equal(matrix, expected)
    np.testing.assert_array_equal(edge_set.to_vector(matrix), values)
