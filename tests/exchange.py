"""A slow reference sampler for the hierarchical graph prior, by the exchange algorithm.

See Murray, Ghahramani and MacKay (2006), "MCMC for Doubly-Intractable Distributions". To flip one
edge, it draws K′ from the prior on the proposed graph by a long Gibbs chain, so that Z(G) cancels.
The slab is Normal(1), and every edge has prior probability 1/2. It shares no code with the package.

Arrays have the chains on their last axis.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

SLAB_PRECISION = 0.25  # This is the precision of K_ij = -2 w_ij, for w_ij ~ N(0, 1).
DIAGONAL_RATE = 1.0


class EntryConditional(NamedTuple):
    """The distribution of K_ij, given the other off-diagonal entries and the pivot of column j.

    `minor_inverse` is the inverse of K without row and column j, with the chains first.
    """

    log_bayes_factor: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    minor_inverse: np.ndarray


def sample_inclusion_probabilities(z_scores, num_chains, num_sweeps, inner_sweeps, seed=0):
    """Return the probability that each move left its edge included, shape (chain, sweep, edge)."""
    rng = np.random.default_rng(seed)
    num_rows, num_variables = z_scores.shape
    tilt = np.log(num_variables) / 2
    posterior_exponent = (num_rows - 1) / 2 + tilt
    scatter = z_scores.T @ z_scores
    zero_scatter = np.zeros_like(scatter)

    def redraw_matrix(matrix, graph, scatter, exponent, num_sweeps):
        gammas = rng.standard_gamma(exponent + 1, (num_sweeps, num_variables, num_chains))
        normals = rng.standard_normal((num_sweeps, *matrix.shape), np.float32)
        return np.array(run_gibbs_sweeps(matrix, graph, scatter, normals, gammas))

    precision = auxiliary = np.eye(num_variables)[:, :, None] * np.ones(num_chains)
    graph = np.zeros(precision.shape, bool)
    edges = np.transpose(np.triu_indices(num_variables, 1))
    probabilities = np.empty((num_chains, num_sweeps, len(edges)))
    for sweep in range(num_sweeps):
        precision = redraw_matrix(precision, graph, scatter, posterior_exponent, num_sweeps=2)
        for edge, (i, j) in enumerate(edges):
            proposed_graph = graph.copy()
            proposed_graph[i, j] = proposed_graph[j, i] = ~graph[i, j]
            auxiliary = redraw_matrix(auxiliary, proposed_graph, zero_scatter, tilt, inner_sweeps)
            posterior = compute_entry_conditional(precision, scatter, i, j)
            prior = compute_entry_conditional(auxiliary, zero_scatter, i, j)
            log_odds = posterior.log_bayes_factor - prior.log_bayes_factor
            # Under Barker's rule, the probability depends little on the edge's previous state.
            probability = (1 + np.tanh(log_odds / 2)) / 2
            probabilities[:, sweep, edge] = probability
            graph[i, j] = graph[j, i] = rng.random(num_chains) < probability
            value = graph[i, j] * rng.normal(posterior.mean, posterior.sd)
            set_entry(precision, posterior.minor_inverse, i, j, value)
    return probabilities


def compute_entry_conditional(matrix, scatter, i, j):
    """Compute the `EntryConditional` of the edge (i, j)."""
    minor = np.moveaxis(matrix, 2, 0).copy()
    column = minor[:, j].copy()
    minor[:, j] = minor[:, :, j] = np.eye(len(matrix))[j]
    column[:, [i, j]] = 0
    minor_inverse = np.linalg.inv(minor)
    total_rate = scatter[j, j] + DIAGONAL_RATE
    curvature = total_rate * minor_inverse[:, i, i] + SLAB_PRECISION
    slope = -scatter[i, j] - total_rate * np.sum(minor_inverse[:, i] * column, axis=1)
    return EntryConditional(
        log_bayes_factor=(np.log(SLAB_PRECISION / curvature) + slope**2 / curvature) / 2,
        mean=slope / curvature,
        sd=curvature**-0.5,
        minor_inverse=minor_inverse,
    )


def set_entry(matrix, minor_inverse, i, j, value):
    """Set K_ij in place, and adjust K_jj so that the pivot does not change."""

    def compute_quadratic_form():
        column = np.where(np.arange(len(matrix))[:, None] == j, 0, matrix[j])
        return np.einsum("kc,ckl,lc->c", column, minor_inverse, column)

    old_quadratic_form = compute_quadratic_form()
    matrix[i, j] = matrix[j, i] = value
    matrix[j, j] += compute_quadratic_form() - old_quadratic_form


@jax.jit
def run_gibbs_sweeps(matrix, graph, scatter, normals, gammas):
    """Sweep over the columns, one entry at a time, on a fixed graph."""
    nodes = jnp.arange(len(matrix))

    def update_column(carry, inputs):
        matrix, covariance = carry
        j, normals, gamma = inputs
        is_diagonal = (nodes == j)[:, None]
        total_rate = scatter[j, j] + DIAGONAL_RATE
        rank_one_term = covariance[j][:, None] * (covariance[j] / covariance[j, j])[None]
        minor_inverse = covariance - rank_one_term

        def update_entry(k, column):
            curvature = total_rate * minor_inverse[k, k] + SLAB_PRECISION
            others = jnp.sum(minor_inverse[k] * column, axis=0) - minor_inverse[k, k] * column[k]
            mean = (-scatter[j, k] - total_rate * others) / curvature
            value = mean + normals[k] * curvature**-0.5
            return column.at[k].set(jnp.where(graph[j, k], value, 0))

        column = lax.fori_loop(0, len(nodes), update_entry, jnp.where(is_diagonal, 0, matrix[j]))
        regression = jnp.sum(minor_inverse * column[:, None], axis=0)
        pivot = 2 * gamma / total_rate
        column = jnp.where(is_diagonal, pivot + jnp.sum(column * regression, axis=0), column)
        vector = jnp.where(is_diagonal, -1, regression)
        covariance = minor_inverse + vector[:, None] * (vector / pivot)[None]
        return (matrix.at[j].set(column).at[:, j].set(column), covariance), None

    def run_sweep(carry, noise):
        return lax.scan(update_column, carry, (nodes, *noise))

    covariance = jnp.linalg.inv(matrix.T).T
    (matrix, _), _ = lax.scan(run_sweep, (matrix, covariance), (normals, gammas))
    return matrix
