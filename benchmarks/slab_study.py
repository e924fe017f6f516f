"""Compare slabs, to choose the defaults. docs/slab.md describes the data and the results.

    python -m benchmarks.slab_study surveys table.csv ... [--continuous] [--sizes 250 ...]
    python -m benchmarks.slab_study simulated [--designs binary ...] [--sizes 2500]
    python -m benchmarks.slab_study differences table.csv ... [--sizes 150]

A slab is written "default", "raw" (Normal(1) on the weight itself), or as a standardized family
with its scale: "normal:0.5", "t3:0.3", "cauchy:0.3".
"""

import argparse
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import jaxmrf
from benchmarks.validation import simulate_design
from jaxmrf.priors import Cauchy, Normal, Standardized, StudentT

# Each variable's number of categories, with 0 for a continuous one.
DESIGNS = {
    "binary": [2] * 12,
    "five-point": [5] * 12,
    "mixed": [2, 5, 3] * 2 + [0] * 6,
    "continuous": [0] * 12,
}
DEFAULT_SIZES = {"surveys": [150, 250, 500, 1000], "simulated": [2500], "differences": [150]}
# Limits on the absolute partial correlation in the rows left out.
REAL_EDGE, NEGLIGIBLE_EDGE = 0.1, 0.03
PLANTED_COUNT, PLANTED_RANGE = 3, (0.15, 0.25)
RUN_OPTIONS = {"num_chains": 1, "num_warmup": 100, "num_samples": 500, "progress": False}
_FAMILIES = {"normal": Normal, "t3": StudentT, "cauchy": Cauchy}


def parse_slab(text: str, option: str = "interaction_prior") -> dict[str, object]:
    """Return the keyword argument `option` that selects the slab written as `text`."""
    if text == "default":
        return {}
    if text == "raw":
        return {option: Normal(1.0) if option == "interaction_prior" else "normal"}
    family, scale = text.split(":")
    return {option: Standardized(_FAMILIES[family](float(scale)))}


def compute_partial_correlations(table: pd.DataFrame) -> np.ndarray:
    precision = np.linalg.inv(table.corr())
    inverse_sds = np.sqrt(np.diag(precision))
    return -(precision / np.outer(inverse_sds, inverse_sds))[np.triu_indices(len(inverse_sds), 1)]


def draw_subset(rng: np.random.Generator, table: pd.DataFrame, row_count: int) -> pd.DataFrame:
    """Draw `row_count` random rows, and repeat if a column is constant in them."""
    while (subset := table.sample(row_count, random_state=rng)).nunique().min() < 2:
        pass
    return subset


def count_verdicts(verdicts: pd.Series, **edge_sets: np.ndarray) -> dict[str, int]:
    """Count the edges in each mask of `edge_sets`, and those that are present and absent."""
    counts = {}
    for name, mask in edge_sets.items():
        counts[name] = mask.sum()
        for verdict in ("present", "absent"):
            counts[f"{name} {verdict}"] = (verdicts[mask] == verdict).sum()
    return counts


def study_surveys(arguments: argparse.Namespace) -> Iterator[dict[str, object]]:
    """Fit subsets of real surveys, and judge the verdicts by the rows left out."""
    options = RUN_OPTIONS | {"variable_type": "ordinal"}
    if arguments.continuous:
        options |= {"variable_type": "continuous", "update_method": "gibbs"}
    for row_count, path, slab in product(arguments.sizes, arguments.tables, arguments.slabs):
        table, rng = pd.read_csv(path).dropna(), np.random.default_rng(row_count)
        for seed in range(arguments.repeats):
            subset = draw_subset(rng, table, row_count)
            held_out = compute_partial_correlations(table.drop(subset.index))
            edges = jaxmrf.fit(subset, seed=seed, **options, **parse_slab(slab)).edges()
            yield {
                "case": (path.stem, row_count, slab),
                **count_verdicts(
                    edges["verdict"],
                    real=np.abs(held_out) >= REAL_EDGE,
                    negligible=np.abs(held_out) < NEGLIGIBLE_EDGE,
                ),
                "rms error": np.sqrt(np.mean((edges["unit_free_weight"] - held_out) ** 2))
                / arguments.repeats,
            }


def study_simulated(arguments: argparse.Namespace) -> Iterator[dict[str, object]]:
    """Fit tables from sparse random networks, whose true zeros are known."""
    for row_count, design in product(arguments.sizes, arguments.designs):
        rng = np.random.default_rng(row_count)
        for seed in range(arguments.repeats):
            true_weights, table, variable_types = simulate_design(rng, DESIGNS[design], row_count)
            for slab in arguments.slabs:
                fit = jaxmrf.fit(
                    table, variable_types, seed=seed, **RUN_OPTIONS, **parse_slab(slab)
                )
                counts = count_verdicts(
                    fit.edges()["verdict"], real=true_weights != 0, zero=true_weights == 0
                )
                yield {"case": (design, row_count, slab), **counts}


def study_differences(arguments: argparse.Namespace) -> Iterator[dict[str, object]]:
    """Compare two groups simulated from a survey's network, of which one lacks three edges."""
    for path in arguments.tables:
        fit = jaxmrf.fit(pd.read_csv(path).dropna(), "ordinal", **RUN_OPTIONS)
        candidates = np.flatnonzero(fit.edges()["unit_free_weight"].between(*PLANTED_RANGE))
        for row_count, slab in product(arguments.sizes, arguments.slabs):
            rng, groups = np.random.default_rng(row_count), np.repeat([0, 1], row_count)
            for seed in range(arguments.repeats):
                removed = rng.choice(candidates, PLANTED_COUNT, replace=False)
                table = simulate_groups(fit, removed, row_count, seed)
                options = RUN_OPTIONS | parse_slab(slab, "difference_slab")
                verdicts = jaxmrf.compare(table, groups, "ordinal", **options).edges()["verdict"]
                is_planted = np.isin(verdicts.index, removed)
                counts = count_verdicts(verdicts, planted=is_planted, equal=~is_planted)
                yield {"case": (path.stem, row_count, slab), **counts}


def simulate_groups(
    fit: jaxmrf.Fit, removed: np.ndarray, row_count: int, seed: int
) -> pd.DataFrame:
    """Simulate `row_count` rows from the fit's network, and as many without the `removed` edges."""
    weights, thresholds = fit.weights, fit.thresholds
    first = jaxmrf.simulate(row_count, weights, thresholds, seed=2 * seed)
    endpoints = np.array(np.triu_indices(len(weights), 1))[:, removed]
    change = np.zeros(weights.shape)
    change[*endpoints] = change[*endpoints[::-1]] = weights.to_numpy()[*endpoints]
    # The thresholds absorb the edges' mean effect, so that the items' means hardly change.
    mean_scores = (first.rank(method="dense") - 1).mean().to_numpy()
    shifted = thresholds + np.outer(2 * change @ mean_scores, thresholds.columns.astype(float))
    shifted.attrs = thresholds.attrs
    second = jaxmrf.simulate(row_count, weights - change, shifted, seed=2 * seed + 1)
    return pd.concat([first, second], ignore_index=True)


STUDIES = {"surveys": study_surveys, "simulated": study_simulated, "differences": study_differences}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("tables", nargs="*", type=Path, help="CSV files of discrete items")
    parser.add_argument("--slabs", nargs="+", default=["default", "raw"])
    parser.add_argument(
        "--sizes", nargs="+", type=int, help="numbers of rows, or of rows per group"
    )
    parser.add_argument("--repeats", type=int, default=3, help="tables of each size")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--continuous", action="store_true", help="take the items as continuous")
    arguments = parser.parse_args()
    arguments.sizes = arguments.sizes or DEFAULT_SIZES[arguments.study]
    warnings.simplefilter("ignore", UserWarning)  # a single short chain warns
    totals = pd.DataFrame(STUDIES[arguments.study](arguments)).groupby("case").sum()
    print(totals.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
