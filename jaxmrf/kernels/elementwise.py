"""Element-wise random-walk Metropolis (Metropolis et al., 1953)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxmrf._internal.pytrees import select
from jaxmrf.kernels.metropolis import compute_acceptance_probability
from jaxmrf.kernels.states import DensityState, apply_mask, init_position
from jaxmrf.protocols import Kernel, LogDensity, PyTree

# The signature of `SweepModel.run_metropolis_sweep`.
type Sweep = Callable[[Array, Array, Array, Array], tuple[Array, Array]]


class ElementwiseInfo(NamedTuple):
    """The diagnostics of one element-wise sweep.

    Attributes:
        acceptance_rate: The mean of `acceptance_probabilities` over the active coordinates.
        acceptance_probabilities: One for each coordinate, of shape (d,).
        is_divergent: Whether a proposal had acceptance probability 0. It is always false with a
            custom `sweep`.
        logdensity: The log density after the sweep.
    """

    acceptance_rate: Array
    acceptance_probabilities: Array
    is_divergent: Array
    logdensity: Array


def elementwise_metropolis(
    logdensity_fn: LogDensity,
    proposal_sd: ArrayLike,
    *,
    active: Array | None = None,
    sweep: Sweep | None = None,
) -> Kernel:
    """Build a kernel that makes one normal random-walk proposal for each coordinate in turn.

    Args:
        logdensity_fn: Maps a position, which is any pytree of floats, to its log density.
        proposal_sd: A scalar, or an array of shape (d,) in the order of `ravel_pytree`.
        active: A boolean mask of shape (d,). Inactive coordinates are exactly 0.
        sweep: A model's `run_metropolis_sweep`, which replaces d evaluations of the full density.

    Returns:
        A kernel with a `DensityState` and an `ElementwiseInfo`.
    """

    def init(position: PyTree, rng_key: Array | None = None) -> DensityState:
        position = init_position(position, active)
        return DensityState(position, logdensity_fn(position))

    def step(key: Array, state: DensityState) -> tuple[DensityState, ElementwiseInfo]:
        position, unravel = ravel_pytree(state.position)
        sd = jnp.broadcast_to(jnp.asarray(proposal_sd, position.dtype), position.shape)
        mask = jnp.ones(position.shape, bool) if active is None else jnp.asarray(active, bool)
        if sweep is None:
            position, probabilities = sweep_coordinates(
                key, lambda flat: logdensity_fn(unravel(flat)), position, mask, sd
            )
        else:
            position, probabilities = sweep(key, position, mask, sd)
        state = init(unravel(position))
        info = ElementwiseInfo(
            acceptance_rate=jnp.mean(probabilities, where=mask),
            acceptance_probabilities=probabilities,
            # A model's own sweep routinely proposes outside the support, which is not a failure.
            is_divergent=jnp.any(probabilities == 0) & (sweep is None),
            logdensity=state.logdensity,
        )
        return state, info

    return Kernel(init, step)


def sweep_coordinates(
    key: Array, logdensity_fn: LogDensity, position: Array, active: Array, proposal_sd: Array
) -> tuple[Array, Array]:
    """Run a Metropolis sweep that evaluates the full density once for each coordinate.

    Args:
        key: A random key.
        logdensity_fn: Maps a flat position to its log density.
        position: The current position, of shape (d,).
        active: A boolean mask of shape (d,).
        proposal_sd: The SD of the proposal for each coordinate, of shape (d,).

    Returns:
        The new position and the acceptance probabilities, both of shape (d,).
    """
    shape, dtype = proposal_sd.shape, proposal_sd.dtype
    proposal_key, accept_key = jax.random.split(key)
    jumps = apply_mask(proposal_sd * jax.random.normal(proposal_key, shape, dtype), active)
    uniforms = jax.random.uniform(accept_key, shape, dtype)

    def update_coordinate(state: DensityState, index: Array) -> tuple[DensityState, Array]:
        proposed_position = state.position.at[index].add(jumps[index])
        proposal = DensityState(proposed_position, logdensity_fn(proposed_position))
        log_ratio = (proposal.logdensity - state.logdensity).astype(dtype)
        probability = compute_acceptance_probability(log_ratio)
        return select(uniforms[index] < probability, proposal, state), probability

    state = DensityState(position, logdensity_fn(position))
    state, probabilities = lax.scan(update_coordinate, state, jnp.arange(proposal_sd.size))
    return state.position, probabilities
