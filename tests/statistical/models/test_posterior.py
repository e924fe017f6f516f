"""`fit` on discrete tables, against reference values that need no MCMC."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special

import jaxmrf
from jaxmrf.adaptation import adam_scale
from jaxmrf.priors import Bernoulli, BetaPrime, Cauchy, Dirichlet, Normal, Standardized
from tests.oracle import DEFAULT_SLAB, DiscreteOracle, get_likelihood_weight
from tests.support import assert_inclusion, assert_mean, assert_same_mean, simulate_survey

pytestmark = [pytest.mark.slow, pytest.mark.extended]

fit = functools.partial(jaxmrf.fit, progress=False)

EDGE_PROBABILITIES = np.array([[0, 0.3, 0.8], [0.3, 0, 0.5], [0.8, 0.5, 0]])
# Categories, Blume-Capel baselines, and options.
MODELS = {
    "defaults": ([2, 3, 4], [None] * 3, {}),
    "binary": (
        [2, 2, 2],
        [None] * 3,
        jaxmrf.get_preset("bgms"),
    ),
    "blume-capel": (
        [5, 2, 4],
        [1, None, 3],
        {"interaction_prior": Cauchy(0.5), "edge_prior": Bernoulli(EDGE_PROBABILITIES)},
    ),
    "uncentered": (
        [4, 3, 2],
        [2, None, None],
        {
            "interaction_prior": Standardized(BetaPrime(2.0, 1.0)),
            "threshold_prior": Normal(1.0),
            "center": False,
        },
    ),
}
# The quadrature's own error, from repeating it on other nodes, is under half of this.
QUADRATURE_ERROR = 0.001


def make_table(model):
    return simulate_survey(90, MODELS[model][0], correlation=0.3, seed=3)


@functools.cache
def compute_reference(model, power):
    _, baselines, options = MODELS[model]
    oracle = DiscreteOracle(
        make_table(model).to_numpy(),
        baselines,
        power,
        options.get("interaction_prior", DEFAULT_SLAB),
        options.get("threshold_prior", Dirichlet(0.5)),
        options.get("center", True),
    )
    matrix = EDGE_PROBABILITIES if "edge_prior" in options else np.full((3, 3), 0.5)
    return oracle.compute_posterior(matrix[np.triu_indices(3, 1)])


def assert_ordinal_fit_matches_quadrature(model, sampler, monkeypatch):
    _, baselines, options = MODELS[model]
    types = ["ordinal" if baseline is None else "blume-capel" for baseline in baselines]
    # The oracle has the posterior that the chains sample, before its thresholds are corrected.
    monkeypatch.setattr(
        "jaxmrf.models.likelihoods.calibrated.compute_threshold_correction", lambda *_: None
    )
    result = fit(make_table(model), types, baselines, num_samples=20_000, **options, **sampler)
    inclusion, weights, thresholds = compute_reference(model, get_likelihood_weight(result))
    assert np.sum((inclusion > 0.1) & (inclusion < 0.9)) >= 2
    assert_inclusion(result, inclusion, QUADRATURE_ERROR)
    assert_mean(result.draws["weights"], weights, QUADRATURE_ERROR)
    assert_mean(result.draws["thresholds"], thresholds, QUADRATURE_ERROR)


@pytest.mark.parametrize(
    ("model", "sampler"),
    [
        # The default case is in test_default_posteriors.py.
        *((model, {}) for model in MODELS if model != "defaults"),
        ("defaults", {"adaptation": "windowed"}),
        ("defaults", {"metric": "dense", "scale_adapter": adam_scale()}),
        ("defaults", {"metric": "low-rank", "update_method": "hmc"}),
        ("defaults", {"update_method": "walnuts"}),
        ("defaults", {"update_method": "barker"}),
        ("defaults", {"chain_method": "vectorized"}),
        ("defaults", {"dtype": "float64"}),
        ("defaults", {"update_method": "adaptive-metropolis"}),
        ("uncentered", {"update_method": "adaptive-metropolis"}),
        ("blume-capel", {"likelihood": "exact"}),
        ("uncentered", {"likelihood": "exact"}),
        ("defaults", {"likelihood": "exact", "update_method": "adaptive-metropolis"}),
    ],
    ids=str,
)
def test_three_variables_match_the_sum_over_all_eight_graphs(model, sampler, monkeypatch):
    assert_ordinal_fit_matches_quadrature(model, sampler, monkeypatch)


@pytest.mark.parametrize(
    ("slab", "negative_probability", "central_probability", "options"),
    [
        (Normal(2.0), 0.5, special.erf(0.5 / np.sqrt(2)), {}),
        (Normal(2.0), 0.5, special.erf(0.5 / np.sqrt(2)), {"update_method": "adaptive-metropolis"}),
        (Cauchy(1.0), 0.5, 0.5, {}),
        (
            BetaPrime(2.0, 1.0),
            0.25,
            np.tanh(0.5),
            {"center": False, "threshold_prior": Normal(1.0)},
        ),
    ],
    ids=str,
)
def test_prior_only_edges_and_weights_follow_the_prior(
    slab, negative_probability, central_probability, options
):
    matrix = np.random.default_rng(0).uniform(0.05, 0.45, (5, 5))
    matrix += matrix.T
    result = fit(
        simulate_survey(60, [2, 3, 5, 4, 3]),
        prior_only=True,
        interaction_prior=slab,
        edge_prior=Bernoulli(matrix),
        num_samples=10_000,
        **options,
    )
    prior, weights = matrix[np.triu_indices(5, 1)], result.draws["weights"]
    assert_inclusion(result, prior, 0)
    assert_mean(weights < 0, prior * negative_probability)
    assert_mean((weights != 0) & (np.abs(weights) < 1), prior * central_probability)
    assert np.abs(result.log_bayes_factor.to_numpy()).max() < 0.3


def test_reverse_scoring_changes_only_signs():
    table = simulate_survey(150, [5, 5, 2, 4, 5, 3], seed=1)
    table["item1"] = table["item1"].clip(2) - 2  # skewed, so that the coding could matter
    signs = np.array([1, -1, -1, 1, -1, 1])
    original, reverse_scored = (
        fit(data, num_samples=10_000, seed=seed) for seed, data in enumerate([table, table * signs])
    )
    # An edge that never flipped has no error estimate, so it needs an absolute tolerance.
    assert_same_mean(original.draws["indicators"], reverse_scored.draws["indicators"], slack=1e-3)
    edge_signs = np.outer(signs, signs)[np.triu_indices(6, 1)]
    assert_same_mean(original.draws["weights"], reverse_scored.draws["weights"] * edge_signs)


def test_float32_agrees_with_float64_on_many_rows():
    table = simulate_survey(100_000, [5, 5, 5, 5], seed=2)
    single, double = (fit(table, dtype=dtype, num_samples=1000) for dtype in (None, "float64"))
    assert (single.settings["dtype"], double.settings["dtype"]) == ("float32", "float64")
    is_always_included = double.draws["indicators"].all(axis=(0, 1))
    assert_same_mean(
        single.draws["weights"][..., is_always_included],
        double.draws["weights"][..., is_always_included],
    )
    assert_same_mean(single.draws["thresholds"], double.draws["thresholds"])
    assert_same_mean(single.draws["indicators"], double.draws["indicators"], slack=2e-3)


def make_singleton_category_table():
    table = simulate_survey(300, [4, 4, 4, 4])
    table.loc[0, "item1"], table.loc[1, "item2"] = 4, -1
    return table


def make_mostly_zero_table():
    rng = np.random.default_rng(0)
    return simulate_survey(300, [5, 5, 5, 5]).clip(1).mul(rng.random((300, 4)) < 0.05)


def make_duplicate_table(num_rows, categories):
    table = simulate_survey(num_rows, [categories] * 3)
    return table.assign(duplicate=table["item0"])


def make_near_duplicate_table():
    pair = simulate_survey(500, [11, 11], correlation=0.98).set_axis(["item0", "duplicate"], axis=1)
    return pd.concat([pair, simulate_survey(500, [5, 5, 5], seed=1).iloc[:, 1:]], axis=1)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    "table",
    [make_singleton_category_table(), make_mostly_zero_table(), simulate_survey(10, [5] * 20)],
    ids=["singleton categories", "mostly zeros", "wide"],
)
@pytest.mark.filterwarnings("ignore:These pairs")
def test_sparse_tables_give_finite_draws_and_converge(table, x64):
    with jax.enable_x64(x64):
        result = fit(table)
    assert all(np.isfinite(draws).all() for draws in result.draws.values())
    assert result.problems() == []


@pytest.mark.filterwarnings("ignore::jaxmrf.ConvergenceWarning")
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    "table",
    [make_duplicate_table(300, 11), make_duplicate_table(2000, 5), make_near_duplicate_table()],
    ids=["11 categories", "2000 rows", "latent 0.98"],
)
def test_duplicate_items_give_finite_draws_and_a_warning(table, x64):
    with (
        jax.enable_x64(x64),
        pytest.warns(UserWarning, match="highly correlated.*'item0', 'duplicate'"),
    ):
        result = fit(table, num_samples=500)
    assert all(np.isfinite(draws).all() for draws in result.draws.values())
    assert np.isfinite(result.sample_stats["lp"]).all()
    assert not result.sample_stats["diverging"].any()
    assert result.sample_stats["step_size"].min() > 0.2
    assert result.inclusion_probability.loc["item0", "duplicate"] == 1
    assert result.weights.loc["item0", "duplicate"] > 0.5
