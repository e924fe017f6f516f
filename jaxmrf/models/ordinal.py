"""The ordinal Markov random field, for binary, ordinal and Blume-Capel variables."""

import jax.numpy as jnp
from jax import Array

from jaxmrf._internal.pytrees import pytree
from jaxmrf.models.discrete.curvature import HessianMetric
from jaxmrf.models.discrete.density import DiscreteDensity, DiscreteMarginal
from jaxmrf.models.discrete.distribution import PairwiseDistribution
from jaxmrf.models.masked import MaskedModel
from jaxmrf.models.protocols import Graph
from jaxmrf.models.swaps import EdgeSwaps


@pytree
class OrdinalMRF(MaskedModel):
    """A network of discrete variables. It implements `GraphModel` and `SweepModel`.

    Attributes:
        density: The posterior on a fixed graph. Its likelihood supplies the updates.
        metric: The metric at its mode.
        swaps: The proposals that swap edges between correlated variables, or None.
    """

    density: DiscreteDensity
    metric: HessianMetric
    swaps: EdgeSwaps | None = None
    is_nearly_normal = True

    def record(self, position: Array, indicators: Array | None) -> dict[str, Array]:
        """Return the "weights", shape (E,), and μ and τ as "thresholds" and "centred", (p, K)."""
        return self.density.record(position)

    def compute_discrete_marginals(self, position: Array) -> list[DiscreteMarginal]:
        """Return the density and `position` themselves, since all variables are discrete."""
        return [DiscreteMarginal(self.density, position)]

    def compute_row_distribution(self, key: Array, position: Array) -> PairwiseDistribution:
        """Return the distribution to impute from."""
        return self.density.build_distribution(position)

    def build_complete_graph(self) -> Graph:
        """Return the graph with every edge."""
        return Graph(jnp.ones(self.density.num_edges, bool))

    def flip_edges(
        self, key: Array, position: Array, graph: Graph, log_prior_odds: Array
    ) -> tuple[Array, Graph, Array]:
        """Run `DiscreteLikelihood.update_edges`, with the signature of `GraphModel.move_edges`."""
        update = self.density.likelihood.update_edges(
            key, self.density, self.metric, position, graph.indicators, log_prior_odds
        )
        return update.position, Graph(update.indicators), update.log_odds

    def run_metropolis_sweep(
        self, key: Array, position: Array, active: Array, proposal_sd: Array
    ) -> tuple[Array, Array]:
        """Run `DiscreteLikelihood.update_coordinates`; see `SweepModel`."""
        return self.density.likelihood.update_coordinates(
            key, self.density, self.metric, position, active, proposal_sd
        )


def build_ordinal_metric(density: DiscreteDensity, position: Array) -> HessianMetric:
    """Build the metric that the density's likelihood defines, at `position`, shape (d,)."""
    return density.likelihood.build_metric(density, position)
