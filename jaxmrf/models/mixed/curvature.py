"""A metric for the mixed MRF, from those of its two blocks.

Jointly, the scores and y are roughly normal, with -2W off the diagonal of their precision matrix.
So one `PrecisionMetric` over all p + q nodes moves the weights and the diagonal of K, with the
discrete block's own SDs for W_xx. The thresholds then follow the resulting change of M.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxmrf._internal.pytrees import pytree, static
from jaxmrf.models.continuous.curvature import PrecisionMetric, build_precision_metric
from jaxmrf.models.continuous.inversion import invert_precision
from jaxmrf.models.discrete.curvature import HessianMetric
from jaxmrf.models.edges import matrix_to_edges
from jaxmrf.models.mixed.density import MixedDensity
from jaxmrf.models.mixed.layout import MixedLayout

# Without data the scores have zero scatter, and this keeps their correlations defined.
_SCATTER_RIDGE = 1e-6


@pytree
class MixedMetric:
    """The factor of the inverse mass matrix of a `MixedDensity`.

    Attributes:
        discrete: The metric of the discrete variables' marginal density.
        joint: The metric of the weights of all p + q nodes and of the diagonal of K.
        loadings: The identity stacked on B, shape (p + q, p). M changes by loadingsᵀ dW loadings.
        means_factor: The factor for ν, shape (q, q).
        layout: The layout of a position.
    """

    discrete: HessianMetric
    joint: PrecisionMetric
    loadings: Array
    means_factor: Array
    layout: MixedLayout = static()

    def restrict(self, active: Array) -> MixedMetric:
        """Return the metric for the coordinates where the flat mask `active` is true."""
        segments = self.layout.split_segments(active)
        joint = self.joint.restrict(jnp.concatenate([segments.edges, segments.diagonal]))
        return dataclasses.replace(self, joint=joint)

    def scale(self, whitened: Array) -> Array:
        """Multiply the flat vector `whitened` by the factor."""
        segments, p = self.layout.split_segments(whitened), self.layout.num_discrete
        weights, diagonal = self.joint.scale_to_matrix(
            jnp.concatenate([segments.edges, segments.diagonal])
        )
        with_diagonal = weights - jnp.diag(jnp.pad(diagonal, (p, 0))) / 2
        marginal_weights = (self.loadings.T @ with_diagonal @ self.loadings) * (1 - jnp.eye(p))
        main = self.discrete.scale_main_effects(segments.main, marginal_weights)
        return jnp.concatenate(
            [main.ravel(), self.means_factor @ segments.means, matrix_to_edges(weights), diagonal]
        )

    def compute_conditional_sd(self) -> Array:
        """Approximate each coordinate's SD given the others."""
        main_sd = self.discrete.compute_conditional_sd()[: self.layout.num_main_slots]
        return jnp.concatenate(
            [main_sd, jnp.diag(self.means_factor), self.joint.compute_conditional_sd()]
        )


def build_mixed_metric(density: MixedDensity, position: Array) -> MixedMetric:
    """Build the metric from the curvature of `density` at a flat `position`."""
    layout, block, p = density.layout, density.block, density.layout.num_discrete
    parameters, precision = layout.split(position), block.build_matrix(position)
    covariance, _ = invert_precision(precision)
    marginal_density = density.marginalize(parameters, covariance).density
    discrete_metric = marginal_density.likelihood.build_metric(
        marginal_density, density.build_discrete_position(parameters)
    )
    means_precision = block.degrees_of_freedom * precision
    means_precision += jnp.diag(density.means_prior.curvature(parameters.means))

    loadings = jnp.concatenate([jnp.eye(p), 2 * covariance @ parameters.cross])
    score_covariance = (density.score_scatter + _SCATTER_RIDGE * jnp.eye(p)) / (
        2 * block.determinant_exponent
    )
    joint_covariance = loadings @ score_covariance @ loadings.T + jnp.pad(covariance, (p, 0))
    slab_curvature = layout.join_edges(
        discrete=jnp.ones((p, p)),  # The discrete block's own SDs replace the resulting ones.
        cross=density.cross_slab.curvature(parameters.cross),
        continuous=block.slab.curvature(parameters.continuous),
    )
    joint_metric = build_precision_metric(
        block, joint_covariance, slab_curvature, parameters.diagonal
    )
    weight_sd = joint_metric.weight_sd.at[:p, :p].set(discrete_metric.weight_sd)
    means_covariance, _ = invert_precision(means_precision)
    return MixedMetric(
        discrete=discrete_metric,
        joint=dataclasses.replace(joint_metric, weight_sd=weight_sd),
        loadings=loadings,
        means_factor=jnp.linalg.cholesky(means_covariance),
        layout=layout,
    )
