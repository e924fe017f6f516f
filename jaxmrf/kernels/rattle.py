"""Hamiltonian dynamics on the manifold c(q) = 0.

The integrator is that of Andersen (1983), "Rattle", with the reversibility check of Lelièvre,
Rousset and Stoltz (2019), "Hybrid Monte Carlo methods for sampling probability measures on
submanifolds".

The target is the density conditional on c(q) = 0. With J the Jacobian of c, B = J L and G = B Bᵀ,
RATTLE preserves the surface measure of the metric, so the density needs the factor det(G)^(-1/2).
That factor is a Gaussian integral:

    det(G)^(-1/2) ∝ ∫ exp(-|Bᵀη|² / 2) dη.

Each trajectory therefore samples η from N(0, G⁻¹) and adds |Bᵀη|² / 2 to the potential. This is
exact, and computes no determinant. Sampling η has no extra cost, because η are the Lagrange
multipliers that project the new momentum onto the tangent space.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxmrf.kernels.integrators import (
    NO_FAILURE,
    NON_REVERSIBLE,
    SOLVER_FAILED,
    Integrator,
    Leapfrog,
    StepStatistics,
    compute_energy_acceptance,
)
from jaxmrf.kernels.states import GradientState
from jaxmrf.protocols import Constraints, LogDensity, Metric, PyTree

_MAX_NEWTON_STEPS = 30
# A solve ends at this relative change, or at the rounding error if that is larger, as in float32.
_TOLERANCE = 1e-9
_ROUNDING_ULPS = 32
# Newton's method converges almost as fast when its linear systems are solved to this tolerance.
_INEXACT_TOLERANCE = 0.02


class ManifoldPoint(NamedTuple):
    """A `PhasePoint` with a tangent momentum, the `multipliers` η and the potential |Bᵀη|² / 2."""

    state: GradientState
    momentum: Array
    force: Array
    multipliers: Array
    volume_potential: Array
    failure: Array

    @property
    def energy(self) -> Array:
        total = 0.5 * jnp.sum(self.momentum**2) + self.volume_potential - self.state.logdensity
        return jnp.where(self.failure == NO_FAILURE, total, jnp.inf)


class _NewtonState(NamedTuple):
    position: Array
    displacement: Array
    update_norm: Array
    step_count: Array


class _Linearization(NamedTuple):
    """The residual c and the linear maps B and Bᵀ at one position."""

    residual: Array
    apply_jacobian: Callable[[Array], Array]
    apply_transpose: Callable[[Array], Array]


class Rattle:
    """The RATTLE `Integrator`. A failed solve or reversibility check gives an infinite energy.

    Its arguments are those of `FlatSpace`, and the `constraints` that define the manifold.
    """

    def __init__(
        self,
        logdensity_fn: LogDensity,
        position: PyTree,
        inverse_mass_matrix: ArrayLike | Metric,
        active: Array | None,
        constraints: Constraints,
    ) -> None:
        self._leapfrog = Leapfrog(logdensity_fn, position, inverse_mass_matrix, active)
        self._constraints = constraints
        self.space = self._leapfrog.space

    def init_phase_point(self, noise: Array, state: GradientState) -> ManifoldPoint:
        unconstrained = self._leapfrog.init_phase_point(noise, state)
        state = unconstrained.state
        linearization = self._linearize_constraints(state.position)
        momentum, multipliers = self._project_onto_tangent_space(
            linearization, unconstrained.momentum, _TOLERANCE
        )
        force, potential = self._compute_force_and_potential(linearization, state, multipliers)
        failure = jnp.where(jnp.isfinite(momentum).all(), NO_FAILURE, SOLVER_FAILED)
        return ManifoldPoint(
            state, momentum, force, multipliers, potential, failure.astype(jnp.int32)
        )

    def step(self, point: ManifoldPoint, step_size: Array) -> ManifoldPoint:
        """Take a leapfrog step with projections onto the manifold, and check its reversibility."""
        start, half_step = point.state.position, step_size / 2
        displacement = step_size * (point.momentum + half_step * point.force)
        position, displacement = self._solve_position(start, displacement, _TOLERANCE)
        state = self.space.evaluate_state(position)
        linearization = self._linearize_constraints(position)
        force, potential = self._compute_force_and_potential(
            linearization, state, point.multipliers
        )
        momentum, _ = self._project_onto_tangent_space(
            linearization, displacement / step_size + half_step * force, _TOLERANCE
        )

        # The reverse step only has to identify the same root, so half the digits are sufficient.
        reverse_tolerance = _TOLERANCE**0.5
        reverse_displacement = step_size * (half_step * force - momentum)
        reverse_position, _ = self._solve_position(
            position, reverse_displacement, reverse_tolerance
        )
        max_distance = reverse_tolerance * jnp.linalg.norm(position - start)
        max_distance += _estimate_rounding_error(start, position)
        is_reversible = jnp.linalg.norm(reverse_position - start) <= 10 * max_distance
        failure = jnp.select(
            [
                (point.failure != NO_FAILURE) | ~jnp.isfinite(position).all(),
                # A non-finite density or gradient is a divergence, and not a solver failure.
                ~jnp.isfinite(state.logdensity + state.logdensity_grad.sum()),
                ~jnp.isfinite(momentum).all(),
                ~is_reversible,
            ],
            [SOLVER_FAILED, NO_FAILURE, SOLVER_FAILED, NON_REVERSIBLE],
        )
        return ManifoldPoint(
            state, momentum, force, point.multipliers, potential, failure.astype(jnp.int32)
        )

    def compute_step_statistics(self, point: ManifoldPoint, energy_error: Array) -> StepStatistics:
        return StepStatistics(compute_energy_acceptance(energy_error), gradient_count=1)

    def project_position(self, position: PyTree) -> PyTree:
        """Return a nearby point on the manifold, or NaN if Newton's method does not converge."""
        flat_position = ravel_pytree(position)[0]
        projected, _ = self._solve_position(
            flat_position, jnp.zeros_like(flat_position), _TOLERANCE, fixed_normals=False
        )
        return self.space.unravel(projected)

    def _compute_force_and_potential(
        self, linearization: _Linearization, state: GradientState, multipliers: Array
    ) -> tuple[Array, Array]:
        """Return the force, including that of the volume potential, and the volume potential.

        The projections that follow a momentum update remove the normal component of the force.
        Removing most of it here gives them a good initial guess.
        """

        def compute_volume_potential(position: Array) -> Array:
            normal = self._linearize_constraints(position).apply_transpose(multipliers)
            return 0.5 * jnp.sum(normal**2)

        potential, gradient = jax.value_and_grad(compute_volume_potential)(state.position)
        force = self.space.whiten_gradient(state.logdensity_grad - gradient)
        force, _ = self._project_onto_tangent_space(linearization, force, _INEXACT_TOLERANCE)
        return force, potential

    def _project_onto_tangent_space(
        self, linearization: _Linearization, vector: Array, tolerance: float
    ) -> tuple[Array, Array]:
        """Return v - Bᵀλ and the multipliers λ = G⁻¹ B v. Both are NaN if the solver fails."""
        multipliers = self._constraints.solve(
            lambda x: linearization.apply_jacobian(linearization.apply_transpose(x)),
            linearization.apply_jacobian(vector),
            tolerance,
        )
        return vector - linearization.apply_transpose(multipliers), multipliers

    def _solve_position(
        self, start: Array, displacement: Array, tolerance: float, fixed_normals: bool = True
    ) -> tuple[Array, Array]:
        """Add normal vectors to a whitened displacement u until c(start + L u) = 0.

        The normals are those at `start` if `fixed_normals`, and otherwise those at each iterate.

        Returns:
            The position, which is NaN if Newton's method does not converge, and u.
        """
        at_start = self._linearize_constraints(start)
        jump = self.space.unwhiten_vector(displacement)
        threshold = tolerance * jnp.linalg.norm(jump)
        threshold += _estimate_rounding_error(start, start + jump)

        def take_newton_step(carry: _NewtonState) -> _NewtonState:
            current = self._linearize_constraints(carry.position)
            apply_transpose = (at_start if fixed_normals else current).apply_transpose
            multipliers = self._constraints.solve(
                lambda x: current.apply_jacobian(apply_transpose(x)),
                current.residual,
                _INEXACT_TOLERANCE,
            )
            correction = apply_transpose(multipliers)
            update = self.space.unwhiten_vector(correction)
            return _NewtonState(
                position=carry.position - update,
                displacement=carry.displacement - correction,
                update_norm=jnp.linalg.norm(update),
                step_count=carry.step_count + 1,
            )

        def should_continue(carry: _NewtonState) -> Array:
            return (carry.update_norm > threshold) & (carry.step_count < _MAX_NEWTON_STEPS)

        initial = _NewtonState(
            position=start + jump,
            displacement=displacement,
            update_norm=jnp.array(jnp.inf, start.dtype),
            step_count=jnp.int32(0),
        )
        final = lax.while_loop(should_continue, take_newton_step, initial)
        has_converged = final.update_norm <= threshold
        return jnp.where(has_converged, final.position, jnp.nan), final.displacement

    def _linearize_constraints(self, position: Array) -> _Linearization:
        space = self.space
        residual, jvp = jax.linearize(
            lambda flat: self._constraints.compute_residual(space.unravel(flat)), position
        )
        vjp = jax.linear_transpose(jvp, position)
        return _Linearization(
            residual=residual,
            apply_jacobian=lambda whitened: jvp(space.unwhiten_vector(whitened)),
            apply_transpose=lambda multipliers: space.whiten_gradient(vjp(multipliers)[0]),
        )


def _estimate_rounding_error(start: Array, end: Array) -> Array:
    """Return the change of a position that rounding alone can cause."""
    max_norm = jnp.maximum(jnp.linalg.norm(start), jnp.linalg.norm(end))
    return _ROUNDING_ULPS * jnp.finfo(start.dtype).eps * max_norm


def project_onto_manifold(position: PyTree, constraints: Constraints | None) -> PyTree:
    """Return a nearby point that satisfies `constraints`, or NaN if Newton's method fails."""
    if constraints is None:
        return position
    # The projection does not evaluate the log density, so any scalar function serves.
    return Rattle(jnp.sum, position, 1.0, None, constraints).project_position(position)


def build_integrator(
    logdensity_fn: LogDensity,
    position: PyTree,
    inverse_mass_matrix: ArrayLike | Metric,
    active: Array | None,
    constraints: Constraints | None,
) -> Integrator[Any]:
    """Return the RATTLE integrator if there are `constraints`, and otherwise leapfrog."""
    if constraints is None:
        return Leapfrog(logdensity_fn, position, inverse_mass_matrix, active)
    return Rattle(logdensity_fn, position, inverse_mass_matrix, active, constraints)
