"""Compare the convergence check with ArviZ on synthetic chains, and measure its CPU time.

python -m benchmarks.convergence_checks [--output-directory DIRECTORY]
"""

import argparse
import time

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from benchmarks.reporting import add_output_option, report_tables
from jaxmrf.diagnostics.convergence import diagnose_run
from jaxmrf.diagnostics.limits import MIN_ESS, compute_r_hat_limit
from jaxmrf.diagnostics.screening import screen_convergence

CHAIN_COUNT = 4
CASE_COUNT = 150
# Each defect has its label in the result table.
DEFECTS = {
    "autocorrelation": "high autocorrelation",
    "location": "one chain shifted",
    "scale": "one chain scaled",
    "stuck": "one chain stuck for a time",
    "sticky tail": "a sticky tail",
}
MARGINS = (np.positive, np.exp, lambda x: np.sinh(2 * x))


def simulate_autoregression(rng, correlation, shape):
    noise = rng.standard_normal(shape)
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], noise, axis=1)


def simulate_defect(rng, defect, length):
    """Return one quantity's chains, with a defect of a random size that straddles the limits."""
    shape = CHAIN_COUNT, length
    draws = simulate_autoregression(rng, rng.uniform(-0.3, 0.5), shape)
    if defect == "autocorrelation":
        correlation_time = draws.size / rng.uniform(100, 800)
        draws = simulate_autoregression(rng, 1 - 2 / (correlation_time + 1), shape)
    elif defect == "location":
        draws[0] += rng.uniform(0.1, 0.9)
    elif defect == "scale":
        draws[0] *= np.exp(rng.uniform(-1, 1))
    elif defect == "stuck":
        duration = int(length * rng.uniform(0, 0.6))
        start = rng.integers(length - duration)
        draws[0, start : start + duration] = draws[0, start]
    else:
        duration, sign = int(length * rng.uniform(0.005, 0.05)), rng.choice([-1, 1])
        for chain in draws:
            start = rng.integers(length - duration)
            chain[start : start + duration] = sign * (2 + rng.exponential(0.3, duration))
    return MARGINS[rng.integers(len(MARGINS))](draws)


def diagnose_draws(draws, **sample_stats):
    sample_stats["diverging"] = np.zeros(draws.shape[:2], bool)
    return diagnose_run(draws, str, sample_stats, {"num_warmup": 1000})


def count_misses(rng, defect, length):
    """Count the quantities that ArviZ puts beyond a limit, and those of them that pass."""
    values = np.array([simulate_defect(rng, defect, length) for _ in range(CASE_COUNT)])
    draws, r_hat = values.transpose(1, 2, 0), array_stats.rhat(values)
    ess = np.minimum(array_stats.ess(values), array_stats.ess(values, method="tail", prob=0.05))
    is_bad = (r_hat > 1.01) | (ess < MIN_ESS)
    is_flagged = np.array([bool(diagnose_draws(quantity[:, :, None])) for quantity in values])
    # Among many quantities the limit is higher, and a quantity is missed if the screen clears it.
    large_limit = compute_r_hat_limit(100_000, CHAIN_COUNT)
    is_cleared = (screen_convergence(draws, large_limit) < 1).all(axis=0)
    is_bad_among_many = (r_hat > large_limit) | (ess < MIN_ESS)
    return {
        "Beyond a limit, as one quantity": is_bad.sum(),
        "Missed, as one quantity": (is_bad & ~is_flagged).sum(),
        "flagged within the limits": (is_flagged & ~is_bad).sum(),
        "Beyond the limits for 100,000 quantities": is_bad_among_many.sum(),
        "Missed, among 100,000": (is_bad_among_many & is_cleared).sum(),
        "clear misses": (((r_hat > 1.015) | (ess < 350)) & ~is_flagged).sum()
        + (((r_hat > 1.03) | (ess < 350)) & is_cleared).sum(),
    }


def count_false_alarms(rng, ess, quantity_count, run_count):
    """Count the warnings for stationary runs of 4 × 1,000 draws with this true ESS."""
    correlation, shape = 1 - 2 / (4000 / ess + 1), (CHAIN_COUNT, 1000, quantity_count)
    runs = (simulate_autoregression(rng, correlation, shape) for _ in range(run_count))
    return sum(bool(diagnose_draws(draws)) for draws in runs)


def measure_milliseconds(rng, quantity_count):
    """Return the minimum CPU time of 50 checks of a converged run of 4 × 2,000 draws."""
    draws = rng.standard_normal((CHAIN_COUNT, 2000, quantity_count), np.float32)
    log_density, times = rng.standard_normal(draws.shape[:2], np.float32), []
    for _ in range(50):
        start = time.process_time()
        diagnose_draws(draws, lp=log_density, energy=log_density)
        times.append(time.process_time() - start)
    return 1000 * min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_output_option(parser)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    counts = pd.DataFrame(
        {"Defect": label, **count_misses(rng, defect, length)}
        for defect, label in DEFECTS.items()
        for length in (500, 2000)
    )
    misses = counts.groupby("Defect", sort=False, as_index=False).sum()
    for column in ("flagged within the limits", "clear misses"):
        print(f"{column}: {misses.pop(column).sum()}")
    false_alarms = []
    for ess in (2000, 1000):
        row = {"True ESS": f"{ess:,}"}
        for quantity_count, run_count in ((10, 100), (100, 50), (2000, 10)):
            count = count_false_alarms(rng, ess, quantity_count, run_count)
            row[f"{quantity_count:,} quantities"] = f"{count} of {run_count}"
        false_alarms.append(row)
    tables = {"convergence_misses": misses, "convergence_false_alarms": pd.DataFrame(false_alarms)}
    report_tables(tables, arguments.output_directory)
    for quantity_count in (10, 100):
        print(f"{quantity_count} quantities: {measure_milliseconds(rng, quantity_count):.1f} ms")


if __name__ == "__main__":
    main()
