"""Adapt the length of a Hamiltonian trajectory on N chains jointly.

The length follows the gradient of the change in the estimator of the expected square (Hoffman,
Radul and Sountsov, 2021, "An Adaptive-MCMC Scheme for Setting Trajectory Lengths in Hamiltonian
Monte Carlo"):

    ChEES = ¼ E[ (‖z′‖² - ‖z‖²)² ],        ∂ChEES / ∂log T = E[ t (‖z′‖² - ‖z‖²) z′·v′ ],

for a trajectory of duration t from z to z′, with final velocity v′. Here z is the position
standardized by running moments. The criterion is therefore invariant to the units of each
coordinate, and a few chains, or even one, can replace the large ensemble of the paper.
"""

from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmrf.protocols import PyTree

if TYPE_CHECKING:
    import optax

# This is near the optimum on a normal density that the metric fits, for t uniform on [T / 2, T].
_INITIAL_LENGTH = 1.8
_LEARNING_RATE = 0.05
_AVERAGING_EXPONENT = 0.75
# The count of the running moments is capped here, which makes them exponential moving averages.
_MAX_DRAW_COUNT = 100


class TrajectoryBatch(NamedTuple):
    """One trajectory of each of N chains.

    Attributes:
        start: The initial positions, of shape (N, d).
        end: The proposed positions, of shape (N, d).
        velocity: The velocities at `end`, of shape (N, d).
        active: The boolean masks of the active coordinates, of shape (N, d).
        acceptance_rate: The acceptance probabilities, of shape (N,).
    """

    start: Array
    end: Array
    velocity: Array
    active: Array
    acceptance_rate: Array


class TrajectoryLengthState(NamedTuple):
    """The state of the ChEES adaptation.

    Attributes:
        log_length: The current iterate of log T.
        averaged_log_length: The running average of the iterates, which is used after warmup.
        optimizer_state: The state of Adam.
        draw_count: The capped number of draws in which each coordinate was active, of shape (d,).
        mean: The running mean of the position, of shape (d,).
        variance: The running variance of the position, of shape (d,).
    """

    log_length: Array
    averaged_log_length: Array
    optimizer_state: PyTree
    draw_count: Array
    mean: Array
    variance: Array

    @staticmethod
    def init(position: Array, length: ArrayLike | None = None) -> TrajectoryLengthState:
        """Start at `length`, or at a default, for flat positions like `position`."""
        initial_length = _INITIAL_LENGTH if length is None else length
        log_length = jnp.log(jnp.asarray(initial_length, position.dtype))
        optimizer_state = _build_optimizer().init(log_length)
        zeros = jnp.zeros_like(position)
        return TrajectoryLengthState(
            log_length, log_length, optimizer_state, draw_count=zeros, mean=zeros, variance=zeros
        )

    def get_length(self, is_warmup: Array) -> Array:
        """Return T: the current iterate during warmup, and the averaged one afterward."""
        return jnp.exp(jnp.where(is_warmup, self.log_length, self.averaged_log_length))

    def update(
        self, batch: TrajectoryBatch, min_length: ArrayLike, max_length: ArrayLike
    ) -> TrajectoryLengthState:
        """Update the moments, and take one gradient step within [`min_length`, `max_length`]."""
        active, dtype = batch.active, self.mean.dtype
        batch_count = active.sum(axis=0, dtype=dtype)
        total_count = jnp.maximum(self.draw_count + batch_count, 1)
        mean_shift = jnp.sum(active * (batch.start - self.mean[None]), axis=0) / total_count
        mean = self.mean + mean_shift
        squares = jnp.sum(active * (batch.start - mean[None]) ** 2, axis=0)
        variance = (self.draw_count * (self.variance + mean_shift**2) + squares) / total_count

        precision = jnp.where(active & (variance > 0)[None], 1 / variance[None], 0)
        start, end = batch.start - mean[None], batch.end - mean[None]
        norm_change = jnp.sum(precision * (end**2 - start**2), axis=1)
        weighted_change = batch.acceptance_rate * norm_change
        gradients = weighted_change * jnp.sum(precision * end * batch.velocity, axis=1)
        # Adam is invariant to the scale of its input, so this only limits an outlying chain.
        gradients = jnp.arcsinh(jnp.where(jnp.isfinite(gradients), gradients, 0) / (10 * len(mean)))
        step, optimizer_state = _build_optimizer().update(gradients.mean(), self.optimizer_state)
        log_length = self.log_length + _LEARNING_RATE * step
        log_length = jnp.clip(log_length, jnp.log(min_length), jnp.log(max_length)).astype(dtype)
        weight = optimizer_state.count.astype(dtype) ** -_AVERAGING_EXPONENT
        averaged = self.averaged_log_length + weight * (log_length - self.averaged_log_length)
        return TrajectoryLengthState(
            log_length=log_length,
            averaged_log_length=averaged,
            optimizer_state=optimizer_state,
            draw_count=jnp.minimum(self.draw_count + batch_count, _MAX_DRAW_COUNT),
            mean=mean,
            variance=variance,
        )


def _build_optimizer() -> optax.GradientTransformation:
    import optax  # A module-level import would slow down `import jaxmrf`.

    return optax.scale_by_adam(b1=0.0, b2=0.95)
