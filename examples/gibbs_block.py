"""NUTS as one block of your own Gibbs sampler.

The precision τ is Gamma(5, rate 4), and three x are N(0, 1 / τ). NUTS moves x given τ, and τ has a
conjugate draw given x. So the mean of τ should be 1.25, and the variance of x should be 1.
"""

import jax
import jax.numpy as jnp

import jaxmrf

SHAPE, RATE, NUM_WARMUP = 5.0, 4.0, 500


def logdensity(x, precision):
    return -precision * jnp.sum(x**2) / 2


sampler = jaxmrf.samplers.build("nuts", logdensity, NUM_WARMUP, args=(1.0,))


def run_sweep(state, key):
    gamma_key, nuts_key = jax.random.split(key)
    x = state.position
    precision = jax.random.gamma(gamma_key, SHAPE + x.size / 2) / (RATE + jnp.sum(x**2) / 2)
    state, _ = sampler.step(nuts_key, state, (precision,))
    return state, (state.position, precision)


def run_chain(key):
    keys = jax.random.split(key, 1 + NUM_WARMUP + 5000)
    _, draws = jax.lax.scan(run_sweep, sampler.init(jnp.ones(3), keys[0]), keys[1:])
    return jax.tree.map(lambda x: x[NUM_WARMUP:], draws)


x, precision = jax.jit(jax.vmap(run_chain))(jax.random.split(jax.random.key(0), 4))
print(f"mean of the precision {precision.mean():.3f}, variance of x {x.var():.3f}")
