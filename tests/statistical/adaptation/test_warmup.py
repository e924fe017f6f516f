"""The default warmup of `sample`, on densities that each have one difficulty."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxmrf
from benchmarks.densities import funnel_logdensity
from tests.support import assert_gaussian_moments, assert_mean, assert_same_mean

pytestmark = pytest.mark.slow

ignore_divergence_warnings = pytest.mark.filterwarnings("ignore:.*had a divergent transition")


def sample(*arguments, **options):
    return jaxmrf.sample(*arguments, progress=False, **options)


def gaussian_logdensity(x, precision):
    return -0.5 * x @ precision @ x


def build_ar1_covariance(size, correlation):
    return correlation ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))


def compute_max_condition_number(trace, covariance):
    """Return the largest condition number of the covariance under any chain's metric."""
    matrices = [np.diag(x) if x.ndim == 1 else x for x in trace.inverse_mass_matrix]
    values = np.linalg.eigvals(np.linalg.solve(covariance, np.stack(matrices))).real
    return np.max(values.max(axis=1) / values.min(axis=1))


def test_warmup_selects_metric_structure_and_length():
    independent, correlated = (
        sample(gaussian_logdensity, np.zeros(60), (np.linalg.inv(build_ar1_covariance(60, r)),))
        for r in (0, 0.9)
    )
    np.testing.assert_allclose(independent.inverse_mass_matrix, np.ones((4, 60)), rtol=1e-3)
    # A diagonal metric leaves a condition number of 300.
    assert compute_max_condition_number(correlated, build_ar1_covariance(60, 0.9)) < 4
    assert independent.num_warmup.max() < correlated.num_warmup.min()
    assert correlated.num_warmup.max() < 1000
    assert_mean(correlated.draws**2, 1)
    fixed_length = sample(gaussian_logdensity, np.zeros(60), (np.eye(60),), num_warmup=900)
    assert np.all(fixed_length.num_warmup == 900)


def test_high_dimension_yields_low_rank_metric_accepted_by_kernels():
    def logdensity(x):
        return -0.5 * (x @ x - 0.999 * x.sum() ** 2 / x.size)

    trace = sample(logdensity, np.zeros(300), num_chains=2)
    assert_mean(trace.draws.mean(axis=2, keepdims=True) ** 2, 1000 / 300)
    metric = trace.inverse_mass_matrix[1]
    assert metric.directions.shape == (32, 300)
    kernel = jaxmrf.kernels.nuts(logdensity, trace.step_size[1], metric)
    _, info = kernel.step(jax.random.key(0), kernel.init(trace.final_state.position[1]))
    assert info.acceptance_rate > 0.3


@pytest.mark.parametrize(
    ("update_method", "adaptation", "metric"),
    [
        ("nuts", "windowed", "dense"),
        ("hmc", "auto", "low-rank"),
        ("barker", "auto", "dense"),
        ("random-walk", "auto", "low-rank"),
    ],
)
def test_warmup_estimates_requested_metric_structure(update_method, adaptation, metric):
    covariance = build_ar1_covariance(3, 0.98)
    options = {"update_method": update_method, "adaptation": adaptation, "metric": metric}
    args = (np.linalg.inv(covariance),)
    trace = sample(
        gaussian_logdensity, np.zeros(3), args, num_warmup=5000, num_samples=4000, **options
    )
    assert_gaussian_moments(trace.draws, np.zeros(3), covariance)
    # A diagonal metric leaves a condition number of 220.
    assert compute_max_condition_number(trace, covariance) < 4


def test_random_walk_autocorrelation_causes_no_spurious_metric_correlation():
    covariance = np.diag(np.geomspace(0.1, 10, 10))
    args = (np.linalg.inv(covariance),)
    trace = sample(gaussian_logdensity, np.zeros(10), args, update_method="random-walk", thin=40)
    assert compute_max_condition_number(trace, covariance) < 50


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_warmup_handles_scales_across_twelve_orders_of_magnitude(dtype):
    def logdensity(x, sd):
        return -0.5 * jnp.sum((x / sd - 3) ** 2)

    sd = np.geomspace(1e-6, 1e6, 13)
    for start in (np.zeros(13), np.ones(13), sd):
        draws = sample(logdensity, start, (sd.astype(dtype),), dtype=dtype).draws / sd
        assert_mean(np.dstack([draws, (draws - 3) ** 2]), [3] * 13 + [1] * 13)


@ignore_divergence_warnings
def test_warmup_handles_support_boundaries_and_constant_gradients():
    def logdensity(x):
        inside = (x[0] > 0) & (jnp.abs(x[1]) < 1) & (jnp.abs(x[2]) < 1)
        return jnp.where(inside, -x[0] - 0.5 * (x[2] / 1e3) ** 2 - 0.5 * x[3] ** 2, jnp.nan)

    trace = sample(logdensity, np.full(4, 0.5), num_samples=10_000, metric="diagonal")
    assert trace.sample_stats["diverging"].any()
    assert np.all((trace.inverse_mass_matrix > 0.01) & (trace.inverse_mass_matrix < 10))
    assert np.all((trace.step_size > 0) & (trace.step_size < 0.5))
    assert_mean(np.dstack([trace.draws, trace.draws**2]), [1, 0, 0, 0, 2, 1 / 3, 1 / 3, 1])


@pytest.mark.filterwarnings("ignore::jaxmrf.ConvergenceWarning")
def test_constant_chain_warns_and_keeps_finite_metric():
    with pytest.warns(jaxmrf.ConvergenceWarning, match="never moved"):
        trace = sample(lambda x: jnp.where(x == 0, 0.0, jnp.nan), 0.0)
    assert np.all(trace.draws == 0)
    assert np.all(np.isfinite(trace.inverse_mass_matrix) & (trace.inverse_mass_matrix > 0))
    assert np.isnan(trace.summary()["ess"]).all()


@pytest.mark.filterwarnings("ignore::jaxmrf.ConvergenceWarning")
def test_divergences_force_full_warmup_and_smaller_step_size():
    def sample_funnel(**options):
        return sample(funnel_logdensity, np.zeros(10), num_chains=16, **options)

    default, fixed_target = sample_funnel(), sample_funnel(target_accept=0.8)
    assert np.median(default.num_warmup) == 1000
    assert np.median(default.step_size) < 0.6 * np.median(fixed_target.step_size)


@ignore_divergence_warnings
def test_walnuts_matches_funnel_tail_quantiles():
    with pytest.warns(jaxmrf.ConvergenceWarning) as caught:
        trace = sample(funnel_logdensity, np.zeros(10), update_method="walnuts", num_samples=50_000)
    assert any("E-BFMI" in str(warning.message) for warning in caught)
    quantiles = np.array([0.01, 0.05, 0.5, 0.95])
    assert_mean(trace.draws[:, :, :1] < stats.norm.ppf(quantiles, scale=3), quantiles)


@pytest.mark.parametrize("update_method", ["nuts", "walnuts"])
def test_chain_converges_from_initial_position_with_large_gradient(update_method):
    def log_exponential_logdensity(x):
        return jnp.sum(x - jnp.exp(x))

    options = {"update_method": update_method, "target_accept": 0.9}
    assert_mean(np.exp(sample(log_exponential_logdensity, np.full(4, 40.0), **options).draws), 1)


@pytest.mark.filterwarnings("ignore::jaxmrf.ConvergenceWarning")
def test_improper_density_yields_finite_draws_and_warning():
    with pytest.warns(jaxmrf.ConvergenceWarning):
        draws = sample(lambda x: jax.nn.log_sigmoid(x).sum(), np.zeros(3), num_samples=100).draws
    assert np.isfinite(draws).all()


def test_state_size_is_independent_of_num_warmup():
    def count_state_elements(num_warmup):
        sampler = jaxmrf.samplers.build("nuts", lambda x: -x @ x / 2, num_warmup)
        state = jax.eval_shape(sampler.init, jnp.zeros(100_000))
        return sum(np.size(leaf) for leaf in jax.tree.leaves((sampler, state)))

    assert count_state_elements(100) == count_state_elements(10**9) < 15 * 100_000


@pytest.mark.filterwarnings("ignore::jaxmrf.ConvergenceWarning")
def test_warmup_estimates_metric_in_100_000_dimensions():
    options = {"num_chains": 1, "num_warmup": 60, "num_samples": 40, "max_tree_depth": 6}
    trace = sample(lambda x: -x @ x / 8, np.zeros(100_000), **options)
    assert np.quantile(np.abs(trace.inverse_mass_matrix - 4), 0.99) < 0.01
    assert trace.draws.var() == pytest.approx(4, rel=0.01)


def test_float32_matches_float64_on_100_000_rows():
    def logdensity(x, predictor, y):
        residuals = (y - x[0] - x[1] * predictor) * jnp.exp(-x[2])
        return jnp.sum(-0.5 * residuals**2 - x[2])

    predictor, noise = np.random.default_rng(0).normal(size=(2, 100_000)).astype(np.float32)
    args = predictor, 1 + 2 * predictor + 3 * noise
    single, double = (
        sample(logdensity, np.zeros(3), args, dtype=dtype, num_chains=2).draws
        for dtype in ("float32", "float64")
    )
    center = double.mean(axis=(0, 1))
    assert_same_mean(single, double)
    assert_same_mean(1e4 * (single - center) ** 2, 1e4 * (double - center) ** 2)
