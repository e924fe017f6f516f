"""Immutable records that JAX can trace."""

import dataclasses
from collections.abc import Iterable
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike


def static(*, default: object = dataclasses.MISSING) -> Any:
    """Mark a field as part of the program, so that a new value compiles anew."""
    return dataclasses.field(metadata={"static": True}, default=default)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[T](cls: type[T]) -> type[T]:
    """Make `cls` a frozen dataclass and a pytree.

    Unlike `jax.tree_util.register_dataclass`, this rebuilds instances without `__post_init__`.
    A constructor can then check what users give it, though JAX fills leaves with placeholders.
    """
    record: Any = dataclasses.dataclass(frozen=True)(cls)
    fields = dataclasses.fields(record)
    static_names = [field.name for field in fields if field.metadata.get("static")]
    dynamic_names = [field.name for field in fields if field.name not in static_names]

    def flatten(instance: T) -> tuple[list[Any], tuple[Any, ...]]:
        values = vars(instance)
        return [values[name] for name in dynamic_names], tuple(
            values[name] for name in static_names
        )

    def flatten_with_keys(instance: T) -> tuple[list[Any], tuple[Any, ...]]:
        children, constants = flatten(instance)
        return list(
            zip(map(jax.tree_util.GetAttrKey, dynamic_names), children, strict=True)
        ), constants

    def unflatten(constants: tuple[Any, ...], children: Iterable[Any]) -> T:
        instance = object.__new__(cls)
        instance.__dict__.update(
            zip(static_names + dynamic_names, (*constants, *children), strict=True)
        )
        return instance

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
    return cls


def select[T](condition: jax.Array, if_true: T, if_false: T) -> T:
    """Apply `jnp.where` to every leaf of two pytrees of one structure."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def cast_floats[T](tree: T, dtype: DTypeLike) -> T:
    """Cast every array of floats to `dtype`, and keep the other leaves."""
    return jax.tree.map(
        lambda x: x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x, tree
    )


def get_array_module(tree: object) -> Any:
    """Return `jax.numpy` if a leaf is traced, or else NumPy, which compiles nothing."""
    return jnp if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree)) else np
