"""Draws are invariant to the container, the dtype, the coding and the CSV dialect."""

import functools
import re
import runpy
import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxmrf
from jaxmrf.data import read_grouped_table, read_table
from tests.paths import ROOT
from tests.support import simulate_measurements, simulate_survey

fit = functools.partial(jaxmrf.fit, num_chains=1, num_samples=30, num_warmup=50, progress=False)
pytestmark = pytest.mark.filterwarnings("ignore::jaxmrf.ConvergenceWarning")
EXAMPLE = runpy.run_path(str(ROOT / "examples" / "ordinal_network.py"))


def convert_to_arrow(table):
    return pa.Table.from_pandas(table, preserve_index=False)


def convert_to_polars(table):
    ordered = table.select_dtypes("category")
    enums = {name: pl.Enum(column.cat.categories) for name, column in ordered.items()}
    return pl.from_pandas(table).cast(enums)


CONTAINERS = {
    "pandas": lambda table: table.set_axis(np.arange(len(table))[::-1] // 2),
    "arrow-backed": lambda table: convert_to_arrow(table).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": convert_to_arrow,
    "polars": convert_to_polars,
}


def recode_column(rng, codes):
    """Apply a random monotone recoding in a random dtype, keeping missing values missing."""
    category_count = int(codes.max()) + 1
    values = rng.integers(-1, 2) + np.sort(
        rng.choice(category_count + 1, category_count, replace=False)
    )
    numbers = codes.map(dict(enumerate(values + (values[0] < 0))))
    labels = rng.permutation(list("vwxyz"))[:category_count]
    candidates = [
        *(numbers.astype(dtype) for dtype in ("float32", "Float64", "Int8", "UInt16", object)),
        numbers.astype("Int64").astype("string") + " ",
        pd.Categorical.from_codes(codes.fillna(-1).astype(int), [*labels, "unused"], ordered=True),
    ]
    if category_count == 2:
        yes_no = codes.map({0: "No", 1: " yes"})
        candidates += [codes.astype("boolean"), yes_no, yes_no.astype("string")]
    return candidates[rng.integers(len(candidates))]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_draws_are_invariant_to_monotone_recoding_container_and_dtype(seed):
    rng = np.random.default_rng(seed)
    table = simulate_survey(120, rng.permutation([2, 2, 3, 4, 5]), seed=seed)
    table = table.mask(rng.random(table.shape) < 0.01 * (seed % 2))
    expected = fit(table).draws
    variants = [table.to_numpy() + 1, jnp.asarray(table.to_numpy())]
    for container in CONTAINERS.values():
        recoded = table.assign(**{name: recode_column(rng, codes) for name, codes in table.items()})
        original = recoded.copy()
        variants.append(container(recoded))
        read_table(recoded)
        pd.testing.assert_frame_equal(recoded, original)
    for variant in variants:
        draws = fit(variant).draws
        for name, values in expected.items():
            np.testing.assert_array_equal(draws[name], values)


@pytest.mark.slow
def test_summary_lists_categories_of_each_column():
    table = simulate_survey(120, [2, 2, 3, 4, 5])
    table["item0"] = table["item0"].map({0: "no", 1: "yes"})
    summary = fit(table.assign(item3=table["item3"].map({0: 1, 1: 2, 2: 4, 3: 5}))).summary()
    assert "item0: ordinal, 2 categories: no < yes" in summary
    assert "item3: ordinal, 4 categories: 1 < 2 < 4 < 5" in summary


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_continuous_columns_missing_values_and_groups_match_across_containers(container):
    table = simulate_survey(60, [2, 4]).join(simulate_measurements(60, 2))
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.1)
    expected, encoded = (read_table(data, na_action="impute") for data in (table, container(table)))
    assert encoded.variables == expected.variables
    np.testing.assert_array_equal(encoded.values, expected.values)

    labels = pd.Categorical(["old", "young", None] * 20, ["young", "old"], ordered=True)
    grouped = container(simulate_survey(60, [2, 4]).assign(age=labels))
    by_name = read_grouped_table(grouped, "age", na_action="listwise")
    by_vector = read_grouped_table(
        simulate_survey(60, [2, 4]).set_axis(getattr(grouped, "index", range(60))),
        grouped["age"],
        na_action="listwise",
    )
    for groups in (by_name.groups, by_vector.groups):
        assert groups.labels == ("young", "old")
        np.testing.assert_array_equal(groups.indices, [1, 0] * 20)


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["red", "green", "blue"], "no order"),
        (pd.to_datetime(["2020-01-01", "2021-01-01"]), "holds date"),
        ([1.0, 2.0, np.inf], "infinite"),
        ([1, 2, 3, 4, 5, 99], "missing-value code"),
        ([np.nan], "is empty"),
        (range(60), "row number"),
    ],
)
def test_error_names_invalid_column_in_every_container(container, values, message):
    table = simulate_survey(60, [2, 4]).assign(extra=np.resize(np.array(values), 60))
    with pytest.raises((ValueError, TypeError), match=f"'extra'.*{message}"):
        read_table(container(table))


def test_read_table_rejects_unordered_categories_duplicate_names_and_lazy_frames():
    colours = ["red", "green", "blue"] * 4
    polars = pl.DataFrame({"a": [0, 1] * 6, "b": pl.Series(colours, dtype=pl.Categorical)})
    arrow = pa.table({"a": [0, 1] * 6, "b": pa.array(colours).dictionary_encode()})
    for table in (polars, arrow):
        with pytest.raises(ValueError, match="'b' has 3 values with no order"):
            read_table(table)
    with pytest.raises(ValueError, match="'a'"):
        read_table(arrow.rename_columns(["a", "a"]))
    with pytest.raises(ValueError, match="'both'"):
        read_table(polars.select("a", both=pl.struct("a", "b")))
    with pytest.raises(TypeError, match="collect a lazy frame"):
        read_table(polars.lazy())


RESPONSES = simulate_survey(120, [2, 3, 4, 5, 2]).add(1).astype("Int64")
RESPONSES = RESPONSES.assign(item4=RESPONSES["item4"].map({1: "no", 2: "yes"}))
RESPONSES.loc[[3, 8], "item1"] = pd.NA
CLEAN_CSV = RESPONSES.to_csv(index=False, lineterminator="\n")
HEADER, ROWS = CLEAN_CSV.split("\n", 1)
MIXED_RESPONSES = RESPONSES.assign(height=simulate_measurements(120, 1)["y0"].round(2) + 5)


def write_csv(text, directory):
    (directory / "responses.csv").write_bytes(text.encode())
    return str(directory / "responses.csv")


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV.replace(",", ";"),
        CLEAN_CSV.replace(",", "\t"),
        "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
        f"\n,,,,\n{HEADER}\n\n{ROWS},,,,\n\n,,,,\n",
        RESPONSES.to_csv(index=False, na_rep="NA").replace(",", " , "),
        CLEAN_CSV.replace(",", ";  ").replace("\n", "  \n"),
        CLEAN_CSV.replace("\n", ",,\n"),
        HEADER + "\n" + ROWS.replace("\n", ",\n"),
    ],
    ids=[
        "semicolons",
        "tabs",
        "byte-order mark",
        "empty rows",
        "padded cells",
        "padded semicolons",
        "blank columns",
        "trailing separators",
    ],
)
def test_csv_dialects_give_same_result_as_clean_csv(text, tmp_path):
    result, expected = fit(EXAMPLE["load_table"](write_csv(text, tmp_path))), fit(RESPONSES)
    pd.testing.assert_frame_equal(result.edges(), expected.edges())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Survey of 2024\n" + CLEAN_CSV, "title row"),
        ("Results\n" + CLEAN_CSV, "title row"),
        ("Survey,,,,\n" + CLEAN_CSV, "title row"),
        ("Survey;;;;\n;;;;\n" + CLEAN_CSV.replace(",", ";"), "title row"),
        ("Wave 2, spring\n" + CLEAN_CSV, "title row"),
        (MIXED_RESPONSES.to_csv(index=False, sep=";", decimal=","), "decimal commas"),
        (MIXED_RESPONSES.to_csv(index=False, decimal=","), "decimal commas"),
        (MIXED_RESPONSES.to_csv(index=False).replace(".", ","), "decimal commas"),
        (RESPONSES.iloc[:, :4].to_csv(index=False, header=False), "no header"),
        (ROWS, "no header"),
        ("2,3,1,4,no\n" + ROWS, "no header"),
        ("2,,3,3,yes\n" + ROWS, "no header"),
        (RESPONSES.to_csv(index_label="id"), "row number.*index_col.*\n.*--drop"),
        (CLEAN_CSV.replace("no", "None").replace("yes", "Mild", 9), "'None'.*ordered=True"),
    ],
    ids=range(14),
)
def test_example_reports_cause_of_malformed_csv(text, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["example", write_csv(text, tmp_path)])
    with pytest.raises(SystemExit, match=cause):
        EXAMPLE["main"]()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN_CSV.replace(",", ";"), "sep"),
        (MIXED_RESPONSES.to_csv(index=False, sep=";", decimal=","), "sep"),
        ("Survey\n" + CLEAN_CSV, "title row"),
        ("Survey,,,,\n" + CLEAN_CSV, "title row"),
    ],
    ids=range(4),
)
def test_read_table_reports_cause_of_misparsed_csv(text, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        read_table(pd.read_csv(write_csv(text, tmp_path)))


@pytest.mark.parametrize("names", [range(1, len(RESPONSES) + 1), RESPONSES.index.map("r{}".format)])
def test_example_drops_row_names_written_by_r_and_pandas(names, tmp_path):
    table = EXAMPLE["load_table"](write_csv(RESPONSES.set_axis(names).to_csv(), tmp_path))
    pd.testing.assert_frame_equal(table, EXAMPLE["load_table"](write_csv(CLEAN_CSV, tmp_path)))


@pytest.mark.slow
def test_example_accepts_drop_impute_and_draws_options(tmp_path, monkeypatch, capsys):
    table = RESPONSES.mask(np.eye(*RESPONSES.shape, dtype=bool)).assign(note="see below")
    path = write_csv(table.to_csv(index=False), tmp_path)
    monkeypatch.setattr(
        sys, "argv", ["example", path, "--drop", "note", "--impute", "--draws", "9"]
    )
    EXAMPLE["main"]()
    expected = f"Imputed {table.isna().sum().sum()} of.* 9 draws each"
    assert re.search(expected, capsys.readouterr().out, re.S)
