"""A metric for the weights and the diagonal of a precision matrix, from the Hessian of log|K|.

The negative Hessian of a log|K| is a · Σ ⊗ Σ, where a is `PrecisionBlock.determinant_exponent`.

The diagonal of K is always in the model, so it moves with the weights along its exact regression on
them. For the weights, A approximates Σ⁻¹ in correlation form, and D is each weight's SD when the
diagonal entries of its two endpoints move with it:

    W = D ∘ (A Z + Z A) / 2,    diag K = H_dd^(-1/2) z + 2a H_dd⁻¹ diag(Σ W Σ),    H_dd = a Σ ∘ Σ.

Masking a weight preserves this form, so the metric applies to every graph without a new
factorization.
"""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxmrf._internal.pytrees import pytree
from jaxmrf.models.continuous.precision import PrecisionBlock
from jaxmrf.models.decorrelation import (
    compute_decorrelation_matrix,
    decorrelate_edges,
    to_correlation,
)
from jaxmrf.models.edges import EdgeSet, edges_to_matrix, matrix_to_edges
from jaxmrf.models.layout import ParameterLayout

_CORRELATION_FRACTION = 0.85
# Two discrete variables that always agree would make H_dd singular.
_RIDGE = 1e-10


@pytree
class PrecisionMetric:
    """The factor of the inverse mass matrix, for m nodes of which the last q are continuous.

    Attributes:
        weight_sd: D, shape (m, m).
        decorrelation: A, shape (m, m).
        covariance: Σ, shape (m, m).
        regression: 2a H_dd⁻¹, shape (q, m).
        diagonal_factor: H_dd^(-1/2), shape (q, q).
    """

    weight_sd: Array
    decorrelation: Array
    covariance: Array
    regression: Array
    diagonal_factor: Array

    @property
    def layout(self) -> ParameterLayout:
        """The d coordinates: the weights of the edges between all m nodes, and the diagonal."""
        num_continuous, num_nodes = self.regression.shape
        return ParameterLayout(weights=(EdgeSet(num_nodes).num_edges,), diagonal=(num_continuous,))

    def restrict(self, active: Array) -> PrecisionMetric:
        """Return the metric for the coordinates in the mask `active`, shape (d,)."""
        indicators = self.layout.get_parameter(active, "weights")
        adjacency = edges_to_matrix(indicators, len(self.weight_sd))
        return dataclasses.replace(self, weight_sd=self.weight_sd * adjacency)

    def scale(self, whitened: Array) -> Array:
        """Multiply a vector of shape (d,) by the factor of the inverse mass matrix."""
        weights, diagonal = self.scale_to_matrix(whitened)
        return self.layout.join(weights=matrix_to_edges(weights), diagonal=diagonal)

    def scale_to_matrix(self, whitened: Array) -> tuple[Array, Array]:
        """Apply `scale` without flattening the result.

        Args:
            whitened: A vector of shape (d,).

        Returns:
            The change of the weights, shape (m, m), and of the diagonal, shape (q,).
        """
        parameters = self.layout.split(whitened)
        weights = self.weight_sd * decorrelate_edges(self.decorrelation, parameters["weights"])
        # This is diag(Σ W Σ). XLA sums rows several times faster as a product with ones.
        variance_change = ((self.covariance @ weights) * self.covariance) @ jnp.ones(len(weights))
        diagonal = self.diagonal_factor @ parameters["diagonal"] + self.regression @ variance_change
        return weights, diagonal

    def compute_conditional_sd(self) -> Array:
        """Return the approximate SD of each coordinate given all others, shape (d,)."""
        diagonal_sd = jnp.sum(jnp.linalg.inv(self.diagonal_factor) ** 2, axis=0) ** -0.5
        return self.layout.join(weights=matrix_to_edges(self.weight_sd), diagonal=diagonal_sd)


def build_precision_metric(
    block: PrecisionBlock, covariance: Array, slab_curvature: Array, diagonal: Array
) -> PrecisionMetric:
    """Build the metric for m nodes, of which the last q are the variables of `block`.

    Args:
        block: The likelihood and the prior of K.
        covariance: The covariance of all nodes, shape (m, m).
        slab_curvature: The curvature of the slab at each edge between the m nodes, shape (E,).
        diagonal: The diagonal of K, shape (q,).

    Returns:
        The metric on the complete graph.
    """
    num_nodes, num_continuous = len(covariance), block.num_variables
    exponent = block.determinant_exponent
    variances = jnp.diag(covariance)
    squared_correlations = to_correlation(covariance) ** 2
    variance_products = jnp.outer(variances, variances)
    information = (
        8
        * exponent
        * variance_products
        * (1 - squared_correlations) ** 2
        / (1 + squared_correlations)
    )
    weight_sd = (matrix_to_edges(information) + slab_curvature) ** -0.5

    prior_curvature = block.diagonal_prior.curvature(diagonal / 2) / 4
    prior_curvature = jnp.pad(prior_curvature, (num_nodes - num_continuous, 0))
    regularization = jnp.diag(prior_curvature / variances**2 + _RIDGE * exponent)
    scaled_hessian = exponent * squared_correlations + regularization
    inverse_hessian = (jnp.linalg.inv(scaled_hessian) / variance_products)[-num_continuous:]
    return PrecisionMetric(
        weight_sd=edges_to_matrix(weight_sd, num_nodes),
        decorrelation=compute_decorrelation_matrix(covariance, _CORRELATION_FRACTION, power=-1),
        covariance=covariance,
        regression=2 * exponent * inverse_hessian,
        diagonal_factor=jnp.linalg.cholesky(inverse_hessian[:, -num_continuous:]),
    )
