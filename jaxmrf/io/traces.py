"""Conversion of a `Trace` to and from a JSON description and groups of arrays.

Each attribute but `incomplete` is a pytree whose leaves form one group of the file. Its description
is the same pytree with the name of an array in place of each leaf.
"""

import dataclasses
from collections import OrderedDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.tree_util import PyTreeDef

from jaxmrf.io.hdf5 import ArrayGroups
from jaxmrf.io.schema import SCHEMAS_BY_CLASS, TRACE_FIELDS
from jaxmrf.io.values import JsonObject, decode_value, encode_value
from jaxmrf.protocols import PyTree
from jaxmrf.results.export import build_datatree, flatten_with_names

if TYPE_CHECKING:
    from xarray import Dataset, DataTree


def serialize_trace(attributes: Mapping[str, PyTree]) -> tuple[JsonObject, DataTree]:
    """Return the description and the arrays of the file for a `Trace` with these `attributes`."""
    fields = {key: attributes[attribute] for attribute, key in TRACE_FIELDS.items()}
    if not isinstance(fields["final_state"].update_method, str):
        # A custom kernel is code, which is not stored.
        fields["final_state"] = dataclasses.replace(fields["final_state"], update_method=None)
    description: JsonObject = {"incomplete": fields.pop("incomplete")}

    batch_dims = [f"batch_{axis}" for axis in range(np.ndim(fields["failed"]) - 1)]
    draws = _index_leaves_by_stored_path(fields["draws"])
    sample_stats = _index_leaves_by_stored_path(fields["sample_stats"])
    data_tree = build_datatree(draws, sample_stats, None, None, batch_dims)
    for key, tree in fields.items():
        group = "posterior" if key == "draws" else key
        if key not in ("draws", "sample_stats"):
            data_tree[group] = _build_leaf_dataset(tree, [*batch_dims, "chain"])
        array_names = jax.tree.unflatten(jax.tree.structure(tree), data_tree[group].data_vars)
        description[key] = encode_value(_replace_custom_nodes(array_names))
    return description, data_tree


def deserialize_trace(description: JsonObject, arrays: ArrayGroups) -> dict[str, Any]:
    """Invert `serialize_trace`, for a file of any format."""
    attribute_names = {key: attribute for attribute, key in TRACE_FIELDS.items()}
    attributes = {}
    for key, encoded in description.items():
        value = decode_value(encoded)
        if key != "incomplete":
            # Format 1 stores the draws in the group "draws".
            group = "posterior" if key == "draws" and "posterior" in arrays else key
            value = jax.tree.map(arrays[group].__getitem__, value)
        attributes[attribute_names[key]] = value
    return attributes


def restore_position_structure(attributes: Mapping[str, PyTree], like: PyTree) -> dict[str, Any]:
    """Give the final positions the pytree structure of `like`, and the draws if they are positions.

    Raises:
        ValueError: If the leaf paths of `like` differ from those of the final positions.
    """
    final_state = attributes["final_state"]
    like_paths, stored_paths = _list_leaf_paths(like), _list_leaf_paths(final_state.position)
    if stored_paths != like_paths:
        raise ValueError(f"like has the leaves {like_paths}, but the file has {stored_paths}.")

    structure = jax.tree.structure(like)
    position = jax.tree.unflatten(structure, jax.tree.leaves(final_state.position))
    draws = attributes["draws"]
    if _list_leaf_paths(draws) == like_paths:
        draws = jax.tree.unflatten(structure, jax.tree.leaves(draws))
    final_state = dataclasses.replace(final_state, position=position)
    return {**attributes, "draws": draws, "final_state": final_state}


def _build_leaf_dataset(tree: PyTree, leading_dims: list[str]) -> Dataset:
    """Return the leaves as `leaf_0`, `leaf_1` and so on, each with its path as `long_name`."""
    from xarray import Dataset  # slow to import

    arrays = {}
    for index, (path, leaf) in enumerate(_index_leaves_by_stored_path(tree).items()):
        name = f"leaf_{index}"
        trailing_dims = [f"{name}_axis_{axis}" for axis in range(leaf.ndim - len(leading_dims))]
        arrays[name] = leading_dims + trailing_dims, leaf, {"long_name": path}
    return Dataset(arrays)


def _list_leaf_paths(tree: PyTree) -> list[str]:
    return list(flatten_with_names(tree))


def _index_leaves_by_stored_path(tree: PyTree) -> dict[str, np.ndarray]:
    """Return the leaves by path, with the stored keys of records in place of their attributes."""
    return flatten_with_names(_replace_records(tree))


def _replace_records(tree: PyTree) -> PyTree:
    """Replace each record that has a schema by an `OrderedDict` of its children by stored key."""

    def has_schema(node: PyTree) -> bool:
        return type(node) in SCHEMAS_BY_CLASS

    def replace_record(node: PyTree) -> PyTree:
        if not has_schema(node):
            return node
        stored_keys = SCHEMAS_BY_CLASS[type(node)].fields
        children, _ = _flatten_one_level(node)
        return OrderedDict((stored_keys[name], _replace_records(child)) for name, child in children)

    return jax.tree.map(replace_record, tree, is_leaf=has_schema)


def _replace_custom_nodes(tree: PyTree) -> PyTree:
    """Replace each node of a user-defined class by an `OrderedDict`, which keeps the leaf order.

    The leaves of `tree` are strings.
    """
    if tree is None or isinstance(tree, str):
        return tree
    children, structure = _flatten_one_level(tree)
    children = [(name, _replace_custom_nodes(child)) for name, child in children]
    if isinstance(tree, tuple) or type(tree) in (list, dict, OrderedDict, *SCHEMAS_BY_CLASS):
        return jax.tree.unflatten(structure, [child for _, child in children])
    return OrderedDict(children)


def _flatten_one_level(node: PyTree) -> tuple[list[tuple[str, PyTree]], PyTreeDef]:
    """Return the name and value of each direct child of `node`, and the node's structure."""
    children, structure = jax.tree.flatten_with_path(node, is_leaf=lambda child: child is not node)
    return [(jax.tree_util.keystr(path, simple=True), child) for path, child in children], structure
