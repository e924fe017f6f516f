"""Thresholds from the full likelihood, for draws of a weighted pseudo-posterior.

The weight that suits the edges leaves the centered thresholds τ far too uncertain. Under the full
likelihood, with F its information and ŵ the posterior mean of the weights,

    τ | w  ≈  N( τ̂ - F_ττ⁻¹ F_τw (w - ŵ),  F_ττ⁻¹ ),

where τ̂ makes the model's expected category counts equal the observed ones. Both come from
simulated rows. The draws are mapped affinely from the corresponding approximation of the
pseudo-posterior onto this one, so a rare category keeps its skew. Imputation changes the counts
from draw to draw, and the mean of each approximation then follows them. Vectors hold the K slots
of each variable in turn.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from jaxmrf._internal.compilation import is_tracing, jit_cached
from jaxmrf._internal.numerics import (
    convert_leaves,
    get_context_array_module,
    iterate_until_converged,
)
from jaxmrf.models.discrete.annealing import draw_rows
from jaxmrf.models.discrete.calibration import select_num_simulated_rows
from jaxmrf.models.discrete.curvature import build_hessian_metric
from jaxmrf.models.discrete.density import DiscreteDensity, join_position
from jaxmrf.models.discrete.distribution import PairwiseDistribution
from jaxmrf.models.discrete.main_effects import MainEffects
from jaxmrf.models.edges import scatter_to_edges
from jaxmrf.priors.parameters import Dirichlet

_MAX_SIMULATIONS = 6
_MAX_NEWTON_STEPS = 8
# These three are in SDs of the simulated rows' log importance weights. New rows are simulated once
# the Newton steps leave the trust region.
_NEWTON_TOLERANCE = 0.01
_MAX_STEP_LENGTH = 0.5
_TRUST_RADIUS = 0.8
_SIMULATED_ROWS_PER_ROW = 4
_MAX_REQUESTED_ROWS = 2**17
_NUM_DRAWS_FOR_VARIANCE = 256
_NUM_BATCHES = 4


class ThresholdDraws(NamedTuple):
    """The draws that the correction reads, as NumPy or JAX arrays.

    Attributes:
        centered: τ, shape (chain, draw, p, K).
        weights: The weights in the conditionals, shape (chain, draw, E).
        count_changes: What imputation added to the density's category counts, shape
            (chain, draw, C, p), or None without imputation.
    """

    centered: Any
    weights: Any
    count_changes: Any

    def compute_means(self) -> tuple[Any, Any]:
        """Average τ and the weights over chains and draws, in float64."""
        return (
            self.centered.mean(axis=(0, 1), dtype=float),
            self.weights.mean(axis=(0, 1), dtype=float),
        )


class QuadraticPrior(NamedTuple):
    """The `gradient` (p, K) and `curvature` (p, K, K) of a log prior on τ at the mean draw."""

    gradient: Array
    curvature: Array


class _LocalApproximation(NamedTuple):
    """The pseudo-posterior and the prior around the mean of the draws.

    Attributes:
        distribution: The joint distribution at that mean.
        covariance_factors: The square roots of the covariance of τ given w, shape (p, K, K).
        regression: The regression of τ on w, shape (p K, E).
        prior_precision_blocks: The prior precision of τ, shape (p, K, K).
        prior_cross_precision: The prior precision between τ and w, shape (p K, E).
        prior_gradient: The gradient of the log prior, shape (p K,).
        jeffreys_gradient: The gradient of the log density of Dirichlet(½), shape (p K,). Matching
            the counts without it finds the posterior mean and not the mode, and so the F that suits
            a rare category.
        basis: The sufficient statistics of each slot by category, shape (p, K, C).
    """

    distribution: PairwiseDistribution
    covariance_factors: np.ndarray
    regression: np.ndarray
    prior_precision_blocks: np.ndarray
    prior_cross_precision: np.ndarray
    prior_gradient: np.ndarray
    jeffreys_gradient: np.ndarray
    basis: np.ndarray

    def shift_distribution(self, step: np.ndarray) -> PairwiseDistribution:
        """Return the joint distribution after adding `step`, shape (p K,), to τ."""
        delta = get_context_array_module().einsum(
            "ikc,ik->ci", self.basis, step.reshape(len(self.basis), -1)
        )
        return self.distribution._replace(logits=self.distribution.logits + delta)

    def compute_statistics(self, codes: np.ndarray) -> np.ndarray:
        """Compute the sufficient statistics of τ for `codes` (p, N); shape (p K, N)."""
        pairs = zip(self.basis, codes, strict=True)
        return get_context_array_module().vstack(
            [basis.take(node_codes, 1) for basis, node_codes in pairs]
        )


class _WeightedRows(NamedTuple):
    """N simulated rows that are importance-weighted to follow the model at τ̂.

    Attributes:
        statistics: The sufficient statistics of τ minus their mean, shape (p K, N).
        scores: The scores minus the observed means, shape (p, N).
        probabilities: The normalized importance weights, shape (N,).
        information: F_ττ, shape (p K, p K).
    """

    statistics: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray
    information: np.ndarray

    def iterate_edge_statistics(self) -> Iterator[np.ndarray]:
        """Yield the statistics of the weights node by node, since together they are too large."""
        return (2 * scores * self.scores[i + 1 :] for i, scores in enumerate(self.scores))

    def compute_log_probability_variance(self, main: np.ndarray, edges: np.ndarray) -> np.ndarray:
        """Compute the variance of each row's log probability over S deviations of τ and w.

        Args:
            main: The deviations of τ, shape (S, p K).
            edges: The deviations of w, shape (S, E).

        Returns:
            An array of shape (N,).
        """
        xp, num_deviations = get_context_array_module(), len(main)
        # A rotation preserves the sums of squares, and leaves at most one row for each parameter.
        triangular = xp.linalg.qr(xp.hstack([main, edges]), mode="r")
        split_indices = np.cumsum([main.shape[1], *range(len(self.scores) - 1, 0, -1)])
        main, *edges_by_node = xp.split(triangular, split_indices, axis=1)
        log_potentials = main @ self.statistics
        for weights, statistics in zip(edges_by_node, self.iterate_edge_statistics(), strict=True):
            log_potentials += weights @ statistics
        means = log_potentials @ self.probabilities
        return xp.sum((log_potentials - means[:, None]) ** 2, axis=0) / num_deviations


class _ReweightingState(NamedTuple):
    """λ, the rows' normalized weights, and the features' covariance plus the ridge."""

    coefficients: np.ndarray
    probabilities: np.ndarray
    curvature: np.ndarray


def compute_threshold_correction(
    density: DiscreteDensity, draws: ThresholdDraws, prior: QuadraticPrior | None
) -> np.ndarray | None:
    """Compute what to add to each draw of the thresholds.

    Args:
        density: The density that was sampled.
        draws: Its draws.
        prior: For one group of a comparison, the prior that replaces the density's own.

    Returns:
        An array of shape (chain, draw, p, K). If τ̂ was not found, None, or NaN under tracing.
    """
    xp = get_context_array_module()
    mean_centered, mean_weights = draws.compute_means()
    local = convert_leaves(_approximate_locally(density, mean_centered, mean_weights, prior), float)
    counts = xp.asarray(density.category_counts)[None]
    if draws.count_changes is not None:
        counts = counts + draws.count_changes.reshape(-1, *counts.shape[1:])
    num_rows = counts[0, :, 0].sum()
    observed = xp.einsum("ikc,dci->dik", local.basis, counts).reshape(len(counts), -1)
    # This uses the table's capacity and not its complete rows, so that another table of the same
    # shape compiles nothing.
    requested_rows = min(_SIMULATED_ROWS_PER_ROW * density.rows.counts.size, _MAX_REQUESTED_ROWS)
    mean_shift, simulated, converged = _match_counts(
        local, observed.mean(axis=0), num_rows, select_num_simulated_rows(density, requested_rows)
    )
    if xp is np and not converged:
        return None
    information = simulated.information
    # This maps a quantity's values on the simulated rows to n times its covariance with the
    # statistics of τ.
    covariance_map = num_rows * simulated.statistics * simulated.probabilities
    cross_information = xp.hstack(
        [covariance_map @ statistics.T for statistics in simulated.iterate_edge_statistics()]
    )
    regression = -xp.linalg.solve(information, cross_information + local.prior_cross_precision)
    # In the pseudo-posterior's whitened coordinates, the symmetric root moves the draws least.
    factor = _build_block_diagonal(local.covariance_factors)
    eigenvalues, eigenvectors = xp.linalg.eigh(factor.T @ information @ factor)
    shrinkage = factor @ (eigenvectors * eigenvalues**-0.5) @ eigenvectors.T @ xp.linalg.inv(factor)

    deviations = (draws.centered - mean_centered).reshape(-1, len(factor))
    weights = draws.weights.reshape(len(deviations), -1)
    weight_coefficients = (regression - shrinkage @ local.regression).T
    batches = xp.array_split(weights, _NUM_BATCHES)  # A float64 copy of all could be too large.
    corrected = deviations @ shrinkage.T + xp.vstack(
        [(batch - mean_weights) @ weight_coefficients for batch in batches]
    )
    power = xp.asarray(density.likelihood_weight, float)
    count_coefficients = xp.linalg.inv(information) - shrinkage @ factor @ factor.T * power
    corrected += (observed - observed.mean(axis=0)) @ count_coefficients.T
    # The gradient of the exact log posterior has mean 0. To second order, this offset gives the
    # draws that property: it restores `jeffreys_gradient`, and accounts for the expected counts
    # being nonlinear in the parameters.
    thinned = slice(None, None, max(len(deviations) // _NUM_DRAWS_FOR_VARIANCE, 1))
    variance = simulated.compute_log_probability_variance(
        corrected[thinned], weights[thinned] - mean_weights
    )
    offset = xp.linalg.solve(information, local.jeffreys_gradient - covariance_map @ variance / 2)
    correction = corrected - deviations + mean_shift + offset
    return xp.where(converged, correction, np.nan).reshape(draws.centered.shape)


@jit_cached
def _approximate_locally(
    density: DiscreteDensity, centered: Array, edges: Array, prior: QuadraticPrior | None
) -> _LocalApproximation:
    effects, main = density.effects, centered.T
    position = join_position(main, edges)
    mean_rest_scores = density.compute_mean_rest_scores(edges)

    def compute_prior_gradient(effects: MainEffects) -> Array:
        return jax.grad(lambda main: effects.log_prior(main, mean_rest_scores).sum())(main).T

    def flatten_gradient(gradient: Array) -> Array:
        return jnp.where(effects.parameter_mask.T, gradient, 0).ravel()

    if prior is None:
        prior = QuadraticPrior(
            gradient=compute_prior_gradient(effects),
            curvature=effects.compute_prior_curvature(main, mean_rest_scores),
        )
    else:  # A group's prior is on τ, so it does not depend on the weights.
        effects = dataclasses.replace(effects, center=True)
    metric = build_hessian_metric(
        dataclasses.replace(density, effects=effects), position, prior.curvature
    )
    jeffreys_effects = dataclasses.replace(effects, prior=Dirichlet(0.5), center=True)
    # The caller converts these to NumPy unless it is tracing.
    fields: dict[str, Any] = {
        "distribution": density.build_distribution(position),
        "covariance_factors": metric.main_factor.transpose(2, 0, 1),
        "regression": scatter_to_edges(metric.regression.swapaxes(0, 1)),
        "prior_precision_blocks": prior.curvature,
        "prior_cross_precision": scatter_to_edges(
            prior.curvature @ effects.compute_prior_jacobian()
        ),
        "prior_gradient": flatten_gradient(prior.gradient),
        "jeffreys_gradient": flatten_gradient(compute_prior_gradient(jeffreys_effects)),
        "basis": effects.compute_basis(),
    }
    return _LocalApproximation(**fields)


def _match_counts(
    local: _LocalApproximation, counts: np.ndarray, num_rows: int, num_simulated_rows: int
) -> tuple[np.ndarray, _WeightedRows, Any]:
    """Find τ̂ by reweighting simulated rows, with new rows whenever τ leaves the trust region.

    See Geyer and Thompson, 1992, "Constrained Monte Carlo Maximum Likelihood for Dependent Data".

    Returns:
        τ̂ minus the mean of the draws, the last rows, and whether the search converged.
    """
    xp = get_context_array_module()
    prior_precision = _build_block_diagonal(local.prior_precision_blocks)

    def simulate_and_match(
        seed: int | Array, shift: np.ndarray
    ) -> tuple[np.ndarray, _WeightedRows, Any]:
        distribution = local.shift_distribution(shift)
        codes = draw_rows(seed, distribution, num_simulated_rows)
        # The pseudolikelihood's gradient has mean 0 under the model, so it is a control variate.
        # Weighting the rows to give it that mean removes most of the noise of the simulated counts.
        compute_residuals = distribution.build_residual_fn(codes)
        gradients = xp.vstack([basis @ compute_residuals(i) for i, basis in enumerate(local.basis)])
        control_tilt = _solve_tilt(
            gradients, log_weights=0, target=0, ridge=np.eye(len(shift)) / num_simulated_rows
        )
        log_weights = control_tilt.coefficients @ gradients
        statistics = local.compute_statistics(codes)
        target = counts + local.prior_gradient - local.jeffreys_gradient - prior_precision @ shift
        tilt = _solve_tilt(statistics, log_weights, target / num_rows, prior_precision / num_rows)
        converged = xp.std(tilt.coefficients @ statistics) < _TRUST_RADIUS
        statistics -= (statistics @ tilt.probabilities)[:, None]
        rows = _WeightedRows(
            statistics=statistics,
            scores=distribution.center_codes(codes),
            probabilities=tilt.probabilities,
            information=num_rows * tilt.curvature,
        )
        return shift + tilt.coefficients, rows, converged

    return iterate_until_converged(simulate_and_match, xp.zeros(len(counts)), _MAX_SIMULATIONS)


def _solve_tilt(
    features: np.ndarray,
    log_weights: np.ndarray | float,
    target: np.ndarray | float,
    ridge: np.ndarray,
) -> _ReweightingState:
    """Solve mean + `ridge` λ = `target` for λ by Newton's method.

    The mean is that of `features`, shape (m, N), under the log weights `log_weights` + λ·features.
    """
    xp = get_context_array_module()

    def take_newton_step(
        _: int | Array, coefficients: np.ndarray
    ) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray], Any]:
        logits = log_weights + coefficients @ features
        probabilities = xp.exp(logits - logits.max())
        probabilities /= probabilities.sum()
        mean = features @ probabilities
        scaled_deviations = (features - mean[:, None]) * xp.sqrt(probabilities)
        curvature = scaled_deviations @ scaled_deviations.T + ridge
        residual = target - mean - ridge @ coefficients
        step = xp.linalg.solve(curvature, residual)
        step_length = xp.sqrt(step @ residual)
        coefficients = coefficients + step / xp.maximum(step_length / _MAX_STEP_LENGTH, 1)
        is_outside_trust_region = xp.std(coefficients @ features) > _TRUST_RADIUS
        is_done = (step_length < _NEWTON_TOLERANCE) | is_outside_trust_region
        return coefficients, (probabilities, curvature), is_done

    coefficients, (probabilities, curvature), _ = iterate_until_converged(
        take_newton_step, xp.zeros(len(features)), _MAX_NEWTON_STEPS
    )
    return _ReweightingState(coefficients, probabilities, curvature)


def _build_block_diagonal(blocks: np.ndarray) -> Any:
    return (jax.scipy if is_tracing() else scipy).linalg.block_diag(*blocks)
