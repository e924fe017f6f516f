"""Encoding of a table as category codes and z-scores, with its errors and warnings."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from jaxmrf.data import find_data_warnings, read_table
from tests.support import simulate_survey

TABLE = simulate_survey(80, [2, 4, 5])
LISTWISE = None, None, "listwise"
LABELS = ["never", "rarely", "sometimes", "often", "always"]


def add_column(values):
    return TABLE.assign(extra=np.resize(np.array(values), len(TABLE)))


@pytest.mark.parametrize(
    "table",
    [
        TABLE + 1,
        TABLE * 10 - 20,
        TABLE.astype(float),
        TABLE.astype("Int8"),
        TABLE.astype(object),
        TABLE.to_numpy(),
        TABLE.map(" {} ".format),
        TABLE.astype({"item0": bool}),
        TABLE.assign(item0=TABLE["item0"].map({0: "no ", 1: "Yes"})),
        TABLE.assign(item2=pd.Categorical.from_codes(TABLE["item2"], LABELS, ordered=True)),
        TABLE.assign(item1=TABLE["item1"].map({0: 1, 1: 2, 2: 4, 3: 5})),
        TABLE.assign(item1=TABLE["item1"].map({0: -2, 1: -1, 2: 1, 3: 2})),
    ],
)
def test_codes_are_invariant_to_dtype_and_monotone_recoding(table):
    original = pd.DataFrame(table).copy()
    np.testing.assert_array_equal(read_table(table).codes, TABLE)
    pd.testing.assert_frame_equal(pd.DataFrame(table), original)


@pytest.mark.parametrize(
    "values",
    [
        (0, 1, 4),
        (1, 4, 5),
        (-3, 0, 1),
        (0, 1, 10),
        (1, 2, 8),
        (1, 3, 5, 7, 9),
        (-1, 1, 3),
        (0, 50, 100),
    ],
)
def test_unused_categories_in_small_table_do_not_indicate_missing_value_codes(values):
    assert read_table(add_column(values)[:20]).variables[-1].categories == values


def test_missing_value_code_in_blume_capel_column_warns():
    encoded = read_table(add_column([1, 2, 3, 4, 5, 99]), {"extra": "blume-capel"}, 3)
    assert "'extra' holds 99" in next(find_data_warnings(encoded))


def test_incomplete_rows_are_dropped_and_counted():
    table = TABLE.astype({"item0": object, "item1": "Int64", "item2": float})
    table.loc[[0, 1], "item1"], table.loc[1, "item2"], table.loc[5, "item0"] = pd.NA, np.nan, " "
    assert len(read_table(table).values) == len(table)
    encoded = read_table(table, na_action="listwise")
    np.testing.assert_array_equal(encoded.codes, TABLE.drop([0, 1, 5]))
    assert (
        "Dropped 3 incomplete rows of 80; most missing values are in 'item1' (2)"
        in encoded.describe()
    )
    assert list(find_data_warnings(encoded)) == []
    table.loc[:20, "item2"] = np.nan
    assert "Dropped 21" in next(find_data_warnings(read_table(table, na_action="listwise")))


@pytest.mark.parametrize(
    "values",
    [
        range(20),
        [0.5, 1.5, 2.5],
        range(0, 100, 3),
        [*np.arange(30, 70) ** 2, 901],
        [*range(18, 90), 99],
    ],
)
def test_non_integer_and_many_valued_columns_are_standardized(values):
    table = add_column(values)
    encoded = read_table(table)
    assert encoded.variables[-1] == pytest.approx(
        ("extra", table["extra"].mean(), table["extra"].std())
    )
    np.testing.assert_array_equal(encoded.codes, TABLE)
    np.testing.assert_allclose(encoded.z_scores[:, 0], stats.zscore(table["extra"], ddof=1))
    assert "1 continuous" in encoded.describe()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([*range(18, 70), 999], "999.*missing-value code"),
        ([*np.linspace(0.5, 3.5, 30), -99], "-99.*missing-value code"),
        ([*np.linspace(150, 200, 30), -1, 9998, 9999], "-1, 9998, 9999.*missing-value code"),
        ([*range(0, 101, 4), -99], "-99.*missing-value code"),
        (range(1000, 1560, 7), "ID"),
        (np.random.default_rng(0).permutation(120)[:80], "ID"),
    ],
)
def test_continuous_column_with_codes_or_ids_is_rejected_unless_declared(values, message):
    with pytest.raises(ValueError, match=f"'extra'.*{message}.*'continuous'"):
        read_table(add_column(values))
    assert read_table(add_column(values), {"extra": "continuous"}).continuous[0].name == "extra"


def test_floor_effects_outliers_and_redundant_columns_warn():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 4)), columns=list("abcd"))
    assert list(find_data_warnings(read_table(table))) == []
    (boundary_warning,) = find_data_warnings(read_table(table.assign(d=table["d"].clip(0))))
    assert "'d' show a floor or ceiling effect" in boundary_warning
    (outlier_warning,) = find_data_warnings(
        read_table(table.assign(c=table["c"].mask(table.index == 7, 123.4)))
    )
    assert "extreme value accounts for over 30% of the variance of 'c'" in outlier_warning
    (collinear_warning,) = find_data_warnings(
        read_table(table.assign(total=table[list("abd")].sum(axis=1)))
    )
    assert "'a', 'b', 'd', 'total' are collinear" in collinear_warning
    (correlation_warning,) = find_data_warnings(read_table(table.assign(copy=2 * table["a"])))
    assert "('a', 'copy')" in correlation_warning


def test_slider_and_sum_score_are_continuous_unless_declared():
    rng = np.random.default_rng(0)
    table = simulate_survey(400, [2, 4]).assign(
        slider=rng.normal(80, 30, 400).clip(0, 100).round(), score=rng.integers(20, size=400)
    )
    encoded = read_table(table)
    assert [variable.name for variable in encoded.continuous] == ["slider", "score"]
    (boundary_warning,) = find_data_warnings(encoded)
    assert "'slider' show a floor or ceiling effect" in boundary_warning
    declared = read_table(table.drop(columns="slider"), {"score": "ordinal"})
    assert len(declared.variables[-1].categories) == 20
    (category_warning,) = find_data_warnings(declared)
    assert "More than 12 categories in 'score'" in category_warning


@pytest.mark.parametrize("drop_first", [False, True])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_mutually_exclusive_dummies_warn(drop_first, missing_fraction):
    rng = np.random.default_rng(0)
    dummies = pd.get_dummies(rng.choice(list("abcd"), 200), drop_first=drop_first, dtype=float)
    table = simulate_survey(200, [2, 2, 4]).join(dummies)
    table = table.mask(rng.random(table.shape) < missing_fraction)
    (warning,) = find_data_warnings(read_table(table, na_action="impute"))
    assert f"columns {', '.join(map(repr, dummies))} are mutually exclusive" in warning
    assert "artefacts" in warning


def test_rare_binary_columns_exclusive_by_chance_do_not_warn():
    table = pd.DataFrame(np.random.default_rng(0).random((300, 20)) < 0.03)
    assert (table.T.astype(int) @ table == 0).sum().sum() > 100
    assert list(find_data_warnings(read_table(table))) == []


def test_sum_score_and_wide_table_warn_of_collinearity():
    total = TABLE.assign(total=TABLE["item1"] + TABLE["item2"] + TABLE["item0"], other=[0, 1] * 40)
    assert "'item0', 'item1', 'item2', 'total' are collinear" in next(
        find_data_warnings(read_table(total))
    )
    wide = read_table(np.random.default_rng(0).normal(size=(10, 20)))
    warnings = find_data_warnings(wide)
    assert any("10 rows for 20 columns" in text and "collinear" in text for text in warnings)


@pytest.mark.parametrize("name", ["id", "ID", "user_id", "caseId", "caseid", "Participant"])
def test_repeating_id_column_is_detected_by_name(name):
    table = TABLE.assign(**{name: np.random.default_rng(0).integers(100, 140, 80)})
    with pytest.raises(ValueError, match=f"{name!r} looks like a row number or an ID"):
        read_table(table)
    assert read_table(table.rename(columns={name: "paid"})).continuous[0].name == "paid"


def test_missing_value_codes_do_not_make_long_scale_continuous():
    for codes in ([95, 96, 97, 98, 99], [-1, -2, -7, -8, -9]):
        with pytest.raises(ValueError, match=r"'extra'.*missing-value code"):
            read_table(add_column([*range(11), *codes]))


def test_columns_never_observed_together_warn():
    table = TABLE.assign(item0=TABLE["item0"][:40], item2=TABLE["item2"][40:])
    (warning,) = find_data_warnings(read_table(table, na_action="impute"))
    assert "No row has both columns of these pairs: ('item0', 'item2')" in warning


@pytest.mark.parametrize("names", [["0", "1", "2"], ["1.9", "1.10", "1.11"], [2, 1, 0]])
def test_item_numbers_are_accepted_as_column_names(names):
    assert read_table(TABLE.set_axis(names, axis=1)).names == names


def test_binary_labels_are_case_insensitive_and_keep_first_spelling():
    encoded = read_table(add_column(["yes", "No ", "Yes", "no"]))
    assert encoded.variables[-1].categories == ("No", "yes")
    np.testing.assert_array_equal(encoded.codes[:4, -1], [1, 0, 1, 0])


def test_blume_capel_keeps_unobserved_categories_and_baseline():
    encoded = read_table(add_column([1, 2, 5]), {"extra": "blume-capel"}, 3)
    assert encoded.variables[-1] == ("extra", (1, 2, 3, 4, 5), 2)
    assert [variable.type for variable in encoded.variables] == ["ordinal"] * 3 + ["blume-capel"]
    np.testing.assert_array_equal(encoded.codes[:3, -1], [0, 1, 4])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, 2, 3, 4, 5, 99], "99.*missing-value code"),
        ([1, 2, 3, 4, 5, -9], "-9.*missing-value code"),
        ([1, 2, 3, 4, 5, -1], "-1.*missing-value code"),
        ([1, 2, 3, 4, 5, 6, 7, 9], "9.*missing-value code"),
        ([0, 1, 2, 3, 4, -8], "-8.*missing-value code"),
        ([1, 2, 3, 4, 5, 8, 9], "9.*missing-value code"),
        ([0, 1, 98, 99], "98, 99.*missing-value code"),
        ([1, 2, 97, 98, 99], "97, 98, 99.*missing-value code"),
        ([-9, -8, -7, 1, 2], "-9, -8, -7.*missing-value code"),
        ([1, 2, 3, 4, 5, 7, 8, 9], "7, 8, 9.*missing-value code"),
        ([*range(7), *range(95, 100)], "95, 96, 97, 98, 99.*missing-value code"),
        ([0, 1, 8], "8.*missing-value code"),
        ([-2, -1, 1, 2, 3, 4, 5], "-2, -1.*missing-value code"),
        (range(80), "row number"),
    ],
)
def test_ordinal_column_with_codes_or_ids_is_rejected_unless_declared(values, message):
    with pytest.raises(ValueError, match=f"'extra'.*{message}"):
        read_table(add_column(values))
    encoded = read_table(add_column(values), {"extra": "ordinal"})
    assert encoded.variables[-1].categories == tuple(sorted(values))
    assert any("'extra'" in warning for warning in find_data_warnings(encoded)) == (
        len(values) > 12
    )


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (add_column([3]), (), "'extra' is 3 in every row used"),
        (add_column([np.nan]), (), "'extra' is empty"),
        (add_column([1, 2, np.inf]), (), "'extra'.*infinite value, inf, at index 2, 5"),
        (add_column(LABELS), (), "'extra'.*no order.*ordered=True.*read_spss.*compare"),
        (add_column([1, 2, 3]).astype("category"), (), "'item1'.*no order"),
        (add_column(["1", "2", "n/a"]), (), "'extra' mixes numbers with text: 'n/a'"),
        (add_column(["1,0", "2,0"]), (), "'extra'.*decimal"),
        (TABLE.assign(extra=pd.Timestamp("2020-01-01")), (), "'extra'.*datetime"),
        (add_column([date(2020, 1, 1), date(2021, 1, 1)]), (), "'extra' holds date"),
        (TABLE.set_axis(["a", "b", "a"], axis=1), (), "named 'a'"),
        (pd.DataFrame({"a;b": ["1;2", "2;1"]}), (), "2 columns.*'a;b'.*sep"),
        (
            pd.DataFrame({"a": [1, 2, np.nan], "b": [np.nan, 1, 2]}),
            LISTWISE,
            "Only 1 of the 3 rows",
        ),
        (
            pd.DataFrame({"a": [1, 1, 2], "b": [1, 2, np.nan]}),
            LISTWISE,
            "'a' is 1 in every row used",
        ),
        (pd.DataFrame({"a": [1, 2, 1], "b": [1, 1, None]}), (None, None, "impute"), "'b' is 1"),
        ("responses.csv", (), "read_csv"),
        (
            simulate_survey(300, [2, 2]).assign(extra=range(300)),
            ("ordinal",),
            "'extra'.*limit is 101",
        ),
        (TABLE, ("nominal",), "'item0' must be one of 'ordinal', 'blume-capel', 'continuous'"),
        (add_column(["yes", "no"]), ("continuous",), "'extra'.*cannot be continuous"),
        (add_column([0.3, 0.1 + 0.2]), (), "'extra' is 0.3 in every row used"),
        (add_column([1.5e60, 2.5e60]), ("continuous",), "'extra'.*Change its units"),
        (TABLE, (["ordinal"],), "variable_type has 1 entries for 3 columns"),
        (TABLE, ({"itme0": "ordinal"},), "variable_type names 'itme0'"),
        (TABLE, ("blume-capel", 0), "'item0'.*three observed categories"),
        (TABLE, ({"item2": "blume-capel"},), "'item2' needs a baseline_category.*0 to 4"),
        (TABLE, ({"item2": "blume-capel"}, 7), "'item2' needs a baseline_category.*got 7"),
    ],
)
def test_error_names_cause_of_invalid_table(table, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read_table(table, *options)


def test_error_names_every_invalid_column():
    table = simulate_survey(60, [3, 3, 3, 3]).assign(id=range(60))
    table[["item1", "item3"]] = table[["item1", "item3"]].map("abc".__getitem__)
    with pytest.raises(
        ValueError, match=r"'item1' has 3 values.*Other invalid columns: 'item3', 'id'"
    ):
        read_table(table)


def test_read_table_rejects_literal_na_string():
    table = simulate_survey(60, [3, 3]).assign(sex=["Female", "Male", "NA"] * 20)
    with pytest.raises(ValueError, match=r"'sex' holds 'NA'.*na_values"):
        read_table(table)


def test_binned_values_in_continuous_column_warn():
    table = simulate_survey(300, [3, 6, 6])
    table["item1"] = np.take([17.5, 22, 27, 32, 37, 42], table["item1"])
    table["item2"] = np.take([0, 0, 0, 1, 2, 5.5], table["item2"])
    boundary_warning, binning_warning = find_data_warnings(read_table(table))
    assert "'item2' show a floor or ceiling effect" in boundary_warning
    assert "variable_type 'ordinal'" in boundary_warning
    assert "Only a few values occur in 'item1'" in binning_warning
    assert not list(find_data_warnings(read_table(table, "ordinal")))


def test_description_uses_singular_for_one_dropped_row():
    table = simulate_survey(60, [3, 3]).astype(float)
    table.iloc[0, 0] = np.nan
    assert "Dropped 1 incomplete row of 60" in read_table(table, na_action="listwise").describe()
