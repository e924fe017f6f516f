"""An estimator of an edge's conditional odds, for conjugate updates that only propose its flip.

The true odds r of a flip require an evaluation of the exact density, which in a mixed model is a
pass over the table. So a flip that is proposed with probability π is evaluated with probability
ρ(π) = min(1, 2π + ε), which adds few evaluations to those that the chain needs. The estimate of the
flip probability is

    k / ρ(π),        k = min( r / (1 + r), ρ(π), r ρ(1 - π) ),

if the flip is evaluated, and 0 otherwise. A chain that flipped with probability k would be
reversible, so the mean is unbiased. For a rare flip, k is the conditional probability itself, and
ε ensures that it is sometimes evaluated.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

# These are the slope and the intercept ε of ρ(π).
_EVALUATION_FACTOR = 2
_MIN_EVALUATION_PROBABILITY = 0.03


def compute_evaluation_threshold(proposal_threshold: Array) -> Array:
    """Derive the threshold for evaluating a flip from the threshold for proposing it.

    Args:
        proposal_threshold: Standard logistic variates, which logit π exceeds with probability π.

    Returns:
        Lower thresholds of the same shape, which logit π exceeds with probability ρ(π).
    """
    uniform = jax.nn.sigmoid(proposal_threshold)
    return special.logit(jnp.maximum(uniform - _MIN_EVALUATION_PROBABILITY, 0) / _EVALUATION_FACTOR)


def estimate_flip_log_odds(proposal_log_odds: Array, log_ratio: Array) -> Array:
    """Estimate the log odds of a flip that was evaluated.

    Args:
        proposal_log_odds: logit π, a scalar.
        log_ratio: The log Metropolis ratio of the flip, a scalar.

    Returns:
        The logit of k / ρ(π), or -inf if `log_ratio` is NaN.
    """
    true_log_odds = proposal_log_odds + log_ratio
    log_flip_probability = jnp.minimum(
        jax.nn.log_sigmoid(true_log_odds),
        true_log_odds + _compute_log_evaluation_probability(-proposal_log_odds),
    )
    log_estimate = jnp.minimum(
        log_flip_probability - _compute_log_evaluation_probability(proposal_log_odds), 0
    )
    log_odds = log_estimate - jnp.log(-jnp.expm1(log_estimate))
    return jnp.where(jnp.isnan(log_estimate), -jnp.inf, log_odds)


def _compute_log_evaluation_probability(proposal_log_odds: Array) -> Array:
    """Compute log ρ(π) from logit π."""
    scaled_probability = _EVALUATION_FACTOR * jax.nn.sigmoid(proposal_log_odds)
    return jnp.log(jnp.minimum(scaled_probability + _MIN_EVALUATION_PROBABILITY, 1))
