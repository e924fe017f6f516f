"""Measure how well imputation recovers simulated networks with 20% of the cells missing at random.

python -m benchmarks.gaps [--datasets 200] [--output-directory DIRECTORY]
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import jaxmrf
from benchmarks.reporting import add_output_option, report_tables
from benchmarks.validation import compute_coverage, simulate_design
from jaxmrf.priors import Normal

# Each variable's number of categories, with 0 for a continuous one.
MODELS = {"ordinal": [2, 5, 3] * 2, "gaussian": [0] * 6, "mixed": [2, 5, 3] + [0] * 3}
_NUM_ROWS = 500
_MISSING_FRACTION = 0.2


def mask_at_random(rng: np.random.Generator, table: pd.DataFrame) -> pd.DataFrame:
    """Remove cells outside the first column, with a probability that rises with that column."""
    num_columns = table.shape[1]
    ranks = (table.iloc[:, 0].rank().to_numpy() - 0.5) / len(table)
    row_probabilities = 2 * ranks * _MISSING_FRACTION * num_columns / (num_columns - 1)
    cell_probabilities = np.outer(row_probabilities, np.arange(num_columns) > 0)
    return table.mask(rng.random(table.shape) < cell_probabilities)


def evaluate_na_action(
    rng: np.random.Generator, num_categories: list[int], na_action: str
) -> dict[str, float]:
    """Fit an incomplete table from a new random network.

    Returns:
        The fraction of cells that are `missing`, the fraction of true weights `covered` by their
        95% intervals, the regression `slope` of the estimates on the true weights, and their root
        mean square `error`.
    """
    true_weights, complete, variable_types = simulate_design(rng, num_categories, _NUM_ROWS)
    table = mask_at_random(rng, complete)
    fit = jaxmrf.fit(
        table,
        variable_types,
        na_action=na_action,
        interaction_prior=Normal(1.0),  # so wide that any shrinkage comes from the imputation
        edge_selection=False,
        num_chains=1,
        num_samples=1000,
        seed=int(rng.integers(2**32)),
        progress=False,
    )
    estimates = fit.draws["weights"].mean(axis=(0, 1))
    return {
        "missing": table.isna().to_numpy().mean(),
        "covered": compute_coverage(fit.draws["weights"], true_weights),
        "slope": estimates @ true_weights / (true_weights @ true_weights),
        "error": np.sqrt(np.mean((estimates - true_weights) ** 2)),
    }


def build_tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Format rows from `evaluate_na_action`, which also name their `model` and `na_action`."""
    means = results.groupby(["model", "na_action"]).mean()
    rows = []
    for model in results["model"].unique():
        imputed, listwise = means.loc[model, "impute"], means.loc[model, "listwise"]
        rows.append(
            {
                "Model": model.replace("gaussian", "Gaussian"),
                "Coverage of 95% intervals, imputed": f"{imputed['covered']:.1%}",
                "Coverage, listwise": f"{listwise['covered']:.1%}",
                "RMS error of a weight, imputed": f"{imputed['error']:.3f}",
                "RMS error, listwise": f"{listwise['error']:.3f}",
            }
        )
    return {"imputation_coverage": pd.DataFrame(rows)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=200)
    add_output_option(parser)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # short chains and dropped rows give warnings
    rows = []
    for model, num_categories in MODELS.items():
        for na_action in ("impute", "listwise"):
            rng = np.random.default_rng(1)
            for _ in range(arguments.datasets):
                scores = evaluate_na_action(rng, num_categories, na_action)
                rows.append({"model": model, "na_action": na_action, **scores})
    results = pd.DataFrame(rows)
    summary = results.groupby(["model", "na_action"], sort=False).agg(["mean", "sem"])
    print(summary.to_string(float_format="{:.3f}".format))
    report_tables(build_tables(results), arguments.output_directory)


if __name__ == "__main__":
    main()
