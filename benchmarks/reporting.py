"""Format, read and write the result tables in `benchmarks/results`.

A result table is a CSV file whose cells are the text that the docs show, already rounded.
"""

import argparse
import math
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

RESULTS_DIRECTORY = Path(__file__).with_name("results")


def add_output_option(parser: argparse.ArgumentParser) -> None:
    """Add `--output-directory`, whose value is an argument of `report_tables`."""
    parser.add_argument(
        "--output-directory", type=Path, help="write the result tables there, as CSV files"
    )


def format_significant(value: float, digits: int) -> str:
    """Round `value` to `digits` significant digits, with thousands separators and no exponent."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    rounded = float(f"{value:.{digits}g}")
    decimals = digits - 1 - math.floor(math.log10(abs(rounded)))
    return f"{rounded:,.{max(decimals, 0)}f}"


def read_result_table(name: str, directory: Path = RESULTS_DIRECTORY) -> pd.DataFrame:
    """Read `name`.csv from `directory`, with every cell as a string."""
    return pd.read_csv(directory / f"{name}.csv", dtype=str, keep_default_na=False)


def format_markdown(table: pd.DataFrame) -> str:
    """Return `table`, without its index, as a Markdown table that ends in a newline."""
    header, *rows = (
        "|" + "".join(f" {cell} |" if cell != "" else " |" for cell in row) + "\n"
        for row in [table.columns, *table.to_numpy()]
    )
    separator = "|" + "---|" * table.shape[1] + "\n"
    return "".join([header, separator, *rows])


def report_tables(tables: Mapping[str, pd.DataFrame], output_directory: Path | None) -> None:
    """Print `tables`, and write each to its name plus ".csv" in `output_directory`, if given."""
    for name, table in tables.items():
        print(f"\n{name}\n{format_markdown(table)}", end="")
    if output_directory is not None:
        output_directory.mkdir(parents=True, exist_ok=True)
        for name, table in tables.items():
            table.to_csv(output_directory / f"{name}.csv", index=False, lineterminator="\n")
