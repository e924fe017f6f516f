"""The metrics, and their estimates from exact draws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmrf.adaptation import MetricEstimator
from jaxmrf.kernels import LowRankMetric
from jaxmrf.kernels.metrics import as_inverse_mass_matrix, as_metric

pytestmark = pytest.mark.usefixtures("x64")


def compute_factor(metric, size):
    return np.asarray(jax.vmap(metric.scale, out_axes=1)(jnp.eye(size)))


def estimate_metric(estimator, positions, gradients=None):
    """Return the metric after one window of these draws."""

    @jax.jit
    def run_window(positions, gradients):
        def update(state, draw):
            return estimator.update(state, *draw, jnp.bool_(True)), None

        initial_state = estimator.init(positions[0], None if gradients is None else gradients[0])
        draws = positions, gradients, jnp.arange(len(positions))
        return estimator.close_window(jax.lax.scan(update, initial_state, draws)[0])[0].metric

    return run_window(positions, gradients)


def sample_normal_draws(covariance, count):
    draws = np.random.default_rng(0).multivariate_normal(
        np.zeros(len(covariance)), covariance, count
    )
    return 5 + draws, -np.linalg.solve(covariance, draws.T).T


def compute_condition_number(metric, covariance):
    """Return the ratio of the largest SD to the smallest, after whitening by the metric."""
    inverse = np.linalg.inv(compute_factor(metric, len(covariance)))
    return np.linalg.cond(inverse @ covariance @ inverse.T) ** 0.5


def build_ar1_covariance(size):
    sd = np.geomspace(0.1, 10, size)
    return np.outer(sd, sd) * 0.9 ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))


@pytest.mark.parametrize("rank", [None, jnp.int32(16)])
def test_low_rank_metric_matches_its_inverse_mass_matrix(rank):
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.normal(size=(16, 16)))[0]
    metric = LowRankMetric(rng.lognormal(size=16), directions, rng.lognormal(size=16), rank)
    metric = jax.tree.map(jnp.asarray, metric)
    factor, matrix = compute_factor(metric, 16), as_inverse_mass_matrix(metric)
    np.testing.assert_allclose(factor @ factor.T, matrix, atol=1e-10)
    transposed = jax.linear_transpose(metric.scale, jnp.ones(16))(jnp.ones(16))[0]
    np.testing.assert_allclose(transposed, factor.sum(axis=0))
    np.testing.assert_allclose(as_inverse_mass_matrix(as_metric(matrix, 16, float)), matrix)


def test_blend_estimates_regularized_variance():
    draws = np.random.default_rng(0).normal([1e6, 0, 3], [1, 10, 0], (40, 3))
    metric = estimate_metric(MetricEstimator("diagonal", regularize=True), draws, -draws)
    np.testing.assert_allclose(
        metric.sd**2, (40 * draws.var(axis=0, ddof=1) + 5e-3) / 45, rtol=1e-8
    )


def test_fisher_estimate_is_exact_for_independent_normals_after_four_draws():
    variances = np.geomspace(1e-12, 1e12, 7)
    draws = np.random.default_rng(0).normal(0, variances**0.5, (4, 7))
    metric = estimate_metric(MetricEstimator("diagonal"), draws, -draws / variances)
    np.testing.assert_allclose(metric.sd**2, variances)


@pytest.mark.parametrize("structure", ["auto", "dense", "low-rank"])
def test_fisher_estimate_is_exact_for_correlated_normal(structure):
    metric = estimate_metric(
        MetricEstimator(structure), *sample_normal_draws(build_ar1_covariance(8), 40)
    )
    np.testing.assert_allclose(as_inverse_mass_matrix(metric), build_ar1_covariance(8), rtol=1e-5)


@pytest.mark.parametrize("structure", ["auto", "dense", "low-rank"])
def test_estimator_finds_correlations_without_gradients(structure):
    metric = estimate_metric(
        MetricEstimator(structure), sample_normal_draws(build_ar1_covariance(8), 700)[0]
    )
    diagonal = estimate_metric(
        MetricEstimator("diagonal"), sample_normal_draws(build_ar1_covariance(8), 700)[0]
    )
    assert compute_condition_number(diagonal, build_ar1_covariance(8)) > 9
    assert compute_condition_number(metric, build_ar1_covariance(8)) < 2


def test_estimator_finds_low_rank_structure_with_fewer_draws_than_coordinates():
    spikes = np.linalg.qr(np.random.default_rng(1).normal(size=(400, 2)))[0]
    covariance = np.eye(400) + 2500 * spikes @ spikes.T
    draws = sample_normal_draws(covariance, 120)
    metric = estimate_metric(MetricEstimator(), *draws)
    diagonal = estimate_metric(MetricEstimator("diagonal"), *draws)
    assert metric.rank <= 32
    assert (
        compute_condition_number(metric, covariance)
        < compute_condition_number(diagonal, covariance) / 3
    )


@pytest.mark.parametrize("size", [40, 150, 400])
def test_estimator_selects_rank_zero_for_independent_non_normal_coordinates(size):
    draws = np.random.default_rng(0).logistic(size=(100, size))
    assert estimate_metric(MetricEstimator(), draws, -np.tanh(draws / 2)).rank == 0


@pytest.mark.slow
@pytest.mark.parametrize("structure", ["auto", "diagonal", "dense", "low-rank"])
def test_metric_is_positive_definite_after_degenerate_window(structure):
    draws, gradients = sample_normal_draws(build_ar1_covariance(4), 60)
    gradients[:, 0], gradients[:, 1] = -1.0, 0.0
    draws[:, 2] = 3.0
    constant = np.ones_like(draws)
    for window in [(draws, gradients), (constant, constant), (constant, None)]:
        factor = compute_factor(estimate_metric(MetricEstimator(structure), *window), 4)
        assert np.isfinite(factor).all()
        assert np.linalg.svdvals(factor).min() > 1e-3
