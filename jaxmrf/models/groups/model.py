"""The comparison of groups as one model, whose edges are the differences."""

from operator import itemgetter

import jax
import jax.numpy as jnp
from jax import Array

from jaxmrf._internal.pytrees import pytree
from jaxmrf.models.discrete.density import DiscreteMarginal
from jaxmrf.models.discrete.distribution import PairwiseDistribution
from jaxmrf.models.discrete.thresholds import QuadraticPrior
from jaxmrf.models.groups.curvature import GroupMetric
from jaxmrf.models.groups.density import GroupDensity
from jaxmrf.models.groups.flips import flip_differences
from jaxmrf.models.masked import MaskedModel
from jaxmrf.models.protocols import Graph


@pytree
class GroupModel(MaskedModel):
    """G ordinal networks with selected differences. It implements `GraphModel`.

    Attributes:
        density: The posterior on a fixed set of differences.
        metric: The metric at its mode.
    """

    density: GroupDensity
    metric: GroupMetric
    is_nearly_normal = True

    def record(self, position: Array, indicators: Array | None) -> dict[str, Array]:
        """Return each group's weights, shape (G, E), and its main effects μ and τ, (G, p, K)."""
        return jax.vmap(self.density.shared.record)(self.density.compute_group_positions(position))

    def compute_discrete_marginals(self, position: Array) -> list[DiscreteMarginal]:
        """Return the density and the position of each group."""
        density = self.density
        stacked = DiscreteMarginal(density.groups, density.compute_group_positions(position))
        return [jax.tree.map(itemgetter(index), stacked) for index in range(density.num_groups)]

    def compute_row_distribution(self, key: Array, position: Array) -> PairwiseDistribution:
        """Return the distributions to impute from, stacked by group."""
        group_positions = self.density.compute_group_positions(position)
        return jax.vmap(self.density.shared.build_distribution)(group_positions)

    def build_complete_graph(self) -> Graph:
        """Return the graph with every difference. It caches the slabs' log densities at 0."""
        density = self.density
        return Graph(jnp.ones(density.num_indicators, bool), density.compute_log_slab_constants())

    def move_edges(
        self, key: Array, position: Array, graph: Graph, log_prior_odds: Array
    ) -> tuple[Array, Graph, Array]:
        """Propose one flip of each indicator; see `GraphModel.move_edges`."""
        log_odds_at_zero = log_prior_odds + graph.auxiliary
        update = flip_differences(
            key, self.density, self.metric, position, graph.indicators, log_odds_at_zero
        )
        return update.position, graph._replace(indicators=update.indicators), update.log_odds

    def compute_threshold_priors(self, centered: Array, weights: Array) -> QuadraticPrior:
        """Approximate the prior of each group's τ given those of the other groups.

        Args:
            centered: The τ to expand around, shape (G, p, K).
            weights: The groups' weights, shape (G, E).

        Returns:
            The priors, stacked by group.
        """
        density, shared = self.density, self.density.shared
        num_groups = density.num_groups
        inverse_design = jnp.linalg.inv(density.design.astype(float))

        def build_position(centered: Array) -> Array:
            group_positions = jnp.hstack([centered.mT.reshape(num_groups, -1), weights])
            return (inverse_design @ group_positions).ravel()

        def compute_log_main_prior(centered: Array) -> Array:
            node_terms, _ = density.compute_prior_terms(build_position(centered))
            return node_terms.sum()

        gradients = jax.grad(compute_log_main_prior)(centered)
        mean_rest_scores = shared.compute_mean_rest_scores(weights.mean(axis=0))
        shared_curvature = shared.effects.compute_prior_curvature(
            centered.mean(axis=0).T, mean_rest_scores
        )
        slab_scale = density.compute_main_precision_scale(build_position(centered))[:, None, None]
        # Every group has the same leverage on θ, and on z.
        curvature = inverse_design[0, 0] ** 2 * shared_curvature
        contrast_leverage = jnp.sum(inverse_design[1:, 0] ** 2)
        curvature += contrast_leverage * slab_scale * density.compute_main_precision()
        curvatures = jnp.broadcast_to(curvature, (num_groups, *curvature.shape))
        return QuadraticPrior(gradients, curvatures)
