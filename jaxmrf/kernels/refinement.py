"""The integrator of WALNUTS, which adapts its step size within the orbit.

The algorithm is that of Bou-Rabee, Carpenter, Kleppe and Liu (2025), "The Within-Orbit Adaptive
Leapfrog No-U-Turn Sampler", with the deterministic choice of the refinement.

A step of size h becomes 2ᵏ steps of size h / 2ᵏ, for the smallest k that keeps the change of energy
within a tolerance. That is reversible only if the reverse step selects the same k. If it would
select a smaller one, the step fails and the tree ends, as it does for RATTLE.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmrf.kernels.integrators import (
    NO_FAILURE,
    NON_REVERSIBLE,
    Integrator,
    StepStatistics,
    TrajectoryPoint,
    compute_energy_error,
)
from jaxmrf.kernels.states import FlatSpace, GradientState

# A step that lowers the energy by more than this is not subdivided, so a chain that starts in the
# tails converges as fast as under NUTS. At equilibrium, such a step has probability below exp(-50).
_LARGE_ENERGY_DECREASE = 50.0


class RefinedPoint(NamedTuple):
    """A point of the inner integrator, with the statistics of the step that reached it."""

    inner: TrajectoryPoint
    acceptance_probability: Array
    gradient_count: Array
    failure: Array

    @property
    def state(self) -> GradientState:
        return self.inner.state

    @property
    def momentum(self) -> Array:
        return self.inner.momentum

    @property
    def energy(self) -> Array:
        return jnp.where(self.failure == NO_FAILURE, self.inner.energy, jnp.inf)


class _Refinement(NamedTuple):
    """The result of a step after `halving_count` halvings. Both errors are absolute values."""

    end: TrajectoryPoint
    halving_count: Array
    energy_error: Array
    unrefined_energy_error: Array
    gradient_count: Array


class _SubstepState(NamedTuple):
    point: TrajectoryPoint
    step_count: Array


class RefiningIntegrator(NamedTuple):
    """An `Integrator` that subdivides the steps of an `inner` integrator."""

    inner: Integrator[TrajectoryPoint]
    max_energy_error: ArrayLike
    max_halvings: ArrayLike

    @property
    def space(self) -> FlatSpace:
        return self.inner.space

    def init_phase_point(self, noise: Array, state: GradientState) -> RefinedPoint:
        return self.wrap_point(self.inner.init_phase_point(noise, state))

    def wrap_point(self, point: TrajectoryPoint) -> RefinedPoint:
        """Convert an initial point of the inner integrator."""
        return RefinedPoint(
            inner=point,
            acceptance_probability=jnp.ones((), point.momentum.dtype),
            gradient_count=jnp.int32(0),
            failure=point.failure,
        )

    def step(self, point: RefinedPoint, step_size: Array) -> RefinedPoint:
        forward = self._refine_step(point.inner, step_size, self.max_halvings)
        # A point without a finite energy is a divergence, and needs no reversibility check.
        fewer_halvings = jnp.where(
            jnp.isfinite(forward.energy_error), forward.halving_count - 1, -1
        )
        backward = self._refine_step(forward.end, -step_size, fewer_halvings)
        is_non_reversible = backward.energy_error <= self.max_energy_error
        return RefinedPoint(
            inner=forward.end,
            failure=jnp.where(is_non_reversible, NON_REVERSIBLE, forward.end.failure),
            gradient_count=forward.gradient_count + backward.gradient_count,
            acceptance_probability=jnp.exp(-forward.unrefined_energy_error),
        )

    def compute_step_statistics(self, point: RefinedPoint, energy_error: Array) -> StepStatistics:
        return StepStatistics(point.acceptance_probability, point.gradient_count)

    def _refine_step(
        self, start: TrajectoryPoint, step_size: Array, max_halvings: ArrayLike
    ) -> _Refinement:
        """Try 0, 1, ..., `max_halvings` halvings, until the energy error is within tolerance."""

        def halve_step(previous: _Refinement) -> _Refinement:
            halving_count = previous.halving_count + 1
            substep_count = 1 << halving_count
            substep_size = step_size / substep_count.astype(step_size.dtype)

            def needs_substep(carry: _SubstepState) -> Array:
                return (carry.step_count < substep_count) & jnp.isfinite(carry.point.energy)

            def take_substep(carry: _SubstepState) -> _SubstepState:
                point = self.inner.step(carry.point, substep_size)
                return _SubstepState(point, carry.step_count + 1)

            end = lax.while_loop(needs_substep, take_substep, _SubstepState(start, jnp.int32(0)))
            error = compute_energy_error(start.energy, end.point)
            error = jnp.where(error < -_LARGE_ENERGY_DECREASE, 0, jnp.abs(error))
            return _Refinement(
                end=end.point,
                halving_count=halving_count,
                energy_error=error,
                unrefined_energy_error=jnp.where(
                    halving_count == 0, error, previous.unrefined_energy_error
                ),
                gradient_count=previous.gradient_count + end.step_count,
            )

        def needs_halving(refinement: _Refinement) -> Array:
            is_too_coarse = refinement.energy_error > self.max_energy_error
            return is_too_coarse & (refinement.halving_count < max_halvings)

        infinity = jnp.array(jnp.inf, step_size.dtype)
        initial = _Refinement(
            end=start,
            halving_count=jnp.int32(-1),
            energy_error=infinity,
            unrefined_energy_error=infinity,
            gradient_count=jnp.int32(0),
        )
        return lax.while_loop(needs_halving, halve_step, initial)
