"""The proposal that adds an absent edge between discrete variables, or deletes a present one.

A new weight is drawn around one Newton step from zero. Deleting is the reverse move, so with
proposal density q, adding is accepted with probability min(1, r), where

    r = prior odds · slab(w) · L(w) / (q(w) · L(0)).

If q is read as the pseudo-prior of an absent edge's unused weight (Carlin and Chib, 1995, "Bayesian
Model Choice via Markov Chain Monte Carlo Methods"), r is the edge's conditional odds of inclusion.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy import special

from jaxmrf._internal.pytrees import select
from jaxmrf.kernels.metropolis import compute_acceptance_probability
from jaxmrf.models.discrete.curvature import HessianMetric
from jaxmrf.models.discrete.density import DiscreteDensity, join_position
from jaxmrf.models.edges import EdgeSet, matrix_to_edges
from jaxmrf.models.slab import EdgeSlab

# The noise is a mixture of a logistic distribution slightly wider than a standard normal, and a
# Cauchy. The Cauchy component keeps an edge mixing when the Newton step is inaccurate, or when a
# heavy-tailed slab has let its weight move far from it.
_LOGISTIC_SCALE = 0.58
_CAUCHY_PROBABILITY = 0.05


class EdgeUpdate(NamedTuple):
    """The result of one update of the position and the indicators.

    Attributes:
        position: Shape (d,). The weight of an excluded edge is exactly 0.
        indicators: Booleans of shape (E,).
        log_odds: Each edge's conditional log odds of inclusion, shape (E,). Over a chain, the
            corresponding probabilities must average to the posterior inclusion probabilities.
    """

    position: Array
    indicators: Array
    log_odds: Array


class FlipProposal(NamedTuple):
    """The state and the random numbers of one flip of each edge. Each field has shape (E,).

    Attributes:
        weight: The weight before the flip.
        sign: 1 to add the edge, and -1 to delete it.
        log_prior_odds: The log prior odds of inclusion.
        noise: The standardized deviation of a new weight from the Newton step.
        uniform: The flip is accepted if this is below its acceptance probability.
    """

    weight: Array
    sign: Array
    log_prior_odds: Array
    noise: Array
    uniform: Array

    @staticmethod
    def draw(key: Array, edges: Array, indicators: Array, log_prior_odds: Array) -> FlipProposal:
        """Draw the random numbers for the current weights `edges` and their `indicators`."""
        components, quantiles, uniform = jax.random.uniform(key, (3, edges.size), edges.dtype)
        return FlipProposal(
            weight=edges,
            noise=transform_to_noise(components, quantiles),
            sign=jnp.where(indicators, -1, 1).astype(edges.dtype),
            log_prior_odds=log_prior_odds.astype(edges.dtype),
            uniform=uniform,
        )

    def compute_step(self, slab: EdgeSlab, slope: Array, sd: Array) -> tuple[Array, Array]:
        """Compute the change of the weight, and the log acceptance ratio without L.

        Args:
            slab: The prior of the weight.
            slope: The derivative of log L where the weight is 0.
            sd: The approximate conditional SD of the weight.
        """
        mean = sd**2 * (slope + slab.compute_slope_at_zero())
        candidate = jnp.where(self.sign > 0, mean + sd * self.noise, self.weight)
        log_proposal = noise_logpdf((candidate - mean) / sd) - jnp.log(sd)
        log_odds = self.log_prior_odds + slab.logpdf(candidate) - log_proposal
        return self.sign * candidate, self.sign * log_odds

    def is_accepted(self, log_ratios: Array) -> Array:
        return self.uniform < compute_acceptance_probability(log_ratios)

    def build_update(self, position: Array, indicators: Array, log_ratios: Array) -> EdgeUpdate:
        """Combine the new `position`, the old `indicators` and the log acceptance ratios."""
        return EdgeUpdate(
            position=position,
            indicators=indicators ^ self.is_accepted(log_ratios),
            log_odds=compute_conditional_log_odds(self.sign, log_ratios),
        )


def flip_edges_sequentially(
    density: DiscreteDensity, metric: HessianMetric, position: Array, proposals: FlipProposal
) -> tuple[Array, Array]:
    """Try each flip in turn, with one value and one directional derivative of the likelihood.

    Returns:
        The new position, shape (d,), and the log acceptance ratios, shape (E,).
    """

    def evaluate_target(position: Array) -> Array:
        """Compute the log density without the slab, which `compute_step` accounts for."""
        return density.log_likelihood(position) + density.log_main_prior(position)

    def flip_edge(
        carry: tuple[Array, Array], inputs: tuple[Array, Array, Array, FlipProposal]
    ) -> tuple[tuple[Array, Array], Array]:
        position, log_target = carry
        edge_index, endpoints, sd, proposal = inputs
        direction = join_position(*build_edge_direction(density, metric, edge_index, endpoints))
        # A flip and its reverse must use the same slope, so it is taken where the weight is 0.
        excluded_position = position - proposal.weight * direction
        _, slope = jax.jvp(evaluate_target, (excluded_position,), (direction,))
        slab = density.slab.select(edge_index)
        step, log_ratio = proposal.compute_step(slab, slope.astype(position.dtype), sd)
        new_position = position + step * direction
        new_log_target = evaluate_target(new_position)
        log_ratio += (new_log_target - log_target).astype(position.dtype)
        is_accepted = proposal.is_accepted(log_ratio)
        return select(is_accepted, (new_position, new_log_target), carry), log_ratio

    if not density.num_edges:
        return position, jnp.zeros_like(proposals.weight)
    endpoints = np.column_stack(EdgeSet(density.num_variables).endpoints)
    (position, _), log_ratios = lax.scan(
        flip_edge,
        (position, evaluate_target(position)),
        (
            jnp.arange(density.num_edges),
            jnp.asarray(endpoints),
            matrix_to_edges(metric.weight_sd),
            proposals,
        ),
    )
    return position, log_ratios


def build_edge_direction(
    density: DiscreteDensity, metric: HessianMetric, edge_index: Array, endpoints: Array
) -> tuple[Array, Array]:
    """Build the direction in which one weight grows by 1 and its nodes' main effects follow.

    Returns:
        The change of the main effects, shape (K, p), and of the weights, shape (E,).
    """
    i, j = endpoints
    nodes = np.arange(density.num_variables)[None]
    main = (nodes == i) * metric.regression[:, :, j] + (nodes == j) * metric.regression[:, :, i]
    return main, (np.arange(density.num_edges) == edge_index).astype(main.dtype)


def compute_conditional_log_odds(sign: Array, log_ratios: Array) -> Array:
    """Map log acceptance ratios to log odds of inclusion. A non-finite ratio is a rejection."""
    return sign * jnp.where(jnp.isfinite(log_ratios), log_ratios, -jnp.inf)


def transform_to_noise(components: Array, quantiles: Array) -> Array:
    """Map uniforms to the proposal's noise. `components` selects the component of the mixture."""
    cauchy = jnp.tan(jnp.pi * (quantiles - 0.5))
    is_cauchy = components < _CAUCHY_PROBABILITY
    return jnp.where(is_cauchy, cauchy, _LOGISTIC_SCALE * special.logit(quantiles))


def noise_logpdf(noise: Array) -> Array:
    """Compute the log density of the proposal's noise, element by element."""
    tail = jnp.exp(-jnp.abs(noise) / _LOGISTIC_SCALE)
    logistic = tail / (_LOGISTIC_SCALE * (1 + tail) ** 2)
    cauchy = 1 / (jnp.pi * (1 + noise**2))
    return jnp.log((1 - _CAUCHY_PROBABILITY) * logistic + _CAUCHY_PROBABILITY * cauchy)
