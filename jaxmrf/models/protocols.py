"""The protocols of graphical models. `E` is the edge count."""

from typing import Any, NamedTuple, Protocol

from jax import Array

from jaxmrf.protocols import Model, PyTree


class Graph(NamedTuple):
    """The state of a model's edge update.

    Attributes:
        indicators: Booleans of shape (E,), true for the included edges.
        auxiliary: Anything else that the model keeps between updates.
    """

    indicators: Array
    auxiliary: PyTree = None


class GraphModel(Model, Protocol):
    """A model whose edges can be selected."""

    def build_complete_graph(self) -> Graph:
        """Return the graph that includes every edge, at which chains start."""

    def move_edges(
        self, key: Array, position: Array, graph: Graph, log_prior_odds: Array
    ) -> tuple[Array, Graph, Array]:
        """Update the position and the graph together, and leave the posterior invariant.

        Args:
            key: A random key.
            position: Shape (d,).
            graph: The current graph.
            log_prior_odds: Shape (E,). Infinite odds hold an edge fixed.

        Returns:
            The position, the graph, and each edge's conditional log odds of inclusion, of shape
            (E,). Over a chain, the corresponding probabilities must average to the posterior's.
        """


class Hyperprior(Protocol):
    """The unknown parameters of a prior on graphs."""

    def init(self) -> Array | None:
        """Return each node's initial cluster, or None if the prior has no clusters."""

    def update(self, key: Array, state: PyTree, indicators: Array) -> tuple[Array | None, Array]:
        """Return the state after one Gibbs update, and the log odds of the first E indicators."""


class Imputer(Protocol):
    """The missing cells of a model's data. Their values are part of a chain's state."""

    def init(self) -> Array:
        """Return the initial values."""

    def redraw(self, key: Array, model: Any, position: Array, values: Array, /) -> Array:
        """Return the values after one Gibbs update."""

    def apply_imputation(self, model: Any, values: Array, /) -> Model:
        """Return the model with `values` in its data."""

    def record(self, values: Array, /) -> dict[str, Array]:
        """Return the arrays to record beside the model's own."""
