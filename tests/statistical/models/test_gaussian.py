"""The Gaussian graphical model against closed forms and an exchange sampler."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxmrf
from jaxmrf.priors import (
    Bernoulli,
    Exponential,
    Gamma,
    Normal,
    Standardized,
    StudentT,
)
from tests.exchange import sample_inclusion_probabilities
from tests.support import Z_LIMIT, assert_mean, assert_same_mean, simulate_measurements

fit = functools.partial(jaxmrf.fit, progress=False)
fit_by_gibbs = functools.partial(fit, update_method="gibbs")
# With few rows, a trajectory occasionally leaves the positive definite cone.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.extended,
    pytest.mark.filterwarnings("ignore:.*divergent transition"),
]


@pytest.mark.parametrize(
    "sampler",
    [
        {},
        {"parameterization": "cholesky"},
        {"update_method": "gibbs"},
        {"update_method": "adaptive-metropolis"},
    ],
    ids=str,
)
def test_flat_slab_without_selection_gives_wishart_posterior(sampler):
    table, tilt, rate = simulate_measurements(30, 5), 1.25, 2.0
    result = fit(
        table,
        edge_selection=False,
        interaction_prior=Normal(1e4),
        diagonal_prior=Exponential(rate),
        determinant_tilt=tilt,
        num_samples=10_000,
        **sampler,
    )
    scale = np.linalg.inv(table.T @ table + rate * np.eye(5))
    wishart = stats.wishart(29 + 2 * tilt + 6, scale)
    deviations = (result.draws["precision"] - wishart.mean()).reshape(4, -1, 25)
    assert_mean(deviations, 0)
    assert_mean(deviations**2, wishart.var().ravel())


@pytest.mark.parametrize(
    ("num_variables", "probability"), [(5, 0.5), (17, 0.5), (17, 0.2), (30, 0.5)]
)
def test_hierarchical_prior_has_nominal_inclusion_probability(
    num_variables, probability, record_property
):
    result = fit_by_gibbs(
        simulate_measurements(50, num_variables),
        prior_only=True,
        edge_prior=Bernoulli(probability),
        num_samples=20_000,
    )
    indicators = result.draws["indicators"]
    estimates = [indicators.mean(axis=(0, 1)), result.edges()["inclusion_probability"]]
    error = np.abs(np.array(estimates) - probability).max()
    binomial_variance = stats.binom.var(indicators.shape[2], probability)
    variance_ratio = indicators.sum(axis=2).var() / binomial_variance
    record_property("error and variance ratio", (error, variance_ratio))
    assert error < 0.02
    assert variance_ratio == pytest.approx(1, abs=0.05)


def test_joint_prior_inclusion_probability_matches_prior_draws():
    table = simulate_measurements(50, 17)
    result = fit_by_gibbs(
        table, prior_only=True, graph_prior="joint", interaction_prior=Normal(1.0), num_samples=4000
    )
    effective_prior = result.prior_inclusion_probability.iloc[0, 1]
    assert effective_prior < 0.45
    assert_mean(
        result.draws["indicators"].mean(axis=2, keepdims=True), effective_prior, slack=0.003
    )


@pytest.mark.usefixtures("x64")
def test_seventeen_variables_match_exchange_sampler(record_property):
    table = simulate_measurements(100, 17, correlation=0.3)
    draws = sample_inclusion_probabilities(
        table.to_numpy(), num_chains=96, num_sweeps=80, inner_sweeps=5
    )[:, 10:]
    expected = draws.mean(axis=(0, 1))
    max_mcse = (draws.mean(axis=1).std(axis=0) / np.sqrt(len(draws))).max()
    assert Z_LIMIT * max_mcse < 0.03

    def compute_max_error(**options):
        result = fit(table, num_samples=20_000, interaction_prior=Normal(1.0), **options)
        return np.abs(result.draws["indicators"].mean(axis=(0, 1)) - expected).max()

    errors = compute_max_error(), compute_max_error(update_method="gibbs")
    record_property("errors and their Monte Carlo error", (errors, max_mcse))
    assert max(errors) < 0.03 < compute_max_error(update_method="gibbs", graph_prior="joint")


@pytest.mark.parametrize(
    "sampler",
    [
        {},
        {"parameterization": "cholesky", "num_samples": 300},
        {"update_method": "gibbs"},
        {"update_method": "adaptive-metropolis"},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*too few effective")
def test_every_draw_is_positive_definite_with_exact_zeros(sampler):
    draws = fit(simulate_measurements(60, 6), **sampler).draws
    precision, included = draws["precision"], draws["indicators"] == 1
    upper = precision[:, :, *np.triu_indices(6, 1)]
    assert 0.2 < included.mean() < 0.8
    np.testing.assert_array_equal(upper != 0, included)
    np.testing.assert_array_equal(upper, -2 * draws["weights"])
    np.testing.assert_array_equal(precision, precision.mT)
    assert np.linalg.eigvalsh(precision).min() > 0


def test_posterior_is_equivariant_to_column_units_and_order():
    table = simulate_measurements(60, 6)
    scales = pd.Series([1e-8, 1e8, -3, 1, 1e-20, 50], table.columns)
    shifts = pd.Series([0, 0, 7, 1e9, 0, 0], table.columns)
    order = table.columns[[3, 5, 0, 2, 4, 1]]
    original = fit(table, num_samples=10_000)
    transformed = fit((table * scales + shifts)[order], num_samples=10_000)
    inverse_order = np.argsort(table.columns.get_indexer(order))
    precision = transformed.draws["precision"][:, :, inverse_order][:, :, :, inverse_order]
    precision = precision * np.outer(scales, scales)
    upper = np.triu_indices(6, 1)
    assert_same_mean(precision[:, :, *upper] != 0, original.draws["indicators"], slack=1e-3)
    assert_same_mean(precision.reshape(4, -1, 36), original.draws["precision"].reshape(4, -1, 36))
    np.testing.assert_allclose(
        transformed.precision, transformed.draws["precision"].mean(axis=(0, 1))
    )
    np.testing.assert_allclose((transformed.means - shifts) / scales, 0, atol=1e-6)


def test_result_exposes_gaussian_parameters_only():
    result = fit(simulate_measurements(60, 6) * 3)
    assert list(result.draws) == [
        "weights",
        "unit_free_weights",
        "indicators",
        "precision",
        "partial_correlations",
    ]
    assert jax.tree.map(np.ndim, result.draws)["precision"] == 4
    precision = result.draws["precision"].astype(float)
    expected = -precision[:, :, 0, 1] / np.sqrt(precision[:, :, 0, 0] * precision[:, :, 1, 1])
    np.testing.assert_allclose(
        result.draws["partial_correlations"][:, :, 1, 0], expected, atol=1e-6
    )
    assert result.partial_correlations.loc["y0", ["y0", "y1"]].tolist() == pytest.approx(
        [1, expected.mean()]
    )
    assert "Gaussian graphical model" in result.summary()
    assert result.settings["determinant_tilt"] == pytest.approx(np.log(6) / 2)
    with pytest.raises(AttributeError, match="no discrete variables"):
        _ = result.thresholds


def test_edge_selection_rejects_small_diagonal_shape_before_compiling(compilations):
    table = simulate_measurements(40, 3, correlation=0.35, seed=2)
    with pytest.raises(ValueError, match="shape of diagonal_prior plus determinant_tilt"):
        fit(table, diagonal_prior=Gamma(0.1, 1.0), determinant_tilt=0)
    assert compilations == []


def test_new_data_and_prior_values_do_not_recompile(compilations):
    fit(simulate_measurements(60, 6))
    compilations.clear()
    fit(
        simulate_measurements(75, 6, seed=1),
        interaction_prior=Standardized(StudentT(2)),
        determinant_tilt=0,
    )
    assert compilations == []


@pytest.mark.parametrize("update_method", ["nuts", "gibbs"])
@pytest.mark.parametrize("kind", ["wide", "copy", "sum"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_singular_data_give_positive_definite_draws(kind, update_method):
    table = simulate_measurements(10 if kind == "wide" else 2000, 20)
    if kind != "wide":
        table["y19"] = table["y0"] if kind == "copy" else table.iloc[:, :3].sum(axis=1)
    result = fit(table, update_method=update_method, num_samples=500)
    assert np.isfinite(result.sample_stats["lp"]).all()
    assert np.linalg.eigvalsh(result.draws["precision"]).min() > 0
    assert kind == "wide" or result.inclusion_probability.loc["y0", "y19"] == 1
