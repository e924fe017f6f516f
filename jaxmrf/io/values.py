"""The JSON codec for labels, priors and other small values.

None, booleans, integers, finite floats, strings and lists are stored unchanged. A class in
`schema.TAGGED_SCHEMAS` becomes `{"type": tag, "fields": {...}}`. Any other supported value becomes
`{"type": tag, "parts": [...]}`, where the parts are the arguments of that tag's constructor.
Decoding calls only these registered constructors, so it runs no code from the file.
"""

import datetime
import math
import warnings
from collections import OrderedDict, namedtuple
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxmrf._internal.random import is_typed_key
from jaxmrf.io.schema import SCHEMAS_BY_CLASS, SCHEMAS_BY_TAG

type JsonValue = bool | int | float | str | list[JsonValue] | JsonObject | None
type JsonObject = dict[str, JsonValue]

_CONSTRUCTORS: dict[str, Callable[..., object]] = {
    "float": float,
    "tuple": lambda *items: items,
    "namedtuple": lambda name, fields, items: namedtuple(name, fields)(*items),
    "dict": lambda keys, items: dict(zip(keys, items, strict=True)),
    "ordered_dict": lambda keys, items: OrderedDict(zip(keys, items, strict=True)),
    "array": np.array,
    "key": lambda key_data, impl: jax.random.wrap_key_data(key_data, impl=impl),
    "raw_key": jax.numpy.asarray,
    "frame": pd.DataFrame,
    "interval": pd.Interval,
    "period": pd.Period,
    "timestamp": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "decimal": Decimal,
}


def encode_value(value: object) -> JsonValue:
    """Convert `value` to strict JSON. An unsupported type becomes its `str`, with a warning."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, list | range | pd.Index | pd.api.extensions.ExtensionArray):
        return [encode_value(item) for item in value]
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if schema := SCHEMAS_BY_CLASS.get(type(value)):
        return {"type": schema.tag, "fields": encode_fields(schema.extract_fields(value))}
    if deconstructed := _deconstruct_value(value):
        tag, parts = deconstructed
        return {"type": tag, "parts": encode_value(parts)}
    warnings.warn(f"{value!r} cannot be serialized, so only its text is saved.", stacklevel=2)
    return str(value)


def decode_value(encoded: JsonValue) -> Any:
    """Invert `encode_value`.

    Raises:
        KeyError: If a tag, or a key of a record, is not registered.
    """
    match encoded:
        case list():
            return [decode_value(item) for item in encoded]
        case {"type": str(tag), "fields": dict(fields)}:
            return SCHEMAS_BY_TAG[tag].build_record(decode_fields(fields))
        case {"type": str(tag), "parts": parts}:
            return _CONSTRUCTORS[tag](*decode_value(parts))
    return encoded


def encode_fields(fields: Mapping[str, object]) -> JsonObject:
    """Apply `encode_value` to each value, giving a JSON object with the same keys and no tag."""
    return {key: encode_value(value) for key, value in fields.items()}


def decode_fields(encoded: JsonObject) -> dict[str, Any]:
    """Invert `encode_fields`."""
    return {key: decode_value(value) for key, value in encoded.items()}


def _deconstruct_value(value: object) -> tuple[str, list[object]] | None:
    """Return a tag in `_CONSTRUCTORS` and that constructor's arguments, or None if none applies."""
    match value:
        case float():
            return "float", [str(value)]
        case tuple() if hasattr(value, "_fields"):
            # The names of the caller's named tuple are data, like the keys of a dict.
            return "namedtuple", [type(value).__name__, list(value._fields), list(value)]
        case tuple():
            return "tuple", list(value)
        case Mapping() | pd.Series():
            tag = "ordered_dict" if isinstance(value, OrderedDict) else "dict"
            return tag, [list(value.keys()), [item for _, item in value.items()]]
        case jax.Array() if is_typed_key(value):
            return "key", [np.asarray(jax.random.key_data(value)), str(jax.random.key_impl(value))]
        case jax.Array() if value.dtype == np.uint32:
            return "raw_key", [np.asarray(value)]
        case np.ndarray() | jax.Array():
            return "array", [value.tolist(), value.dtype.str]
        case pd.DataFrame():
            return "frame", [value.to_numpy(), value.index, value.columns]
        case pd.Interval():
            return "interval", [value.left, value.right, value.closed]
        case pd.Period():
            return "period", [str(value), value.freqstr]
        case datetime.datetime():
            return "timestamp", [value.isoformat()]
        case datetime.date():
            return "date", [value.isoformat()]
        case Decimal():
            return "decimal", [str(value)]
    return None
