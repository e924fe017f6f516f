"""Measure the coverage of intervals and the error rates of verdicts, on simulated networks.

python -m benchmarks.validation [--designs binary-small ...] [--datasets 200] [--variants default]
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import jaxmrf
from jaxmrf.priors import Normal

# Each variable's number of categories, with 0 for a continuous one; and the number of rows.
DESIGNS = {
    "binary-small": ([2] * 6, 150),
    "binary-large": ([2] * 16, 1000),
    "five-small": ([5] * 6, 150),
    "five-large": ([5] * 12, 1000),
    "mixed-small": ([2, 5, 3] + [0] * 3, 150),
    "mixed-large": ([2, 5, 3] * 2 + [0] * 6, 1000),
}
# The second has the likelihood and the slab of bgms.
VARIANTS = {"default": {}, "pseudo": {"likelihood": "pseudo", "interaction_prior": Normal(1.0)}}
_MEAN_DEGREE, _POSITIVE_FRACTION = 2.5, 0.8
# On the scale of a partial correlation: the range of an edge, and the largest eigenvalue allowed.
_STRENGTHS, _MAX_EIGENVALUE = (0.08, 0.35), 0.85
_RUN_OPTIONS = {"num_chains": 1, "num_warmup": 150, "progress": False}


class NetworkParameters(NamedTuple):
    """The parameters of a network, in the order that `jaxmrf.simulate` takes them."""

    weights: pd.DataFrame
    thresholds: dict[int, np.ndarray]
    means: pd.Series
    precision: pd.DataFrame


def sample_random_network(rng: np.random.Generator, num_categories: list[int]) -> NetworkParameters:
    """Draw a sparse network. In `num_categories`, the zeros of continuous variables come last."""
    num_variables, num_discrete = len(num_categories), np.count_nonzero(num_categories)
    signs = np.where(rng.random((num_variables, num_variables)) < _POSITIVE_FRACTION, 1, -1)
    present = rng.random((num_variables, num_variables)) < _MEAN_DEGREE / (num_variables - 1)
    strengths = np.triu(
        present * signs * rng.uniform(*_STRENGTHS, (num_variables, num_variables)), 1
    )
    strengths += strengths.T
    strengths /= max(np.linalg.eigvalsh(strengths)[-1] / _MAX_EIGENVALUE, 1)

    # Without edges, each discrete variable has a skewed unimodal distribution.
    codes = [np.arange(count) for count in num_categories[:num_discrete]]
    logits = [rng.normal(0, 0.8 / x[-1]) * x - 0.3 * (x - x.mean()) ** 2 for x in codes]
    marginals = [special.softmax(x) for x in logits]
    mean_scores = np.array([x @ marginal for x, marginal in zip(codes, marginals, strict=True)])
    mean_squares = np.array([x**2 @ marginal for x, marginal in zip(codes, marginals, strict=True)])
    sd = np.pad(
        np.sqrt(mean_squares - mean_scores**2), (0, num_variables - num_discrete), constant_values=1
    )
    weights = strengths / np.outer(sd, sd) / 2
    field = 2 * weights[:, :num_discrete] @ mean_scores
    precision = np.eye(num_variables - num_discrete) - 2 * weights[num_discrete:, num_discrete:]
    thresholds = {
        i: (logits[i] - logits[i][0] - field[i] * codes[i])[1:] for i in range(num_discrete)
    }
    means = -np.linalg.solve(precision, field[num_discrete:])
    continuous_indices = range(num_discrete, num_variables)
    return NetworkParameters(
        weights=pd.DataFrame(weights),
        thresholds=thresholds,
        means=pd.Series(means, continuous_indices),
        precision=pd.DataFrame(precision, continuous_indices, continuous_indices),
    )


def simulate_design(
    rng: np.random.Generator, num_categories: list[int], num_rows: int
) -> tuple[np.ndarray, pd.DataFrame, list[str]]:
    """Return a new network's weights, of shape (edge,), a table from it, and its column types."""
    # An item with an empty category would be scored differently, so such a table is drawn again.
    while True:
        network = sample_random_network(rng, num_categories)
        table = jaxmrf.simulate(num_rows, *network, seed=int(rng.integers(2**32)))
        if all(table[i].nunique() == count for i, count in enumerate(num_categories) if count):
            break
    variable_types = ["ordinal" if count else "continuous" for count in num_categories]
    return (
        network.weights.to_numpy()[np.triu_indices(len(num_categories), 1)],
        table,
        variable_types,
    )


def compute_coverage(draws: np.ndarray, values: np.ndarray) -> float:
    """Return the fraction of `values` inside their 95% intervals."""
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
    return np.mean((lower < values) & (values < upper))


def evaluate_variants(
    rng: np.random.Generator, num_categories: list[int], num_rows: int, variants: list[str]
) -> list[dict[str, object]]:
    """Fit a table from a new random network under each of `variants`, and score the fits."""
    true_weights, table, variable_types = simulate_design(rng, num_categories, num_rows)
    endpoints, nodes = np.triu_indices(len(num_categories), 1), np.arange(len(num_categories))
    incidence = np.equal.outer(endpoints[0], nodes) | np.equal.outer(endpoints[1], nodes)
    results = []
    for variant in variants:
        options = _RUN_OPTIONS | VARIANTS[variant] | {"seed": int(rng.integers(2**32))}
        dense = jaxmrf.fit(table, variable_types, edge_selection=False, num_samples=1000, **options)
        verdicts = jaxmrf.fit(table, variable_types, num_samples=500, **options).edges()["verdict"]
        results.append(
            {
                "variant": variant,
                "weight": dense.settings["likelihood_weight"],
                "estimated": dense.settings["likelihood_weight_estimated"],
                "corrected": dense.settings["thresholds_corrected"],
                "edges": compute_coverage(dense.draws["weights"], true_weights),
                "sums": compute_coverage(
                    dense.draws["weights"] @ incidence, true_weights @ incidence
                ),
                **{verdict: np.mean(verdicts == verdict) for verdict in ("present", "absent")},
                "false present": np.mean((verdicts == "present") & (true_weights == 0)),
                "false absent": np.mean((verdicts == "absent") & (true_weights != 0)),
            }
        )
    return results


def summarise_results(results: pd.DataFrame) -> pd.Series:
    """Return percentages. Standard errors are over data sets, whose edges are not independent."""
    mean, error = 100 * results.mean(), 100 * results.sem()
    return pd.Series(
        {
            "weight": mean["weight"] / 100,
            **mean[["estimated", "corrected"]],
            "edges covered": mean["edges"],
            "edges ±": error["edges"],
            "sums covered": mean["sums"],
            "sums ±": error["sums"],
            **mean[["present", "absent"]],
            "present wrong": 100 * mean["false present"] / mean["present"],
            "absent wrong": 100 * mean["false absent"] / (mean["absent"] or np.nan),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--datasets", type=int, default=200)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", jaxmrf.ConvergenceWarning)  # single short chains do warn
    for name in arguments.designs:
        rng = np.random.default_rng(list(DESIGNS).index(name))
        studies = (
            evaluate_variants(rng, *DESIGNS[name], arguments.variants)
            for _ in range(arguments.datasets)
        )
        rows = [row for study in studies for row in study]
        summary = (
            pd.DataFrame(rows).groupby("variant").apply(summarise_results, include_groups=False)
        )
        print(name, summary.to_string(float_format="{:.2f}".format), sep="\n", flush=True)


if __name__ == "__main__":
    main()
