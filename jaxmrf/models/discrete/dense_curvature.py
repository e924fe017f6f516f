"""A metric for a likelihood that does not separate by node, such as the exact one.

With the main effects moving along their regression, the weights have about the covariance that a
power of the pseudolikelihood gives them. But given the weights, the main effects of different
variables depend on each other and on every weight. So their block is dense, and comes from the
likelihood's own Hessian.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import block_diag, solve_triangular

from jaxmrf._internal.pytrees import cast_floats, pytree
from jaxmrf.models.discrete.conditional import promote_to_float64
from jaxmrf.models.discrete.curvature import (
    HessianMetric,
    approximate_by_pseudolikelihood,
    build_hessian_metric,
)
from jaxmrf.models.discrete.density import DiscreteDensity, join_position
from jaxmrf.models.edges import matrix_to_edges, scatter_to_edges


@pytree
class DenseHessianMetric(HessianMetric):
    """A metric with a dense Hessian block H for the m = p K main effects, ordered by variable.

    Attributes:
        dense_factor: H^(-1/2), shape (m, m).
        dense_regression: The change of the main effects for a unit of each weight, shape (m, E).
    """

    dense_factor: Array
    dense_regression: Array

    def scale_main_effects(self, whitened: Array, weight_step: Array) -> Array:
        step = self.dense_factor @ whitened.T.ravel()
        step += self.dense_regression @ matrix_to_edges(weight_step)
        return step.reshape(whitened.T.shape).T


def build_dense_hessian_metric(density: DiscreteDensity, position: Array) -> DenseHessianMetric:
    """Build the metric at `position`, shape (d,), with p K Hessian-vector products."""
    weight_metric = build_hessian_metric(approximate_by_pseudolikelihood(density), position)

    effects = density.effects
    main, edges = density.split(promote_to_float64(position))
    prior_precision = effects.compute_prior_curvature(main, density.compute_mean_rest_scores(edges))
    _, multiply_by_hessian = jax.linearize(
        jax.grad(density.log_likelihood), promote_to_float64(position)
    )

    def compute_hessian_row(unit_vector: Array) -> tuple[Array, Array]:
        direction = join_position(unit_vector.reshape(main.T.shape).T, jnp.zeros_like(edges))
        main_entries, edge_entries = density.split(-multiply_by_hessian(direction))
        return main_entries.T.ravel(), edge_entries

    mask = promote_to_float64(effects.parameter_mask.T.ravel())
    main_block, cross_block = lax.map(compute_hessian_row, jnp.diag(mask))
    main_block = main_block * mask[None] + block_diag(*prior_precision)
    cross_block += scatter_to_edges(prior_precision @ effects.compute_prior_jacobian())
    factor = solve_triangular(jnp.linalg.cholesky(main_block), jnp.eye(main.size), lower=True).T
    metric = DenseHessianMetric(
        **vars(weight_metric),
        dense_factor=factor,
        dense_regression=-factor @ (factor.T @ cross_block),
    )
    return cast_floats(metric, position.dtype)
