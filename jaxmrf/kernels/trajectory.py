"""The records that describe one Hamiltonian trajectory."""

from typing import NamedTuple

from jax import Array

from jaxmrf.kernels.states import GradientState


class Candidate(NamedTuple):
    """A flat state that may become the next state of the chain, with its energy."""

    state: GradientState
    energy: Array


class TrajectoryStatistics(NamedTuple):
    """Scalar totals over a trajectory.

    Attributes:
        point_count: The number of candidate points, excluding the initial point.
        gradient_count: The number of gradient evaluations.
        acceptance_sum: The sum of the acceptance probabilities of the candidate points.
        is_divergent: Whether the last energy error exceeded the divergence threshold.
        failure: The failure code of the last integration step.
    """

    point_count: Array
    gradient_count: Array
    acceptance_sum: Array
    is_divergent: Array
    failure: Array


class TrajectoryEnd(NamedTuple):
    """The last point of a trajectory, whether or not it was accepted.

    Attributes:
        position: The flat position, of shape (d,).
        velocity: The time derivative of the position, of shape (d,).
        is_finite: Whether the energy is finite.
    """

    position: Array
    velocity: Array
    is_finite: Array


class TrajectoryResult(NamedTuple):
    """The outcome of a trajectory. Only a tree has a depth, and only static HMC a proposal."""

    selected: Candidate
    statistics: TrajectoryStatistics
    tree_depth: Array | None = None
    proposal: TrajectoryEnd | None = None
