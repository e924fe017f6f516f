"""The exact likelihood, whose normalizer is a sum over every response pattern.

A flip multiplies f by a factor that depends on two variables, so their marginal distribution gives
the change of the normalizer. One marginal table over half the variables serves all edges among
them, and six tables cover the graph.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxmrf._internal.pytrees import pytree, select, static
from jaxmrf.models.discrete.conditional import promote_to_float64
from jaxmrf.models.discrete.curvature import HessianMetric
from jaxmrf.models.discrete.density import DiscreteDensity, join_position
from jaxmrf.models.discrete.flips import EdgeUpdate, FlipProposal, build_edge_direction
from jaxmrf.models.discrete.patterns import ResponsePatterns
from jaxmrf.models.edges import EdgeSet
from jaxmrf.models.indexing import index_leading_axis, take_unchecked
from jaxmrf.models.likelihoods.protocol import DiscreteLikelihood


@pytree
class EnumeratedLikelihood(DiscreteLikelihood):
    """The likelihood of the joint distribution, which `likelihood="exact"` selects.

    Attributes:
        num_categories: The number of categories of each variable. `specialize` sets it.
    """

    num_categories: tuple[int, ...] = static(default=())

    name = "exact"

    def specialize(
        self, *, num_categories: tuple[int, ...], has_missing_values: bool, weight: float | Array
    ) -> EnumeratedLikelihood:
        patterns = ResponsePatterns(num_categories)  # This raises if there are too many.
        return EnumeratedLikelihood(patterns.num_categories)

    def log_likelihood(self, density: DiscreteDensity, position: Array) -> Array:
        patterns = ResponsePatterns(self.num_categories)
        log_potential = density.sum_log_potentials(position)
        return log_potential - density.num_rows * patterns.compute_log_normalizer(
            density.build_distribution(position)
        )

    def update_edges(
        self,
        key: Array,
        density: DiscreteDensity,
        metric: HessianMetric,
        position: Array,
        indicators: Array,
        log_prior_odds: Array,
    ) -> EdgeUpdate:
        patterns = ResponsePatterns(self.num_categories)
        _, edges = density.split(position)
        proposals = FlipProposal.draw(key, edges, indicators, log_prior_odds)
        log_ratios = jnp.zeros_like(edges)
        for pair, endpoints in patterns.partition_edges():
            edge_indices = EdgeSet(density.num_variables).index_matrix[*endpoints.T]
            log_marginal = patterns.compute_log_marginal(density.build_distribution(position), pair)
            log_probabilities = jax.nn.log_softmax(log_marginal)
            table_proposals = FlipProposal(
                *(take_unchecked(field, edge_indices) for field in proposals)
            )
            (position, _), table_log_ratios = lax.scan(
                partial(_flip_edge, density, metric, jnp.asarray(patterns.enumerate_codes(pair))),
                (position, log_probabilities),
                (jnp.asarray(endpoints), jnp.asarray(edge_indices), table_proposals),
            )
            log_ratios = log_ratios.at[edge_indices].set(table_log_ratios)
        return proposals.build_update(position, indicators, log_ratios)


def _flip_edge(
    density: DiscreteDensity,
    metric: HessianMetric,
    codes: Array,
    carry: tuple[Array, Array],
    inputs: tuple[Array, Array, FlipProposal],
) -> tuple[tuple[Array, Array], Array]:
    """Try one flip. The carry is the position and the log probabilities of the patterns `codes`."""
    position, log_probabilities = carry
    endpoints, edge_index, proposal = inputs
    i, j = endpoints
    dtype = position.dtype
    main_direction, edge_direction = build_edge_direction(density, metric, edge_index, endpoints)
    direction = join_position(main_direction, edge_direction)

    # The sufficient statistic along the direction: for each pattern, and summed over the data.
    logits = promote_to_float64(density.effects.compute_logits(main_direction))
    mean_codes = promote_to_float64(density.mean_codes)
    first_codes, second_codes = index_leading_axis(codes, i), index_leading_axis(codes, j)
    statistic = 2 * (first_codes - mean_codes[i]) * (second_codes - mean_codes[j])
    statistic += take_unchecked(index_leading_axis(logits.T, i), first_codes) + take_unchecked(
        index_leading_axis(logits.T, j), second_codes
    )
    observed = jnp.sum(density.category_counts * logits) + density.cross_products[i, j]

    probabilities_at_zero = jax.nn.softmax(log_probabilities - proposal.weight * statistic)
    mean = probabilities_at_zero @ statistic
    slope = observed - density.num_rows * mean
    information = density.num_rows * (probabilities_at_zero @ (statistic - mean) ** 2)
    slab = density.slab.select(edge_index)
    sd = (information + slab.curvature(jnp.zeros((), dtype))) ** -0.5
    step, log_ratio = proposal.compute_step(slab, slope.astype(dtype), sd.astype(dtype))

    new_position = position + step * direction
    tilted = log_probabilities + step * statistic
    log_normalizer_ratio = jax.nn.logsumexp(tilted)
    log_ratio += (step * observed - density.num_rows * log_normalizer_ratio).astype(dtype)
    log_ratio += density.log_main_prior(new_position) - density.log_main_prior(position)
    is_accepted = proposal.is_accepted(log_ratio)
    return select(is_accepted, (new_position, tilted - log_normalizer_ratio), carry), log_ratio
