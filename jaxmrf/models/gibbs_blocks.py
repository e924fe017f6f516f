"""The Gibbs blocks of a network: its missing cells, its edge prior's parameters and its edges."""

from typing import NamedTuple, cast

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmrf._internal.pytrees import pytree, select
from jaxmrf.blocks import GibbsBlock, SharedState
from jaxmrf.blocks.inclusion_accumulator import init_log_sums, update_log_sums
from jaxmrf.models.protocols import Graph, GraphModel, Hyperprior, Imputer
from jaxmrf.protocols import Model


@pytree
class ImputationBlock(GibbsBlock):
    """Redraws the missing cells. Its state holds their values."""

    imputer: Imputer

    def init(self, model: Model) -> Array:
        return self.imputer.init()

    def step(
        self, key: Array, model: Model, state: Array, shared: SharedState
    ) -> tuple[Array, SharedState]:
        return self.imputer.redraw(key, model, shared.position, state), shared

    def condition(self, model: Model, state: Array) -> Model:
        return self.imputer.apply_imputation(model, state)

    def record(self, state: Array) -> dict[str, Array]:
        return self.imputer.record(state)


@pytree
class EdgePriorBlock(GibbsBlock):
    """Redraws the edge prior's parameters. Its state is each node's cluster, or None."""

    hyperprior: Hyperprior

    def init(self, model: Model) -> Array | None:
        return self.hyperprior.init()

    def step(
        self, key: Array, model: Model, state: Array | None, shared: SharedState
    ) -> tuple[Array | None, SharedState]:
        assert shared.indicators is not None
        assert shared.log_prior_odds is not None
        new_state, edge_log_odds = self.hyperprior.update(key, state, shared.indicators)
        log_odds = jnp.concatenate([edge_log_odds, shared.log_prior_odds[len(edge_log_odds) :]])
        # The update ignores the initial complete graph, which it would be slow to leave.
        state, log_odds = select(
            shared.iteration > shared.selection_start,
            (new_state, log_odds),
            (state, shared.log_prior_odds),
        )
        return state, shared._replace(log_prior_odds=log_odds)

    def record(self, state: Array | None) -> dict[str, Array]:
        return {} if state is None else {"blocks": state}


class EdgeSelectionState(NamedTuple):
    """The graph, and the sums of `blocks.inclusion_accumulator`, of shape (batch, 2, E)."""

    graph: Graph
    log_sums: Array


@pytree
class EdgeSelectionBlock(GibbsBlock):
    """Updates the indicators together with the position, and accumulates their conditional odds.

    Attributes:
        iteration_count: The iterations after warmup, over which the sums are batched.
    """

    iteration_count: ArrayLike

    def init(self, model: Model) -> EdgeSelectionState:
        graph = cast(GraphModel, model).build_complete_graph()
        return EdgeSelectionState(graph, init_log_sums(len(graph.indicators)))

    def step(
        self, key: Array, model: Model, state: EdgeSelectionState, shared: SharedState
    ) -> tuple[EdgeSelectionState, SharedState]:
        assert shared.indicators is not None
        assert shared.log_prior_odds is not None
        # Infinite odds keep the graph complete until warmup is ready for selection.
        is_selecting = shared.iteration >= shared.selection_start
        log_prior_odds = jnp.where(is_selecting, shared.log_prior_odds, jnp.inf)
        position, graph, log_odds = cast(GraphModel, model).move_edges(
            key, shared.position, state.graph._replace(indicators=shared.indicators), log_prior_odds
        )
        completed_fraction = (shared.iteration - shared.warmup_end) / self.iteration_count
        log_sums = update_log_sums(state.log_sums, log_odds, completed_fraction)
        shared = shared._replace(position=position, indicators=graph.indicators)
        return EdgeSelectionState(graph, log_sums), shared
