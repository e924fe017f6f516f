"""Measure the false positive rate of `compare` on random halves of one table.

python -m benchmarks.halves table.csv ... [--splits 50] [--likelihood pseudo] [--slab raw]
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import jaxmrf
from benchmarks.slab_study import RUN_OPTIONS, parse_slab


def compare_random_halves(table: pd.DataFrame, num_splits: int, **options: object) -> np.ndarray:
    """Return the log Bayes factors that each edge differs, of shape (split, edge)."""
    rng = np.random.default_rng(0)
    log_bayes_factors = []
    options = RUN_OPTIONS | options
    # Short chains warn, and so does a half that lacks a rare category.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for seed in range(num_splits):
            result = jaxmrf.compare(table, rng.permutation(len(table)) % 2, seed=seed, **options)
            log_bayes_factors.append(result.edges()["log_bayes_factor"])
    return np.array(log_bayes_factors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, help="CSV files of discrete items")
    parser.add_argument("--splits", type=int, default=50)
    parser.add_argument("--likelihood", default="calibrated")
    parser.add_argument("--slab", default="default", help="as in benchmarks.slab_study")
    arguments = parser.parse_args()
    options = {"likelihood": arguments.likelihood} | parse_slab(arguments.slab, "difference_slab")
    for path in arguments.tables:
        table = pd.read_csv(path).dropna()
        log_bayes_factors = compare_random_halves(table, arguments.splits, **options)
        present = np.mean(log_bayes_factors >= np.log(10))
        absent = np.mean(log_bayes_factors <= -np.log(10))
        print(
            f"{path.stem}: of {log_bayes_factors.size} edges, {present:.2%} reach a Bayes "
            f"factor of 10 for a difference, and {absent:.2%} against one"
        )


if __name__ == "__main__":
    main()
