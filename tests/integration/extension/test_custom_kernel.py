"""A kernel defined outside the package, with public imports only."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxmrf
from jaxmrf.kernels import FlatSpace, Kernel, MetropolisInfo, init_position
from tests.support import assert_gaussian_moments


class GuidedState(NamedTuple):
    position: jax.Array
    logdensity: jax.Array
    direction: jax.Array


def guided_walk(logdensity_fn, step_size, inverse_mass_matrix, active=None):
    """Build a non-reversible random walk whose first coordinate reverses only on a rejection."""

    def init(position):
        position = init_position(position, active)
        return GuidedState(position, logdensity_fn(position), jnp.ones((), position.dtype))

    def step(key, state):
        space = FlatSpace(logdensity_fn, state.position, inverse_mass_matrix, active)
        noise_key, accept_key = jax.random.split(key)
        noise = jax.random.normal(noise_key, state.position.shape, state.position.dtype)
        noise = noise.at[0].set(state.direction * jnp.abs(noise[0]))
        position = state.position + step_size * space.unwhiten_vector(noise)
        proposal = GuidedState(position, logdensity_fn(position), state.direction)
        probability = jnp.minimum(jnp.exp(proposal.logdensity - state.logdensity), 1)
        is_accepted = jax.random.uniform(accept_key) < probability
        rejected = state._replace(direction=-state.direction)
        state = jax.tree.map(lambda *both: jnp.where(is_accepted, *both), proposal, rejected)
        return state, MetropolisInfo(probability, jnp.bool_(False), state.logdensity, step_size)

    return Kernel(init, step)


def test_sample_with_custom_kernel_matches_gaussian_moments():
    mean, covariance = np.array([1.0, -2.0]), np.array([[1.0, 2.0], [2.0, 25.0]])

    def logdensity(x):
        return jax.scipy.stats.multivariate_normal.logpdf(x, mean, covariance)

    method = jaxmrf.samplers.UpdateMethod(guided_walk, 0.4, initial_scale=lambda d: d**-0.5)
    trace = jaxmrf.sample(
        logdensity, jnp.zeros(2), update_method=method, metric="diagonal", thin=10, progress=False
    )
    assert_gaussian_moments(trace.draws, mean, covariance)
    assert abs(trace.sample_stats["acceptance_rate"].mean() - 0.4) < 0.1
