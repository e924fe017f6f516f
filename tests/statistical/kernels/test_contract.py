"""Invariance of every kernel, and convergence of every scale adapter."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import digamma, polygamma

from jaxmrf import adaptation, kernels, samplers
from tests.support import assert_gaussian_moments, assert_mean

pytestmark = [pytest.mark.slow, pytest.mark.extended, pytest.mark.usefixtures("x64")]

METHODS = [name for name in samplers.UPDATE_METHODS if name != "gibbs"]
ADAPTERS = [adaptation.adam_scale, adaptation.dual_averaging, adaptation.robbins_monro]
MIXING = np.array([[1.0, 0.0, 0.0], [0.8, 0.6, 0.0], [-0.5, 0.3, 2.0]])
COVARIANCE = MIXING @ MIXING.T


def whiten_position(position):
    flat = jnp.append(position["a"], position["b"])
    return jnp.asarray(np.linalg.inv(MIXING), flat.dtype) @ flat


def as_position(flat, dtype):
    return {"a": jnp.asarray(flat[..., :2], dtype), "b": jnp.asarray(flat[..., 2], dtype)}


def build_metrics(dtype):
    directions = np.pad(np.linalg.eigh(COVARIANCE)[1].T[:2], [(0, 6), (0, 0)])
    parts = np.array([1.0, 0.7, 1.5]), directions, np.array([0.5, 1.5] + [1] * 6)
    parts = [jnp.asarray(part, dtype) for part in parts]
    return {
        "diagonal": jnp.asarray(np.diag(COVARIANCE), dtype),
        "dense": jnp.asarray(COVARIANCE, dtype),
        "low-rank": kernels.LowRankMetric(*parts),
        "traced rank": kernels.LowRankMetric(*parts, jnp.int32(8)),
    }


@pytest.mark.parametrize("method", METHODS)
def test_kernel_leaves_skewed_density_invariant_under_every_metric(method):
    def log_gamma_logdensity(position):
        return jnp.sum(2 * whiten_position(position) - jnp.exp(whiten_position(position)))

    build_kernel = samplers.UPDATE_METHODS[method].kernel
    # Under the worst metric, a trajectory of fixed length needs shorter steps to be accepted.
    step_size = 0.4 if method == "chees" else 0.7
    exact_draws = np.log(np.random.default_rng(0).gamma(2, size=(20_000, 3)))

    @jax.jit
    @jax.vmap
    def run_chains(key, position, *metric):
        kernel = build_kernel(log_gamma_logdensity, step_size, *metric)
        initial_state = kernel.init(position)
        final_state, _ = jax.lax.scan(
            lambda s, k: kernel.step(k, s), initial_state, jax.random.split(key, 5)
        )
        chex.assert_trees_all_equal_shapes_and_dtypes(initial_state, final_state)
        return whiten_position(final_state.position)

    keys = jax.random.split(jax.random.key(0), len(exact_draws))
    initial_positions = as_position(exact_draws @ MIXING.T, jnp.float32)
    metric_arguments = [(metric,) for metric in build_metrics(jnp.float32).values()]
    for metric in [()] if method == "adaptive-metropolis" else metric_arguments:
        batched_metric = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(keys), *x.shape)), metric)
        draws = np.asarray(run_chains(keys, initial_positions, *batched_metric))
        assert draws.dtype == np.float32
        assert np.mean(np.abs(draws - exact_draws).max(axis=1) > 0.01) > 0.5
        moments = np.hstack([draws, (draws - digamma(2)) ** 2, np.exp(draws)])
        assert_mean(moments[None], np.repeat([digamma(2), polygamma(1, 2), 2], 3))


@pytest.mark.parametrize("build_adapter", ADAPTERS)
@pytest.mark.parametrize("method", METHODS)
def test_adapter_reaches_target_acceptance_with_every_kernel(
    method, build_adapter, record_property
):
    dtype = [jnp.float32, jnp.float64][(METHODS.index(method) + ADAPTERS.index(build_adapter)) % 2]
    num_warmup = 6000
    # A random walk mixes slowly at a target of 0.9, and the MCSE needs many effective draws.
    length = num_warmup + (60_000 if method in ("random-walk", "adaptive-metropolis") else 6000)

    def gaussian_logdensity(position):
        return -0.5 * jnp.sum(whiten_position(position) ** 2)

    @jax.jit
    @chex.assert_max_traces(1)
    def run_chains(sampler, keys):
        def run_chain(key):
            def step(state, key):
                state, info = sampler.step(key, state)
                return state, (state.position, info.acceptance_rate)

            initial_state = sampler.init(as_position(np.ones(3), dtype), key)
            final_state, history = jax.lax.scan(step, initial_state, jax.random.split(key, length))
            chex.assert_trees_all_equal_shapes_and_dtypes(initial_state, final_state)
            return jax.tree.map(lambda x: x[num_warmup:], history)

        return jax.vmap(run_chain)(keys)

    chex.clear_trace_counter()
    acceptance_errors = []
    for requested_target, target in [
        (None, samplers.UPDATE_METHODS[method].target_accept),
        (0.9, 0.9),
    ]:
        sampler = samplers.build(
            method,
            gaussian_logdensity,
            num_warmup,
            scale_adapter=build_adapter(),
            target_accept=requested_target,
        )
        positions, acceptance_rates = run_chains(sampler, jax.random.split(jax.random.key(0), 4))
        assert positions["a"].dtype == acceptance_rates.dtype == dtype
        draws = np.dstack([positions["a"], positions["b"]])
        assert_gaussian_moments(draws, np.zeros(3), COVARIANCE)
        acceptance_errors.append(abs(float(acceptance_rates.mean()) - target))
    record_property("acceptance_errors", acceptance_errors)
    assert max(acceptance_errors) < 0.05
