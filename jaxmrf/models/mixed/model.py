"""The mixed MRF with its updates, which are those of its two blocks.

Given W_yx and K, the discrete block is an ordinal MRF with shifted weights, and is updated as one.
The other edges are updated by columns of K. Those change M, which the data determine precisely, so
wherever an edge between discrete variables is included, its weight compensates for the change. That
shear has Jacobian 1.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxmrf._internal.pytrees import pytree
from jaxmrf.kernels.elementwise import sweep_coordinates
from jaxmrf.models.continuous.columns import DiscreteCoupling
from jaxmrf.models.continuous.inversion import invert_by_cholesky
from jaxmrf.models.continuous.normalizer_ratio import LogNormalizerRatio
from jaxmrf.models.continuous.sweeps import run_conjugate_sweep, run_random_walk_sweep
from jaxmrf.models.discrete.density import DiscreteMarginal
from jaxmrf.models.discrete.distribution import PairwiseDistribution
from jaxmrf.models.edges import edges_to_matrix, matrix_to_edges
from jaxmrf.models.masked import MaskedModel
from jaxmrf.models.mixed.curvature import MixedMetric
from jaxmrf.models.mixed.density import MixedDensity
from jaxmrf.models.mixed.layout import MixedParameters
from jaxmrf.models.protocols import Graph
from jaxmrf.models.swaps import EdgeSwaps


@pytree
class MixedMRF(MaskedModel):
    """A network of discrete and continuous variables. It implements `GraphModel` and `SweepModel`.

    Attributes:
        density: The posterior on a fixed graph.
        metric: The metric at its mode.
        log_normalizer_ratio: The correction for the hierarchical graph prior, or None under the
            joint graph prior.
        swaps: The proposals that swap edges between correlated variables, or None.
    """

    density: MixedDensity
    metric: MixedMetric
    log_normalizer_ratio: LogNormalizerRatio | None
    swaps: EdgeSwaps | None = None

    def record(self, position: Array, indicators: Array | None) -> dict[str, Array]:
        """Return the weights (E,), the diagonal of K and m (q,), μ and τ (p, K), and M by edge."""
        density = self.density
        parameters = density.layout.split(position)
        marginal = density.marginalize_at(position)
        discrete_record = marginal.density.record(density.build_discrete_position(parameters))
        segments = density.layout.split_segments(position)
        return {
            "weights": segments.edges,
            "diagonal": segments.diagonal,
            "thresholds": discrete_record["thresholds"],
            "means": marginal.uncentered_means,
            "centred": parameters.main.T,
            "marginal_weights": matrix_to_edges(parameters.discrete + marginal.induced_weights),
        }

    def compute_discrete_marginals(self, position: Array) -> list[DiscreteMarginal]:
        """Return the discrete variables' density with y integrated out, and their position."""
        density = self.density
        discrete_position = density.build_discrete_position(density.layout.split(position))
        return [DiscreteMarginal(density.marginalize_at(position).density, discrete_position)]

    def compute_row_distribution(self, key: Array, position: Array) -> PairwiseDistribution:
        """Return the joint distribution, so that a discrete cell is imputed given y too."""
        density = self.density
        parameters = density.layout.split(position)
        # τ includes what integrating y out adds to each squared score, so that is subtracted here.
        induced_weights = density.marginalize_at(position).induced_weights
        discrete = parameters.discrete - jnp.diag(jnp.diag(induced_weights))
        continuous = -density.block.build_matrix(position) / 2
        return PairwiseDistribution(
            logits=density.discrete.effects.compute_masked_logits(parameters.main),
            weights=jnp.block([[discrete, parameters.cross.T], [parameters.cross, continuous]]),
            center=jnp.concatenate([density.discrete.mean_codes, parameters.means]),
        )

    def build_complete_graph(self) -> Graph:
        """Return the graph with every edge, and any auxiliary precision matrix of its prior."""
        auxiliary_precision = None
        if self.log_normalizer_ratio is not None:
            auxiliary_precision = self.density.block.drop_likelihood().compute_empty_graph_mean()
        return Graph(jnp.ones(self.density.layout.num_edges, bool), auxiliary_precision)

    def flip_edges(
        self, key: Array, position: Array, graph: Graph, log_prior_odds: Array
    ) -> tuple[Array, Graph, Array]:
        """Update the edges between discrete variables, and then the others column by column.

        The arguments and the results are those of `GraphModel.move_edges`.
        """
        density, layout = self.density, self.density.layout
        discrete_key, column_key = jax.random.split(key)
        parameters = layout.split(position)
        log_prior_odds_blocks = layout.split_edges(log_prior_odds)
        marginal_density = density.marginalize_at(position).density
        update = marginal_density.likelihood.update_edges(
            discrete_key,
            marginal_density,
            self.metric.discrete,
            density.build_discrete_position(parameters),
            matrix_to_edges(layout.split_edges(graph.indicators).discrete),
            matrix_to_edges(log_prior_odds_blocks.discrete),
        )
        parameters = self._replace_discrete(parameters, update.position)
        is_included = edges_to_matrix(update.indicators, layout.num_discrete)
        coupling, restore_parameters = self._build_coupling(parameters, is_included)
        augmented, auxiliary_precision, column_log_odds = run_conjugate_sweep(
            column_key,
            density.center_block(parameters.means),
            _augment_precision(parameters),
            jnp.hstack([log_prior_odds_blocks.continuous, log_prior_odds_blocks.cross]),
            redraw=False,
            coupling=coupling,
            log_normalizer_ratio=self.log_normalizer_ratio,
            auxiliary_precision=graph.auxiliary,
        )
        position = layout.join(restore_parameters(augmented))
        continuous_log_odds, cross_log_odds = jnp.split(
            column_log_odds, [layout.num_continuous], axis=1
        )
        log_odds = layout.join_edges(
            discrete=edges_to_matrix(update.log_odds, layout.num_discrete),
            cross=cross_log_odds,
            continuous=continuous_log_odds,
        )
        indicators = layout.split_segments(position).edges != 0
        return position, Graph(indicators, auxiliary_precision), log_odds

    def run_metropolis_sweep(
        self, key: Array, position: Array, active: Array, proposal_sd: Array
    ) -> tuple[Array, Array]:
        """Update the discrete block, the columns of K and the means; see `SweepModel`."""
        density, layout = self.density, self.density.layout
        discrete_key, column_key, means_key = jax.random.split(key, 3)
        parameters, masks = layout.split(position), layout.split(active)
        sd = layout.split(jnp.where(active, proposal_sd, 0))
        marginal_density = density.marginalize_at(position).density
        discrete_position, discrete_acceptance = marginal_density.likelihood.update_coordinates(
            discrete_key,
            marginal_density,
            self.metric.discrete,
            density.build_discrete_position(parameters),
            density.build_discrete_position(masks).astype(bool),
            density.build_discrete_position(sd),
        )
        parameters = self._replace_discrete(parameters, discrete_position)
        coupling, restore_parameters = self._build_coupling(parameters, masks.discrete)
        augmented, column_acceptance = run_random_walk_sweep(
            column_key,
            density.center_block(parameters.means),
            _augment_precision(parameters),
            _augment_precision(sd),
            coupling,
        )
        parameters = restore_parameters(augmented)
        means, means_acceptance = sweep_coordinates(
            means_key,
            lambda means: density.logdensity(layout.join(parameters._replace(means=means))),
            parameters.means,
            masks.means,
            sd.means,
        )
        continuous_acceptance, cross_acceptance = jnp.split(
            column_acceptance, [layout.num_continuous], axis=1
        )
        acceptance = self._replace_discrete(parameters, discrete_acceptance)._replace(
            means=means_acceptance,
            cross=cross_acceptance,
            continuous=continuous_acceptance,
            diagonal=jnp.diag(column_acceptance),
        )
        return layout.join(parameters._replace(means=means)), layout.join(acceptance)

    def _replace_discrete(
        self, parameters: MixedParameters, discrete_position: Array
    ) -> MixedParameters:
        main, edges = self.density.discrete.split(discrete_position.astype(float))
        weights = edges_to_matrix(edges, self.density.layout.num_discrete)
        return parameters._replace(main=main, discrete=weights)

    def _build_coupling(
        self, parameters: MixedParameters, is_included: Array
    ) -> tuple[DiscreteCoupling, Callable[[Array], MixedParameters]]:
        """Build the coupling that holds M fixed on the edges where `is_included`, shape (p, p).

        Returns:
            The coupling, and the map from an augmented precision matrix back to parameters.
        """
        density, q = self.density, self.density.layout.num_continuous
        initial_covariance, _ = invert_by_cholesky(_augment_precision(parameters)[:, :q])
        initial = density.marginalize(parameters, initial_covariance)
        marginal_weights = parameters.discrete + initial.induced_weights

        def apply_shear(cross_precision: Array, covariance: Array) -> MixedParameters:
            # Subtracting from 0 keeps an excluded weight at +0.
            updated = parameters._replace(cross=0 - cross_precision / 2)
            induced_weights = density.marginalize(updated, covariance).induced_weights
            discrete = jnp.where(is_included, marginal_weights - induced_weights, 0)
            return updated._replace(discrete=discrete)

        def compute_coupled_terms(cross_precision: Array, covariance: Array) -> Array:
            sheared = apply_shear(cross_precision, covariance)
            return density.compute_coupled_terms(sheared, covariance)

        def restore_parameters(augmented: Array) -> MixedParameters:
            precision, cross_precision = jnp.split(augmented, [q], axis=1)
            covariance, _ = invert_by_cholesky(precision)
            sheared = apply_shear(cross_precision, covariance)
            return sheared._replace(continuous=0 - precision / 2, diagonal=jnp.diag(precision))

        coupling = DiscreteCoupling(
            density.center_cross_scatter(parameters.means),
            density.score_scatter,
            density.cross_slab_factors,
            compute_coupled_terms,
        )
        return coupling, restore_parameters


def _augment_precision(parameters: MixedParameters) -> Array:
    """Append the columns V = -2 W_yx to K, which gives shape (q, q + p)."""
    precision = jnp.diag(parameters.diagonal) - 2 * parameters.continuous
    return jnp.hstack([precision, -2 * parameters.cross])
