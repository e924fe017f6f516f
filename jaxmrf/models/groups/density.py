"""The density of G ordinal MRFs that differ from a shared one.

Each parameter of group g is θ + δ_g, with δ = (scale / √2) Q z for orthonormal contrasts Q. The
slab of z is spherical, a standard normal or a multivariate Student t, so it depends neither on Q
nor on the order of the groups. In both cases the difference between two groups has that `scale`.
The slab of an edge's z is scaled by its entry of `edge_scales`.

Thresholds are centered at the pooled mean scores. Those of an ordinal variable take the slab on all
m + 1 categories, minus category 0, so that reverse scoring leaves it unchanged. For each contrast
they then have the precision I - 1 1ᵀ / (m + 1).

A position is a flattened (G, d) array: θ, and then the G - 1 rows of z, each laid out as in
`DiscreteDensity`. The indicators are those of the E edges, and then, if
`selects_main_differences`, those of the p variables.
"""

import dataclasses
import math
from operator import itemgetter
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.scipy.special import gammaln

from jaxmrf._internal.pytrees import pytree, static
from jaxmrf.models.discrete.conditional import RowBlocks, promote_to_float64
from jaxmrf.models.discrete.density import DiscreteDensity
from jaxmrf.models.discrete.matched import MatchedRows
from jaxmrf.models.execution_policy import ExecutionPolicy
from jaxmrf.models.imputation import StatisticsDelta


class DensityTerms(NamedTuple):
    """The terms of a log density, by the parameters that they depend on.

    Attributes:
        node_terms: Shape (p,). Each depends on one variable's main effects and weights.
        edge_terms: Shape (E,). Each depends on one edge's weights.
        global_term: A scalar: the log likelihood if it does not separate by node, and otherwise 0.
    """

    node_terms: Array
    edge_terms: Array
    global_term: Array


@pytree
class GroupDensity:
    """The posterior on a fixed set of differences.

    Attributes:
        groups: The groups' densities, stacked on a leading axis. Each has the priors of θ.
        design: The map from θ and z to the groups' parameters, shape (G, G).
        edge_scales: The scale of each edge's differences over that of the thresholds', shape (E,).
        degrees_of_freedom: The degrees of freedom of the slab, or None if it is normal.
        selects_main: Whether each variable's threshold differences have an indicator.
        policy: Decides whether the groups are evaluated together or sequentially.
    """

    groups: DiscreteDensity
    design: Array
    edge_scales: Array
    degrees_of_freedom: int | None = static()
    selects_main_differences: bool = static()
    policy: ExecutionPolicy = static()

    @property
    def shared(self) -> DiscreteDensity:
        """The first group's density, for the layout and the priors of θ."""
        return jax.tree.map(itemgetter(0), self.groups)

    @property
    def num_groups(self) -> int:
        return len(self.design)

    @property
    def num_indicators(self) -> int:
        return self.shared.num_edges + self.selects_main_differences * self.shared.num_variables

    def build_initial_position(self) -> Array:
        return jnp.tile(self.shared.build_initial_position(), self.num_groups)

    def apply_delta(self, delta: StatisticsDelta) -> GroupDensity:
        """Return the density with new values in the missing cells. `delta` is stacked by group."""
        groups = jax.vmap(DiscreteDensity.apply_delta)(self.groups, delta)
        return dataclasses.replace(self, groups=groups)

    def split(self, vector: Array) -> tuple[Array, Array]:
        """Split a flat vector into main effects, shape (G, K, p), and weights, shape (G, E)."""
        return jax.vmap(self.shared.split)(vector.reshape(self.num_groups, -1))

    def compute_group_positions(self, position: Array) -> Array:
        """Map θ and z to each group's own position, shape (G, d)."""
        return multiply_columnwise(self.design, position.reshape(self.num_groups, -1))

    def build_weight_matrices(self, position: Array) -> Array:
        """Return each group's weights, shape (G, p, p)."""
        _, edges = self.split(self.compute_group_positions(position))
        return jax.vmap(self.shared.build_weight_matrix)(edges)

    def expand_to_coordinates(self, indicator_mask: Array) -> Array:
        """Return a flat mask of the coordinates of z that belong to the masked indicators."""
        parameter_mask, num_edges = self.shared.effects.parameter_mask, self.shared.num_edges
        node_mask = indicator_mask[None, num_edges:] if self.selects_main_differences else False
        main_mask = parameter_mask & node_mask
        contrast_mask = jnp.concatenate([main_mask.ravel(), indicator_mask[:num_edges]])
        is_contrast = np.arange(self.num_groups) > 0
        return (contrast_mask[None] & is_contrast[:, None]).ravel()

    def arrange_by_indicator(self, node_values: Array, edge_values: Array) -> Array:
        """Combine values of the nodes (p,) and the edges (E,) into one for each indicator."""
        return (
            jnp.concatenate([edge_values, node_values])
            if self.selects_main_differences
            else edge_values
        )

    def get_active_mask(self, indicators: Array | None) -> Array:
        """Return the flat mask of the coordinates that move. None includes every difference."""
        mask = jnp.tile(self.shared.get_active_mask(None), self.num_groups)
        return mask if indicators is None else mask & ~self.expand_to_coordinates(~indicators)

    def logdensity(self, position: Array) -> Array:
        """Compute the log density up to a constant. Excluded differences must be 0."""
        terms = self.compute_terms(position)
        return terms.node_terms.sum() + terms.edge_terms.sum() + terms.global_term

    def log_likelihood(self, position: Array) -> Array:
        """Compute the weighted log likelihood of all groups, a scalar."""
        return self._sum_likelihood_terms(self.groups, position).sum()

    def log_prior(self, position: Array) -> Array:
        """Compute the log prior on a fixed set of differences up to a constant, a scalar."""
        node_terms, edge_terms = self.compute_prior_terms(position)
        return node_terms.sum() + edge_terms.sum()

    @jax.jit
    def compute_terms(self, position: Array, rows: MatchedRows | None = None) -> DensityTerms:
        """Compute the terms of the log density.

        Args:
            position: Shape (G d,).
            rows: Cached rest scores, stacked by group, to use instead of the groups' own rows.
        """
        groups = self.groups
        if rows is not None:  # A node-separable likelihood uses them only as a `RestScoreSource`.
            groups = dataclasses.replace(groups, rows=cast(RowBlocks, rows))
        node_terms, edge_terms = self.compute_prior_terms(position)
        likelihood_terms = self._sum_likelihood_terms(groups, position)
        if groups.likelihood.is_node_separable:
            zero = jnp.zeros((), likelihood_terms.dtype)
            return DensityTerms(node_terms + likelihood_terms, edge_terms, zero)
        return DensityTerms(node_terms, edge_terms, likelihood_terms)

    def compute_prior_terms(self, position: Array) -> tuple[Array, Array]:
        """Compute the log prior by node, shape (p,), and by edge, shape (E,).

        The slab of z is taken relative to its density at 0.
        """
        shared = self.shared
        main, edges = self.split(position)
        node_terms = shared.effects.log_prior(main[0], shared.compute_mean_rest_scores(edges[0]))
        node_terms += self._compute_log_slab(*self._compute_main_norms(main))
        edge_terms = shared.slab.logpdf(edges[0])
        squared_norms = jnp.sum(edges[1:] ** 2, axis=0) / self.edge_scales**2
        edge_terms += self._compute_log_slab(squared_norms, self.num_groups - 1)
        return promote_to_float64(node_terms), promote_to_float64(edge_terms)

    def compute_log_slab_constants(self) -> Array:
        """Compute the slab's log density at 0 for each indicator."""
        num_contrasts = self.num_groups - 1
        parameter_counts = self.arrange_by_indicator(
            self.shared.effects.parameter_mask.sum(axis=0), jnp.ones(self.shared.num_edges, int)
        )
        half_dimensions = num_contrasts * parameter_counts / 2
        constants = -half_dimensions * np.log(2 * np.pi)
        if (degrees := self.degrees_of_freedom) is not None:
            constants = gammaln(half_dimensions + degrees / 2) - math.lgamma(degrees / 2)
            constants -= half_dimensions * np.log(degrees * np.pi)
        log_determinants = self.arrange_by_indicator(
            jnp.linalg.slogdet(self.compute_main_precision())[1],
            -2 * jnp.log(promote_to_float64(self.edge_scales)),
        )
        return constants + num_contrasts / 2 * log_determinants

    def compute_main_precision(self) -> Array:
        """Compute the slab's precision for one contrast of each variable's thresholds.

        Returns:
            Shape (p, K, K), with a 1 on the diagonal for each unused slot.
        """
        mask = self.shared.effects.parameter_mask.T
        coefficients = self._compute_rank_one_coefficients()
        rank_one = coefficients[:, None, None] * mask[:, :, None] * mask[:, None]
        return jnp.eye(mask.shape[1], dtype=rank_one.dtype)[None] - rank_one

    def compute_main_precision_scale(self, position: Array) -> Array:
        """Compute the factor on that precision that approximates the slab near `position`; (p,)."""
        main, _ = self.split(position)
        squared_norms, dimensions = self._compute_main_norms(main)
        if (degrees := self.degrees_of_freedom) is None:
            return jnp.ones_like(squared_norms)
        return (dimensions + degrees) / (degrees + squared_norms)

    def _sum_likelihood_terms(self, groups: DiscreteDensity, position: Array) -> Array:
        """Sum over groups. The result has shape (p,) if the likelihood separates by node."""

        def evaluate_group(inputs: tuple[DiscreteDensity, Array]) -> Array:
            group, group_position = inputs
            terms = group.likelihood.log_likelihood(group, group_position)
            return promote_to_float64(group.likelihood_weight) * terms

        stacked = groups, self.compute_group_positions(position)
        return self.policy.map_groups(evaluate_group, stacked).sum(axis=0)

    def _compute_rank_one_coefficients(self) -> Array:
        """Compute 1 / (m + 1) for each ordinal variable, and 0 for a Blume-Capel one."""
        effects = self.shared.effects
        coefficients = 1 / (effects.parameter_mask.sum(axis=0) + 1)
        return jnp.where(effects.is_blume_capel, 0, coefficients).astype(self.design.dtype)

    def _compute_main_norms(self, main: Array) -> tuple[Array, Array]:
        """Compute the squared Mahalanobis norm of each variable's z, and its dimension."""
        contrasts = main[1:]
        squares = jnp.sum(contrasts**2, axis=1)
        squares -= self._compute_rank_one_coefficients() * contrasts.sum(axis=1) ** 2
        dimensions = len(contrasts) * self.shared.effects.parameter_mask.sum(axis=0)
        return squares.sum(axis=0), dimensions.astype(main.dtype)

    def _compute_log_slab(self, squared_norms: Array, dimensions: Array | int) -> Array:
        if (degrees := self.degrees_of_freedom) is None:
            return -squared_norms / 2
        return -(dimensions + degrees) / 2 * jnp.log1p(squared_norms / degrees)


def build_design_matrix(num_groups: int, scale: float) -> np.ndarray:
    """Build a column of ones, followed by Helmert's orthonormal contrasts times `scale` / √2."""
    contrasts = scipy.linalg.helmert(num_groups).T * scale / np.sqrt(2)
    return np.column_stack([np.ones(num_groups), contrasts])


def multiply_columnwise(matrix: Array, columns: Array) -> Array:
    """Compute `matrix` @ `columns`, where a third axis of `matrix` gives each column its own.

    Written as a sum of products, it fuses with adjacent operations and preserves exact zeros.
    """
    return jnp.sum(jnp.atleast_3d(matrix) * columns[None], axis=1)
