"""Time `jaxmrf.compare` against bgmCompare, on the indicators of the edges' differences.

    python -m benchmarks.versus_bgm_compare table.csv name_of_the_groups_column

The priors differ, so the two are not checked for agreement. See `versus_bgms` for what it needs.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import jaxmrf
from benchmarks.measure import compute_indicator_ess
from benchmarks.versus_bgms import read_draws, run_bgms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("groups")
    arguments = parser.parse_args()
    table = pd.read_csv(arguments.table).dropna()
    groups = pd.factorize(table.pop(arguments.groups))[0] + 1
    with tempfile.TemporaryDirectory() as directory:
        grouped_table = pd.DataFrame(np.column_stack([groups, table]))
        seconds = run_bgms(
            grouped_table, "compare", "nuts", ["ordinal"] * table.shape[1], Path(directory)
        )
        peer_rate = compute_indicator_ess(read_draws(Path(directory) / "indicators.csv")) / seconds
    print(f"bgmCompare: {seconds:.1f} s, {peer_rate:.1f} effective draws per second")
    warnings.simplefilter("ignore", UserWarning)
    for likelihood in ("calibrated", "pseudo"):
        times, rates = [], []
        for seed in range(4):
            start = time.perf_counter()
            result = jaxmrf.compare(table, groups, likelihood=likelihood, seed=seed, progress=False)
            times.append(time.perf_counter() - start)
            rates.append(compute_indicator_ess(result.draws["indicators"]) / times[-1])
        print(
            f"{likelihood}: first call {times[0]:.1f} s, warm {np.median(times[1:]):.1f} s, "
            f"{np.median(rates[1:]) / peer_rate:.0f} times bgmCompare"
        )


if __name__ == "__main__":
    main()
