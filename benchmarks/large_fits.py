"""Fit very large tables, each in a new process, and report time, memory and diagnostics.

    python -m benchmarks.large_fits [items rows continuous] [--warmup 100] [--draws 400]

It needs Linux, and about ten minutes.
"""

import argparse
import resource
import time

import jaxmrf
from benchmarks import datasets
from benchmarks.processes import run_in_subprocess

# Each entry has the simulator, the numbers of variables and rows, and the update method.
FITS = {
    "items": (datasets.simulate_ordinal, 100, 5_000, "nuts"),
    "rows": (datasets.simulate_ordinal, 20, 100_000, "nuts"),
    "continuous": (datasets.simulate_gaussian, 500, 2_000, "gibbs"),
}


def measure_fit(name: str, num_warmup: int, num_samples: int) -> dict[str, object]:
    simulate, num_variables, num_rows, method = FITS[name]
    table = simulate(num_variables, num_rows)
    start = time.perf_counter()
    fit = jaxmrf.fit(
        table, update_method=method, num_warmup=num_warmup, num_samples=num_samples, progress=False
    )
    fit_end = time.perf_counter()
    fit.edges()
    return {
        "fit, s": round(fit_end - start),
        "edges(), s": round(time.perf_counter() - fit_end, 1),
        "chains": fit.summary().sections["Chains"][1:],
        "peak, GB": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fits", nargs="*", choices=FITS)
    parser.add_argument("--warmup", type=int, default=100)
    parser.add_argument("--draws", type=int, default=400)
    arguments = parser.parse_args()
    for name in arguments.fits or FITS:
        result = run_in_subprocess(measure_fit, name, arguments.warmup, arguments.draws)
        print(name, *(f"  {key}: {value}" for key, value in result.items()), sep="\n", flush=True)


if __name__ == "__main__":
    main()
