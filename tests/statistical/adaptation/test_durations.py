"""The limit on the duration of NUTS trajectories, and the whitened SD that enables it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmrf
from benchmarks.measure import compute_smallest_ess
from jaxmrf.adaptation import MetricEstimator
from tests.support import assert_gaussian_moments, assert_mean, run_loop

pytestmark = pytest.mark.slow

COVARIANCE = 0.9 ** np.abs(np.subtract.outer(np.arange(8), np.arange(8)))
PRECISION = np.linalg.inv(COVARIANCE)


def gaussian_logdensity(x, precision):
    return -0.5 * x @ precision @ x


def sample_gaussian(**options):
    return jaxmrf.sample(
        gaussian_logdensity, np.zeros(8), (PRECISION,), num_samples=4000, progress=False, **options
    )


def compute_steps_by_phase(trace):
    """Return the mean step count, of shape (chain, phase), at each iteration modulo 4."""
    steps = trace.sample_stats["n_steps"].reshape(len(trace.draws), -1, 4).mean(axis=1)
    return np.array([np.roll(row, end) for row, end in zip(steps, trace.num_warmup, strict=True)])


def estimate_max_whitened_sd(structure, positions, gradients):
    estimator = MetricEstimator(structure)

    def update(state, draw):
        return estimator.update(state, *draw, jnp.bool_(True)), None

    @jax.jit
    def run_window(draws):
        state = estimator.init(*jax.tree.map(lambda x: x[0], draws[:2]))
        return estimator.close_window(jax.lax.scan(update, state, draws)[0])[0]

    return run_window((positions, gradients, jnp.arange(len(positions)))).max_whitened_sd


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("structure", ["auto", "dense", "diagonal"])
def test_max_whitened_sd_is_one_only_if_the_metric_fits(structure):
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(8), COVARIANCE, 400)
    max_sd = estimate_max_whitened_sd(structure, draws, -draws @ PRECISION)
    if structure == "diagonal":
        sd = (np.diag(COVARIANCE) / np.diag(PRECISION)) ** 0.25
        assert max_sd >= np.linalg.eigvalsh(COVARIANCE / np.outer(sd, sd))[-1] ** 0.5 > 4
    else:
        assert max_sd == pytest.approx(1, abs=0.01)


@pytest.mark.usefixtures("x64")
def test_max_whitened_sd_detects_heavy_tails_and_needs_gradients():
    draws = np.random.default_rng(0).standard_t(3, (400, 8))
    # The exact value is (variance × Fisher information)^(1/4) = 2^(1/4) = 1.19.
    assert estimate_max_whitened_sd("auto", draws, -4 * draws / (3 + draws**2)) > 1.1
    assert estimate_max_whitened_sd("auto", draws, None) == np.inf


def test_step_limit_preserves_distribution_and_saves_gradients():
    limited, unlimited = sample_gaussian(), sample_gaussian(target_accept=0.8)
    assert_gaussian_moments(limited.draws, np.zeros(8), COVARIANCE)
    assert_mean(np.abs(limited.draws) > 2.5758, 0.01)
    steps = compute_steps_by_phase(limited)
    assert steps[:, 1:].max() <= 3 < steps[:, 0].min()
    assert compute_steps_by_phase(unlimited).min() > 3
    assert compute_smallest_ess(limited.draws) > compute_smallest_ess(unlimited.draws)


def test_step_limit_is_disabled_if_metric_does_not_fit():
    steps = compute_steps_by_phase(sample_gaussian(metric="diagonal"))
    assert steps[:, 1:].mean() == pytest.approx(steps[:, 0].mean(), rel=0.1)


def test_step_limit_is_disabled_with_step_args():
    sampler = jaxmrf.samplers.build("nuts", gaussian_logdensity, 300, args=(PRECISION,))

    def step(key, state):
        args = (jnp.where(state.is_warmup, PRECISION, PRECISION / 100),)
        return sampler.step(key, state, args)

    _, info = run_loop(step, sampler.init(jnp.zeros(8), jax.random.key(0)), 500)
    assert np.median(info.num_integration_steps[300:]) >= 31
