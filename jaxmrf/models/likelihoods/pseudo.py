"""The pseudolikelihood, whose updates move all the edges of a matching in one pass over the rows.

A round-robin schedule of about p matchings visits every edge. A weight moves its nodes' main
effects along their regression on it. That shear has Jacobian 1, and allows longer steps.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmrf._internal.pytrees import pytree, static
from jaxmrf.kernels.metropolis import compute_acceptance_probability
from jaxmrf.models.discrete.curvature import HessianMetric, build_hessian_metric
from jaxmrf.models.discrete.density import DiscreteDensity, join_position
from jaxmrf.models.discrete.flips import EdgeUpdate, FlipProposal
from jaxmrf.models.discrete.line_updates import LineDirections, sweep_lines
from jaxmrf.models.discrete.matched import build_partner_mask, sum_with_partner
from jaxmrf.models.edges import RoundRobinSchedule, matrix_to_edges
from jaxmrf.models.indexing import take_unchecked
from jaxmrf.models.likelihoods.protocol import DiscreteLikelihood
from jaxmrf.models.slab import EdgeSlab


@pytree
class Pseudolikelihood(DiscreteLikelihood):
    """The product of all full conditionals, which `likelihood="pseudo"` selects.

    Its updates evaluate the conditionals directly and do not call `log_likelihood`. To define a
    different likelihood, subclass `DiscreteLikelihood` and not this class.

    Attributes:
        zero_slope_proposals: Whether new weights are proposed as if the likelihood had no slope at
            0. `specialize` sets it for an unweighted pseudolikelihood with imputation. That counts
            newly imputed cells twice, so the result depends on the proposal, and this proposal
            agrees with bgms.
    """

    zero_slope_proposals: bool = static(default=False)

    name = "pseudo"
    is_node_separable = True
    information_ratio = 1.0

    @property
    def supports_edge_swaps(self) -> bool:
        # Where the result depends on the proposals, only those that agree with bgms are used.
        return not self.zero_slope_proposals

    def specialize(
        self, *, num_categories: tuple[int, ...], has_missing_values: bool, weight: float | Array
    ) -> Pseudolikelihood:
        return Pseudolikelihood(zero_slope_proposals=has_missing_values and bool(weight == 1))

    def log_likelihood(self, density: DiscreteDensity, position: Array) -> Array:
        return density.sum_log_conditionals(position)

    def build_metric(self, density: DiscreteDensity, position: Array) -> HessianMetric:
        return build_hessian_metric(density, position)

    def update_edges(
        self,
        key: Array,
        density: DiscreteDensity,
        metric: HessianMetric,
        position: Array,
        indicators: Array,
        log_prior_odds: Array,
    ) -> EdgeUpdate:
        def propose_flips(
            weights: Array, partner: Array, inputs: tuple[Array, Array]
        ) -> tuple[Array, Array]:
            information, (sd, mode_slope, slab_factors, *proposal_fields) = inputs
            proposal = FlipProposal(*proposal_fields)
            # A flip and its reverse must use the same slope, so it is taken where the weight is 0.
            own_weights = jnp.where(build_partner_mask(partner), proposal.weight[:, None], 0)
            displacement = weights - own_weights - metric.mode_weights
            slope_decrease = sum_with_partner(jnp.sum(information * displacement, axis=1), partner)
            slope = jnp.zeros_like(sd) if self.zero_slope_proposals else mode_slope - slope_decrease
            return proposal.compute_step(EdgeSlab(density.slab.base, slab_factors), slope, sd)

        _, edges = density.split(position)
        proposals = FlipProposal.draw(key, edges, indicators, log_prior_odds)
        rounds = RoundRobinSchedule(density.num_variables)
        edge_columns = (
            matrix_to_edges(metric.weight_sd),
            matrix_to_edges(metric.mode_gradient),
            density.slab.factors,
        )
        edge_table = jnp.stack([*edge_columns, *proposals], axis=1)
        inputs = (
            metric.information[rounds.nodes, rounds.partners],
            take_unchecked(edge_table, rounds.edges).swapaxes(1, 2),
        )
        uniforms = rounds.expand_to_rounds(proposals.uniform, unpaired=1)
        lines = _build_edge_lines(density, metric, rounds)
        result = sweep_lines(density, position, lines, propose_flips, inputs, uniforms)
        position = join_position(result.main, edges + rounds.collect_by_edge(result.steps))
        return proposals.build_update(
            position, indicators, rounds.collect_by_edge(result.log_ratios)
        )

    def update_coordinates(
        self,
        key: Array,
        density: DiscreteDensity,
        metric: HessianMetric,
        position: Array,
        active: Array,
        proposal_sd: Array,
    ) -> tuple[Array, Array]:
        """Update the main effects, one slot in a round, and then the weights, one matching each."""
        rounds = RoundRobinSchedule(density.num_variables)
        main, edges = density.split(position)
        num_slots = len(main)

        def arrange_by_round(vector: Array, fill_value: float) -> Array:
            slot_values, edge_values = density.split(vector)
            return jnp.concatenate([slot_values, rounds.expand_to_rounds(edge_values, fill_value)])

        def get_precomputed_proposal(
            weights: Array, partner: Array, inputs: tuple[Array, Array]
        ) -> tuple[Array, Array]:
            return inputs

        step_key, accept_key = jax.random.split(key)
        steps = proposal_sd * jax.random.normal(step_key, position.shape, position.dtype)
        uniforms = jax.random.uniform(accept_key, position.shape, position.dtype)
        uniforms = jnp.where(active, uniforms, 1)
        _, edge_steps = density.split(steps)
        log_slab_ratios = density.slab.logpdf(edges + edge_steps) - density.slab.logpdf(edges)
        inputs = (
            arrange_by_round(steps, 0),
            arrange_by_round(join_position(jnp.zeros_like(main), log_slab_ratios), 0),
        )

        # In the round for one slot of the main effects, every node is its own partner.
        nodes = np.broadcast_to(np.arange(density.num_variables, dtype=np.int32), main.shape)
        unit_effects = jnp.eye(num_slots, dtype=main.dtype)[:, :, None] * jnp.ones_like(main)[None]
        lines = jax.tree.map(
            lambda *leaves: jnp.concatenate(leaves),
            LineDirections.from_rounds(density, nodes, unit_effects),
            _build_edge_lines(density, metric, rounds),
        )
        result = sweep_lines(
            density,
            position,
            lines,
            get_precomputed_proposal,
            inputs,
            arrange_by_round(uniforms, 1),
        )
        probabilities = compute_acceptance_probability(result.log_ratios)
        return (
            join_position(result.main, edges + rounds.collect_by_edge(result.steps[num_slots:])),
            join_position(
                probabilities[:num_slots], rounds.collect_by_edge(probabilities[num_slots:])
            ),
        )


def _build_edge_lines(
    density: DiscreteDensity, metric: HessianMetric, rounds: RoundRobinSchedule
) -> LineDirections:
    main_direction = metric.regression[:, rounds.nodes, rounds.partners].swapaxes(0, 1)
    return LineDirections.from_rounds(density, rounds.partners, main_direction)
