"""A metric for the ordinal MRF from the Hessian of its log pseudo-posterior.

Given the weights, the main effects of different variables are independent. So the Hessian H
factors exactly into one small block for each variable, the regression of its main effects on its
weights, and the Schur complement of the weights, which is too large to factor. Its diagonal D⁻² is
exact here, and the rest is approximate: a node's weights are regression coefficients on the scores,
so A, the inverse square root of the scores' correlation matrix, nearly decorrelates them.

    W = D ∘ (A Z + Z A) / 2,        τ_i = H_ii^(-1/2) z_i - H_ii⁻¹ H_iw w.

Masking a weight preserves this form, so the metric suits every graph with no new factorization.

The Schur complement is a sum of one p × p term for each variable. Those terms are stored, because
they predict the slope of the log density along any weight without a pass over the table.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxmrf._internal.pytrees import pytree
from jaxmrf.models.decorrelation import compute_decorrelation_matrix, decorrelate_edges
from jaxmrf.models.discrete.conditional import (
    BlockIndex,
    compute_conditional_logits,
    promote_to_float64,
)
from jaxmrf.models.discrete.density import DiscreteDensity, join_position, split_position
from jaxmrf.models.edges import edges_to_matrix, matrix_to_edges

# The fraction of the scores' correlations that A removes.
_CORRELATION_FRACTION = 0.7
# D is a conditional SD, and the marginal SD of a weight is slightly larger.
_WEIGHT_SD_INFLATION = 1.15


@pytree
class HessianMetric:
    """The factor of the inverse mass matrix of a `DiscreteDensity`.

    Attributes:
        main_factor: Each variable's H_ii^(-1/2), shape (K, K, p).
        regression: Shape (K, p, p). Entry (k, i, j) is the change in slot k of variable i for a
            unit change of w_ij.
        weight_sd: D, shape (p, p). It is the SD of a weight given the other weights, with the main
            effects moving along `regression`.
        decorrelation: A, multiplied by the ratio of marginal to conditional SDs; shape (p, p).
        information: Shape (p, p, p). Entry (i, j, k) is variable i's term of the Schur complement
            between w_ij and w_ik.
        mode_weights: The weights at which the Hessian was evaluated, shape (p, p).
        mode_gradient: The gradient at `mode_weights` of the log density without the slab, assuming
            that they are a mode; shape (p, p).
    """

    main_factor: Array
    regression: Array
    weight_sd: Array
    decorrelation: Array
    information: Array
    mode_weights: Array
    mode_gradient: Array

    def restrict(self, active: Array) -> HessianMetric:
        """Return the metric for the coordinates where `active`, shape (d,), is true."""
        _, included = split_position(active, self.main_factor.shape[1:])
        weight_sd = self.weight_sd * edges_to_matrix(included, len(self.weight_sd))
        return dataclasses.replace(self, weight_sd=weight_sd)

    def scale(self, whitened: Array) -> Array:
        """Multiply `whitened`, shape (d,), by the factor."""
        main, edges = split_position(whitened, self.main_factor.shape[1:])
        weights = self.weight_sd * decorrelate_edges(self.decorrelation, edges)
        return join_position(self.scale_main_effects(main, weights), matrix_to_edges(weights))

    def scale_main_effects(self, whitened: Array, weight_step: Array) -> Array:
        """Compute the step of the main effects, shape (K, p).

        Args:
            whitened: Their whitened coordinates, shape (K, p).
            weight_step: The step of the weights, shape (p, p).
        """
        residual_step = jnp.sum(self.main_factor * whitened[None], axis=1)
        return residual_step + jnp.sum(self.regression * weight_step[None], axis=2)

    def compute_conditional_sd(self) -> Array:
        """Approximate each coordinate's SD given the others, shape (d,)."""
        inverse_factors = jnp.linalg.inv(self.main_factor.transpose(2, 0, 1))
        main_sd = jnp.sum(inverse_factors**2, axis=1) ** -0.5
        return join_position(main_sd.T, matrix_to_edges(self.weight_sd))


def build_hessian_metric(
    density: DiscreteDensity, position: Array, prior_precision: Array | None = None
) -> HessianMetric:
    """Build the metric of the weighted pseudolikelihood, in O(n p³) operations.

    The priors keep it positive definite. It does not use `density.likelihood`.

    Args:
        density: The data, the priors and the likelihood weight.
        position: Where to evaluate the Hessian, shape (d,).
        prior_precision: Replaces the curvature of the main effects' prior; shape (p, K, K).

    Returns:
        The metric, in the dtype of `position`.
    """
    # A rare category among many rows makes a block too ill-conditioned for float32.
    main, edges = density.split(promote_to_float64(position))
    effects, weights = density.effects, density.build_weight_matrix(edges)
    main_block, cross_block, weight_block = (
        promote_to_float64(density.likelihood_weight) * block
        for block in _compute_information(density, main, weights)
    )

    if prior_precision is None:
        mean_rest_scores = effects.compute_mean_rest_scores(weights)
        prior_precision = effects.compute_prior_curvature(main, mean_rest_scores)
    main_block += prior_precision
    if not effects.center:
        jacobian = effects.compute_prior_jacobian()
        cross_block += prior_precision @ jacobian
        weight_block += jacobian.mT @ prior_precision @ jacobian

    cholesky_factor = jnp.linalg.cholesky(main_block)
    identity = jnp.broadcast_to(jnp.eye(len(main)), cholesky_factor.shape)
    main_factor = solve_triangular(cholesky_factor, identity, lower=True).mT
    whitened_cross = main_factor.mT @ cross_block
    information = weight_block - whitened_cross.mT @ whitened_cross
    node_precision = jnp.maximum(information.diagonal(axis1=1, axis2=2), 0)
    weight_precision = matrix_to_edges(node_precision + node_precision.T) + density.slab.curvature(
        edges
    )
    slab_gradient = jax.grad(lambda edges: density.slab.logpdf(edges).sum())(edges)
    fraction = jnp.where(density.likelihood_weight > 0, _CORRELATION_FRACTION, 0)
    metric = HessianMetric(
        main_factor=main_factor.transpose(1, 2, 0),
        regression=-(main_factor @ whitened_cross).transpose(1, 0, 2),
        weight_sd=edges_to_matrix(weight_precision**-0.5, density.num_variables),
        decorrelation=_WEIGHT_SD_INFLATION
        * compute_decorrelation_matrix(density.cross_products, fraction, -0.5),
        information=information,
        mode_weights=weights,
        mode_gradient=edges_to_matrix(-slab_gradient, density.num_variables),
    )
    return jax.tree.map(lambda leaf: leaf.astype(position.dtype), metric)


def approximate_by_pseudolikelihood(density: DiscreteDensity) -> DiscreteDensity:
    """Rescale `likelihood_weight` so that `build_hessian_metric` suits the density's likelihood."""
    weight = density.likelihood_weight * density.likelihood.information_ratio
    return dataclasses.replace(density, likelihood_weight=weight)


def _compute_information(
    density: DiscreteDensity, main: Array, weights: Array
) -> tuple[Array, Array, Array]:
    """Compute the negative Hessian of each variable's conditionals, a covariance of statistics.

    Returns:
        The block of the main effects (p, K, K), that between them and the weights (p, K, p), and
        that of each variable's weights (p, p, p).
    """
    rows, effects = density.rows, density.effects
    logits = effects.compute_masked_logits(main)
    categories = jnp.arange(len(logits), dtype=main.dtype)[:, None, None]

    def evaluate_block(block_index: BlockIndex) -> tuple[Array, Array, Array]:
        scores = 2 * promote_to_float64(rows.scores[block_index])
        counts = promote_to_float64(rows.counts[block_index])
        probabilities = jax.nn.softmax(compute_conditional_logits(logits, weights @ scores), axis=0)
        expected_counts = probabilities * counts[None, None]
        deviations = categories - jnp.sum(probabilities * categories, axis=0, keepdims=True)
        logit_block = expected_counts.sum(axis=2).T[:, :, None] * jnp.eye(len(logits))[None]
        logit_block -= jnp.einsum("cin,din->icd", expected_counts, probabilities)
        cross_block = jnp.einsum("cin,jn->icj", expected_counts * deviations, scores)
        variances = jnp.sum(expected_counts * deviations**2, axis=0)
        return logit_block, cross_block, (variances[:, None] * scores[None]) @ scores.T

    logit_block, cross_block, weight_block = rows.sum_blocks(evaluate_block)
    basis = promote_to_float64(effects.compute_basis())
    return basis @ logit_block @ basis.mT, basis @ cross_block, weight_block
