"""Test that the docs show the saved benchmark results, and that benchmarks write that format."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import funnel, gaps, many_chains, versus_samplers
from benchmarks.reporting import (
    RESULTS_DIRECTORY,
    format_significant,
    read_result_table,
    report_tables,
)
from benchmarks.update_docs import DOCS_DIRECTORY, GENERATED_TABLE, regenerate_tables
from tests.paths import ROOT

PAGES = sorted(DOCS_DIRECTORY.glob("*.md"))


def read_numbers(table_name, column):
    """Return the first number in each cell of `column`."""
    cells = read_result_table(table_name)[column].str.replace(",", "")
    return cells.str.extract(r"(\d+\.?\d*)")[0].astype(float)


@pytest.fixture
def readme():
    return " ".join((ROOT / "README.md").read_text("utf-8").split())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_tables_match_their_result_files(page):
    markdown = page.read_text("utf-8")
    assert markdown == regenerate_tables(markdown), "Run `python -m benchmarks.update_docs`."


def test_each_result_file_is_shown_exactly_once():
    markdown = "\n".join(page.read_text("utf-8") for page in PAGES)
    shown = [match["name"] for match in GENERATED_TABLE.finditer(markdown)]
    assert sorted(shown) == sorted(path.stem for path in RESULTS_DIRECTORY.glob("*.csv"))


@pytest.mark.parametrize("old_table", ["", "\n| Case | Seconds |\n|---|---|\n| a | 9 |\n"])
def test_regenerate_tables_inserts_or_replaces_only_the_marked_table(old_table, tmp_path):
    report_tables(
        {"times": pd.DataFrame({"Case": ["NA", ""], "Seconds": ["1,000", "2.0"]})}, tmp_path
    )
    marker = "<!-- Generated from benchmarks/results/times.csv -->\n"
    new_table = "\n| Case | Seconds |\n|---|---|\n| NA | 1,000 |\n| | 2.0 |\n"
    unmarked_table = "\n| Option |\n|---|\n| b |\n"
    regenerated = regenerate_tables(marker + old_table + "\nText.\n" + unmarked_table, tmp_path)
    assert regenerated == marker + new_table + "\nText.\n" + unmarked_table


@pytest.mark.parametrize(
    ("value", "expected"),
    [(38_249, "38,000"), (7.04, "7.0"), (9.97, "10"), (0.104, "0.10"), (0, "0"), (np.nan, "nan")],
)
def test_format_significant_rounds_to_two_digits(value, expected):
    assert format_significant(value, 2) == expected


def test_versus_samplers_reports_ratios_to_the_faster_peer():
    results = pd.DataFrame(
        {
            "target": target,
            "dimension": 100,
            "library": library,
            "num_chains": num_chains,
            "first_call_seconds": rate / 100 if num_chains == 1 else np.nan,
            "ess_per_second": rate * num_chains,
        }
        for target, rates in [("scaled", [800, 100, 50]), ("logistic", [200, 100, 400])]
        for library, rate in zip(["jaxmrf", "blackjax", "numpyro"], rates, strict=True)
        for num_chains in (1, 4)
    )
    tables = versus_samplers.build_tables(results)
    assert tables["versus_samplers"].to_numpy().tolist() == [
        ["`scaled`", "100", "400", "8.0", "8.0"],
        ["`logistic`", "100", "1,600", "0.50", "0.50"],
        ["Geometric mean", "", "", "**2.0**", "**2.0**"],
    ]
    first_call = tables["versus_samplers_first_call"]
    assert first_call.iloc[0].tolist() == ["`jaxmrf.sample`", "4.0", "2.0 to 8.0"]
    for name, table in tables.items():
        assert list(table) == list(read_result_table(name))


@pytest.mark.parametrize(
    ("benchmark", "results"),
    [
        (
            funnel,
            {
                "update_method": "nuts",
                "quantile": [-4.0, -3.0],
                "tail_fraction": 0.01,
                "divergent_fraction": 0.01,
                "gradient_count": 50,
            },
        ),
        (
            gaps,
            {"model": "mixed", "na_action": ["impute", "listwise"], "covered": 0.9, "error": 0.1},
        ),
        (
            many_chains,
            {
                "target": "scaled",
                "num_chains": 256,
                "sampler": [name for name in many_chains.SAMPLERS if name != "nuts"],
                "ess_per_second": 1000,
            },
        ),
    ],
    ids=["funnel", "gaps", "many_chains"],
)
def test_benchmark_writes_the_columns_of_its_result_file(benchmark, results, tmp_path):
    tables = benchmark.build_tables(pd.DataFrame(results))
    report_tables(tables, tmp_path)
    (name,) = tables
    assert list(read_result_table(name, tmp_path)) == list(read_result_table(name))


def test_readme_sampler_speed_matches_the_results(readme):
    *ratios, geometric_mean = read_numbers("versus_samplers", "4 chains")
    assert f"gives {geometric_mean} times the effective draws" in readme
    assert f"a range of {min(ratios):.1f} to {max(ratios):.0f} times" in readme
    chees, blackjax, numpyro = (
        read_numbers("many_chains", column)
        for column in ("jaxmrf ChEES", "BlackJAX NUTS", "NumPyro NUTS")
    )
    ratios = chees / np.maximum(blackjax, numpyro)
    assert f"gives {ratios.min():.0f} to {ratios.max():.0f} times" in readme


def test_readme_network_speed_matches_the_results(readme):
    table = read_result_table("versus_bgms_ordinal")
    wenchuan, geometric_mean = table.iloc[0], table.iloc[-1].str.strip("*×")
    assert f"gives {geometric_mean['Indicators']} times as many" in readme
    assert f"{geometric_mean['Weights']} times as many for the weights" in readme
    assert f"take {wenchuan['Cold, s']} seconds, where bgms takes {wenchuan['bgms, s']}." in readme


def test_readme_coverage_matches_the_results(readme):
    coverage = read_numbers("validation_coverage", "Edges")
    assert f"a coverage of {coverage.min():.0f} to {coverage.max():.0f}%" in readme
