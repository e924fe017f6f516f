"""The warmup of element-wise Metropolis."""

import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from jaxmrf._internal.compilation import with_highest_precision
from jaxmrf._internal.pytrees import pytree, select
from jaxmrf._internal.validation import coalesce
from jaxmrf.kernels.elementwise import ElementwiseInfo, elementwise_metropolis
from jaxmrf.kernels.metropolis import OPTIMAL_RELATIVE_SD
from jaxmrf.kernels.states import DensityState
from jaxmrf.protocols import Adapter, Kernel, Metric, PyTree, SweepModel
from jaxmrf.samplers.base import Sampler, SamplerState
from jaxmrf.samplers.update_methods import check_unconstrained


@pytree
class ElementwiseSampler(Sampler):
    """Adapts one proposal SD for each coordinate. Its `step_size` is that vector, of shape (d,).

    Attributes:
        adapter: The adapter of the proposal SDs, which runs throughout warmup without restarts.
        target_accept: The target acceptance probability of each coordinate.
    """

    adapter: Adapter
    target_accept: ArrayLike

    @with_highest_precision
    def init(
        self,
        position: PyTree,
        key: Array | None = None,
        indicators: Array | None = None,
        *,
        step_size: ArrayLike | None = None,
        inverse_mass_matrix: ArrayLike | Metric | None = None,
    ) -> SamplerState:
        if inverse_mass_matrix is not None:
            raise ValueError(
                "'adaptive-metropolis' has no inverse_mass_matrix. Pass the proposal SD of each "
                "coordinate as step_size."
            )
        check_unconstrained(self.model.get_constraints(indicators), "'adaptive-metropolis'")
        kernel_state = self.init_kernel(position, indicators)
        target_sd = jnp.ones_like(ravel_pytree(kernel_state.position)[0])
        if isinstance(self.model, SweepModel):
            target_sd = self.model.metric.compute_conditional_sd()
        proposal_sd = coalesce(
            step_size, self.adapter.initial_scale, OPTIMAL_RELATIVE_SD * target_sd
        )
        tuning = self.adapter.init(jnp.full_like(target_sd, proposal_sd), self.target_accept)
        return self._build_initial_state(kernel_state, tuning, indicators)

    def transition(self, key: Array, state: SamplerState) -> tuple[SamplerState, ElementwiseInfo]:
        kernel = self._build_kernel(self.step_size(state), state.indicators)
        kernel_state, info = kernel.step(key, state.kernel)
        probabilities = info.acceptance_probabilities
        active = self.model.get_active_mask(state.indicators)
        if active is not None:
            # An inactive coordinate made no proposal, so its error for the adapter is 0.
            probabilities = jnp.where(active, probabilities, self.target_accept)
        tuning = select(
            state.is_warmup, self.adapter.update(state.tuning, probabilities), state.tuning
        )
        next_state = state._replace(
            kernel=kernel_state, tuning=tuning, iteration=state.iteration + 1
        )
        return next_state, info

    def step_size(self, state: SamplerState) -> Array:
        current, final = self.adapter.scale(state.tuning), self.adapter.finalize(state.tuning)
        return jnp.where(state.is_warmup, current, final)

    def init_kernel(self, position: PyTree, indicators: Array | None) -> DensityState:
        return self._build_kernel(1.0, indicators).init(position)

    def _build_kernel(self, proposal_sd: ArrayLike, indicators: Array | None) -> Kernel:
        model = self.model
        active = model.get_active_mask(indicators)
        sweep = model.run_metropolis_sweep if isinstance(model, SweepModel) else None
        return elementwise_metropolis(model.logdensity, proposal_sd, active=active, sweep=sweep)
