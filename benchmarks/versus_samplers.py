"""Time `jaxmrf.sample` against the NUTS of other libraries, and print the ratios.

    python -m benchmarks.versus_samplers [--posteriordb DIRECTORY] [--targets ...]
        [--libraries ...] [--output-directory DIRECTORY]

It needs the `peers` extra, and nutpie if that is listed. Run it on an otherwise idle machine.
"""

import argparse
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks.densities import (
    POSTERIORDB,
    SIMULATED,
    SYNTHETIC,
    build_simulated_target,
    load_posteriordb_target,
)
from benchmarks.measure import compute_max_moment_error, compute_smallest_ess
from benchmarks.peers import LIBRARIES, ChainConfig
from benchmarks.processes import run_in_subprocess
from benchmarks.reporting import add_output_option, format_significant, report_tables

BASELINES = ["blackjax", "numpyro"]
MAX_SEEDS = 100
FIRST_CALL_LABELS = {
    "jaxmrf": "`jaxmrf.sample`",
    "numpyro": "NumPyro's kernel, in one compiled scan",
    "blackjax": "BlackJAX, in one compiled function",
}


def measure_library(
    target_name: str, library: str, arguments: argparse.Namespace
) -> list[dict[str, object]]:
    """Time the first call, and then later calls with new seeds. It needs a new process.

    Returns:
        A row for each number of chains, with medians over the later calls. Only the first row has
        `first_call_seconds`, since the others reuse some of its compiled programs.
    """
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", True)
    jax.numpy.zeros(())  # starts the backend
    if target_name in POSTERIORDB:
        target = load_posteriordb_target(target_name, arguments.posteriordb)
    else:
        target = build_simulated_target(target_name)
    rows = []
    for num_chains in arguments.chains:
        sample_fn = LIBRARIES[library](target, ChainConfig(num_chains))
        start = time.perf_counter()
        sample_fn(0)
        first_call_seconds = np.nan if rows else time.perf_counter() - start
        runs: list[dict[str, float]] = []
        deadline = time.perf_counter() + arguments.seconds
        while not runs or (len(runs) < MAX_SEEDS and time.perf_counter() < deadline):
            start = time.perf_counter()
            draws = sample_fn(1 + len(runs))
            seconds = time.perf_counter() - start
            error = np.nan if target.mean is None else compute_max_moment_error(draws, target)
            ess_per_second = compute_smallest_ess(draws) / seconds
            runs.append({"seconds": seconds, "ess_per_second": ess_per_second, "error": error})
        rows.append(
            {
                "target": target_name,
                "dimension": target.size,
                "library": library,
                "num_chains": num_chains,
                "num_seeds": len(runs),
                "first_call_seconds": first_call_seconds,
                **pd.DataFrame(runs).median(skipna=False).to_dict(),
            }
        )
    return rows


def pivot_by_library(results: pd.DataFrame, column: str) -> pd.DataFrame:
    return results.pivot_table(column, "target", "library", sort=False)


def print_all_libraries(results: pd.DataFrame) -> None:
    def print_table(title: str, table: pd.DataFrame) -> None:
        table.loc["geometric mean"] = np.exp(np.log(table).mean())
        print(f"\n{title}\n{table.round(2).to_string()}")

    for num_chains, rows in results.groupby("num_chains"):
        rates = pivot_by_library(rows, "ess_per_second")
        ratios = rates.div(rates.filter(BASELINES).max(axis=1), axis=0)
        print_table(f"{num_chains} chains: effective draws per second", rates)
        print_table(f"{num_chains} chains: ratio to the faster of {BASELINES}", ratios)
    print_table("Seconds for the first call", pivot_by_library(results, "first_call_seconds"))
    print_table("Largest error of a moment, in standard errors", pivot_by_library(results, "error"))


def format_ratio(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio < 2 else format_significant(ratio, 2)


def build_tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Format rows from `measure_library`, which must include jaxmrf and both `BASELINES`."""
    dimensions = results.groupby("target", sort=False)["dimension"].first()
    speed = pd.DataFrame({"Target": "`" + dimensions.index + "`", "d": dimensions.astype(str)})
    summary_row = {"Target": "Geometric mean", "d": "", "Faster peer, ESS/s": ""}
    for num_chains, rows in results.groupby("num_chains"):
        rates = pivot_by_library(rows, "ess_per_second")
        baseline = rates[BASELINES].max(axis=1)
        ratios = rates["jaxmrf"] / baseline
        heading = "1 chain" if num_chains == 1 else f"{num_chains} chains"
        # The groups are sorted, so the rate that remains is that for the most chains.
        speed["Faster peer, ESS/s"] = baseline.map(lambda rate: format_significant(rate, 2))
        speed[heading] = ratios.map(format_ratio)
        summary_row[heading] = f"**{gmean(ratios):.1f}**"
    seconds = pivot_by_library(results, "first_call_seconds")
    first_call = pd.DataFrame(
        {
            "Call": label,
            "Geometric mean": f"{gmean(seconds[library]):.1f}",
            "Range": f"{seconds[library].min():.1f} to {seconds[library].max():.1f}",
        }
        for library, label in FIRST_CALL_LABELS.items()
    )
    return {
        "versus_samplers": pd.concat([speed, pd.DataFrame([summary_row])], ignore_index=True),
        "versus_samplers_first_call": first_call,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--posteriordb", type=Path, help="a directory with a JSON file per model")
    parser.add_argument("--targets", nargs="+", choices=[*POSTERIORDB, *SIMULATED])
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=["jaxmrf", *BASELINES])
    parser.add_argument("--chains", nargs="+", type=int, default=[1, 4])
    parser.add_argument("--seconds", type=float, default=3, help="time budget for each figure")
    add_output_option(parser)
    arguments = parser.parse_args()
    can_build_tables = FIRST_CALL_LABELS.keys() <= set(arguments.libraries)
    if arguments.output_directory and not can_build_tables:
        parser.error(f"--output-directory needs --libraries to include {list(FIRST_CALL_LABELS)}")
    target_names = arguments.targets or [
        *(POSTERIORDB if arguments.posteriordb else ()),
        *SYNTHETIC,
    ]
    rows = []
    for target_name in target_names:
        for library in arguments.libraries:
            new_rows = run_in_subprocess(measure_library, target_name, library, arguments)
            print(*new_rows, sep="\n", flush=True)
            rows += new_rows
    results = pd.DataFrame(rows)
    print_all_libraries(results)
    if can_build_tables:
        report_tables(build_tables(results), arguments.output_directory)


if __name__ == "__main__":
    main()
