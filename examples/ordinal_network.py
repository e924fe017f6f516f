"""Fit a network to a CSV of survey answers, and print its summary and edges.

    python examples/ordinal_network.py [answers.csv] [--sep ';'] [--encoding cp1252]
        [--drop COLUMN ...] [--no-impute] [--draws 2000]

Without a file it fits the ordinal items of the 1996 American National Election Study, which is in
the public domain and ships with statsmodels (the `examples` extra).
"""

import argparse
import csv
import io
import re
import sys
import warnings
from pathlib import Path

import pandas as pd

import jaxmrf

ELECTION_ITEMS = ["TVnews", "selfLR", "ClinLR", "DoleLR", "PID", "educ", "vote"]
# The default list of pandas has "None" too, which is an answer.
NA_VALUES = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL"]


def load_table(
    path: str | None, sep: str | None = None, encoding: str = "utf-8-sig"
) -> pd.DataFrame:
    if path is None:
        from statsmodels.datasets import anes96  # slow to import

        return anes96.load_pandas().data[ELECTION_ITEMS]
    # pandas would take an empty row at the top for the header, and keep the spaces after a cell.
    text = re.sub(r"\A([,;\t ]*\n)+| +(?=[,;\t\n])", "", Path(path).read_text(encoding))
    # Of rows that are longer than the header, it would drop cells with only a warning.
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        table = pd.read_csv(
            io.StringIO(text),
            sep=sep,
            engine="python",
            skipinitialspace=True,
            index_col=False,
            na_values=NA_VALUES,
            keep_default_na=False,
        )
    # R and pandas write the rows' names in a first column that has no name of its own.
    if table.columns[0] == "Unnamed: 0" and table.iloc[:, 0].dropna().is_unique:
        print("Took the first column for the rows' names, and left it out.", file=sys.stderr)
        return table.iloc[:, 1:]
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit an ordinal network to survey answers.")
    parser.add_argument("csv", nargs="?", help="a row for each respondent, a column for each item")
    parser.add_argument("--sep", help="the separator, if pandas guesses it wrongly")
    parser.add_argument("--encoding", default="utf-8-sig")
    parser.add_argument("--drop", nargs="+", default=[], help="columns to leave out")
    parser.add_argument(
        "--impute", action=argparse.BooleanOptionalAction, default=True, help="keep incomplete rows"
    )
    parser.add_argument("--draws", type=int, default=2000, help="num_samples, for each chain")
    arguments = parser.parse_args()
    path, encoding = arguments.csv, arguments.encoding
    na_action = "impute" if arguments.impute else "listwise"
    try:
        table = load_table(path, arguments.sep, encoding).drop(columns=arguments.drop)
        fit = jaxmrf.fit(table, na_action=na_action, num_samples=arguments.draws)
    except UnicodeDecodeError:
        sys.exit(f"Cannot fit {path}: it is not {encoding}. Pass --encoding, such as cp1252.")
    except pd.errors.ParserWarning:
        sys.exit(
            f"Cannot fit {path}: some rows have more cells than the first. Look for a title row, "
            "row names or decimal commas, or pass --sep."
        )
    except (OSError, KeyError, TypeError, ValueError, csv.Error) as error:
        sys.exit(f"Cannot fit {path}: {error}\nTo leave columns out, pass --drop.")
    print(fit.summary(), end="\n\n")
    print(fit.edges().to_string(index=False, float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
