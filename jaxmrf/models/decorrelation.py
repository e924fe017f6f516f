"""The part of a metric that accounts for posterior correlations between edge weights.

A node's weights are regression coefficients, so they inherit the correlations of the predictors.
"""

import jax.numpy as jnp
from jax import Array

from jaxmrf.models.edges import edges_to_matrix


def to_correlation(covariance: Array) -> Array:
    """Scale a covariance matrix, shape (p, p), to a unit diagonal."""
    sd = jnp.sqrt(jnp.diag(covariance))
    return covariance / jnp.outer(sd, sd)


def compute_decorrelation_matrix(
    covariance: Array, correlation_fraction: Array | float, power: float
) -> Array:
    """Compute a power of a shrunken correlation matrix, rescaled to a unit diagonal.

    Args:
        covariance: The covariance of the variables, shape (p, p).
        correlation_fraction: The factor on the correlations. It is below 1 because only part of
            them affects the weights of a sparse graph.
        power: The matrix power, which is negative.

    Returns:
        A symmetric matrix of shape (p, p).
    """
    correlations = correlation_fraction * to_correlation(covariance)
    shrunken = correlations + (1 - correlation_fraction) * jnp.eye(len(covariance))
    eigenvalues, eigenvectors = jnp.linalg.eigh(shrunken)
    return to_correlation((eigenvectors * eigenvalues[None] ** power) @ eigenvectors.T)


def decorrelate_edges(matrix: Array, edges: Array) -> Array:
    """Apply a decorrelation matrix at both endpoints of every edge.

    Args:
        matrix: A, from `compute_decorrelation_matrix`, shape (p, p).
        edges: The edge values, shape (E,), of a symmetric matrix Z.

    Returns:
        (A Z + Z A) / 2, shape (p, p).
    """
    product = jnp.matmul(matrix, edges_to_matrix(edges, len(matrix)), precision="highest")
    return (product + product.T) / 2
