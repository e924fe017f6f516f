"""Property tests of the table reader: invariance of the encoding, and the exceptions it raises."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jaxmrf.data import find_data_warnings, read_grouped_table, read_table

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.too_slow],
)
SEEDS = st.integers(0, 2**32 - 1)
CONVERTERS = {
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "numpy": pd.DataFrame.to_numpy,
    "masked": lambda frame: np.ma.masked_invalid(frame.to_numpy()),
    "dict": lambda frame: frame.to_dict("list"),
}
CELL_STRATEGIES = [
    st.integers(0, 3),
    st.sampled_from([1, 2, 3, 8, 9, 99, -9, 999]),
    st.integers(-(2**63), 2**63 - 1),
    st.integers(),
    st.floats(-10, 10),
    st.floats(),
    st.booleans(),
    st.sampled_from(["no", "yes", " Yes", ""]),
    st.sampled_from(["1", "2", "3.5", "1,5", "inf", "nan", "NA", "Refused", "a;b"]),
    st.text(max_size=3),
    st.sampled_from([date(2020, 1, 1), Decimal("1.5"), 1j, b"a", (1, 2), pd.NA, pd.NaT]),
]
COLUMN_NAMES = ["a", "b", "c", "d", "id", "subject", "1", "2", "Unnamed: 0", "", 0, 1, ("a", 1)]


@st.composite
def generate_valid_frames(draw, *, allow_continuous=True):
    """Generate float tables of rating scales coded from 0 and, optionally, continuous columns."""
    rng = np.random.default_rng(draw(SEEDS))
    row_count = draw(st.integers(20, 40))
    # A category count of None denotes a continuous column.
    category_counts = st.integers(2, 5) | (st.none() if allow_continuous else st.nothing())
    missing_fraction = draw(st.sampled_from([0, 0.2]))
    columns = {}
    for index, category_count in enumerate(draw(st.lists(category_counts, min_size=2, max_size=5))):
        if category_count is None:
            values = rng.normal(size=row_count)
        else:
            values = (np.arange(row_count) % category_count).astype(float)
        # The first 10 values stay observed, so that every category occurs.
        values[10:][rng.random(row_count - 10) < missing_fraction] = np.nan
        columns[f"item{index}"] = rng.permutation(values)
    return pd.DataFrame(columns).dropna(how="all", ignore_index=True)


@st.composite
def generate_arbitrary_frames(draw):
    """Generate small tables with one or two columns of any cell types, beside a rating scale."""
    rng = np.random.default_rng(draw(SEEDS))
    row_count = rng.choice([0, 1, 2, 3, 6, 12], p=[0.02, 0.02, 0.06, 0.1, 0.3, 0.5])
    columns = {"scale": np.arange(row_count) % 3}
    for name in draw(st.lists(st.sampled_from(COLUMN_NAMES), min_size=1, max_size=2, unique=True)):
        cell_strategy = draw(st.sampled_from([*CELL_STRATEGIES, st.one_of(CELL_STRATEGIES)]))
        cells = draw(st.lists(cell_strategy, min_size=2, max_size=4, unique_by=repr))
        if rng.random() < 0.3:
            cells.append(None)
        indices = rng.integers(len(cells), size=row_count)
        column = pd.Series([cells[index] for index in indices], dtype=object)
        dtype = rng.choice(["inferred", "object", "categorical", "ordered"])
        if dtype == "inferred":
            column = column.infer_objects()
        elif dtype != "object":
            codes, categories = pd.factorize(column)
            column = pd.Categorical.from_codes(codes, categories, ordered=bool(dtype == "ordered"))
        columns[name] = column
    return pd.DataFrame(columns)


def assert_valid_encoding(table, input_row_count):
    assert table.values.shape == (input_row_count - table.num_dropped, len(table.variables))
    assert not table.missing.all(axis=1).any()
    for variable, codes in zip(table.discrete, table.codes.T, strict=True):
        assert set(codes[~np.isnan(codes)]) <= set(range(len(variable.categories)))
    np.testing.assert_allclose(np.nanstd(table.z_scores, axis=0, ddof=1), 1, rtol=0.1)
    assert table.describe()
    assert all(isinstance(warning, str) for warning in find_data_warnings(table))


@seeded
@given(frame=generate_valid_frames(), seed=SEEDS)
def test_row_permutation_permutes_encoded_rows(frame, seed):
    order = np.random.default_rng(seed).permutation(len(frame))
    expected, actual = read_table(frame), read_table(frame.iloc[order])
    assert actual.discrete == expected.discrete
    np.testing.assert_array_equal(actual.codes, expected.codes[order])
    np.testing.assert_allclose(actual.z_scores, expected.z_scores[order], atol=1e-12)


@seeded
@given(frame=generate_valid_frames(), seed=SEEDS)
def test_column_permutation_permutes_encoded_columns(frame, seed):
    order = np.random.default_rng(seed).permutation(frame.shape[1])
    expected, actual = read_table(frame), read_table(frame.iloc[:, order])
    assert actual.variables == tuple(expected.variables[index] for index in order)
    np.testing.assert_array_equal(actual.values, expected.values[:, order])


@pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)
@settings(seeded, max_examples=8)
@given(frame=generate_valid_frames())
def test_encoding_is_invariant_to_container(convert, frame):
    expected, actual = read_table(frame), read_table(convert(frame))
    for variable, expected_variable in zip(actual.variables, expected.variables, strict=True):
        assert variable._replace(name=expected_variable.name) == expected_variable
    np.testing.assert_array_equal(actual.values, expected.values)


@seeded
@given(
    frame=generate_valid_frames(allow_continuous=False),
    dtype=st.sampled_from(["float32", "Float64", "Int8", "UInt16", "int64[pyarrow]", object, str]),
)
def test_encoding_is_invariant_to_dtype(frame, dtype):
    expected, actual = read_table(frame), read_table(frame.astype(dtype))
    assert actual.variables == expected.variables
    np.testing.assert_array_equal(actual.values, expected.values)


@seeded
@given(frame=generate_valid_frames(allow_continuous=False), shift=st.integers(-1000, 1000))
def test_codes_are_invariant_to_shift(frame, shift):
    table = read_table(frame + shift)
    np.testing.assert_array_equal(table.codes, frame)
    for variable in table.discrete:
        assert variable.categories == tuple(range(shift, shift + len(variable.categories)))


@seeded
@given(frame=generate_valid_frames())
def test_listwise_deletion_matches_reading_complete_rows(frame):
    frame = pd.concat([frame, frame.fillna(0)], ignore_index=True)  # no column becomes constant
    variable_types = {variable.name: variable.type for variable in read_table(frame).variables}
    expected = read_table(frame.dropna(), variable_types)
    actual = read_table(frame, na_action="listwise")
    assert actual.variables == expected.variables
    assert actual.dropped.incomplete == len(frame) - len(frame.dropna())
    np.testing.assert_array_equal(actual.values, expected.values)
    np.testing.assert_array_equal(actual.missing_counts, frame.isna().sum())


@settings(seeded, max_examples=150)
@given(
    frame=generate_arbitrary_frames(),
    variable_type=st.sampled_from([None, None, "ordinal", "blume-capel", "continuous"]),
    na_action=st.sampled_from(["impute", "listwise"]),
)
def test_arbitrary_frame_is_encoded_or_raises_value_or_type_error(frame, variable_type, na_action):
    try:
        table = read_table(frame, variable_type, baseline_category=1, na_action=na_action)
    except TypeError, ValueError:
        return
    assert_valid_encoding(table, len(frame))


@settings(seeded, max_examples=40)
@given(frame=generate_valid_frames(allow_continuous=False), data=st.data())
def test_arbitrary_groups_are_encoded_or_raise_value_or_type_error(frame, data):
    labels = data.draw(st.lists(st.one_of(*CELL_STRATEGIES, st.none()), min_size=2, max_size=3))
    groups = pd.Series([labels[index % len(labels)] for index in frame.index], dtype=object)
    try:
        table = read_grouped_table(frame, groups)
    except TypeError, ValueError:
        return
    assert_valid_encoding(table, len(frame))
    assert table.groups.sizes.sum() == len(table.values)
