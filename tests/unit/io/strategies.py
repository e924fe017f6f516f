"""Hypothesis strategies for the values that a file can store."""

from collections import OrderedDict, namedtuple

import pandas as pd
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

# Generation time depends on the machine's load, so it must not fail a test.
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)

Pair = namedtuple("Pair", ["first", "second"])

# Low surrogates occur in names decoded with "surrogateescape".
strings = st.text(
    st.sampled_from('ab "\\/\0\nÜ—😀') | st.integers(0xDC80, 0xDCFF).map(chr), max_size=5
)
scalar_labels = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    strings,
    st.dates(),
    st.decimals(allow_nan=False),
    st.datetimes().map(pd.Timestamp),
    st.integers(0, 400).map(lambda ordinal: pd.Period(ordinal=ordinal, freq="Q")),
    st.builds(
        pd.Interval,
        st.integers(-9, 0),
        st.integers(0, 9),
        st.sampled_from(["left", "right", "both", "neither"]),
    ),
)
labels = scalar_labels | st.tuples(scalar_labels, scalar_labels)
arrays = numpy_strategies.arrays(
    st.sampled_from(["bool", "int8", "uint32", "int64", "float32", "float64"]),
    numpy_strategies.array_shapes(min_dims=0, max_dims=3, max_side=3),
)


def build_containers(children):
    # A dict with the keys of a tagged object must not be decoded as one.
    keys = st.sampled_from(["type", "fields", "parts"]) | labels
    dicts = st.dictionaries(keys, children, max_size=3)
    lists = st.lists(children, max_size=3)
    pairs = st.builds(Pair, children, children)
    return st.one_of(lists, lists.map(tuple), pairs, dicts, dicts.map(OrderedDict))


nested_values = st.recursive(labels | st.floats(), build_containers, max_leaves=8)
