"""Time many vectorised chains against BlackJAX and NumPyro, on the default device.

    python -m benchmarks.many_chains [--chains 4 ... 4096] [--targets ...] [--samplers ...]
        [--output-directory DIRECTORY]

It needs the `peers` extra. Each figure is one run, compiled beforehand, in a new process. Run it on
an otherwise idle machine. On two CPU cores the default takes hours, nearly all in the peers' NUTS.
"""

import argparse
import time
import warnings
from functools import partial
from itertools import product

import jax
import numpy as np
import pandas as pd

from benchmarks import peers
from benchmarks.densities import SIMULATED, SYNTHETIC, build_simulated_target
from benchmarks.measure import compute_max_moment_error, compute_smallest_ess
from benchmarks.processes import run_in_subprocess
from benchmarks.reporting import add_output_option, format_significant, report_tables

SAMPLERS = {
    "chees": partial(peers.build_jaxmrf_sampler, update_method="chees"),
    "nuts": peers.build_jaxmrf_sampler,
    "blackjax-chees": peers.build_blackjax_chees,
    "blackjax-chees-diagonal": partial(
        peers.build_blackjax_chees, mass_matrix_estimation="diagonal"
    ),
    "blackjax-nuts": peers.build_blackjax_nuts,
    "numpyro-nuts": peers.build_numpyro_nuts,
}
HEADINGS = {
    "target": "Target",
    "num_chains": "Chains",
    "chees": "jaxmrf ChEES",
    "nuts": "jaxmrf NUTS",
    "blackjax-chees": "BlackJAX ChEES",
    "blackjax-chees-diagonal": "BlackJAX ChEES, diagonal metric",
    "blackjax-nuts": "BlackJAX NUTS",
    "numpyro-nuts": "NumPyro NUTS",
}
# Above 256 chains each gets fewer draws, so that all fit in memory.
MAX_TOTAL_DRAWS = 256 * peers.NUM_SAMPLES


def measure_sampler(
    target_name: str, sampler: str, num_chains: int, float32: bool
) -> dict[str, object]:
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_x64", not float32)
    if jax.default_backend() != "cpu":  # gives the peers the precision that jaxmrf uses there
        jax.config.update("jax_default_matmul_precision", "highest")
    target = build_simulated_target(target_name)
    num_samples = min(peers.NUM_SAMPLES, MAX_TOTAL_DRAWS // num_chains)
    config = peers.ChainConfig(num_chains, num_samples, vectorized=True)
    sample_fn = SAMPLERS[sampler](target, config)
    if sampler in ("chees", "nuts"):  # the peers are compiled ahead of time
        sample_fn(0)
    start = time.perf_counter()
    draws = sample_fn(1)
    seconds = time.perf_counter() - start
    error = np.nan if target.mean is None else compute_max_moment_error(draws, target)
    return {
        "target": target_name,
        "num_chains": num_chains,
        "sampler": sampler,
        "device": jax.devices()[0].device_kind,
        "seconds": round(seconds, 2),
        "ess_per_second": round(compute_smallest_ess(draws) / seconds),
        "error": round(error, 1),
    }


def pivot_by_sampler(results: pd.DataFrame, column: str) -> pd.DataFrame:
    return results.pivot_table(column, ["target", "num_chains"], "sampler", sort=False)


def build_tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Format rows from `measure_sampler` as effective draws per second."""
    rates = pivot_by_sampler(results, "ess_per_second").map(format_significant, digits=3)
    return {"many_chains": rates.reset_index().rename(columns=HEADINGS)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--chains", nargs="+", type=int, default=[4, 16, 64, 256, 1024, 4096])
    parser.add_argument("--targets", nargs="+", choices=SIMULATED, default=list(SYNTHETIC))
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
    parser.add_argument("--float32", action="store_true")
    add_output_option(parser)
    arguments = parser.parse_args()
    rows = []
    for case in product(arguments.targets, arguments.chains, arguments.samplers):
        target_name, num_chains, sampler = case
        rows.append(
            run_in_subprocess(measure_sampler, target_name, sampler, num_chains, arguments.float32)
        )
        print(rows[-1], flush=True)
    results = pd.DataFrame(rows)
    print("\nLargest error of a moment, in standard errors")
    print(pivot_by_sampler(results, "error").to_string())
    report_tables(build_tables(results), arguments.output_directory)


if __name__ == "__main__":
    main()
