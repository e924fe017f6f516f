"""A metric for a comparison, from the `HessianMetric` of each group.

An edge has a G × G precision in θ and z, and a variable's thresholds have one of GK × GK given the
weights. Each covariance is factored as U Uᵀ with U upper triangular and θ first. Then θ follows z
along its regression, and masking z leaves the exact factor of θ, so one metric suits every graph.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxmrf._internal.pytrees import cast_floats, pytree
from jaxmrf.models.decorrelation import decorrelate_edges
from jaxmrf.models.discrete.curvature import (
    HessianMetric,
    approximate_by_pseudolikelihood,
    build_hessian_metric,
)
from jaxmrf.models.discrete.density import DiscreteDensity, join_position, split_position
from jaxmrf.models.edges import EdgeSet, edges_to_matrix, matrix_to_edges
from jaxmrf.models.groups.density import GroupDensity, multiply_columnwise
from jaxmrf.models.indexing import take_unchecked
from jaxmrf.models.slab import EdgeSlab
from jaxmrf.priors import Normal

# The groups' own metrics omit the slab, because it belongs to θ.
_FLAT_SLAB = EdgeSlab(Normal(1e3), np.ones(()))


@pytree
class GroupMetric:
    """The factor of the inverse mass matrix of a `GroupDensity`.

    Attributes:
        design: `GroupDensity.design`, shape (G, G).
        edge_factor: U for each edge, shape (G, G, E).
        edge_inverse_factor: Its inverse.
        main_factor: U for each variable, shape (GK, GK, p).
        main_inverse_factor: Its inverse.
        regression: The regression of each group's thresholds on its weights, shape (G, K, p, p).
        regression_projection: Maps the changes that those regressions predict to a whitened step,
            shape (GK, GK, p).
        decorrelation: As in `HessianMetric`, averaged over the groups; shape (p, p).
        information: As in `HessianMetric`, for each group; shape (G, p, p, p).
        edge_prior_precision: The precision of the priors on the edges' θ and z, shape (G, E).
        mode: The flat position at which the Hessian was evaluated.
        active: The flat mask of the coordinates that move.
    """

    design: Array
    edge_factor: Array
    edge_inverse_factor: Array
    main_factor: Array
    main_inverse_factor: Array
    regression: Array
    regression_projection: Array
    decorrelation: Array
    information: Array
    edge_prior_precision: Array
    mode: Array
    active: Array

    def restrict(self, active: Array) -> GroupMetric:
        """Return the metric for the coordinates where the flat mask `active` is true."""
        return dataclasses.replace(self, active=active)

    def scale(self, whitened: Array) -> Array:
        """Multiply the flat vector `whitened` by the factor."""
        main, edges = self._split(whitened)
        edges = jax.vmap(
            lambda values: matrix_to_edges(decorrelate_edges(self.decorrelation, values))
        )(edges)
        return self.scale_blockwise(self._join(main, edges))

    def scale_blockwise(self, whitened: Array) -> Array:
        """Apply `scale` without the decorrelation, so an edge moves only itself and its nodes."""
        main, edges = self._split(whitened)
        main_mask, edge_mask = self._split(self.active)
        edges = multiply_columnwise(self.edge_factor, jnp.where(edge_mask, edges, 0))
        main += self._predict_main_step(self._build_weight_matrices(edges))
        main = multiply_columnwise(self.main_factor, jnp.where(main_mask, main, 0))
        return self._join(main, edges)

    def predict_gradient(self, position: Array, partner: Array) -> Array:
        """Predict the flat gradient along `scale_blockwise`, as if the log density were quadratic.

        Of the edges' entries, only those between a node and its `partner`, shape (p,), are valid.
        """
        main, edges = self._split(position - self.mode)
        weights = self._build_weight_matrices(edges)
        first, second = EdgeSet(len(partner)).endpoints
        information = self.information[:, np.arange(len(partner)), partner]
        node_terms = jnp.sum(information * weights, axis=2).T
        group_terms = (take_unchecked(node_terms, first) + take_unchecked(node_terms, second)).T
        edge_terms = multiply_columnwise(self.design.T, group_terms)
        edge_terms += self.edge_prior_precision * edges
        main_terms = multiply_columnwise(self.main_inverse_factor, main)
        main_terms -= self._predict_main_step(weights)
        edge_terms = multiply_columnwise(self.edge_factor.swapaxes(0, 1), edge_terms)
        return -self._join(main_terms, edge_terms)

    def whiten(self, position: Array) -> Array:
        """Compute the flat step that `scale_blockwise` maps to each indicator's part of z."""
        main, edges = self._split(position)
        return self._join(
            multiply_columnwise(self.main_inverse_factor, main),
            multiply_columnwise(self.edge_inverse_factor, edges),
        )

    def compute_log_jacobian_terms(self) -> Array:
        """Compute flat terms that sum, for each indicator, to log |∂ `scale_blockwise`|."""
        diagonals = (jnp.diagonal(factor).T for factor in (self.main_factor, self.edge_factor))
        return jnp.log(self._join(*diagonals))

    def _build_weight_matrices(self, edges: Array) -> Array:
        """Map the edges' θ and z to each group's weights, shape (G, p, p)."""
        group_edges = multiply_columnwise(self.design, edges)
        return jax.vmap(edges_to_matrix, (0, None))(group_edges, len(self.decorrelation))

    def _predict_main_step(self, weight_step: Array) -> Array:
        """Compute the whitened step of the main effects that goes with a step of the weights."""
        predictions = jnp.sum(self.regression * weight_step[:, None], axis=3)
        predictions = predictions.reshape(self.regression_projection.shape[1:])
        return multiply_columnwise(self.regression_projection, predictions)

    def _split(self, vector: Array) -> tuple[Array, Array]:
        """Split a flat vector into main effects, shape (GK, p), and weights, shape (G, E)."""
        num_groups, num_slots, num_variables, _ = self.regression.shape
        main, edges = jax.vmap(split_position, (0, None))(
            vector.reshape(num_groups, -1), (num_slots, num_variables)
        )
        return main.reshape(-1, num_variables), edges

    def _join(self, main: Array, edges: Array) -> Array:
        return jax.vmap(join_position)(main.reshape(self.regression.shape[:3]), edges).ravel()


def build_group_metric(density: GroupDensity, position: Array) -> GroupMetric:
    """Build the metric from the curvature of `density` at `position`, shape (G d,)."""

    def build_single_metric(inputs: tuple[DiscreteDensity, Array]) -> HessianMetric:
        group, group_position = inputs
        group = dataclasses.replace(approximate_by_pseudolikelihood(group), slab=_FLAT_SLAB)
        return build_hessian_metric(group, group_position)

    group_positions = density.compute_group_positions(position).astype(float)
    metrics = density.policy.map_groups(build_single_metric, (density.groups, group_positions))
    num_groups, design = density.num_groups, density.design.astype(float)
    _, edges = density.split(position)
    contrast_selector = jnp.diag(jnp.arange(num_groups) > 0)

    edge_information = jax.vmap(matrix_to_edges)(metrics.weight_sd) ** -2
    prior_precision = jnp.broadcast_to(density.edge_scales.astype(float) ** -2, edges.shape)
    prior_precision = prior_precision.at[0].set(density.shared.slab.curvature(edges[0]))
    edge_precision = jnp.einsum("ga,gb,ge->eab", design, design, edge_information)
    edge_precision += prior_precision.T[:, :, None] * jnp.eye(num_groups)[None]

    factors = metrics.main_factor.transpose(0, 3, 1, 2)
    num_slots = factors.shape[2]
    inverse_factors = solve_triangular(factors, jnp.ones_like(factors) * jnp.eye(num_slots))
    blocks = inverse_factors.mT @ inverse_factors
    stack_shape = -1, num_groups * num_slots, num_groups * num_slots
    main_precision = jnp.einsum("ga,gb,gikl->iakbl", design, design, blocks)
    main_precision += jnp.einsum(
        "ab,ikl->iakbl", contrast_selector, density.compute_main_precision()
    )
    main_factor, main_inverse_factor = _factor_precisions(main_precision.reshape(stack_shape))
    weighted_design = jnp.einsum("ga,gikl->iakgl", design, blocks).reshape(stack_shape)

    group_sizes = density.groups.category_counts[:, :, 0].sum(axis=1)
    edge_factor, edge_inverse_factor = _factor_precisions(edge_precision)
    metric = GroupMetric(
        design=design,
        edge_factor=edge_factor,
        edge_inverse_factor=edge_inverse_factor,
        main_factor=main_factor,
        main_inverse_factor=main_inverse_factor,
        regression=metrics.regression,
        regression_projection=jnp.einsum("bai,ibc->aci", main_factor, weighted_design),
        decorrelation=jnp.tensordot(group_sizes / group_sizes.sum(), metrics.decorrelation, 1),
        information=metrics.information,
        edge_prior_precision=prior_precision,
        mode=position,
        active=density.get_active_mask(None),
    )
    return cast_floats(metric, position.dtype)


def _factor_precisions(precisions: Array) -> tuple[Array, Array]:
    """Compute U and its inverse for a stack of precisions, with the stack's axis moved last."""
    inverse = jnp.linalg.cholesky(precisions).mT
    factor = solve_triangular(inverse, jnp.ones_like(inverse) * jnp.eye(inverse.shape[1]))
    return factor.transpose(1, 2, 0), inverse.transpose(1, 2, 0)
