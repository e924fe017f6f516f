"""The base class of the models that exclude an edge by masking its coordinates."""

import dataclasses
from typing import Protocol, Self

import jax
from jax import Array

from jaxmrf.models.imputation import StatisticsDelta
from jaxmrf.models.protocols import Graph
from jaxmrf.models.swaps import EdgeSwaps


class MaskedDensity(Protocol):
    """The posterior on a fixed graph, with excluded weights held at 0."""

    def logdensity(self, position: Array) -> Array:
        """Return the log density, up to a constant, at a position of shape (d,)."""

    def get_active_mask(self, indicators: Array | None) -> Array:
        """Return the mask, shape (d,), of the coordinates that move on this graph."""

    def apply_delta(self, delta: StatisticsDelta, /) -> Self:
        """Return the density with new values in the missing cells."""


class _EdgeFlippingModel(Protocol):
    """The members that `MaskedModel.move_edges` requires of a subclass."""

    @property
    def swaps(self) -> EdgeSwaps | None: ...

    def logdensity(self, position: Array) -> Array: ...

    def flip_edges(
        self, key: Array, position: Array, graph: Graph, log_prior_odds: Array
    ) -> tuple[Array, Graph, Array]: ...


@dataclasses.dataclass(frozen=True)
class MaskedModel:
    """A model whose excluded edges are masked coordinates of its `density`.

    To select edges, a subclass defines `swaps` and `flip_edges`, or overrides `move_edges`.
    """

    density: MaskedDensity

    def logdensity(self, position: Array) -> Array:
        """Return the log density, up to a constant, at a position of shape (d,)."""
        return self.density.logdensity(position)

    def get_active_mask(self, indicators: Array | None) -> Array:
        """Return the mask, shape (d,), of the coordinates that move on this graph."""
        return self.density.get_active_mask(indicators)

    def get_constraints(self, indicators: Array | None) -> None:
        """Return None, because the mask alone keeps excluded weights at 0."""

    def move_edges(
        self: _EdgeFlippingModel, key: Array, position: Array, graph: Graph, log_prior_odds: Array
    ) -> tuple[Array, Graph, Array]:
        """Swap edges between correlated variables, if there are `swaps`, and then flip edges.

        Args:
            key: A PRNG key.
            position: The parameters, shape (d,).
            graph: The current graph.
            log_prior_odds: The log prior odds of each edge, shape (E,).

        Returns:
            The new position, the new graph, and each edge's conditional log odds of inclusion,
            shape (E,).
        """
        if self.swaps is not None:
            key, swap_key = jax.random.split(key)
            position, graph = self.swaps.swap_edges(
                swap_key,
                position,
                graph,
                log_prior_odds,
                logdensity_fn=self.logdensity,
                # Only models with a precision matrix have this attribute.
                log_normalizer_ratio=getattr(self, "log_normalizer_ratio", None),
            )
        return self.flip_edges(key, position, graph, log_prior_odds)

    def apply_delta(self, delta: StatisticsDelta) -> Self:
        """Return the model with new values in the missing cells; see `ImputableModel`."""
        return dataclasses.replace(self, density=self.density.apply_delta(delta))
