"""The search for an initial step size: Algorithm 4 of Hoffman and Gelman (2014)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmrf._internal.pytrees import pytree
from jaxmrf.kernels.integrators import Integrator, TrajectoryPoint, compute_energy_error
from jaxmrf.kernels.states import GradientState


class _SearchState(NamedTuple):
    step_size: Array
    factor: Array
    trial_count: Array
    should_continue: Array


@pytree
class StepSizeSearch:
    """Doubles or halves a step size until the acceptance of one leapfrog step crosses a target.

    Attributes:
        target_accept: The acceptance probability to cross.
        max_trials: A bound that makes the search terminate on a flat or NaN density.
    """

    target_accept: ArrayLike = 0.8
    max_trials: ArrayLike = 60

    def run[Point: TrajectoryPoint](
        self, noise: Array, integrator: Integrator[Point], state: GradientState, step_size: Array
    ) -> Array:
        """Run the search.

        Args:
            noise: Standard normal noise of shape (d,), which sets the momentum of every trial.
            integrator: The integrator that takes the trial steps.
            state: The state from which every trial starts.
            step_size: The scalar step size of the first trial.

        Returns:
            The smaller of the two step sizes that bracket the target, or the last one tried if the
            search reaches `max_trials`.
        """
        start = integrator.init_phase_point(noise, state)

        def run_trial(search: _SearchState) -> _SearchState:
            candidate = search.step_size * search.factor
            error = compute_energy_error(start.energy, integrator.step(start, candidate))
            factor = jnp.where(jnp.exp(-error) > self.target_accept, 2, 0.5).astype(candidate.dtype)
            is_same_side = (search.trial_count == 0) | (factor == search.factor)
            best = jnp.where(is_same_side, candidate, jnp.minimum(candidate, search.step_size))
            trial_count = search.trial_count + 1
            should_continue = is_same_side & (trial_count < self.max_trials)
            return _SearchState(best, factor, trial_count, should_continue)

        initial = _SearchState(
            step_size=step_size,
            factor=jnp.ones_like(step_size),
            trial_count=jnp.int32(0),
            should_continue=jnp.bool_(True),
        )
        return lax.while_loop(lambda search: search.should_continue, run_trial, initial).step_size
