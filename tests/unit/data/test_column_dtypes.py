"""Category order, masks, rare dtypes and invalid text, in each kind of container."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from jaxmrf.data import read_grouped_table, read_table
from tests.support import simulate_survey

TABLE = simulate_survey(60, [2, 3, 4])
LEVELS = ["low", "medium", "high"]


def read_groups(groups):
    return read_grouped_table(TABLE, groups).groups


def test_dict_of_series_keeps_category_order():
    labels = np.take(LEVELS, TABLE["item1"])
    columns = {
        "binary": pl.Series(np.take(["low", "high"], TABLE["item0"])).cast(pl.Enum(LEVELS)),
        "polars": pl.Series(labels).cast(pl.Enum(LEVELS)),
        "arrow": pa.chunked_array([pa.array(pd.Categorical(labels, LEVELS, ordered=True))]),
        "array": pa.array(pd.Categorical(labels, LEVELS, ordered=True)),
        "pandas": TABLE["item2"].set_axis(range(100, 160)),
    }
    np.testing.assert_array_equal(read_table(columns).codes, TABLE.iloc[:, [0, 1, 1, 1, 2]])


def test_categorical_index_as_groups_keeps_order():
    groups = read_groups(pd.CategoricalIndex(LEVELS * 20, LEVELS, ordered=True))
    assert groups.labels == tuple(LEVELS)
    np.testing.assert_array_equal(groups.indices, [0, 1, 2] * 20)


@pytest.mark.parametrize("labels", [[1, 2, 3], ["a", "b", "c"], [False, True, True]])
def test_masked_group_labels_are_missing(labels):
    groups = read_groups(np.ma.array(labels * 20, mask=[False, False, True] * 20))
    assert groups.labels == tuple(labels[:2])
    np.testing.assert_array_equal(groups.indices, [0, 1] * 20)


@pytest.mark.parametrize(
    "convert",
    [
        np.ma.copy,
        list,
        lambda cells: dict(zip("abc", cells.T, strict=True)),
        lambda cells: cells.copy(order="C").view([(name, int) for name in "abc"])[:, 0],
    ],
)
def test_masked_cells_are_missing(convert):
    mask = np.eye(*TABLE.shape, dtype=bool)
    cells = np.ma.array(np.where(mask, 99, TABLE), mask=mask)
    np.testing.assert_array_equal(read_table(convert(cells)).codes, TABLE.mask(mask))


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128])
def test_polars_128_bit_integers_are_read(dtype):
    expected = TABLE.mask(np.eye(*TABLE.shape, dtype=bool))
    table = pl.from_pandas(expected).cast(dtype)
    np.testing.assert_array_equal(read_table(table).codes, expected)
    assert read_groups(pl.Series([1, 2] * 30, dtype=dtype)).labels == (1, 2)


def test_arrow_string_view_is_read():
    labels = pa.array(np.take(["no", "yes"], TABLE["item0"]).tolist(), pa.string_view())
    arrow = pa.table({"a": labels, "b": TABLE["item1"]})
    frame = arrow.to_pandas(types_mapper=pd.ArrowDtype)
    for table in (arrow, frame):
        np.testing.assert_array_equal(read_table(table).codes, TABLE.iloc[:, :2])
    assert frame["a"].dtype == pd.ArrowDtype(pa.string_view())
    groups = pd.Series(pd.arrays.ArrowExtensionArray(pa.array(["b", "a"] * 30, pa.string_view())))
    assert read_groups(groups).labels == ("a", "b")


@pytest.mark.parametrize("dtype", [object, pd.CategoricalDtype(ordered=True)])
def test_integer_beyond_float_range_raises_value_error(dtype):
    values = pd.Series([1, 2, 10**400] * 20, dtype=object).astype(dtype)
    with pytest.raises(ValueError, match=r"'extra' holds an integer.*float64"):
        read_table(TABLE.assign(extra=values))


def test_unsortable_labels_are_named():
    labels = [b"a", 1j]
    with pytest.raises(TypeError, match=r"'extra' has categories that cannot be sorted.*b'a', 1j"):
        read_table(TABLE.assign(extra=pd.Categorical.from_codes([0, 1] * 30, labels)))
    with pytest.raises(TypeError, match=r"groups has labels that cannot be sorted.*b'a', 1j"):
        read_groups(labels * 30)


def test_surrogate_error_names_the_column():
    labels = pd.Series(["caf\udce9", "tea"] * 30, dtype=object)
    renamed = TABLE.set_axis(pd.Index(["a", "caf\udce9", "c"], dtype=object), axis=1)
    for table in (renamed, {"a": TABLE["item0"], "caf\udce9": TABLE["item1"]}):
        with pytest.raises(ValueError, match=r"named 'caf\\udce9'.*surrogate"):
            read_table(table)
    for table in (TABLE.assign(extra=labels), {"a": TABLE["item0"], "extra": labels.tolist()}):
        with pytest.raises(ValueError, match=r"'extra' holds 'caf\\udce9'.*surrogate"):
            read_table(table)
    for groups in (labels, labels.tolist()):
        with pytest.raises(ValueError, match=r"groups has the label 'caf\\udce9'"):
            read_groups(groups)
