"""The coding of text labels: binary columns, checkboxes and non-response labels."""

import io

import numpy as np
import pandas as pd
import pytest

from jaxmrf.data import find_data_warnings, read_table
from tests.support import simulate_survey

CHECKBOXES = simulate_survey(200, [2, 2, 2, 2])
SCALE = ["Never", "Rarely", "Sometimes", "Often", "Always"]


def label_first_column(lower, upper):
    return CHECKBOXES.assign(item0=CHECKBOXES["item0"].map({0: lower, 1: upper}))


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("unchecked_label", ["Not selected", "Nicht gewählt", "-"])
def test_label_shared_by_checkbox_columns_is_category_zero(unchecked_label, dtype):
    options = ["Anxiety", "Fatigue", "Pain", "Worry"]
    table = pd.DataFrame(np.where(CHECKBOXES, options, unchecked_label)).astype(dtype)
    table.iloc[0, 0] = None
    encoded = read_table(table)
    np.testing.assert_array_equal(encoded.codes[1:], CHECKBOXES[1:])
    assert np.isnan(encoded.codes[0, 0])
    assert [variable.categories for variable in encoded.variables] == [
        (unchecked_label, option) for option in options
    ]


@pytest.mark.parametrize(
    "labels",
    [
        ("no", "Yes"),
        ("Unchecked", "Checked"),
        ("non-smoker", "Smoker"),
        ("N", "Y"),
        ("None", "Any"),
    ],
)
def test_conventional_order_needs_no_warning(labels):
    encoded = read_table(label_first_column(*labels))
    np.testing.assert_array_equal(encoded.codes, CHECKBOXES)
    assert (encoded.upper_categories, list(find_data_warnings(encoded))) == ({}, [])


def test_shared_positive_label_is_the_upper_category():
    table = pd.DataFrame(np.where(CHECKBOXES, "Yes", ["No", "Never", "Not yet", "Zero"]))
    np.testing.assert_array_equal(read_table(table).codes, CHECKBOXES)


@pytest.mark.parametrize("labels", [("High", "Low"), ("Agree", "Disagree"), ("Ja", "Nein")])
def test_ambiguous_order_warns_and_reports_upper_category(labels):
    encoded = read_table(label_first_column(*labels))
    np.testing.assert_array_equal(encoded.codes, CHECKBOXES)
    assert encoded.upper_categories == {"item0": labels[1]}
    (warning,) = find_data_warnings(encoded)
    assert f"'item0' ({labels[0]!r} < {labels[1]!r})" in warning


@pytest.mark.parametrize("ordered", [True, False])
def test_category_order_of_input_is_kept(ordered):
    cells = pd.Categorical.from_codes(CHECKBOXES["item0"], ["Low", "High"], ordered=ordered)
    encoded = read_table(CHECKBOXES.assign(item0=cells))
    np.testing.assert_array_equal(encoded.codes, CHECKBOXES)
    assert encoded.upper_categories == {"item0": "High"}
    assert len(list(find_data_warnings(encoded))) == (not ordered)


def make_ordered_table(categories):
    codes = np.random.default_rng(0).integers(len(categories), size=len(CHECKBOXES))
    return CHECKBOXES.assign(extra=pd.Categorical.from_codes(codes, categories, ordered=True))


@pytest.mark.parametrize(
    "label",
    ["Refused", "Don\u2019t know", "-8. DK/NA", "Prefer not to say", "N/A", "Weiß nicht", "iap"],
)
@pytest.mark.parametrize("position", [0, 4, 5])
def test_non_response_label_is_rejected_unless_declared(label, position):
    table = make_ordered_table([*SCALE[:position], label, *SCALE[position:]])
    with pytest.raises(ValueError, match=f"'extra'.*{label}.*missing value"):
        read_table(table)
    assert label in read_table(table, {"extra": "ordinal"}).variables[-1].categories
    cleaned = table.assign(extra=table["extra"].mask(table["extra"] == label))
    assert read_table(cleaned).variables[-1].categories == tuple(SCALE)


def test_stata_value_labels_and_numeric_categories_are_checked():
    table, file = simulate_survey(200, [5, 5]) + 1, io.BytesIO()
    table.iloc[:6, 0] = -9
    labels = {-9: "Refused", **dict(enumerate(SCALE, 1))}
    table.to_stata(file, write_index=False, value_labels={"item0": labels})
    with pytest.raises(ValueError, match=r"'item0'.*'Refused'"):
        read_table(pd.read_stata(io.BytesIO(file.getvalue())))
    with pytest.raises(ValueError, match=r"'extra' has the categories -9"):
        read_table(make_ordered_table([-9, 1, 2, 3, 4, 5]))
    with pytest.raises(ValueError, match=r"'extra' has the categories 99"):
        read_table(make_ordered_table([*SCALE, 99.0]))


@pytest.mark.parametrize(
    "categories",
    [
        ["No", "Don't know", "Yes"],
        ["None", "Not at all", "Unlikely", "Sure"],
        ["Low", 2, 3, "Top"],
        ["Not sure", "Fairly sure", "Very sure"],
    ],
)
def test_scale_labels_are_not_non_responses(categories):
    assert read_table(make_ordered_table(categories)).variables[-1].categories == tuple(categories)


def test_spss_end_point_labels_suggest_reading_numbers():
    cells = pd.Series(["Disagree", 2.0, 3.0, 4.0, "Agree"] * 40)
    with pytest.raises(ValueError, match=r"'extra'.*convert_categoricals=False") as error:
        read_table(CHECKBOXES.assign(extra=cells.astype("category")))
    assert "na_values" not in str(error.value)
    with pytest.raises(ValueError, match=r"'extra'.*convert_categoricals=False"):
        read_table(CHECKBOXES.assign(extra=cells))
