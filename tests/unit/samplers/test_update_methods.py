"""The capabilities of update methods, and the refresh of kernel states."""

import dataclasses
from typing import NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmrf import kernels, samplers
from jaxmrf.samplers import UPDATE_METHODS, UpdateMethod
from jaxmrf.samplers.update_methods import UpdateMethodName


def normal_logdensity(x, mean=0.0):
    return -0.5 * jnp.sum((x - mean) ** 2)


def build_basic_kernel(logdensity_fn, step_size, inverse_mass_matrix):
    return kernels.mala(logdensity_fn, step_size, inverse_mass_matrix)


@jax.tree_util.register_static
class MaskedModel:
    """A standard normal with two coordinates, which are masked only if there are indicators."""

    metric = None

    def logdensity(self, position):
        return normal_logdensity(position)

    def get_active_mask(self, indicators):
        return indicators

    def get_constraints(self, indicators):
        return None

    def record(self, position, indicators):
        return position


class CountingState(NamedTuple):
    position: jax.Array
    logdensity: jax.Array
    step_count: jax.Array


def build_counting_kernel(logdensity_fn, step_size, inverse_mass_matrix):
    def init(position):
        return CountingState(position, logdensity_fn(position), jnp.int32(0))

    def step(key, state):
        info = kernels.MetropolisInfo(jnp.ones(()), jnp.bool_(False), state.logdensity, step_size)
        return state._replace(step_count=state.step_count + 1), info

    return kernels.Kernel(init, step)


def test_update_method_name_lists_every_built_in_method():
    assert get_args(UpdateMethodName.__value__) == tuple(UPDATE_METHODS)


@pytest.mark.parametrize("name", [name for name in UPDATE_METHODS if name != "gibbs"])
def test_declared_capabilities_match_kernel_signature(name):
    declared = UPDATE_METHODS[name]
    inferred = UpdateMethod(
        declared.kernel,
        declared.target_accept,
        declared.initial_scale,
        cross_chain_adaptation=declared.cross_chain_adaptation,
    )
    assert inferred == declared


def test_declared_capabilities_override_kernel_signature():
    received = {}

    def build_kernel(*arguments, **options):
        received.update(options)
        return kernels.hmc(*arguments, **options)

    assert not UpdateMethod(build_kernel, 0.8).is_hamiltonian
    method = UpdateMethod(build_kernel, 0.8, lambda d: 1.0, is_hamiltonian=True, supports_mask=True)
    sampler = samplers.build(method, normal_logdensity, num_warmup=0, max_tree_depth=3)
    jax.eval_shape(lambda key: sampler.step(key, sampler.init(jnp.zeros(2))), jax.random.key(0))
    assert received == {"active": None, "max_steps": 7}


def test_build_rejects_constraints_for_kernel_without_support():
    method = UpdateMethod(build_basic_kernel, 0.5)
    with pytest.raises(ValueError, match="cannot follow constraints"):
        samplers.build(method, normal_logdensity, constraint_fn=lambda x: x @ x - 1)


def test_init_rejects_mask_for_kernel_without_support():
    sampler = samplers.build(UpdateMethod(build_basic_kernel, 0.5), MaskedModel())
    with pytest.raises(ValueError, match="supports_mask=False"):
        sampler.init(jnp.zeros(2), indicators=jnp.array([True, False]))


@pytest.mark.parametrize("option", ["step_size", "inverse_mass_matrix"])
def test_gibbs_init_rejects_step_size_and_metric(option):
    class IdentityGibbsModel(MaskedModel):
        selection_includes_sweep = False

        def update_parameters(self, key, position, indicators):
            return position

    sampler = samplers.build("gibbs", IdentityGibbsModel())
    with pytest.raises(ValueError, match=f"has no .*{option}"):
        sampler.init(jnp.zeros(2), **{option: 1.0})


@pytest.mark.parametrize("preserves_count", [False, True])
def test_refresh_state_recomputes_cache_and_preserves_declared_fields(preserves_count):
    def refresh_state(kernel, state, position):
        return kernel.init(position)._replace(step_count=state.step_count)

    method = UpdateMethod(build_counting_kernel, 0.5, initial_scale=lambda d: 1.0)
    if preserves_count:
        method = dataclasses.replace(method, refresh_state=refresh_state)
    sampler = samplers.build(method, normal_logdensity, num_warmup=0, args=(0.0,))

    @jax.jit
    def run_steps(key):
        state, _ = sampler.step(key, sampler.init(jnp.zeros(2)))
        state, _ = sampler.step(key, state, (3.0,))
        return state.kernel, sampler.refresh_state(state, jnp.ones(2), None).kernel

    after_args, after_move = run_steps(jax.random.key(0))
    assert after_args.logdensity == -9
    assert after_args.step_count == (2 if preserves_count else 1)
    np.testing.assert_array_equal(after_move.position, 1)
    assert after_move.logdensity == -1
    assert after_move.step_count == (2 if preserves_count else 0)
