import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxmrf
from jaxmrf import adaptation, samplers
from tests.support import assert_gaussian_moments, assert_mean, run_loop

SDS = np.array([0.1, 1.0, 10.0], np.float32)


def scaled_logdensity(x):
    return -0.5 * jnp.sum((x / SDS) ** 2)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "adaptive-metropolis"])
def test_sampler_stops_adapting_after_num_warmup_under_scan(method):
    sampler = samplers.build(method, scaled_logdensity, num_warmup=1000)
    states, _ = run_loop(sampler.step, sampler.init(jnp.ones(3), jax.random.key(0)), 21_000)

    def get_tuning(iteration):
        return jax.tree.map(lambda x: x[iteration], states.tuning)

    chex.assert_trees_all_equal(get_tuning(999), get_tuning(-1))
    with pytest.raises(AssertionError):
        chex.assert_trees_all_equal(get_tuning(998), get_tuning(999))
    assert_gaussian_moments(states.position[None, 1000:], np.zeros(3), np.diag(SDS**2))


def test_windowed_adaptation_estimates_variances():
    sampler = samplers.build("nuts", scaled_logdensity, num_warmup=3000, adaptation="windowed")
    states, _ = run_loop(sampler.step, sampler.init(jnp.ones(3)), 3000)
    # The last window has 2,100 draws, so a variance has a relative error of about 5%.
    np.testing.assert_allclose(sampler.inverse_mass_matrix(states)[-1], SDS**2, rtol=0.25)


def test_changing_numeric_options_does_not_retrace_sampler():
    @jax.jit
    @chex.assert_max_traces(1)
    def get_first_step_size(sampler):
        return sampler.step(jax.random.key(0), sampler.init(jnp.zeros(3)))[1].step_size

    step_sizes = [
        get_first_step_size(
            samplers.build("nuts", scaled_logdensity, num_warmup, target_accept=target)
        )
        for num_warmup, target in [(200, 0.01), (900, 0.999)]
    ]
    assert step_sizes[0] > step_sizes[1]


def test_unknown_update_method_error_lists_valid_names():
    with pytest.raises(ValueError, match=r"'nuts', 'walnuts', .*'gibbs'; got 'NUTS'"):
        samplers.build("NUTS", scaled_logdensity)


def test_gibbs_rejects_model_without_full_conditionals():
    with pytest.raises(ValueError, match="Gaussian graphical models only"):
        samplers.build("gibbs", scaled_logdensity)


@pytest.mark.parametrize(
    ("method", "target", "scale"),
    [
        ("random-walk", 0.234, 2.38 / 8),
        ("mala", 0.574, 1 / 2),
        ("barker", 0.574, 1 / 2),
        ("hmc", 0.8, 2**-0.75),
    ],
)
def test_unset_adapter_options_default_to_update_method(method, target, scale):
    def get_initial_target_and_step_size(adapter):
        sampler = samplers.build(method, jnp.sum, scale_adapter=adapter, metric="diagonal")
        state = sampler.init(jnp.zeros(64))
        return state.tuning.adapter.target_accept, sampler.step_size(state)

    assert get_initial_target_and_step_size(adaptation.adam_scale()) == pytest.approx(
        (target, scale)
    )
    assert get_initial_target_and_step_size(adaptation.adam_scale(3.0, 0.4)) == pytest.approx(
        (0.4, 3.0)
    )


@pytest.mark.slow
def test_step_with_args_is_valid_gibbs_block():
    def conditional_logdensity(x, y):
        return -0.5 * (x - 0.8 * y) ** 2 / 0.36

    sampler = samplers.build("nuts", conditional_logdensity, 300, args=(0.0,))

    def run_sweep(key, carry):
        y_key, x_key = jax.random.split(key)
        y = 0.8 * carry[0].position + 0.6 * jax.random.normal(y_key)
        state, _ = sampler.step(x_key, carry[0], (y,))
        return (state, y), jnp.stack([state.position, y])

    draws = run_loop(run_sweep, (sampler.init(0.0), jnp.zeros(())), 20_000)[1]
    assert_gaussian_moments(draws[None, 300:], np.zeros(2), np.array([[1, 0.8], [0.8, 1]]))


@pytest.mark.slow
def test_step_args_apply_to_one_step_only():
    sampler = samplers.build("mala", lambda x, mean: -0.5 * (x - mean) ** 2, 200, args=(0.0,))
    states, _ = run_loop(lambda key, s: sampler.step(key, s, (8.0,)), sampler.init(0.0), 2000)
    assert_mean(states.position[None, 200:, None], 8)
    states, _ = run_loop(sampler.step, jax.tree.map(lambda x: x[-1], states), 2000, seed=1)
    assert_mean(states.position[None, 200:, None], 0)


@pytest.mark.parametrize("update_method", ["chees", "mala", "adaptive-metropolis"])
def test_sample_network_rejects_unconstrained_kernel_for_cholesky_model(update_method, x64):
    values = np.random.default_rng(0).normal(size=(30, 3))

    def sample_network(values):
        network = jaxmrf.models.build(values=values, parameterization="cholesky")
        return jaxmrf.sample_network(network, update_method=update_method)

    with pytest.raises(ValueError, match=f"'{update_method}' cannot follow constraints"):
        jax.eval_shape(sample_network, values)


def test_fit_rejects_chees_with_cholesky_parameterization():
    values = np.random.default_rng(0).normal(size=(30, 3))
    with pytest.raises(ValueError, match="'chees' cannot follow constraints"):
        jaxmrf.fit(values, update_method="chees", parameterization="cholesky", progress=False)
