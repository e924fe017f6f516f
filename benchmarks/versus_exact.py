"""Compare the default likelihood with the exact one, on tables of ordinal items.

python -m benchmarks.versus_exact table.csv ...
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import jaxmrf
from benchmarks.enumeration import Enumeration
from jaxmrf.priors import Normal

_CLEARLY_PRESENT = 0.99
_DRAWS_FOR_MEANS = 4000
# A wide slab leaves the posterior to the likelihood.
_OPTIONS: dict = {"interaction_prior": Normal(1.0), "num_samples": 8000, "progress": False}


def encode_categories(table: pd.DataFrame) -> np.ndarray:
    """Return the complete rows of `table`, with each column's categories numbered from 0."""
    return table.dropna().rank(method="dense").to_numpy(int) - 1


def compute_node_draws(fit: jaxmrf.Fit, codes: np.ndarray) -> dict[str, np.ndarray]:
    """Return draws of the centred thresholds and of the item means that the model implies."""
    model = Enumeration(list(codes.max(axis=0) + 1))
    draws = np.vstack(np.dstack([fit.draws["thresholds"], fit.draws["weights"]]), dtype=float)
    batches = np.array_split(draws[:: max(len(draws) // _DRAWS_FOR_MEANS, 1)], 16)
    return {
        "thresholds": draws @ model.build_centring_matrix(codes.mean(axis=0)).T,
        "item means": np.vstack([model.compute_probabilities(x) @ model.patterns for x in batches]),
    }


def compare_with_exact(
    fit: jaxmrf.Fit, exact: jaxmrf.Fit, codes: np.ndarray
) -> dict[str, np.ndarray]:
    """Return differences in inclusion, ratios of SDs, and differences of means in exact SDs."""
    edges, exact_edges = fit.edges(), exact.edges()
    is_present = exact_edges["inclusion_probability"] > _CLEARLY_PRESENT
    metrics = {
        "inclusion": (edges["inclusion_probability"] - exact_edges["inclusion_probability"]).abs(),
        "edge SD": (edges["sd"] / exact_edges["sd"])[is_present],
    }
    exact_draws = compute_node_draws(exact, codes)
    for name, draws in compute_node_draws(fit, codes).items():
        sd = exact_draws[name].std(axis=0)
        metrics[f"{name} SD"] = draws.std(axis=0) / sd
        metrics[f"{name} shift"] = np.abs(draws.mean(axis=0) - exact_draws[name].mean(axis=0)) / sd
    return {name: np.asarray(values) for name, values in metrics.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, help="CSV files")
    rows = {}
    for path in parser.parse_args().tables:
        codes = encode_categories(pd.read_csv(path))
        fit, exact = (
            jaxmrf.fit(codes, likelihood=likelihood, **_OPTIONS)
            for likelihood in ("calibrated", "exact")
        )
        metrics = compare_with_exact(fit, exact, codes)
        differences = metrics.pop("inclusion")
        enumerated = Enumeration(list(codes.max(axis=0) + 1)).compute_calibration_weight(codes)
        rows[path.stem] = {
            "shape": "{} x {}".format(*codes.shape),
            "weight": f"{fit.settings['likelihood_weight']:.3f}",
            "enumerated": f"{enumerated:.3f}",
            "inclusion mean, max": f"{differences.mean():.3f}, {differences.max():.3f}",
            **{name: f"{x.min():.2f}-{x.max():.2f}" for name, x in metrics.items() if x.size},
        }
    print(pd.DataFrame.from_dict(rows, orient="index").to_string())


if __name__ == "__main__":
    main()
