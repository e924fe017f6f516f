"""Measure how well WALNUTS and NUTS sample the neck of a ten-dimensional funnel.

python -m benchmarks.funnel [--output-directory DIRECTORY]
"""

import argparse
import warnings
from statistics import NormalDist

import numpy as np
import pandas as pd

import jaxmrf
from benchmarks.densities import funnel_logdensity
from benchmarks.reporting import add_output_option, report_tables

NUM_SEEDS = 20
# The 5% quantile of the log scale.
TRUE_QUANTILE = NormalDist(0, 3).inv_cdf(0.05)


def measure_run(update_method: str, seed: int) -> dict[str, str | float]:
    trace = jaxmrf.sample(
        funnel_logdensity,
        np.zeros(10),
        update_method=update_method,
        num_samples=25_000,
        seed=seed,
        progress=False,
    )
    log_scale = trace.draws[..., 0]
    return {
        "update_method": update_method,
        "quantile": np.quantile(log_scale, 0.05),
        "tail_fraction": (log_scale < TRUE_QUANTILE).mean(),
        "divergent_fraction": trace.sample_stats["diverging"].mean(),
        "gradient_count": trace.sample_stats["n_steps"].mean(),
    }


def build_tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Format rows from `measure_run` as their means over seeds, with standard errors."""
    rows = []
    for update_method, runs in results.set_index("update_method").groupby(level=0, sort=False):
        mean, error = runs.mean(), runs.sem()
        rows.append(
            {
                "`update_method`": f'`"{update_method}"`',
                "5% quantile": f"{mean['quantile']:.2f} ± {error['quantile']:.2f}",
                f"Draws below {TRUE_QUANTILE:.2f}": (
                    f"{mean['tail_fraction']:.1%} ± {error['tail_fraction']:.1%}"
                ),
                "Divergent": f"{mean['divergent_fraction']:.2%}",
                "Gradients per draw": f"{mean['gradient_count']:.0f}",
            }
        )
    return {"funnel": pd.DataFrame(rows)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_output_option(parser)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", jaxmrf.ConvergenceWarning)
    results = pd.DataFrame(
        measure_run(method, seed) for method in ("walnuts", "nuts") for seed in range(NUM_SEEDS)
    )
    report_tables(build_tables(results), arguments.output_directory)


if __name__ == "__main__":
    main()
