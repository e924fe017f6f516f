"""Missing-value codes, placeholder and duplicate rows, matrices and repeated measures."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from jaxmrf.data import find_data_warnings, read_grouped_table, read_table
from tests.support import simulate_measurements, simulate_survey

ITEMS = simulate_survey(300, [5] * 6) + 1
SCORES = 50 + 10 * simulate_measurements(300, 6)
RATINGS = (50 + 17 * simulate_measurements(88, 3)).clip(0, 100).round()
parametrize_missing_fraction = pytest.mark.parametrize("missing_fraction", [0, 0.1])


def mask_cells(table, missing_fraction):
    return table.mask(np.random.default_rng(1).random(table.shape) < missing_fraction)


def get_warnings(table, variable_type=None):
    return list(find_data_warnings(read_table(table, variable_type)))


@pytest.mark.parametrize(
    "codes",
    [
        [-99, -77, -66] * 4,
        [-9, -6] * 6,
        [999, 555] * 6,
        [-99, 999] * 6,
        [999, 500],
        [500] * 12,
        [-66],
        [666],
    ],
)
def test_codes_in_continuous_column_are_rejected_unless_declared(codes):
    table = RATINGS.copy()
    table.iloc[: len(codes), 0] = codes
    expected_codes = ", ".join(map(str, sorted(set(codes))))
    with pytest.raises(ValueError, match=f"'y0' holds {expected_codes},.*missing-value code"):
        read_table(table)
    assert len(read_table(table, "continuous").continuous) == 3


@pytest.mark.parametrize(
    ("counts", "code"),
    [
        ({1: 150, 2: 90, 3: 40, 4: 12, 5: 3}, 8),
        ({1: 150, 2: 100, 3: 40, 4: 4}, 7),
        (dict.fromkeys(range(18, 66), 6), 99),
    ],
)
@pytest.mark.parametrize("code_count", [1, 12])
def test_code_near_scale_is_rejected(counts, code, code_count):
    values = np.repeat([*counts, code], [*counts.values(), code_count])
    table = simulate_survey(len(values), [5, 5]).assign(
        extra=np.random.default_rng(0).permutation(values)
    )
    with pytest.raises(ValueError, match=f"'extra' holds {code},.*missing-value code"):
        read_table(table)


def test_rare_top_value_on_scale_of_other_columns_is_accepted():
    table = simulate_survey(300, [7, 7, 4]) + 1
    table.iloc[0, 2] = 7
    assert read_table(table).variables[2].categories == (1, 2, 3, 4, 7)
    table.iloc[:30, 2] = 7
    with pytest.raises(ValueError, match="'item2' holds 7"):
        read_table(table)


def test_tail_below_zero_is_not_a_code():
    table = RATINGS.copy()
    table.iloc[:6, 0] = [-8, -5, -4, -2, -1, 0]
    assert len(read_table(table).continuous) == 3


@pytest.mark.parametrize("values", [(5, 8, 12, 16, 20, 24, 30), (3, 4, 5, 6, 8), (0, 20, 50, 250)])
def test_uneven_levels_are_not_codes(values):
    table = ITEMS.assign(extra=np.random.default_rng(0).choice(values, len(ITEMS)))
    assert read_table(table).variables[-1].categories == values


@parametrize_missing_fraction
@pytest.mark.parametrize(
    ("table", "value", "row_count"), [(ITEMS, 0, 9), (ITEMS, 6, 9), (SCORES, 0, 4)]
)
def test_placeholder_rows_are_reported_by_index(table, value, row_count, missing_fraction):
    table = table.set_axis(table.index + 1000)
    table.iloc[10 : 10 + row_count] = value
    table = mask_cells(table, missing_fraction)
    with pytest.raises(ValueError, match=f"{row_count} of the 300 rows hold {value}.*1010, 1011"):
        read_table(table)
    assert any("index 1010, 1011" in warning for warning in get_warnings(table, "continuous"))


def test_placeholder_rows_in_some_columns_warn():
    table = ITEMS.iloc[:, :3].copy()
    table.iloc[:9] = 0
    (warning,) = get_warnings(table.join(SCORES))
    assert "hold 0 in the columns 'item0', 'item1', 'item2'" in warning


@parametrize_missing_fraction
@pytest.mark.parametrize("threshold", [0, 2, 3])
def test_rows_at_floor_of_scale_are_accepted(threshold, missing_fraction):
    table = (simulate_survey(300, [6] * 8, 0.8) - threshold).clip(0)
    assert (table == 0).all(axis=1).any()
    assert get_warnings(mask_cells(table, missing_fraction)) == []


@parametrize_missing_fraction
@pytest.mark.parametrize("table", [SCORES, SCORES.round(), simulate_survey(300, [5] * 15)])
def test_duplicate_rows_warn(table, missing_fraction):
    assert get_warnings(mask_cells(table, missing_fraction)) == []
    repeated = pd.concat([table] * 5).sample(frac=1, random_state=0)
    (warning,) = get_warnings(mask_cells(repeated, missing_fraction))
    assert "rows are duplicates" in warning


@parametrize_missing_fraction
@pytest.mark.parametrize("categories", [[2] * 3, [2] * 12, [5] * 4, [5] * 8])
def test_rows_equal_by_chance_do_not_warn(categories, missing_fraction):
    table = simulate_survey(2000, categories, 0.7)
    assert table.duplicated().mean() > 0.05
    assert get_warnings(mask_cells(table, missing_fraction)) == []


@pytest.mark.parametrize("kind", ["correlation", "covariance"])
@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.copy,
        pd.DataFrame.to_numpy,
        pd.DataFrame.reset_index,
        pl.from_pandas,
        lambda matrix: matrix.round(2).where(np.tri(len(matrix), dtype=bool)),
        lambda matrix: matrix.assign(mean=50.0),
    ],
)
def test_matrix_is_rejected(kind, convert):
    matrix = SCORES.corr() if kind == "correlation" else SCORES.cov()
    with pytest.raises(ValueError, match=f"looks like a {kind} matrix"):
        read_table(convert(matrix), "continuous")


def test_square_table_of_observations_is_accepted():
    assert read_table(SCORES[:6]).values.shape == (6, 6)


def make_panel(row_counts):
    """Return scores with a random effect for each subject, and each row's subject index."""
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(len(row_counts)), row_counts)
    scores = rng.normal(size=(len(row_counts), 4))[subjects] + rng.normal(size=(len(subjects), 4))
    return pd.DataFrame(scores).add_prefix("y"), subjects


@parametrize_missing_fraction
@pytest.mark.parametrize("name", ["subject", "person", "Teilnehmer"])
@pytest.mark.parametrize("to_label", [lambda x: x + 1, "P{}".format])
@pytest.mark.parametrize(
    ("row_counts", "shuffle"),
    [([5] * 60, False), ([5] * 60, True), ([2, 9, 4, 6] * 15, True), ([30] * 10, False)],
)
def test_repeated_measures_are_rejected(row_counts, shuffle, to_label, name, missing_fraction):
    table, subjects = make_panel(row_counts)
    table = mask_cells(table, missing_fraction).assign(**{name: list(map(to_label, subjects))})
    with pytest.raises(ValueError, match=f"{name!r}.*repeated measures") as error:
        read_table(table.sample(frac=1, random_state=0) if shuffle else table)
    assert "Drop it" not in str(error.value)


def test_repeated_measures_error_takes_precedence_unless_type_is_declared():
    table, subjects = make_panel([5] * 60)
    table = table.assign(date=pd.Timestamp("2020-01-01"), person=subjects)
    with pytest.raises(ValueError, match="repeated measures"):
        read_table(table)
    assert read_table(table.drop(columns="date"), "continuous").names[-1] == "person"
    with pytest.raises(ValueError, match="repeated measures"):
        read_grouped_table(ITEMS.assign(person=subjects), [0, 1] * 150)


def test_repeating_subject_index_warns():
    table, subjects = make_panel([5] * 60)
    (warning,) = get_warnings(table.set_index(pd.Index(subjects, name="subject")))
    assert "repeated measures" in warning


def test_sorted_variable_is_not_a_subject_column():
    table = simulate_survey(1000, [5] * 6, 0.7)
    total = table.sum(axis=1)
    table = table.assign(score=total - total.min() + 1, patient=table["item0"])
    for name in ("score", "item1"):
        assert read_table(table.sort_values(name)).names == list(table)


def test_total_is_detected_when_few_rows_are_complete():
    table = simulate_survey(500, [5] * 30)
    table = mask_cells(table.assign(total=table[["item0", "item7", "item9"]].sum(axis=1)), 0.2)
    assert len(table.dropna()) < 5
    (warning,) = get_warnings(table)
    assert "'item0', 'item7', 'item9', 'total' are collinear" in warning
