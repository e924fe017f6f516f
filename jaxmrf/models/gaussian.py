"""The Gaussian graphical model of q variables.

Its position is the flattened precision matrix K; see `continuous.precision`.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxmrf._internal.pytrees import pytree, static
from jaxmrf.models.continuous.curvature import PrecisionMetric, build_precision_metric
from jaxmrf.models.continuous.inversion import invert_precision
from jaxmrf.models.continuous.normalizer_ratio import LogNormalizerRatio
from jaxmrf.models.continuous.precision import PrecisionBlock
from jaxmrf.models.continuous.sweeps import run_conjugate_sweep, run_random_walk_sweep
from jaxmrf.models.discrete.distribution import PairwiseDistribution
from jaxmrf.models.imputation import StatisticsDelta
from jaxmrf.models.masked import MaskedModel
from jaxmrf.models.protocols import Graph
from jaxmrf.models.swaps import EdgeSwaps


@pytree
class GaussianDensity:
    """The posterior of K on a fixed graph, with the mean integrated out.

    Attributes:
        block: The likelihood and the prior of K. Its scatter matrix is about the sample means.
        sample_means: ȳ, shape (q,). It is None, which stands for 0, unless cells are imputed.
    """

    block: PrecisionBlock
    sample_means: Array | None = None

    def apply_delta(self, delta: StatisticsDelta) -> GaussianDensity:
        """Return the density with new values in the missing cells; see `ImputableModel`."""
        assert self.sample_means is not None
        num_rows = self.block.degrees_of_freedom + 1
        old_means = self.sample_means
        new_means = old_means + delta.totals / num_rows
        recentering = num_rows * (jnp.outer(old_means, old_means) - jnp.outer(new_means, new_means))
        scatter = self.block.scatter + delta.products + recentering
        return GaussianDensity(dataclasses.replace(self.block, scatter=scatter), new_means)

    def build_initial_position(self) -> Array:
        """Return the initial position of the mode search, shape (d,)."""
        return self.block.flatten_matrix(self.block.compute_empty_graph_mean())

    def get_active_mask(self, indicators: Array | None) -> Array:
        """Return the mask, shape (d,), of the included weights and the diagonal."""
        included = jnp.ones(self.block.num_edges, bool) if indicators is None else indicators
        return jnp.pad(included, (0, self.block.num_variables), constant_values=True)

    def logdensity(self, position: Array) -> Array:
        """Return the log density up to a constant, or NaN if K is not positive definite."""
        inversion = invert_precision(self.block.build_matrix(position))
        return self.block.logdensity(position, inversion.log_determinant)


def build_gaussian_metric(density: GaussianDensity, position: Array) -> PrecisionMetric:
    """Build the metric of the Gaussian model from its curvature.

    Args:
        density: The posterior.
        position: Where to take the curvature, shape (d,).

    Returns:
        A metric that applies to every graph.
    """
    block = density.block
    covariance = invert_precision(block.build_matrix(position)).covariance
    parameters = block.layout.split(position)
    slab_curvature = block.slab.curvature(parameters["weights"])
    return build_precision_metric(block, covariance, slab_curvature, parameters["diagonal"])


@pytree
class GaussianModel(MaskedModel):
    """The Gaussian graphical model: a `GraphModel`, `GibbsModel`, `SweepModel`, `ImputableModel`.

    Attributes:
        density: The posterior on a fixed graph.
        metric: The metric at the mode of the density.
        log_normalizer_ratio: The table for the hierarchical graph prior. If it is None, edges move
            under the joint graph prior.
        selection_includes_sweep: Whether every edge move is a full Gibbs sweep.
        is_nearly_normal: Whether the metric whitens the density well; see `NearlyNormalModel`.
        swaps: The move that swaps edges between correlated variables, if it is used.
    """

    density: GaussianDensity
    metric: PrecisionMetric
    log_normalizer_ratio: LogNormalizerRatio | None
    selection_includes_sweep: bool = static()
    is_nearly_normal: bool = static(default=False)
    swaps: EdgeSwaps | None = None

    def record(self, position: Array, indicators: Array | None) -> dict[str, Array]:
        """Return the "weights", shape (E,), and the "diagonal" of K, shape (q,)."""
        return self.density.block.layout.split(position)

    def compute_row_distribution(self, key: Array, position: Array) -> PairwiseDistribution:
        """Compute the distribution of a row, given K and a draw of the mean from N(ȳ, Σ / n).

        Args:
            key: The PRNG key for the mean.
            position: The parameters, shape (d,).

        Returns:
            A distribution with no discrete variables.
        """
        block, sample_means = self.density.block, self.density.sample_means
        assert sample_means is not None
        precision = block.build_matrix(position)
        noise = jax.random.normal(key, (block.num_variables,))
        deviation = solve_triangular(lax.linalg.cholesky(precision).T, noise)
        means = sample_means + deviation / jnp.sqrt(block.degrees_of_freedom + 1)
        no_logits = jnp.zeros((1, 0))
        return PairwiseDistribution(no_logits, -precision / 2, means)

    def build_complete_graph(self) -> Graph:
        """Return the graph with every edge, and under the hierarchical prior its auxiliary K."""
        block = self.density.block
        auxiliary_precision = None
        if self.log_normalizer_ratio is not None:
            auxiliary_precision = block.drop_likelihood().compute_empty_graph_mean()
        return Graph(jnp.ones(block.num_edges, bool), auxiliary_precision)

    def flip_edges(
        self, key: Array, position: Array, graph: Graph, log_prior_odds: Array
    ) -> tuple[Array, Graph, Array]:
        """Update every edge's indicator, together with its weight, in one sweep over the columns.

        Args:
            key: A PRNG key.
            position: The parameters, shape (d,).
            graph: The current graph.
            log_prior_odds: The log prior odds of each edge, shape (E,).

        Returns:
            The new position, the new graph, and each edge's conditional log odds of inclusion,
            shape (E,).
        """
        block = self.density.block
        sweep = run_conjugate_sweep(
            key,
            block,
            block.build_matrix(position),
            block.edge_set.to_matrix(log_prior_odds),
            redraw=self.selection_includes_sweep,
            log_normalizer_ratio=self.log_normalizer_ratio,
            auxiliary_precision=graph.auxiliary,
        )
        position = block.flatten_matrix(sweep.entries)
        indicators = block.layout.get_parameter(position, "weights") != 0
        log_odds = block.edge_set.to_vector(sweep.conditional_log_odds)
        return position, Graph(indicators, sweep.auxiliary_precision), log_odds

    def update_parameters(self, key: Array, position: Array, indicators: Array | None) -> Array:
        """Run one Gibbs sweep on a fixed graph.

        Args:
            key: A PRNG key.
            position: The parameters, shape (d,).
            indicators: The included edges, shape (E,), or None for the complete graph.

        Returns:
            The new position, shape (d,).
        """
        included = self.build_complete_graph().indicators if indicators is None else indicators
        forcing_log_odds = jnp.where(included, jnp.inf, -jnp.inf)
        position, _, _ = self.run_gibbs_sweep(key, position, Graph(included), forcing_log_odds)
        return position

    def run_gibbs_sweep(
        self, key: Array, position: Array, graph: Graph, log_prior_odds: Array
    ) -> tuple[Array, Graph, Array]:
        """Apply `move_edges` as a full Gibbs sweep, which also redraws the included weights."""
        gibbs_model = dataclasses.replace(self, selection_includes_sweep=True)
        return gibbs_model.move_edges(key, position, graph, log_prior_odds)

    def run_metropolis_sweep(
        self, key: Array, position: Array, active: Array, proposal_sd: Array
    ) -> tuple[Array, Array]:
        """Make one random-walk Metropolis update of each active coordinate.

        Args:
            key: A PRNG key.
            position: The parameters, shape (d,).
            active: The mask of the coordinates that move, shape (d,).
            proposal_sd: The SD of each coordinate's proposal, shape (d,).

        Returns:
            The new position and each coordinate's acceptance probability, both of shape (d,).
        """
        block = self.density.block
        entry_sd = block.build_matrix(jnp.where(active, proposal_sd, 0))
        sweep = run_random_walk_sweep(key, block, block.build_matrix(position), entry_sd)
        acceptance_probabilities = block.layout.join(
            weights=block.edge_set.to_vector(sweep.acceptance_probabilities),
            diagonal=jnp.diag(sweep.acceptance_probabilities),
        )
        return block.flatten_matrix(sweep.entries), acceptance_probabilities
