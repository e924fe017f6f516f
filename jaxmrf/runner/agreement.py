"""Compare the chains during the default warmup.

A chain in a minor mode has a stable metric too, so only the other chains can show that it is stuck.
Warmup ends early only if the chains agree, and a chain in a mode of negligible mass is relocated.
The comparisons run in NumPy unless they are traced.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxmrf._internal.pytrees import get_array_module
from jaxmrf.adaptation.schedules import MIN_CONVERGENCE_ITERATION
from jaxmrf.protocols import PyTree
from jaxmrf.samplers.base import SamplerState

# The bounds of the last window but one in the default schedule. A relocated chain then has a whole
# window, and the final stage, to become independent of the chain that it was copied from.
_RESET_ITERATION, RELOCATION_ITERATION = 271, 406
# The standard error of a chain's mean, in posterior SDs, at about six effective draws.
_STANDARD_ERROR = 0.4
# A mode is negligible if it has less than exp(-5) = 0.7% of the mass of another.
_NEGLIGIBLE_LOG_RATIO = 5.0


class WarmupMoments(NamedTuple):
    """One chain's running moments.

    Attributes:
        mean, variance: (2 d + 1,), of the log density, the position and the gradient.
        relocatable: false if the user chose the start, or if there is no gradient.
    """

    mean: Array
    variance: Array
    relocatable: Array


def init_moments(position: PyTree, relocatable: ArrayLike) -> WarmupMoments:
    flat = ravel_pytree(position)[0]
    zeros = jnp.zeros(2 * flat.size + 1, flat.dtype)
    return WarmupMoments(zeros, zeros, jnp.asarray(relocatable, bool))


def update_moments(
    moments: WarmupMoments, state: SamplerState, logdensity: ArrayLike
) -> WarmupMoments:
    """Add the draw that led to `state`, if it is of warmup and after the initial transient."""
    iteration, dtype = state.iteration, moments.mean.dtype
    count = iteration - jnp.where(
        iteration > _RESET_ITERATION, _RESET_ITERATION, MIN_CONVERGENCE_ITERATION
    )

    def add_draw() -> WarmupMoments:
        position = ravel_pytree(state.position)[0]
        gradient = ravel_pytree(getattr(state.kernel, "logdensity_grad", 0 * position))[0]
        deviation = jnp.hstack([logdensity, position, gradient]).astype(dtype) - moments.mean
        weight = 1 / count.astype(dtype)
        variance = (1 - weight) * (moments.variance + weight * deviation**2)
        return moments._replace(mean=moments.mean + weight * deviation, variance=variance)

    return lax.cond((count > 0) & (iteration <= state.warmup_end), add_draw, lambda: moments)


@np.errstate(all="ignore")
def detect_disagreement(moments: WarmupMoments) -> Any:
    """Whether a chain's mean log density or position is an outlier. `moments` has a chain axis.

    The limit is the expected maximum of that many normal errors. The SD is a geometric mean over
    the chains, so that one with a wide transient cannot mask the others.
    """
    xp, stop = get_array_module(moments), moments.mean.shape[1] // 2 + 1
    means, variances = moments.mean[:, :stop], moments.variance[:, :stop]
    sd = xp.exp(xp.log(variances).mean(axis=0) / 2)
    limit = _STANDARD_ERROR * math.sqrt(2 * math.log(means.size))
    # Relative to one chain, so that a constant coordinate has deviations of exactly 0.
    offsets = means - means[0]
    return ~xp.all(xp.abs(offsets - offsets.mean(axis=0)) <= limit * sd)


@np.errstate(all="ignore")
def select_source_chains(
    moments: WarmupMoments, iteration: ArrayLike, warmup_end: ArrayLike
) -> Any:
    """For each chain, the index of the chain whose state it continues from: usually its own.

    The log mass of a mode is its mean log density plus its entropy. Up to one constant, the entropy
    is at most Σ log SD(x_i), that of independent normals, and at least -Σ log SD(∂_i log p), by
    Stam's inequality. A chain is relocated only if its upper bound is negligible beside the best
    lower bound, so a wide mode of low density keeps its chains. Its density must be negligible too,
    since a chain that hardly moves underestimates its SDs.
    """
    xp, size = get_array_module((moments, iteration)), moments.mean.shape[1] // 2
    logdensity, log_sd = moments.mean[:, 0], xp.log(moments.variance[:, 1:]) / 2
    upper = logdensity + log_sd[:, :size].sum(axis=1)
    lower = logdensity + xp.minimum(log_sd[:, :size], -log_sd[:, size:]).sum(axis=1)
    iteration = xp.asarray(iteration)
    eligible = moments.relocatable & (iteration == RELOCATION_ITERATION) & (iteration < warmup_end)
    lower = xp.where(eligible & xp.isfinite(lower), lower, -np.inf)
    best = xp.argmax(lower)
    log_ratio = xp.minimum(lower[best] - upper, logdensity[best] - logdensity)
    return xp.where(eligible & (log_ratio > _NEGLIGIBLE_LOG_RATIO), best, xp.arange(len(lower)))
