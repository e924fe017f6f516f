"""The coordinates of a network's nodes."""

from collections.abc import Hashable, Mapping
from typing import Literal

import networkx
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.spatial.distance import squareform

from jaxmrf._internal import validation
from jaxmrf.data import format_values
from jaxmrf.models.edges import EdgeSet

type Coordinates = pd.DataFrame | Mapping[Hashable, ArrayLike] | ArrayLike
type LayoutLike = Literal["spring", "circle"] | Coordinates

# In units of 1 / √p. Nodes that filled the square [-1, 1]² evenly would be about 2 / √p apart.
_MIN_NODE_DISTANCE = 1.6
_REPULSION_ITERATIONS = 150
# Only edges stronger than this fraction of the strongest repel nodes.
_MIN_RELATIVE_STRENGTH = 0.1


def resolve_layout(
    layout: LayoutLike | None, names: list[Hashable], edge_strengths: np.ndarray
) -> pd.DataFrame:
    """Compute or validate the coordinates of the nodes.

    Args:
        layout: "spring" (also for None), "circle", or coordinates: a table or a dict by name, or an
            array of shape (p, 2).
        names: The names of the p variables.
        edge_strengths: The non-negative spring constants of a spring layout, shape (E,).

    Returns:
        The columns `x` and `y`, indexed by `names`.

    Raises:
        ValueError: If `layout` is another string, or lacks finite coordinates for a variable.
    """
    if layout is None or isinstance(layout, str):
        validation.check_choice("layout", layout or "spring", ("spring", "circle"))
        if layout == "circle":
            points = _compute_circular_layout(len(names))
        else:
            points = _compute_spring_layout(edge_strengths)
    else:
        points = _read_coordinates(layout, names)
    return pd.DataFrame(points, index=pd.Index(names), columns=["x", "y"])


def _compute_circular_layout(node_count: int) -> np.ndarray:
    angles = 2 * np.pi * np.arange(node_count) / node_count
    return np.column_stack([np.sin(angles), np.cos(angles)])


def _compute_spring_layout(edge_strengths: np.ndarray) -> np.ndarray:
    """Return Fruchterman and Reingold's layout, shape (p, 2), with overlaps removed.

    Nodes are repelled from each other and from the strongest edges, as a node that lies on an edge
    would appear to be its endpoint.
    """
    max_strength = edge_strengths.max()
    attractions = squareform(edge_strengths / (max_strength or 1))
    node_count = len(attractions)
    # A weak attraction between all nodes keeps an isolated node near the others.
    graph = networkx.from_numpy_array(attractions + 0.15 / node_count * (1 - np.eye(node_count)))
    points = np.array(list(networkx.spring_layout(graph, iterations=300, seed=0).values()), float)
    points /= np.abs(points).max(axis=0) + 1e-9

    strong_count = np.sum(edge_strengths > _MIN_RELATIVE_STRENGTH * max_strength)
    strongest_edges = np.argsort(-edge_strengths)[: min(3 * node_count, strong_count)]
    first, second = np.array(EdgeSet(node_count).endpoints)[:, strongest_edges]
    min_distance = _MIN_NODE_DISTANCE / np.sqrt(node_count)
    for _ in range(_REPULSION_ITERATIONS):
        node_repulsion = _compute_repulsion(points[:, None] - points, min_distance)
        edge_offsets = _compute_segment_offsets(points, points[first], points[second])
        points += node_repulsion + _compute_repulsion(edge_offsets, 0.4 * min_distance)
    return points


def _compute_segment_offsets(
    points: np.ndarray, segment_starts: np.ndarray, segment_ends: np.ndarray
) -> np.ndarray:
    """Return the vector to each point from the nearest point of each segment, (p, segment, 2)."""
    directions = segment_ends - segment_starts
    offsets = points[:, None] - segment_starts
    projections = np.sum(offsets * directions, axis=2) / np.sum(directions**2, axis=1)
    return offsets - projections.clip(0, 1)[..., None] * directions


def _compute_repulsion(offsets: np.ndarray, min_distance: float) -> np.ndarray:
    """Return each node's step away from near obstacles. `offsets` has shape (p, obstacle, 2)."""
    distances = np.hypot(offsets[..., 0], offsets[..., 1]) + 1e-9
    return 0.3 * np.einsum("ijk,ij->ik", offsets, np.maximum(min_distance / distances - 1, 0))


def _read_coordinates(layout: Coordinates, names: list[Hashable]) -> np.ndarray:
    if isinstance(layout, pd.DataFrame):
        layout = dict(zip(layout.index, layout.to_numpy(), strict=True))
    if isinstance(layout, Mapping):
        if missing_names := [name for name in names if name not in layout]:
            raise ValueError(f"layout has no position for {format_values(missing_names)}.")
        points = np.asarray([layout[name] for name in names])
    else:
        points = np.asarray(layout)
    is_numeric = points.dtype.kind in "iuf"
    if not (is_numeric and points.shape == (len(names), 2) and np.isfinite(points).all()):
        raise ValueError(
            f"layout must be 'spring', 'circle', or a finite x and y for each of the {len(names)} "
            "variables, such as layout() returns."
        )
    return points.astype(float)
