"""Conversion of draws to DataTrees with named dimensions, for ArviZ and for netCDF files."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxmrf.data import Table
from jaxmrf.protocols import PyTree
from jaxmrf.version import __version__

if TYPE_CHECKING:
    from xarray import DataTree

# The axes after (chain, draw). Only a comparison has the leading axis "group".
_DIMENSIONS = {
    "weights": ["group", "edge"],
    "unit_free_weights": ["group", "edge"],
    "indicators": ["edge"],
    "thresholds": ["group", "threshold"],
    "centred_thresholds": ["group", "threshold"],
    "standardised_thresholds": ["threshold"],
    "threshold_indicators": ["variable"],
    "blocks": ["variable"],
    "means": ["continuous"],
    "standardised_means": ["continuous"],
    "standardised_diagonal": ["continuous"],
    "precision": ["continuous", "continuous_other"],
    "partial_correlations": ["continuous", "continuous_other"],
}
# A slash separates groups, and netCDF forbids control characters, which get their Unicode pictures.
_VARIABLE_NAME_SUBSTITUTES = {
    ord("/"): "∕",
    0x7F: "␡",
    **{code_point: chr(0x2400 + code_point) for code_point in range(32)},
}


def build_network_datatree(
    table: Table, draws: Mapping[str, np.ndarray], sample_stats: Mapping[str, np.ndarray]
) -> DataTree:
    """Build the DataTree of a fit or a comparison.

    Its coordinates are text, such as "sleep — worry" for an edge and "sleep: 1" for a threshold.
    """
    names = np.array(_format_unique_labels(table.names), object)
    first_nodes, second_nodes = table.edge_endpoints
    coords = {
        "edge": _format_unique_labels(list(names[first_nodes] + " — " + names[second_nodes])),
        "threshold": [
            f"{name}: {label}"
            for name, label in zip(
                names[table.threshold_column_indices], table.threshold_labels, strict=True
            )
        ],
        "variable": list(names),
        "continuous": list(names[table.is_continuous]),
        "continuous_other": list(names[table.is_continuous]),
        "group": [] if table.groups is None else _format_unique_labels(table.groups.labels),
    }
    dims = {name: _DIMENSIONS[name][-(values.ndim - 2) :] for name, values in draws.items()}
    return build_datatree(draws, sample_stats, coords, dims)


def build_datatree(
    draws: Mapping[str, np.ndarray],
    sample_stats: Mapping[str, np.ndarray],
    coords: Mapping[str, ArrayLike] | None,
    dims: Mapping[str, Sequence[str]] | None,
    batch_dims: Sequence[str] = (),
) -> DataTree:
    """Build a DataTree with the groups `posterior` and `sample_stats`, keeping the arrays' order.

    Args:
        draws: The arrays of `posterior`. A name that netCDF would reject is escaped.
        sample_stats: The arrays of `sample_stats`.
        coords: The labels along each dimension, as in ArviZ.
        dims: The names of each array's axes after (chain, draw), as in ArviZ.
        batch_dims: The names of any axes before (chain, draw).
    """
    from arviz_base import from_dict  # It is slow to import.

    dims = dims or {}
    sample_dims = [*batch_dims, "chain", "draw"]
    dimension_names = {*sample_dims, *(axis for axes in dims.values() for axis in axes)}
    escaped_names = _escape_variable_names(draws, dimension_names)
    posterior = {escaped_names[name]: values for name, values in draws.items()}
    groups = {"posterior": posterior, "sample_stats": dict(sample_stats)}
    attributes = {"inference_library": "jaxmrf", "inference_library_version": __version__}
    return from_dict(
        groups,
        sample_dims=sample_dims,
        coords=coords,
        dims={escaped_names.get(name, name): axes for name, axes in dims.items()},
        attrs=dict.fromkeys(groups, attributes),
        check_conventions=False,  # ArviZ would warn if there are more chains than draws.
    )


def add_reached_max_treedepth(
    sample_stats: Mapping[str, np.ndarray], max_tree_depth: int
) -> Mapping[str, np.ndarray]:
    """Derive the statistic that `arviz.diagnose` reads, for results loaded from format 1."""
    if "tree_depth" not in sample_stats:
        return sample_stats
    return {"reached_max_treedepth": sample_stats["tree_depth"] == max_tree_depth, **sample_stats}


def flatten_with_names(tree: PyTree) -> dict[str, np.ndarray]:
    """Return the leaves of `tree` by their dotted paths. A bare array is named "position"."""
    paths_and_leaves = jax.tree.leaves_with_path(tree)
    paths = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in paths_and_leaves]
    names = _format_unique_labels([path or "position" for path in paths])
    return {name: np.asarray(leaf) for name, (_, leaf) in zip(names, paths_and_leaves, strict=True)}


def _escape_variable_names(
    draws: Mapping[str, np.ndarray], dimension_names: set[str]
) -> dict[str, str]:
    """Map each name to a distinct one that a DataTree and a netCDF file both accept."""
    escaped_names: dict[str, str] = {}
    reserved = {".", *dimension_names}  # In HDF5, "." is the group itself.
    # Short names go first, as ArviZ names the unnamed axes of "x" "x_dim_0", "x_dim_1" and so on.
    for name in sorted(draws, key=len):
        candidate = name.translate(_VARIABLE_NAME_SUBSTITUTES)
        while candidate in reserved or (candidate != name and candidate in draws):
            candidate += "_"
        escaped_names[name] = candidate
        reserved |= {candidate, *(f"{candidate}_dim_{axis}" for axis in range(draws[name].ndim))}
    return escaped_names


def _format_unique_labels(labels: Sequence[Hashable]) -> list[str]:
    """Convert `labels` to strings. If two collide, as 1 and "1" do, each gets its index added."""
    # netCDF cannot hold a null character, and UTF-8 cannot encode a surrogate.
    texts = [str(label).replace("\0", "\N{SYMBOL FOR NULL}") for label in labels]
    texts = [text.encode(errors="backslashreplace").decode() for text in texts]
    if len(set(texts)) == len(texts):
        return texts
    return [f"{text} ({index})" for index, text in enumerate(texts)]
