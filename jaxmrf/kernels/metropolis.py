"""Metropolis-Hastings kernels that propose a joint update of all coordinates."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmrf._internal import validation
from jaxmrf._internal.pytrees import select
from jaxmrf.kernels.states import (
    DensityState,
    FlatSpace,
    GradientState,
    init_gradient_state,
    init_position,
    sample_normal_like,
)
from jaxmrf.protocols import Kernel, LogDensity, Metric, PyTree

# The optimal random-walk proposal SD on a univariate normal, as a multiple of the target's SD.
OPTIMAL_RELATIVE_SD = 2.38

type _State = DensityState | GradientState


class MetropolisInfo(NamedTuple):
    """The diagnostics of one Metropolis-Hastings transition.

    Attributes:
        acceptance_rate: The acceptance probability of the proposal.
        is_divergent: Whether the log density or the gradient at the proposal was not finite.
        logdensity: The log density after the transition.
        step_size: The step size of this transition.
    """

    acceptance_rate: Array
    is_divergent: Array
    logdensity: Array
    step_size: Array


def compute_acceptance_probability(log_ratio: Array) -> Array:
    """Return min(1, exp(log_ratio)) element-wise, or 0 where `log_ratio` is not finite."""
    return jnp.where(jnp.isfinite(log_ratio), jnp.exp(jnp.minimum(log_ratio, 0)), 0)


def metropolis_hastings(
    logdensity_fn: LogDensity,
    step_size: ArrayLike,
    inverse_mass_matrix: ArrayLike | Metric = 1.0,
    *,
    propose: Callable[[Array, Array], Array],
    log_proposal: Callable[[Array, Array], Array] | None = None,
    active: Array | None = None,
) -> Kernel:
    """Build the kernel that proposes x + σ L u, for step size σ and metric L Lᵀ (Hastings, 1970).

    Args:
        logdensity_fn: Maps a position, which is any pytree of floats, to its log density up to a
            constant.
        step_size: The scale σ of the proposal.
        inverse_mass_matrix: A scalar, a diagonal of shape (d,) or a matrix of shape (d, d) in the
            order of `ravel_pytree`, or a `Metric`.
        propose: `propose(key, slope)` samples the jump u. The slope is σ Lᵀ ∇log π(x), the gradient
            with respect to u. Both have shape (d,).
        log_proposal: `log_proposal(u, slope)` returns the log density of u up to a constant, or
            terms that sum to it. None declares a symmetric proposal; the slope is then 0, and no
            gradient is computed.
        active: A boolean mask of shape (d,). Inactive coordinates are exactly 0.

    Returns:
        A kernel with a `MetropolisInfo`. Its state is a `DensityState` for a symmetric proposal,
        and otherwise a `GradientState`.

    Raises:
        ValueError: If `step_size` is not positive and finite.
    """
    validation.check_positive("step_size", step_size)

    def evaluate_state(function: LogDensity, position: PyTree) -> _State:
        if log_proposal is None:
            return DensityState(position, function(position))
        return init_gradient_state(function, position)

    def init(position: PyTree, rng_key: Array | None = None) -> _State:
        return evaluate_state(logdensity_fn, init_position(position, active))

    def step(key: Array, state: PyTree) -> tuple[_State, MetropolisInfo]:
        space = FlatSpace(logdensity_fn, state.position, inverse_mass_matrix, active)
        current = space.flatten_state(state)
        dtype = current.position.dtype
        scale = jnp.asarray(step_size, dtype)

        def compute_slope(state: PyTree) -> Array:
            if log_proposal is None:
                return jnp.zeros_like(state.position)
            return scale * space.whiten_gradient(state.logdensity_grad)

        proposal_key, accept_key = jax.random.split(key)
        slope = compute_slope(current)
        jump = space.apply_mask(propose(proposal_key, slope).astype(dtype))
        proposed_position = current.position + scale * space.unwhiten_vector(jump)
        proposal = evaluate_state(space.logdensity, proposed_position)
        log_ratio = proposal.logdensity - current.logdensity
        if log_proposal is not None:
            log_reverse = log_proposal(-jump, compute_slope(proposal))
            log_ratio += jnp.sum(log_reverse - log_proposal(jump, slope))
        probability = compute_acceptance_probability(log_ratio.astype(dtype))
        is_accepted = jax.random.uniform(accept_key, (), dtype) < probability
        selected = select(is_accepted, proposal, current)
        info = MetropolisInfo(
            acceptance_rate=probability,
            is_divergent=~jnp.isfinite(log_ratio),
            logdensity=selected.logdensity,
            step_size=scale,
        )
        return space.unflatten_state(selected), info

    return Kernel(init, step)


def random_walk(
    logdensity_fn: LogDensity,
    step_size: ArrayLike,
    inverse_mass_matrix: ArrayLike | Metric = 1.0,
    *,
    active: Array | None = None,
) -> Kernel:
    """Build random-walk Metropolis, whose whitened jump is standard normal. It needs no gradient.

    Its optimal acceptance rate is 0.234 (Roberts, Gelman and Gilks, 1997).

    Args:
        logdensity_fn: Maps a position to its log density up to a constant.
        step_size: The SD of the whitened jump.
        inverse_mass_matrix: A scalar, an array of shape (d,) or (d, d), or a `Metric`.
        active: A boolean mask of shape (d,). Inactive coordinates are exactly 0.

    Returns:
        A kernel with a `DensityState` and a `MetropolisInfo`.

    Raises:
        ValueError: If `step_size` is not positive and finite.
    """
    return metropolis_hastings(
        logdensity_fn, step_size, inverse_mass_matrix, propose=sample_normal_like, active=active
    )


def mala(
    logdensity_fn: LogDensity,
    step_size: ArrayLike,
    inverse_mass_matrix: ArrayLike | Metric = 1.0,
    *,
    active: Array | None = None,
) -> Kernel:
    """Build the Metropolis-adjusted Langevin algorithm, whose whitened jump is N(slope / 2, I).

    Args:
        logdensity_fn: Maps a position to its log density up to a constant.
        step_size: The SD of the noise, as in Roberts and Rosenthal (1998).
        inverse_mass_matrix: A scalar, an array of shape (d,) or (d, d), or a `Metric`.
        active: A boolean mask of shape (d,). Inactive coordinates are exactly 0.

    Returns:
        A kernel with a `GradientState` and a `MetropolisInfo`.

    Raises:
        ValueError: If `step_size` is not positive and finite.
    """
    return metropolis_hastings(
        logdensity_fn,
        step_size,
        inverse_mass_matrix,
        propose=lambda key, slope: slope / 2 + sample_normal_like(key, slope),
        log_proposal=lambda jump, slope: -0.5 * (jump - slope / 2) ** 2,
        active=active,
    )


def barker(
    logdensity_fn: LogDensity,
    step_size: ArrayLike,
    inverse_mass_matrix: ArrayLike | Metric = 1.0,
    *,
    active: Array | None = None,
) -> Kernel:
    """Build the kernel of Livingstone and Zanella (2022), "The Barker proposal".

    Each component u_i of the whitened jump is normal, and keeps its sign with odds
    exp(u_i slope_i). The gradient determines only the signs, so a large gradient cannot cause a
    large jump.

    Args:
        logdensity_fn: Maps a position to its log density up to a constant.
        step_size: The scale of the whitened jump.
        inverse_mass_matrix: A scalar, an array of shape (d,) or (d, d), or a `Metric`.
        active: A boolean mask of shape (d,). Inactive coordinates are exactly 0.

    Returns:
        A kernel with a `GradientState` and a `MetropolisInfo`.

    Raises:
        ValueError: If `step_size` is not positive and finite.
    """

    def propose_jump(key: Array, slope: Array) -> Array:
        magnitude_key, sign_key = jax.random.split(key)
        jump = sample_normal_like(magnitude_key, slope)
        uniform = jax.random.uniform(sign_key, slope.shape, slope.dtype)
        keeps_sign = uniform < jax.nn.sigmoid(jump * slope)
        return jnp.where(keeps_sign, jump, -jump)

    def compute_log_proposal(jump: Array, slope: Array) -> Array:
        # The normal factor is symmetric, so it cancels. `slope - slope` is NaN for an infinite
        # slope, which would otherwise give the sign probability 1.
        return jax.nn.log_sigmoid(jump * slope) + (slope - slope)

    return metropolis_hastings(
        logdensity_fn,
        step_size,
        inverse_mass_matrix,
        propose=propose_jump,
        log_proposal=compute_log_proposal,
        active=active,
    )
