"""Time jaxmrf against bgms, and print the ratios.

    python -m benchmarks.versus_bgms [table.csv ...] [--samplers nuts gibbs metropolis cholesky]
        [--variants plain impute cauchy ...]

It needs `Rscript` on the PATH, with bgms 0.2.0.0 installed. Without tables it uses the three
surveys that ship with bgms. Run it on an otherwise idle machine.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import jaxmrf
from benchmarks.measure import (
    compute_discrepancy,
    compute_indicator_ess,
    compute_weight_ess,
    estimate_edges,
)
from jaxmrf.data import read_table
from jaxmrf.priors import BetaBernoulli, BetaPrime, Cauchy, Gamma, StochasticBlock

SURVEYS = {"wenchuan": "Wenchuan", "adhd": "ADHD[, -1]", "boredom": "Boredom[, -1]"}
SAMPLERS = {
    "nuts": {},
    "gibbs": {"update_method": "gibbs"},
    "metropolis": {"update_method": "adaptive-metropolis"},
    "cholesky": {"parameterization": "cholesky"},
}
BASE_OPTIONS = jaxmrf.get_preset("bgms") | {"graph_prior": "joint"}
# `run_bgms.R` has the options of bgms under the same names.
VARIANTS = {
    "plain": {},
    "hierarchical": {"graph_prior": "hierarchical"},
    "impute": {"na_action": "impute"},
    "beta-bernoulli": {"edge_prior": BetaBernoulli()},
    "stochastic-block": {"edge_prior": StochasticBlock()},
    "cauchy": {"interaction_prior": Cauchy()},
    "beta-prime": {"interaction_prior": BetaPrime()},
    "gamma": {"diagonal_prior": Gamma(2.0, 1.0)},
    "blume-capel": {"variable_type": "blume-capel", "baseline_category": 3},
    "no-selection": {"edge_selection": False},
}
COLD_FIT_SCRIPT = """
import pickle, sys, time, pandas, jaxmrf
jaxmrf.fit(pandas.read_csv(sys.argv[1]), progress=False, **pickle.load(sys.stdin.buffer)).edges()
print(time.time())
"""


class TimedRun(NamedTuple):
    """The wall time of one fit, and its draws, of shape (chain, draw, edge)."""

    seconds: float
    weights: np.ndarray
    indicators: np.ndarray

    def compute_rates(self) -> np.ndarray:
        """Return the effective draws per second of the indicators and of the weights."""
        indicator_ess = compute_indicator_ess(self.indicators)
        weight_ess = compute_weight_ess(self.weights, self.indicators)
        return np.array([indicator_ess, weight_ess]) / self.seconds


def export_surveys(directory: Path) -> list[Path]:
    paths = [directory / f"{name}.csv" for name in SURVEYS]
    for path, table in zip(paths, SURVEYS.values(), strict=True):
        script = f"library(bgms); write.csv({table}, commandArgs(TRUE), row.names = FALSE)"
        subprocess.run(["Rscript", "-e", script, path], check=True, capture_output=True)
    return paths


def load_table(path: Path, variant: str) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows to fit and the column types. bgms only centres, so both get z-scores."""
    table = pd.read_csv(path).dropna(how="all" if variant == "impute" else "any")
    parsed = read_table(table, na_action="impute")
    table[[variable.name for variable in parsed.continuous]] = parsed.z_scores
    return table, [VARIANTS[variant].get("variable_type", v.type) for v in parsed.variables]


def run_bgms(
    table: pd.DataFrame,
    variant: str,
    update_method: str,
    variable_types: list[str],
    output_directory: Path,
) -> float:
    """Return the seconds that bgms takes, and write its draws to `output_directory`."""
    script, path = Path(__file__).with_name("run_bgms.R"), output_directory / "table.csv"
    table.to_csv(path, index=False)
    subprocess.run(
        ["Rscript", script, path, output_directory, variant, update_method, *variable_types],
        check=True,
    )
    return float((output_directory / "seconds.txt").read_text())


def read_draws(path: Path) -> np.ndarray:
    draws = pd.read_csv(path).to_numpy()
    return draws.reshape(4, -1, draws.shape[1])


def time_warm(table: pd.DataFrame, **options: object) -> TimedRun:
    start = time.perf_counter()
    fit = jaxmrf.fit(table, progress=False, **BASE_OPTIONS | options)
    return TimedRun(time.perf_counter() - start, fit.draws["weights"], fit.draws["indicators"])


def time_cold(path: Path, options: dict[str, object]) -> float:
    """Return the seconds from process start to the edge table, at the default priors."""
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    command = [sys.executable, "-c", COLD_FIT_SCRIPT, path]
    start = time.time()
    end = subprocess.check_output(command, input=pickle.dumps(options), env=environment)
    return float(end) - start


def compare_with_bgms(
    path: Path, table: pd.DataFrame, peer: TimedRun, options: dict[str, object], num_runs: int
) -> dict[str, object]:
    peer_rates = peer.compute_rates()
    cold_seconds = time_cold(path, options)
    with warnings.catch_warnings(action="ignore"):
        time_warm(table, num_warmup=0, num_samples=1, **options)  # compiles
    runs = [time_warm(table, seed=seed, **options) for seed in range(1, num_runs + 1)]
    rates = np.median([run.compute_rates() for run in runs], axis=0)
    reference = estimate_edges(peer.weights, peer.indicators)
    discrepancy = max(
        compute_discrepancy(estimate_edges(run.weights, run.indicators), reference) for run in runs
    )
    return {
        "shape": "{} x {}".format(*table.shape),
        "bgms s": peer.seconds,
        "warm s": np.median([run.seconds for run in runs]),
        "cold s": cold_seconds,
        "bgms indicators/s": peer_rates[0],
        "bgms weights/s": peer_rates[1],
        "indicators x": rates[0] / peer_rates[0],
        "weights x": rates[1] / peer_rates[1],
        "cold x": peer.seconds / cold_seconds,
        "discrepancy": discrepancy,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Time jaxmrf against bgms.")
    parser.add_argument("tables", nargs="*", type=Path, help="CSV files")
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=["nuts"])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["plain"])
    parser.add_argument("--runs", type=int, default=3, help="warm runs, of which the median counts")
    arguments = parser.parse_args()
    rows = {}
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        for path, variant in product(
            arguments.tables or export_surveys(directory), arguments.variants
        ):
            table, variable_types = load_table(path, variant)
            for sampler in arguments.samplers:
                options = SAMPLERS[sampler] | VARIANTS[variant]
                update_method = options.get("update_method", "nuts")
                seconds = run_bgms(table, variant, update_method, variable_types, directory)
                peer = TimedRun(
                    seconds,
                    weights=read_draws(directory / "weights.csv"),
                    indicators=read_draws(directory / "indicators.csv"),
                )
                row = compare_with_bgms(path, table, peer, options, arguments.runs)
                rows[path.stem, f"{variant}, {sampler}"] = row
    results = pd.DataFrame.from_dict(rows, orient="index")
    print(results.to_string(float_format="{:.2f}".format))
    means = np.exp(np.log(results[["indicators x", "weights x"]]).groupby(level=1).mean())
    print("Geometric means", means.to_string(float_format="{:.1f}".format), sep="\n")
    if not (results["discrepancy"] < 1).all():
        sys.exit("A run disagrees with bgms, so its timing does not count.")


if __name__ == "__main__":
    main()
