"""The mixed MRF against quadrature, and in the user's own order and units."""

import functools

import numpy as np
import pandas as pd
import pytest

import jaxmrf
from jaxmrf.priors import Bernoulli, BetaPrime, Cauchy, Dirichlet, Gamma, Normal
from tests.oracle import DEFAULT_SLAB, ContinuousOracle, DiscreteOracle, get_likelihood_weight
from tests.support import assert_inclusion, assert_mean, assert_same_mean, simulate_measurements

fit = functools.partial(jaxmrf.fit, progress=False)
pytestmark = [
    pytest.mark.slow,
    pytest.mark.extended,
    pytest.mark.filterwarnings("ignore:.*divergent transition"),
]

# Categories, Blume-Capel baselines, the number of continuous variables, and options.
MODELS = {
    "defaults": ([2, 3], [None, None], 2, {}),
    "uncentered": (
        [4, 3],
        [1, None],
        2,
        {
            "likelihood": "pseudo",
            "center": False,
            "graph_prior": "joint",
            "interaction_prior": Cauchy(0.5),
            "threshold_prior": Normal(1.0),
            "means_prior": BetaPrime(4.0, 2.0),
            "diagonal_prior": Gamma(2.0, 2.0),
        },
    ),
    "one discrete": ([3], [None], 3, {}),
    "one continuous": ([2, 3], [None, None], 1, {"interaction_prior": Normal(1.0)}),
}
# The error of the quadrature, and of the hierarchical prior's approximation.
REFERENCE_ERROR = 0.005


def make_mixed_table(num_rows, categories, num_continuous, correlation):
    """Discrete and continuous variables alternate in an AR(1) chain, and are sorted by type."""
    latent = simulate_measurements(num_rows, len(categories) + num_continuous, correlation, seed=4)
    names = latent.columns[::2].append(latent.columns[1::2])
    discretized = {
        name: pd.qcut(latent[name], count, labels=False)
        for name, count in zip(names, categories, strict=False)
    }
    return latent.assign(**discretized)[names]


@functools.cache
def compute_reference(model, power):
    categories, baselines, q, options = MODELS[model]
    table = make_mixed_table(70, categories, q, 0.5)
    codes, y = np.split(table.to_numpy(), [len(categories)], axis=1)
    slab, diagonal = (
        options.get("interaction_prior", DEFAULT_SLAB),
        options.get("diagonal_prior", Gamma(1, 1)),
    )
    discrete = DiscreteOracle(
        codes.astype(int),
        baselines,
        power,
        slab,
        options.get("threshold_prior", Dirichlet(0.5)),
        options.get("center", True),
    )
    mixed = discrete, codes - [b or 0 for b in baselines], options.get("means_prior", Normal(1.0))
    oracle = ContinuousOracle(
        y, slab, diagonal.shape, diagonal.rate, np.log(q) / 2, "graph_prior" not in options, mixed
    )
    return oracle.compute_posterior(np.full(len(oracle.endpoints[0]), 0.5))


def assert_mixed_fit_matches_quadrature(model, sampler, monkeypatch):
    categories, baselines, q, options = MODELS[model]
    types = ["ordinal" if b is None else "blume-capel" for b in baselines] + ["continuous"] * q
    options = {"num_samples": 20_000} | options | sampler
    # The oracle has the posterior that the chains sample, before its thresholds are corrected.
    monkeypatch.setattr(
        "jaxmrf.models.likelihoods.calibrated.compute_threshold_correction", lambda *_: None
    )
    result = fit(make_mixed_table(70, categories, q, 0.5), types, baselines + [None] * q, **options)
    draws = result.draws
    inclusion, weights, others = compute_reference(model, get_likelihood_weight(result))
    assert np.sum((inclusion > 0.1) & (inclusion < 0.9)) >= 2
    assert_inclusion(result, inclusion, REFERENCE_ERROR)
    assert_mean(draws["weights"], weights, REFERENCE_ERROR)
    diagonal = draws["precision"].diagonal(axis1=2, axis2=3)
    assert_mean(np.dstack([draws["thresholds"], draws["means"], diagonal]), others, REFERENCE_ERROR)


@pytest.mark.parametrize(
    ("model", "sampler"),
    [
        # The default case is in test_default_posteriors.py.
        *((model, {}) for model in MODELS if model != "defaults"),
        ("defaults", {"parameterization": "cholesky", "num_samples": 5000}),
        ("uncentered", {"update_method": "adaptive-metropolis"}),
        ("defaults", {"likelihood": "exact"}),
    ],
    ids=str,
)
def test_a_small_network_matches_the_sum_over_all_its_graphs(model, sampler, monkeypatch):
    assert_mixed_fit_matches_quadrature(model, sampler, monkeypatch)


TABLE = make_mixed_table(150, [2, 4, 3], 3, 0.5)
SCALES = pd.Series([1, 1, 1, 1e-8, -1e8, 2.5], TABLE.columns)
SHIFTS = pd.Series([0, 0, 0, 0, 3e8, 10], TABLE.columns)
ORDER = TABLE.columns[[4, 1, 5, 2, 3, 0]]
PRIOR_PROBABILITIES = pd.DataFrame(
    np.add.outer(np.arange(6), np.arange(6)) / 12 + 0.1, TABLE.columns, TABLE.columns
)


@pytest.fixture(scope="module")
def fits():
    options = {"edge_prior": Bernoulli(PRIOR_PROBABILITIES), "num_samples": 8000}
    options |= {"variable_type": {"y0": "ordinal", "y2": "blume-capel"}, "baseline_category": 1}
    return fit(TABLE, **options), fit((TABLE * SCALES + SHIFTS)[ORDER], **options)


def convert_to_matrices(result, name):
    """Return the draws of an edge quantity, shape (chain, draw, 6, 6), in the order of `TABLE`."""
    matrices = np.zeros((*result.draws[name].shape[:2], 6, 6))
    matrices[:, :, *np.triu_indices(6, 1)] = result.draws[name]
    indices = pd.Index(result.variables).get_indexer(TABLE.columns)
    return (matrices + matrices.mT)[:, :, indices][:, :, :, indices]


def test_inclusion_probabilities_are_invariant_to_units_and_column_order(fits):
    original, transformed = fits
    upper = np.triu_indices(6, 1)
    assert_same_mean(
        convert_to_matrices(transformed, "indicators")[:, :, *upper],
        original.draws["indicators"],
        1e-3,
    )
    weights = convert_to_matrices(transformed, "weights") * np.outer(SCALES, SCALES)
    assert_same_mean(weights[:, :, *upper], original.draws["weights"], 1e-4)
    stated = PRIOR_PROBABILITIES.loc[ORDER, ORDER] * (1 - np.eye(6))
    pd.testing.assert_frame_equal(transformed.prior_inclusion_probability, stated)


def test_thresholds_and_means_give_the_same_conditionals_in_any_units(fits):
    def compute_conditionals(result, row):
        """Compute the logits of category 1 against 0, and the continuous means, at a row."""
        weights, scores = convert_to_matrices(result, "weights"), row - [0, 1, 0, 0, 0, 0]
        rest_scores = 2 * weights @ scores.to_numpy()
        labels = result.thresholds.stack().dropna().index
        thresholds = dict(zip(labels, np.moveaxis(result.draws["thresholds"], 2, 0), strict=True))
        main_terms = [
            thresholds["y0", 1],
            thresholds["y2", "linear"] - thresholds["y2", "quadratic"],
            thresholds["y4", 1],
        ]
        indices = result.means.index.get_indexer(TABLE.columns[3:])
        precision = result.draws["precision"][:, :, indices][:, :, :, indices].astype(float)
        field = 2 * weights[:, :, 3:, :3] @ scores.to_numpy()[:3]
        means = (
            result.draws["means"][:, :, indices]
            + np.linalg.solve(precision, field[..., None])[..., 0]
        )
        return np.dstack(main_terms) + rest_scores[:, :, :3], means

    row = TABLE.iloc[0]
    logits, means = compute_conditionals(fits[0], row)
    transformed_logits, transformed_means = compute_conditionals(fits[1], row * SCALES + SHIFTS)
    assert_same_mean(transformed_logits, logits)
    assert_same_mean((transformed_means - SHIFTS.to_numpy()[3:]) / SCALES.to_numpy()[3:], means)


def test_result_labels_thresholds_means_and_precision_in_column_order(fits):
    transformed = fits[1]
    assert transformed.variables == list(ORDER)
    assert list(transformed.thresholds.index) == ["y2", "y4", "y0"]
    assert list(transformed.means.index) == list(transformed.precision.index) == ["y3", "y5", "y1"]
    assert transformed.precision.loc["y1", "y3"] == pytest.approx(
        -2 * transformed.weights.loc["y1", "y3"]
    )
    assert "Mixed Markov random field" in transformed.summary()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_collinear_columns_give_finite_draws():
    table = TABLE.assign(y1=TABLE[["y0", "y2", "y4"]].sum(axis=1) + 0.5, y5=TABLE["y3"])
    with pytest.warns(UserWarning, match="'y0', 'y2', 'y4', 'y1' are collinear"):
        draws = fit(table, num_samples=500).draws
    assert all(np.isfinite(values).all() for values in draws.values())
    assert np.linalg.eigvalsh(draws["precision"]).min() > 0


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_prior_only_inclusion_matches_the_prior_for_every_edge_type():
    result = fit(
        TABLE, prior_only=True, edge_prior=Bernoulli(PRIOR_PROBABILITIES), num_samples=5000
    )
    assert_inclusion(result, PRIOR_PROBABILITIES.to_numpy()[np.triu_indices(6, 1)], 0.01)
