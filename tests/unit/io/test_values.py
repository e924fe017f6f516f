"""The JSON codec for labels and options."""

import datetime
import enum
import json
from collections import OrderedDict
from decimal import Decimal

import hypothesis
import jax
import numpy as np
import pandas as pd
import pytest

from jaxmrf.adaptation import adam_scale
from jaxmrf.io.values import decode_value, encode_value
from tests.unit.io import strategies


def round_trip_value(value):
    return decode_value(json.loads(json.dumps(encode_value(value), allow_nan=False)))


@strategies.seeded
@hypothesis.given(strategies.nested_values)
def test_nested_value_round_trips_with_types_and_order(value):
    assert repr(round_trip_value(value)) == repr(value)


@strategies.seeded
@hypothesis.given(strategies.arrays)
def test_array_round_trips_with_dtype_and_shape(array):
    np.testing.assert_array_equal(round_trip_value(array), array, strict=True)


@pytest.mark.parametrize(
    "value",
    [
        (True, 1, 1.0, "1", None, float("inf")),
        {1: "a", ("b", 2): [3]},
        pd.cut([1, 5], 2).categories.tolist(),
        [pd.Timestamp("2020-01-02 03:04"), datetime.date(2020, 1, 2), pd.Period("2020Q1")],
        Decimal("1.10"),
        adam_scale(0.1, learning_rate=0.2),
        jax.random.key(1, impl="rbg"),
        jax.random.PRNGKey(1),
    ],
)
def test_labels_and_options_round_trip_with_types(value):
    assert repr(round_trip_value(value)) == repr(value)


ENCODED_KEY_DATA = {"type": "array", "parts": [[0, 1], "<u4"]}


@pytest.mark.parametrize(
    ("value", "tag", "parts"),
    [
        (float("-inf"), "float", ["-inf"]),
        ((1, "a"), "tuple", [1, "a"]),
        (strategies.Pair(1, 2), "namedtuple", ["Pair", ["first", "second"], [1, 2]]),
        ({"a": 1}, "dict", [["a"], [1]]),
        (OrderedDict(a=1), "ordered_dict", [["a"], [1]]),
        (np.ones(1), "array", [[1.0], "<f8"]),
        (jax.random.key(1), "key", [ENCODED_KEY_DATA, "threefry2x32"]),
        (jax.random.PRNGKey(1), "raw_key", [ENCODED_KEY_DATA]),
        (
            pd.DataFrame(0.5, ["a"], ["b"]),
            "frame",
            [{"type": "array", "parts": [[[0.5]], "<f8"]}, ["a"], ["b"]],
        ),
        (pd.Interval(0, 1), "interval", [0, 1, "right"]),
        (pd.Period("2020Q1"), "period", ["2020Q1", "Q-DEC"]),
        (pd.Timestamp("2020-01-02 03:04"), "timestamp", ["2020-01-02T03:04:00"]),
        (datetime.date(2020, 1, 2), "date", ["2020-01-02"]),
        (Decimal("1.10"), "decimal", ["1.10"]),
    ],
)
def test_stored_tag_and_parts_match_format(value, tag, parts):
    encoded = {"type": tag, "parts": parts}
    assert encode_value(value) == encoded
    assert repr(decode_value(encoded)) == repr(value)


def test_unsupported_type_is_encoded_as_string_with_warning():
    with pytest.warns(UserWarning, match="only its text is saved"):
        assert encode_value(enum.Enum("Mood", "low high").low) == "Mood.low"


@pytest.mark.parametrize(
    "encoded",
    [
        {"type": "Unknown", "fields": {}},
        {"type": "unknown", "parts": []},
        {"type": "Normal", "fields": {"unknown": 1.0}},
    ],
)
def test_decode_value_rejects_unknown_tag_or_key(encoded):
    with pytest.raises(KeyError, match=r"(?i)unknown"):
        decode_value(encoded)
