"""The sampler that runs a model's own Gibbs sweep, and needs no adaptation."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmrf._internal.pytrees import pytree, static
from jaxmrf.protocols import Metric, PyTree
from jaxmrf.samplers.base import Sampler, SamplerState


class GibbsState(NamedTuple):
    """A flat position of shape (d,). A Gibbs sweep caches nothing."""

    position: Array


class GibbsInfo(NamedTuple):
    """The log density after a sweep. `is_divergent` is true if it is not finite."""

    is_divergent: Array
    logdensity: Array


@pytree
class GibbsSampler(Sampler):
    """Runs one sweep of a `GibbsModel` in each step, with the indicators held fixed.

    Attributes:
        has_indicators: Whether the indicators are updated between steps. If that update already
            includes a sweep of the parameters, a step only computes the diagnostics.
    """

    has_indicators: bool = static()

    def init(
        self,
        position: PyTree,
        key: Array | None = None,
        indicators: Array | None = None,
        *,
        step_size: ArrayLike | None = None,
        inverse_mass_matrix: ArrayLike | Metric | None = None,
    ) -> SamplerState:
        if step_size is not None or inverse_mass_matrix is not None:
            raise ValueError("update_method='gibbs' has no step_size and no inverse_mass_matrix.")
        return self._build_initial_state(GibbsState(position), tuning=None, indicators=indicators)

    def transition(self, key: Array, state: SamplerState) -> tuple[SamplerState, GibbsInfo]:
        position = state.position
        if not (self.has_indicators and self.model.selection_includes_sweep):
            position = self.model.update_parameters(key, position, state.indicators)
        logdensity = self.model.logdensity(position)
        next_state = state._replace(kernel=GibbsState(position), iteration=state.iteration + 1)
        return next_state, GibbsInfo(is_divergent=~jnp.isfinite(logdensity), logdensity=logdensity)

    def init_kernel(self, position: PyTree, indicators: Array | None) -> GibbsState:
        return GibbsState(position)
