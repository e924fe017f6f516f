"""Hamiltonian dynamics with a whitened momentum.

With inverse mass matrix L Lᵀ, the momentum is stored as z = Lᵀp, which is standard normal. Then

    H(q, z) = -log π(q) + z·z / 2,     dq/dt = L z,     dz/dt = Lᵀ ∇log π(q),

and the U-turn criterion is a Euclidean dot product under every metric.
"""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmrf.kernels.states import FlatSpace, GradientState
from jaxmrf.protocols import LogDensity, Metric, PyTree

DIVERGENCE_THRESHOLD = 1000.0
# The failure codes of an integration step.
NO_FAILURE = 0
SOLVER_FAILED = 1
NON_REVERSIBLE = 2


class TrajectoryPoint(Protocol):
    """A point in phase space. Each integrator has its own type, with further fields."""

    @property
    def state(self) -> GradientState:
        """The flat position, with its log density and gradient."""

    @property
    def momentum(self) -> Array:
        """The whitened momentum, of shape (d,)."""

    @property
    def energy(self) -> Array:
        """The Hamiltonian. It is infinite if the step to this point failed."""

    @property
    def failure(self) -> Array:
        """The failure code of the step to this point."""


class StepStatistics(NamedTuple):
    """The acceptance probability of one integration step, and its gradient evaluations."""

    acceptance_probability: Array
    gradient_count: ArrayLike


class Integrator[Point: TrajectoryPoint](Protocol):
    """A reversible integrator of Hamiltonian dynamics."""

    @property
    def space(self) -> FlatSpace:
        """The log density, metric and mask."""

    def init_phase_point(self, noise: Array, state: GradientState) -> Point:
        """Flatten `state`, and derive its momentum from standard normal `noise` of shape (d,)."""

    def step(self, point: Point, step_size: Array) -> Point:
        """Integrate for one step. A negative `step_size` integrates backward in time."""

    def compute_step_statistics(self, point: Point, energy_error: Array) -> StepStatistics:
        """Return the statistics of the step to `point`, which has this `energy_error`."""


class PhasePoint(NamedTuple):
    """A point of a leapfrog trajectory. `force` is Lᵀ ∇log π, and all vectors have shape (d,)."""

    state: GradientState
    momentum: Array
    force: Array

    @property
    def energy(self) -> Array:
        return 0.5 * jnp.sum(self.momentum**2) - self.state.logdensity

    @property
    def failure(self) -> Array:
        return jnp.int32(NO_FAILURE)


class Leapfrog:
    """The leapfrog `Integrator`. Its arguments are those of `FlatSpace`."""

    def __init__(
        self,
        logdensity_fn: LogDensity,
        position: PyTree,
        inverse_mass_matrix: ArrayLike | Metric,
        active: Array | None = None,
    ) -> None:
        self.space = FlatSpace(logdensity_fn, position, inverse_mass_matrix, active)

    def init_phase_point(self, noise: Array, state: GradientState) -> PhasePoint:
        state = self.space.flatten_state(state)
        momentum = self.space.apply_mask(noise)
        return PhasePoint(state, momentum, self.space.whiten_gradient(state.logdensity_grad))

    def step(self, point: PhasePoint, step_size: Array) -> PhasePoint:
        """Take a half step of the momentum, a full step of the position, and another half step."""
        momentum = point.momentum + 0.5 * step_size * point.force
        position = point.state.position + step_size * self.space.unwhiten_vector(momentum)
        state = self.space.evaluate_state(position)
        force = self.space.whiten_gradient(state.logdensity_grad)
        return PhasePoint(state, momentum + 0.5 * step_size * force, force)

    def compute_step_statistics(self, point: PhasePoint, energy_error: Array) -> StepStatistics:
        return StepStatistics(compute_energy_acceptance(energy_error), gradient_count=1)


def compute_energy_error(initial_energy: Array, point: TrajectoryPoint) -> Array:
    """Return the increase in energy in the dtype of the position, or +inf if it is not finite."""
    error = (point.energy - initial_energy).astype(point.momentum.dtype)
    return jnp.where(jnp.isfinite(error), error, jnp.inf)


def compute_energy_acceptance(energy_error: Array) -> Array:
    """Return the Metropolis acceptance probability min(1, exp(-energy_error))."""
    return jnp.exp(-jnp.maximum(energy_error, 0))
