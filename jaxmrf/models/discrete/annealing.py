"""Rows drawn from the joint distribution of the discrete variables.

A Gibbs chain stays in one mode of a strongly coupled network. So a population starts uniform and
follows f^β as β rises to 1, by Gibbs sweeps, reweighting and resampling (Hukushima and Iba, 2003,
"Population Annealing and Its Application to a Spin Glass"). Its weights track the probabilities of
the modes after the sweeps can no longer cross between them.

That alone misses a narrow mode that matters only near β = 1, such as answering 0 to everything. So
the population is split into windows along u, the weights' leading eigenvector, with eigenvalue λ.
Window k anneals towards f(x) exp(-λ (u·x - m_k)²), which has no coupling left along u: this is
umbrella sampling (Torrie and Valleau, 1977). At β = 1 the windows are pooled by their weights.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmrf._internal.compilation import jit_cached
from jaxmrf._internal.numerics import convert_leaves, get_context_array_module
from jaxmrf._internal.pytrees import cast_floats
from jaxmrf.models.discrete.conditional import promote_to_float64
from jaxmrf.models.discrete.distribution import PairwiseDistribution
from jaxmrf.models.indexing import index_leading_axis

# Rows are swept in blocks that stay in the cache. A population is a whole number of blocks.
_BLOCK_ROWS = 1024
_NUM_WINDOWS = 64
# A step of β gives the log weights this SD, unless it would exceed `_MAX_BETA_STEP`.
_LOG_WEIGHT_SD_PER_STEP = 0.15
_MAX_BETA_STEP = 0.04
# The population is resampled when its size exceeds its effective size by this factor.
_RESAMPLING_THRESHOLD = 1.5
_NUM_FINAL_SWEEPS = 16


class _UmbrellaPotential(NamedTuple):
    """The bias -λ (u·x - m)².

    Attributes:
        direction: u, shape (p,).
        stiffness: λ, a scalar.
        centers: Each row's m, shape (blocks, B), or (B,) within a block.
    """

    direction: Array
    stiffness: Array
    centers: Array

    def compute_bias(self, scores: Array, centers: Array) -> Array:
        return -self.stiffness * (self.direction @ scores - centers) ** 2


class _Population(NamedTuple):
    """`codes` has shape (blocks, p, B), and `log_weights` (windows, rows per window)."""

    codes: Array
    log_weights: Array
    beta: Array
    sweep_count: Array
    remaining_sweeps: Array


def draw_rows(seed: int | Array, distribution: PairwiseDistribution, num_rows: int) -> Any:
    """Draw rows by population annealing. Adjacent rows may have a common ancestor.

    Args:
        seed: An unsigned 32-bit integer.
        distribution: The target.
        num_rows: The minimum number of rows.

    Returns:
        Codes of shape (p, N) with N ≥ `num_rows`, as a NumPy array unless the caller is tracing.
    """
    xp, distribution = get_context_array_module(), convert_leaves(distribution)
    eigenvalues, eigenvectors = xp.linalg.eigh(distribution.weights)
    max_codes = xp.isfinite(distribution.logits).sum(axis=0) - 1
    extreme_scores = xp.array([-distribution.center, max_codes - distribution.center])
    projections = eigenvectors[None, :, -1] * extreme_scores
    centers, spacing = xp.linspace(
        projections.min(axis=0).sum(), projections.max(axis=0).sum(), _NUM_WINDOWS, retstep=True
    )
    population_size = _BLOCK_ROWS * -(-num_rows // _BLOCK_ROWS)
    umbrella = _UmbrellaPotential(
        direction=eigenvectors[:, -1],
        # A stiffer window would not overlap its neighbors.
        stiffness=xp.clip(eigenvalues[-1], 0, spacing**-2),
        centers=centers.repeat(population_size // _NUM_WINDOWS).reshape(-1, _BLOCK_ROWS),
    )
    distribution, umbrella = cast_floats((distribution, umbrella), np.float32)
    return xp.asarray(_anneal(xp.asarray(seed, np.uint32), distribution, umbrella))


def run_gibbs_sweeps(
    seed: int, distribution: PairwiseDistribution, codes: np.ndarray, num_sweeps: int
) -> np.ndarray:
    """Return `codes`, shape (p, N), after `num_sweeps` Gibbs sweeps that target `distribution`."""
    distribution, codes = cast_floats(distribution, np.float32), codes.astype(np.int32)
    return np.asarray(_run_sweeps(np.uint32(seed), distribution, codes, np.int32(num_sweeps)))


@jit_cached
def _run_sweeps(
    seed: Array, distribution: PairwiseDistribution, codes: Array, num_sweeps: Array
) -> Array:
    zero = jnp.float32(0)
    no_bias = _UmbrellaPotential(jnp.zeros_like(distribution.center), stiffness=zero, centers=zero)

    def run_sweep(sweep_index: Array, codes: Array) -> Array:
        key = jax.random.fold_in(jax.random.key(seed), sweep_index)
        uniforms = jax.random.uniform(key, codes.shape, jnp.float32)
        return _sweep_block(distribution, no_bias, zero + 1, codes, uniforms)

    return lax.fori_loop(0, num_sweeps, run_sweep, codes)


@jit_cached
def _anneal(seed: Array, distribution: PairwiseDistribution, umbrella: _UmbrellaPotential) -> Array:
    num_blocks, num_variables = len(umbrella.centers), len(distribution.center)
    block_indices = jnp.arange(num_blocks, dtype=jnp.int32)

    def advance_population(population: _Population) -> _Population:
        beta = population.beta
        active_umbrella = umbrella._replace(stiffness=umbrella.stiffness * (beta < 1))

        def update_block(block: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            block_index, centers, codes = block
            key = jax.random.fold_in(
                jax.random.key(seed), population.sweep_count * num_blocks + block_index
            )
            # The extra row supplies the offset for resampling.
            uniforms = jax.random.uniform(key, (num_variables + 1, _BLOCK_ROWS), jnp.float32)
            block_umbrella = active_umbrella._replace(centers=centers)
            codes = _sweep_block(distribution, block_umbrella, beta, codes, uniforms)
            log_potentials = distribution.compute_log_potential(codes)
            log_potentials += block_umbrella.compute_bias(distribution.center_codes(codes), centers)
            return codes, log_potentials, uniforms[-1, 0]

        codes, log_potentials, offsets = lax.map(
            update_block, (block_indices, umbrella.centers, population.codes)
        )
        log_potentials = log_potentials.reshape(population.log_weights.shape)
        log_potential_sd = log_potentials.var(axis=1).mean() ** 0.5
        step = jnp.minimum(_LOG_WEIGHT_SD_PER_STEP / log_potential_sd, _MAX_BETA_STEP)
        new_beta = jnp.minimum(beta + jnp.maximum(step, beta / 1000), 1)
        log_weights = population.log_weights + (new_beta - beta) * log_potentials
        log_weights -= log_weights.max()
        within_window = jax.nn.softmax(log_weights, axis=1)
        reached_target = (new_beta == 1) & (beta < 1)

        def resample_population() -> tuple[Array, Array]:
            window_centers = umbrella.centers.reshape(_NUM_WINDOWS, -1)[:, :1]
            scores = distribution.center_codes(_concatenate_blocks(codes))
            log_total_bias = jax.nn.logsumexp(umbrella.compute_bias(scores, window_centers), 0)
            pooled = jax.nn.softmax(log_weights.ravel() - log_total_bias)
            window_log_weights = jax.nn.logsumexp(log_weights, axis=1, keepdims=True)
            window_log_weights *= ~reached_target
            probabilities = jnp.where(reached_target, pooled, within_window.ravel())
            resampled = _resample_systematically(codes, probabilities, offsets[0])
            return resampled, jnp.broadcast_to(window_log_weights, log_weights.shape)

        size_ratio = jnp.mean((within_window * within_window.shape[1]) ** 2)
        needs_resampling = (size_ratio > _RESAMPLING_THRESHOLD) | reached_target
        codes, log_weights = lax.cond(
            needs_resampling, resample_population, lambda: (codes, log_weights)
        )
        return _Population(
            codes=codes,
            log_weights=log_weights,
            beta=new_beta,
            sweep_count=population.sweep_count + 1,
            # The negated comparison makes a NaN end the loop too.
            remaining_sweeps=population.remaining_sweeps - ~(beta < 1),
        )

    # At β = 0 the first sweep draws uniformly, whatever the initial codes.
    initial = _Population(
        codes=jnp.zeros((num_blocks, num_variables, _BLOCK_ROWS), jnp.int32),
        log_weights=jnp.zeros_like(umbrella.centers).reshape(_NUM_WINDOWS, -1),
        beta=jnp.float32(0),
        sweep_count=jnp.int32(0),
        remaining_sweeps=jnp.int32(_NUM_FINAL_SWEEPS),
    )
    final = lax.while_loop(lambda state: state.remaining_sweeps > 0, advance_population, initial)
    return _concatenate_blocks(final.codes)


def _sweep_block(
    distribution: PairwiseDistribution,
    umbrella: _UmbrellaPotential,
    beta: Array,
    codes: Array,
    uniforms: Array,
) -> Array:
    """Redraw each variable of one block in turn, by inverting its cumulative distribution."""
    center = distribution.center
    categories = jnp.arange(len(distribution.logits), dtype=beta.dtype)[:, None]
    cumsum_matrix = np.tri(len(categories), dtype=beta.dtype)
    scaled_direction = umbrella.stiffness * umbrella.direction
    weights = distribution.weights - jnp.outer(scaled_direction, umbrella.direction)
    logits = distribution.logits + jnp.diag(weights)[None] * (categories - center[None]) ** 2
    logits = jnp.where(jnp.isfinite(logits), beta * logits, -jnp.inf).T
    weights *= 1 - np.eye(len(weights), dtype=beta.dtype)

    def redraw_variable(node: Array, scores: Array) -> Array:
        # As a vector-matrix product, this is ten times slower on a CPU beyond 32 variables.
        rest_scores = jnp.sum(index_leading_axis(weights, node)[:, None] * scores, axis=0)
        rest_scores = (
            2 * beta * (rest_scores + index_leading_axis(scaled_direction, node) * umbrella.centers)
        )
        terms = index_leading_axis(logits, node)[:, None] + categories * rest_scores[None]
        cumulative = cumsum_matrix @ jnp.exp(terms - terms.max(axis=0, keepdims=True))
        is_below = cumulative < (1 - index_leading_axis(uniforms, node))[None] * cumulative[-1:]
        new_codes = is_below.sum(axis=0, dtype=scores.dtype)
        return lax.dynamic_update_index_in_dim(
            scores, new_codes - index_leading_axis(center, node), node, 0
        )

    scores = lax.fori_loop(0, len(codes), redraw_variable, distribution.center_codes(codes))
    return jnp.round(scores + center[:, None]).astype(codes.dtype)


def _resample_systematically(codes: Array, probabilities: Array, offset: Array) -> Array:
    """Resample so that each row's number of copies is within one of its expected number."""
    probabilities = promote_to_float64(probabilities)
    size = probabilities.size

    def accumulate(total: Array, probability: Array) -> tuple[Array, Array]:
        total += probability
        return total, total

    _, cumulative = lax.scan(accumulate, 0 * probabilities[0], probabilities)
    quantiles = (jnp.arange(size, dtype=probabilities.dtype) + offset) / size * cumulative[-1]
    all_codes = _concatenate_blocks(codes)
    resampled = all_codes.take(jnp.searchsorted(cumulative, quantiles), axis=1, mode="clip")
    return resampled.reshape(len(resampled), len(codes), -1).swapaxes(0, 1)


def _concatenate_blocks(codes: Array) -> Array:
    """Reshape (blocks, p, B) to (p, blocks · B)."""
    return codes.swapaxes(0, 1).reshape(codes.shape[1], -1)
