"""ChEES-HMC, and the nested R-hat of many short chains."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmrf
from tests.support import assert_gaussian_moments, assert_mean

pytestmark = pytest.mark.slow

sample = functools.partial(jaxmrf.sample, update_method="chees", progress=False)
COVARIANCE = np.array([[1, 0.99 * 30], [0.99 * 30, 30**2]])


def correlated_logdensity(x):
    return -x @ jnp.asarray(np.linalg.inv(COVARIANCE), x.dtype) @ x / 2


@pytest.fixture(scope="module")
def trace():
    return sample(
        correlated_logdensity,
        jnp.zeros(2),
        num_chains=128,
        num_samples=200,
        metric="diagonal",
        num_warmup=600,
    )


def test_chains_share_adaptation_state_and_step_count(trace):
    assert_gaussian_moments(trace.draws, np.zeros(2), COVARIANCE)
    assert len(set(trace.step_size)) == 1
    assert (trace.inverse_mass_matrix == trace.inverse_mass_matrix[0]).all()
    steps = trace.sample_stats["n_steps"]
    assert (steps == steps[0]).all()
    assert len(set(steps[0])) > 3


def test_trajectory_length_is_optimal_for_widest_direction(trace):
    """For a normal of SD σ, ChEES is the mean of sin²(t / σ), which peaks at T = 2.02 σ."""
    sd = np.sqrt(trace.inverse_mass_matrix[0])
    max_sd = np.sqrt(np.linalg.eigvalsh(COVARIANCE / np.outer(sd, sd))[-1])
    assert max_sd > 3
    assert trace.final_state.trajectory_length[0] == pytest.approx(2.02 * max_sd, rel=0.2)


def test_resuming_from_file_keeps_trajectory_length(trace, tmp_path):
    trace.save(tmp_path / "a.nc")
    state = jaxmrf.load(tmp_path / "a.nc").final_state
    resumed = sample(correlated_logdensity, initial_state=state, num_samples=200)
    np.testing.assert_allclose(resumed.final_state.trajectory_length, state.trajectory_length, 1e-6)
    assert resumed.final_state.num_superchains == 8
    assert_gaussian_moments(resumed.draws, np.zeros(2), COVARIANCE)


@pytest.mark.filterwarnings("ignore:.*divergent:jaxmrf.ConvergenceWarning")
def test_support_boundary_does_not_collapse_shared_step_size():
    def half_normal_logdensity(x):
        return jnp.where(x[0] > 0, -jnp.sum(x**2) / 2, -jnp.inf)

    trace = sample(half_normal_logdensity, jnp.ones(2), num_chains=128, num_samples=1000)
    assert_mean(trace.draws, [np.sqrt(2 / np.pi), 0])
    assert_mean(trace.draws**2, 1)
    assert trace.sample_stats["n_steps"].mean() < 50


def test_pooling_adapts_across_user_vmap_axis():
    sampler = jaxmrf.samplers.build("chees", correlated_logdensity, 300).pooling("chains")

    def run_chain(key):
        def step(state, key):
            state, _ = sampler.step(key, state)
            return state, state.position

        initial_state = sampler.init(jax.random.normal(key, (2,)), key)
        last_state, draws = jax.lax.scan(step, initial_state, jax.random.split(key, 800))
        return sampler.step_size(last_state), draws[300:]

    run = jax.vmap(run_chain, out_axes=(None, 0), axis_name="chains")  # None: one step size for all
    _, draws = jax.jit(run)(jax.random.split(jax.random.key(0), 16))
    assert_gaussian_moments(draws, np.zeros(2), COVARIANCE)


@pytest.mark.parametrize("num_samples", [1, 10])
def test_nested_rhat_passes_only_for_mixed_short_chains(num_samples):
    options = {"num_chains": 512, "num_samples": num_samples, "metric": "diagonal"}
    assert sample(correlated_logdensity, jnp.zeros(2), **options).summary()["r_hat"].max() < 1.1
    with pytest.warns(jaxmrf.ConvergenceWarning) as caught:
        unmixed_trace = sample(
            correlated_logdensity,
            jnp.zeros(2),
            num_warmup=0,
            step_size=1e-5,
            max_tree_depth=1,
            **options,
        )
    assert any("nested R-hat" in str(x.message) for x in caught)
    np.testing.assert_allclose(unmixed_trace.draws[:8], unmixed_trace.draws[8:16], atol=0.01)


def test_invalid_traced_initial_position_fails_all_pooled_chains():
    @jax.jit
    def find_failures(positions):
        return sample(correlated_logdensity, initial_positions=positions, num_samples=5).failed

    assert not find_failures(jnp.ones((4, 2))).any()
    assert find_failures(jnp.ones((4, 2)).at[2].set(jnp.nan)).all()


@pytest.mark.parametrize("seed", range(3))
def test_short_chains_in_separate_modes_raise_convergence_warning(seed):
    def bimodal_logdensity(x):
        return jnp.logaddexp(-((x - 100) ** 2) / 200, -((x + 100) ** 2) / 200)

    def prepend_constants(x):
        return jnp.append(jnp.zeros(20), x)

    with pytest.warns(jaxmrf.ConvergenceWarning) as caught:
        sample(
            bimodal_logdensity,
            1.0,
            postprocess_fn=prepend_constants,
            num_chains=256,
            num_samples=50,
            seed=seed,
        )
    assert any("The chains disagree" in str(x.message) for x in caught)
