"""Sampling in alternation with optax: maximum marginal likelihood, by stochastic gradients.

Latent z are N(mean, exp(log_sd)²), and each y is N(z, 1). The gradient of log p(y) is the posterior
mean of that of log p(y, z), so every training step takes a few draws at the current parameters.
"""

import jax
import jax.numpy as jnp
import optax
from jax.scipy import stats

import jaxmrf

y = 1.5 + 2 * jax.random.normal(jax.random.key(0), (100,))
optimiser = optax.adam(optax.cosine_decay_schedule(0.1, 300))


def log_joint(z, parameters):
    prior = stats.norm.logpdf(z, parameters["mean"], jnp.exp(parameters["log_sd"]))
    return jnp.sum(prior + stats.norm.logpdf(y, z))


def train_step(carry, _):
    parameters, optimiser_state, chain_state = carry
    trace = jaxmrf.sample(log_joint, args=(parameters,), initial_state=chain_state, num_samples=4)
    draws = trace.draws.reshape(-1, len(y))
    gradient = jax.grad(lambda x: -jax.vmap(log_joint, (0, None))(draws, x).mean())(parameters)
    updates, optimiser_state = optimiser.update(gradient, optimiser_state)
    return (optax.apply_updates(parameters, updates), optimiser_state, trace.final_state), None


@jax.jit
def estimate_parameters(parameters):
    tuned = jaxmrf.sample(log_joint, y, args=(parameters,), num_samples=1, metric="diagonal")
    initial_carry = parameters, optimiser.init(parameters), tuned.final_state
    return jax.lax.scan(train_step, initial_carry, length=300)[0][0]


estimates = estimate_parameters({"mean": jnp.float32(0), "log_sd": jnp.float32(0.5)})
print(f"mean {estimates['mean']:.3f}, expected {y.mean():.3f}")
print(f"SD {jnp.exp(estimates['log_sd']):.3f}, expected {jnp.sqrt(y.var() - 1):.3f}")
