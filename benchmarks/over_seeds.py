"""Measure the gain from Rao-Blackwellisation and the cost of calibration, over repeated fits.

python -m benchmarks.over_seeds table.csv ... [--seeds 40]
"""

import argparse
import time
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from types import ModuleType
from unittest import mock

import numpy as np
import pandas as pd

import jaxmrf
from jaxmrf.api import pipeline
from jaxmrf.models.likelihoods import calibrated
from jaxmrf.priors import Normal


def measure_fits(table: pd.DataFrame, num_seeds: int) -> dict[str, object]:
    seconds = Counter()

    def patch_with_timer(
        module: ModuleType, function: Callable[..., object], stage: str
    ) -> AbstractContextManager[object]:
        """Add the time of each call that `module` makes to `function` to `seconds[stage]`."""

        def call_and_time(*args: object, **kwargs: object) -> object:
            start = time.perf_counter()
            result = function(*args, **kwargs)
            seconds[stage] += time.perf_counter() - start
            return result

        return mock.patch.object(module, function.__name__, call_and_time)

    options = {"interaction_prior": Normal(1.0), "progress": False}
    jaxmrf.fit(table, **options)  # compiles
    frequencies, probabilities, reported_errors = [], [], []
    # The weight's time includes all the work before sampling, with both searches for the mode.
    with (
        patch_with_timer(pipeline, pipeline.build_posterior, "weight"),
        patch_with_timer(calibrated, calibrated.compute_threshold_correction, "thresholds"),
    ):
        for seed in range(num_seeds):
            start = time.perf_counter()
            fit = jaxmrf.fit(table, seed=seed, **options)
            seconds["fit"] += time.perf_counter() - start
            edges = fit.edges()
            frequencies.append(fit.draws["indicators"].mean(axis=(0, 1)))
            probabilities.append(edges["inclusion_probability"])
            reported_errors.append(edges["inclusion_mcse"])
    is_uncertain = np.abs(np.mean(probabilities, axis=0) - 0.5) < 0.49
    actual_error = np.std(probabilities, axis=0, ddof=1)[is_uncertain]
    reported_error = np.mean(reported_errors, axis=0)[is_uncertain]
    gain = np.std(frequencies, axis=0, ddof=1)[is_uncertain] / actual_error
    other_seconds = seconds["fit"] - seconds["weight"] - seconds["thresholds"]
    return {
        "edges": is_uncertain.sum(),
        "minimum gain": gain.min(),
        "median gain": np.median(gain),
        "maximum gain": gain.max(),
        "reported / actual error": np.median(reported_error / actual_error),
        "fit s": seconds["fit"] / num_seeds,
        "weight adds %": 100 * seconds["weight"] / other_seconds,
        "thresholds add %": 100 * seconds["thresholds"] / other_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, help="CSV files")
    parser.add_argument("--seeds", type=int, default=40)
    arguments = parser.parse_args()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        rows = {
            path.stem: measure_fits(pd.read_csv(path), arguments.seeds) for path in arguments.tables
        }
    print(pd.DataFrame.from_dict(rows, orient="index").to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    main()
