"""The kernels that integrate a Hamiltonian trajectory: HMC, NUTS and WALNUTS."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmrf._internal import validation
from jaxmrf._internal.pytrees import select
from jaxmrf.kernels.integrators import (
    DIVERGENCE_THRESHOLD,
    NO_FAILURE,
    NON_REVERSIBLE,
    SOLVER_FAILED,
    Integrator,
    TrajectoryPoint,
    compute_energy_error,
)
from jaxmrf.kernels.rattle import build_integrator, project_onto_manifold
from jaxmrf.kernels.refinement import RefiningIntegrator
from jaxmrf.kernels.states import (
    GradientState,
    init_gradient_state,
    init_position,
    sample_normal_like,
)
from jaxmrf.kernels.trajectory import (
    Candidate,
    TrajectoryEnd,
    TrajectoryResult,
    TrajectoryStatistics,
)
from jaxmrf.kernels.tree import build_tree
from jaxmrf.protocols import Constraints, Kernel, LogDensity, Metric, PyTree

# Maps `(key, integrator, initial_point, step_size)` to the result of one trajectory.
type _TrajectorySampler = Callable[
    [Array, Integrator[TrajectoryPoint], TrajectoryPoint, Array], TrajectoryResult
]


class HamiltonianInfo(NamedTuple):
    """The diagnostics of one Hamiltonian transition.

    Attributes:
        acceptance_rate: The acceptance probability. For a tree, it is the mean over its points.
        is_divergent: Whether the energy error exceeded the divergence threshold, or the selected
            position was not finite.
        tree_depth: The number of doublings, or None for HMC.
        num_integration_steps: The number of gradient evaluations.
        energy: The Hamiltonian at the selected point.
        logdensity: The log density at the selected point.
        step_size: The step size of this transition.
        solver_failed: Whether a RATTLE projection failed, which ends the trajectory. It does not
            count as a divergence.
        non_reversible: Whether a RATTLE or WALNUTS step failed its reversibility check, which ends
            the trajectory. It does not count as a divergence.
        proposal: The end of the trajectory for `static_hmc`, and otherwise None.
        reached_max_treedepth: Whether the tree reached `max_tree_depth`, or None for HMC.
    """

    acceptance_rate: Array
    is_divergent: Array
    tree_depth: Array | None
    num_integration_steps: Array
    energy: Array
    logdensity: Array
    step_size: Array
    solver_failed: Array
    non_reversible: Array
    proposal: TrajectoryEnd | None = None
    reached_max_treedepth: Array | None = None


class _IntegrationState(NamedTuple):
    point: TrajectoryPoint
    energy_error: Array
    step_count: Array


def nuts(
    logdensity_fn: LogDensity,
    step_size: ArrayLike,
    inverse_mass_matrix: ArrayLike | Metric = 1.0,
    *,
    active: Array | None = None,
    constraints: Constraints | None = None,
    max_tree_depth: int = 10,
    max_steps: ArrayLike | None = None,
) -> Kernel:
    """Build the No-U-Turn Sampler. `kernels.tree` describes the algorithm.

    Args:
        logdensity_fn: Maps a position, which is any pytree of floats, to its log density up to a
            constant.
        step_size: The size of a leapfrog step.
        inverse_mass_matrix: A scalar, a diagonal of shape (d,) or a matrix of shape (d, d) in the
            order of `ravel_pytree`, or a `Metric`.
        active: A boolean mask of shape (d,). Inactive coordinates are exactly 0 and are excluded
            from the energy and the U-turn test. The mask is traced, so changing it does not
            recompile.
        constraints: If given, the kernel samples the density conditional on c(position) = 0 with
            the RATTLE integrator of `kernels.rattle`.
        max_tree_depth: A transition takes fewer than `2**max_tree_depth` steps.
        max_steps: A further limit on the number of steps, which may be traced.

    Returns:
        A kernel with a `GradientState` and a `HamiltonianInfo`.

    Raises:
        ValueError: If `step_size` is not positive and finite.
    """

    def sample_trajectory(
        key: Array, integrator: Integrator[TrajectoryPoint], start: TrajectoryPoint, dt: Array
    ) -> TrajectoryResult:
        return build_tree(key, integrator, start, dt, max_tree_depth, max_steps)

    return _build_kernel(
        sample_trajectory,
        logdensity_fn,
        step_size,
        inverse_mass_matrix,
        active=active,
        constraints=constraints,
        max_tree_depth=max_tree_depth,
    )


def walnuts(
    logdensity_fn: LogDensity,
    step_size: ArrayLike,
    inverse_mass_matrix: ArrayLike | Metric = 1.0,
    *,
    active: Array | None = None,
    constraints: Constraints | None = None,
    max_tree_depth: int = 10,
    max_steps: ArrayLike | None = None,
    max_energy_error: ArrayLike = 1.0,
    max_halvings: ArrayLike = 8,
) -> Kernel:
    """Build WALNUTS, a NUTS that subdivides each step whose energy error is too large.

    `kernels.refinement` describes the algorithm. `acceptance_rate` is the mean of
    exp(-|energy change|) over the steps, before any halving.

    Args:
        logdensity_fn: Maps a position to its log density up to a constant.
        step_size: The size of a step before any halving.
        inverse_mass_matrix: A scalar, an array of shape (d,) or (d, d), or a `Metric`.
        active: A boolean mask of shape (d,). Inactive coordinates are exactly 0.
        constraints: If given, the kernel samples the density conditional on c(position) = 0.
        max_tree_depth: A transition takes fewer than `2**max_tree_depth` undivided steps.
        max_steps: A further limit on the number of undivided steps, which may be traced.
        max_energy_error: A step is halved until it changes the energy by at most this amount.
        max_halvings: The maximum number of times that a step is halved.

    Returns:
        A kernel with a `GradientState` and a `HamiltonianInfo`.

    Raises:
        ValueError: If `step_size` is not positive and finite.
    """

    def sample_trajectory(
        key: Array, integrator: Integrator[TrajectoryPoint], start: TrajectoryPoint, dt: Array
    ) -> TrajectoryResult:
        refining = RefiningIntegrator(integrator, max_energy_error, max_halvings)
        refined_start = refining.wrap_point(start)
        return build_tree(key, refining, refined_start, dt, max_tree_depth, max_steps)

    return _build_kernel(
        sample_trajectory,
        logdensity_fn,
        step_size,
        inverse_mass_matrix,
        active=active,
        constraints=constraints,
        max_tree_depth=max_tree_depth,
    )


def hmc(
    logdensity_fn: LogDensity,
    step_size: ArrayLike,
    inverse_mass_matrix: ArrayLike | Metric = 1.0,
    num_integration_steps: ArrayLike | None = None,
    *,
    active: Array | None = None,
    constraints: Constraints | None = None,
    max_steps: ArrayLike = 1023,
) -> Kernel:
    """Build Hamiltonian Monte Carlo (Duane et al., 1987) with a random number of steps.

    The random trajectory length prevents periodic orbits.

    Args:
        logdensity_fn: Maps a position to its log density up to a constant.
        step_size: The size of a leapfrog step.
        inverse_mass_matrix: A scalar, an array of shape (d,) or (d, d), or a `Metric`.
        num_integration_steps: The number of steps is uniform from 1 to this value. The default,
            π / `step_size`, gives uncorrelated draws on a normal density that the metric fits.
        active: A boolean mask of shape (d,). Inactive coordinates are exactly 0.
        constraints: If given, the kernel samples the density conditional on c(position) = 0.
        max_steps: An upper bound on `num_integration_steps`, which may be traced.

    Returns:
        A kernel with a `GradientState` and a `HamiltonianInfo`.

    Raises:
        ValueError: If `step_size` is not positive and finite.
    """

    def sample_trajectory(
        key: Array, integrator: Integrator[TrajectoryPoint], start: TrajectoryPoint, dt: Array
    ) -> TrajectoryResult:
        length_fraction, uniform = jax.random.uniform(key, (2,), dt.dtype)
        upper_bound = jnp.pi / dt if num_integration_steps is None else num_integration_steps
        step_limit = length_fraction * jnp.minimum(upper_bound, max_steps)

        def should_continue(carry: _IntegrationState) -> Array:
            return (carry.step_count <= step_limit) & (carry.energy_error <= DIVERGENCE_THRESHOLD)

        def take_step(carry: _IntegrationState) -> _IntegrationState:
            point = integrator.step(carry.point, dt)
            energy_error = compute_energy_error(start.energy, point)
            return _IntegrationState(point, energy_error, carry.step_count + 1)

        initial = _IntegrationState(start, jnp.zeros_like(dt), jnp.int32(0))
        end = lax.while_loop(should_continue, take_step, initial)
        return _accept_or_reject(uniform, integrator, start, end)

    return _build_kernel(
        sample_trajectory,
        logdensity_fn,
        step_size,
        inverse_mass_matrix,
        active=active,
        constraints=constraints,
    )


def static_hmc(
    logdensity_fn: LogDensity,
    step_size: ArrayLike,
    inverse_mass_matrix: ArrayLike | Metric = 1.0,
    num_integration_steps: ArrayLike | None = None,
    *,
    active: Array | None = None,
    max_steps: ArrayLike = 1023,
) -> Kernel:
    """Build HMC with a fixed number of steps, which it completes even after a divergence.

    Chains under `vmap` therefore do equal work. Vary the number of steps between transitions, or a
    chain can be periodic.

    Args:
        logdensity_fn: Maps a position to its log density up to a constant.
        step_size: The size of a leapfrog step.
        inverse_mass_matrix: A scalar, an array of shape (d,) or (d, d), or a `Metric`.
        num_integration_steps: The number of steps. The default is ⌈π / (2 `step_size`)⌉.
        active: A boolean mask of shape (d,). Inactive coordinates are exactly 0.
        max_steps: An upper bound on `num_integration_steps`, which may be traced.

    Returns:
        A kernel with a `GradientState` and a `HamiltonianInfo` that includes the `proposal`.

    Raises:
        ValueError: If `step_size` is not positive and finite.
    """

    def sample_trajectory(
        key: Array, integrator: Integrator[TrajectoryPoint], start: TrajectoryPoint, dt: Array
    ) -> TrajectoryResult:
        step_count = validation.coalesce(num_integration_steps, jnp.ceil(jnp.pi / 2 / dt))
        step_count = jnp.minimum(step_count, max_steps).astype(jnp.int32)
        point = lax.fori_loop(0, step_count, lambda _, point: integrator.step(point, dt), start)
        uniform = jax.random.uniform(key, (), dt.dtype)
        energy_error = compute_energy_error(start.energy, point)
        proposal = TrajectoryEnd(
            position=point.state.position,
            velocity=integrator.space.unwhiten_vector(point.momentum),
            is_finite=jnp.isfinite(energy_error),
        )
        end = _IntegrationState(point, energy_error, step_count)
        return _accept_or_reject(uniform, integrator, start, end)._replace(proposal=proposal)

    return _build_kernel(
        sample_trajectory, logdensity_fn, step_size, inverse_mass_matrix, active=active
    )


def _accept_or_reject(
    uniform: Array,
    integrator: Integrator[TrajectoryPoint],
    start: TrajectoryPoint,
    end: _IntegrationState,
) -> TrajectoryResult:
    """Apply the Metropolis correction to the end of a trajectory."""
    step_statistics = integrator.compute_step_statistics(end.point, end.energy_error)
    selected = select(
        uniform < step_statistics.acceptance_probability,
        Candidate(end.point.state, end.point.energy),
        Candidate(start.state, start.energy),
    )
    is_divergent = end.energy_error > DIVERGENCE_THRESHOLD
    statistics = TrajectoryStatistics(
        point_count=jnp.int32(1),
        gradient_count=end.step_count,
        acceptance_sum=step_statistics.acceptance_probability,
        is_divergent=is_divergent,
        failure=end.point.failure,
    )
    return TrajectoryResult(selected, statistics)


def _build_kernel(
    sample_trajectory: _TrajectorySampler,
    logdensity_fn: LogDensity,
    step_size: ArrayLike,
    inverse_mass_matrix: ArrayLike | Metric,
    *,
    active: Array | None,
    constraints: Constraints | None = None,
    max_tree_depth: int | None = None,
) -> Kernel:
    """Build a kernel that samples a momentum and then calls `sample_trajectory`."""
    validation.check_positive("step_size", step_size)

    def init(position: PyTree, rng_key: Array | None = None) -> GradientState:
        position = project_onto_manifold(init_position(position, active), constraints)
        return init_gradient_state(logdensity_fn, position)

    def step(key: Array, state: GradientState) -> tuple[GradientState, HamiltonianInfo]:
        integrator = build_integrator(
            logdensity_fn, state.position, inverse_mass_matrix, active, constraints
        )
        momentum_key, trajectory_key = jax.random.split(key)
        noise = sample_normal_like(momentum_key, state.position)
        start = integrator.init_phase_point(noise, state)
        dt = jnp.asarray(step_size, start.momentum.dtype)
        result = sample_trajectory(trajectory_key, integrator, start, dt)
        statistics, depth = result.statistics, result.tree_depth

        # An improper density can be finite at an infinite position.
        is_non_finite = ~jnp.isfinite(result.selected.state.position).all()
        selected = select(is_non_finite, Candidate(start.state, start.energy), result.selected)
        acceptance_rate = statistics.acceptance_sum / statistics.point_count.astype(dt.dtype)
        has_energy_divergence = statistics.is_divergent & (statistics.failure == NO_FAILURE)
        info = HamiltonianInfo(
            acceptance_rate=acceptance_rate,
            is_divergent=is_non_finite | has_energy_divergence,
            tree_depth=depth,
            num_integration_steps=statistics.gradient_count,
            energy=selected.energy,
            logdensity=selected.state.logdensity,
            step_size=dt,
            solver_failed=statistics.failure == SOLVER_FAILED,
            non_reversible=statistics.failure == NON_REVERSIBLE,
            proposal=result.proposal,
        )
        if depth is not None and max_tree_depth is not None:
            info = info._replace(reached_max_treedepth=depth >= max_tree_depth)
        return integrator.space.unflatten_state(selected.state), info

    return Kernel(init, step)
