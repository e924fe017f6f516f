"""Measure the CPU time of reading and checking a table.

    python -m benchmarks.table_checks

It reads and checks tables of 100,000 rows and 50 columns, and reads one of 20 rows and 20,000
columns. It needs Polars and pyarrow, from the `test` extra.
"""

import argparse
import time
import timeit
from collections.abc import Callable

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from jaxmrf.data import find_data_warnings, read_table


def check_table(table: object) -> None:
    list(find_data_warnings(read_table(table)))


def measure_cpu_time(function: Callable[[object], object], table: object) -> float:
    """Return the median of three calls of `function(table)`, in seconds."""
    seconds = timeit.repeat(lambda: function(table), timer=time.process_time, number=1, repeat=3)
    return float(np.median(seconds))


def main() -> None:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    rng = np.random.default_rng(0)
    normal = pd.DataFrame(rng.normal(size=(100_000, 50)) + rng.normal(size=(100_000, 1)))
    normal = normal.add_prefix("v")
    answers = normal.round().clip(-2, 2).astype(int) + 3
    tables = {
        "integers": answers,
        "booleans": normal > 0,
        "measurements": normal,
        "10% missing": answers.mask(rng.random(answers.shape) < 0.1),
        "ordered categoricals": answers.astype(pd.CategoricalDtype(range(1, 6), ordered=True)),
        "numbers as text": answers.astype(str),
        "yes or no, as objects": pd.DataFrame(np.where(normal > 0, "yes", "no"), dtype=object),
        "repeated rows": pd.concat([answers[:20_000]] * 5),
        "sliders": (50 + 10 * normal).round(),
        "NumPy": answers.to_numpy(),
        "Polars": pl.from_pandas(answers),
        "Polars text": pl.from_pandas(answers).cast(pl.String),
        "Arrow": pa.Table.from_pandas(answers),
    }
    for name, table in tables.items():
        print(f"{name}: {measure_cpu_time(check_table, table):.2f} s")
    print(f"20 x 20,000: {measure_cpu_time(read_table, rng.normal(size=(20, 20_000))):.2f} s")


if __name__ == "__main__":
    main()
