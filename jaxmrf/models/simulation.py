"""Simulation of rows from a network with given parameters.

The discrete variables x are drawn with the continuous ones y integrated out, and then y given x.
"""

import math
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmrf._internal import validation
from jaxmrf._internal.compilation import apply_library_settings, with_highest_precision
from jaxmrf._internal.numerics import convert_leaves, get_context_array_module
from jaxmrf._internal.random import to_threefry_key
from jaxmrf.models.discrete.annealing import draw_rows
from jaxmrf.models.discrete.distribution import PairwiseDistribution
from jaxmrf.models.discrete.main_effects import MainEffects
from jaxmrf.models.discrete.patterns import enumerate_patterns
from jaxmrf.models.edges import EdgeSet
from jaxmrf.models.observations import Observations, validate_categories
from jaxmrf.priors import Dirichlet

MAX_ENUMERATED_PATTERNS = 2**16
# One particle in eight of an annealed population is kept, so that few share an ancestor.
_THINNING = 8
# The sizes are powers of 2, so that few compiled programs cover every number of rows.
_POPULATION_SIZES = 2 ** np.arange(12, 16)


@apply_library_settings
def simulate(
    key: Array,
    n: int,
    weights: ArrayLike,
    thresholds: ArrayLike | None = None,
    *,
    num_categories: int | Sequence[int] | None = None,
    baselines: Sequence[int | None] | None = None,
    diagonal: ArrayLike | None = None,
    means: ArrayLike = 0.0,
) -> tuple[Array, Array]:
    """Simulate rows of p discrete and q continuous variables, from arrays that may be traced.

    This is the array-level counterpart of `jaxmrf.simulate`.

    Args:
        key: A PRNG key.
        n: The number of rows.
        weights: The edge weights, shape (E,), in the order of `np.triu_indices(p + q, 1)`. The
            discrete variables come first.
        thresholds: The main effects, shape (p, K), where K is the largest number of categories
            minus 1. A variable uses the leading entries of its row: one for each category after the
            first, or two if it is Blume-Capel.
        num_categories: One number for all discrete variables, or one for each; by default K + 1.
        baselines: The baseline code of each Blume-Capel variable, and None for the others.
        diagonal: The diagonal of the precision matrix, shape (q,).
        means: The mean parameters m of the continuous variables, a scalar or of shape (q,).

    Returns:
        The `codes`, shape (n, p), and the `values`, shape (n, q), as `build` takes them. If the
        precision matrix is not positive definite, the values are NaN and the codes are -1.

    Raises:
        ValueError: If `thresholds` and `diagonal` are both None, if the shapes are inconsistent, or
            if `n`, `num_categories` or `baselines` is out of range.
    """
    if thresholds is None and diagonal is None:
        raise ValueError("Give thresholds for discrete variables, or diagonal for continuous ones.")
    thresholds = jnp.asarray(np.zeros((0, 1)) if thresholds is None else thresholds, float)
    diagonal = jnp.asarray(np.zeros(0) if diagonal is None else diagonal, float)
    if thresholds.ndim != 2 or diagonal.ndim != 1:
        raise ValueError(
            "thresholds must have 2 dimensions and diagonal must have 1; got shapes "
            f"{thresholds.shape} and {diagonal.shape}."
        )
    num_discrete, num_slots = thresholds.shape
    num_continuous = len(diagonal)
    num_categories_by_variable, baselines = validate_categories(
        num_discrete, num_slots + 1 if num_categories is None else num_categories, baselines
    )
    edge_set = EdgeSet(num_discrete + num_continuous)
    if np.shape(weights) != (edge_set.num_edges,):
        raise ValueError(
            f"{edge_set.num_nodes} variables need {edge_set.num_edges} weights; got weights of "
            f"shape {np.shape(weights)}."
        )
    max_categories = max(num_categories_by_variable, default=2)
    if num_slots != max_categories - 1:
        raise ValueError(
            f"thresholds must have max(num_categories) - 1 = {max_categories - 1} columns; got "
            f"shape {thresholds.shape}."
        )
    return _simulate_rows(
        to_threefry_key(key),
        jnp.asarray(weights, float),
        thresholds,
        diagonal,
        jnp.broadcast_to(jnp.asarray(means, float), (num_continuous,)),
        num_rows=validation.check_integer("n", n, 1),
        num_categories=num_categories_by_variable,
        baselines=baselines,
    )


def marginalize_continuous[T: (Array, np.ndarray)](
    logits: T, baseline_codes: np.ndarray, weights: T, means: T, covariance_factor: T
) -> tuple[PairwiseDistribution, T]:
    """Integrate the continuous variables out, in NumPy unless the caller is being traced.

    Args:
        logits: μ of each category, shape (C, p), with -inf for those that a variable lacks.
        baseline_codes: The category of each variable whose score is 0, shape (p,).
        weights: W_xx with W_xy appended, shape (p, p + q).
        means: m, shape (q,).
        covariance_factor: A matrix R with R Rᵀ = K⁻¹, shape (q, q).

    Returns:
        The distribution of x, and B = 2 K⁻¹ W_yx, shape (q, p), in y | x ~ N(m + B s, K⁻¹).
    """
    xp = get_context_array_module()
    num_discrete = len(baseline_codes)
    discrete_weights, cross_weights = weights[:, :num_discrete], weights[:, num_discrete:]
    slopes = 2 * covariance_factor @ (cross_weights @ covariance_factor).T
    marginal_weights = discrete_weights + cross_weights @ slopes
    # About the midpoint of each scale, the terms of the exponent stay small enough for float32.
    center = (xp.sum(logits != -np.inf, axis=0) - 1) / 2
    linear_terms = 2 * (cross_weights @ means + marginal_weights @ (center - baseline_codes))
    offsets = np.arange(len(logits))[:, None] - center[None]
    logits = logits + offsets * (linear_terms[None] + xp.diag(marginal_weights)[None] * offsets)
    shifted_logits = logits - logits.max(axis=0)[None]
    pair_weights = marginal_weights * (1 - np.eye(num_discrete))
    return PairwiseDistribution(shifted_logits, pair_weights, center), slopes


def draw_annealed_codes[T: (Array, np.ndarray)](
    seeds: T, orders: Sequence[T], joint: PairwiseDistribution, num_rows: int
) -> T:
    """Draw codes by annealing the populations that `plan_populations` specifies.

    Args:
        seeds: One integer seed for each population.
        orders: One random permutation of the particles for each population.
        joint: The distribution to draw from.
        num_rows: The number of rows, n.

    Returns:
        The codes, shape (p, n).
    """
    samples = []
    for seed, order in zip(seeds, orders, strict=True):
        population = draw_rows(seed, joint, len(order))
        samples.append(population[:, order[: len(order) // _THINNING]])
    return get_context_array_module().hstack(samples)[:, :num_rows]


def plan_populations(num_rows: int) -> tuple[int, int]:
    """Choose the populations to anneal.

    Args:
        num_rows: The number of rows to draw.

    Returns:
        The number of populations, and the number of particles in each.
    """
    num_particles = _THINNING * num_rows
    size = int(_POPULATION_SIZES[np.searchsorted(_POPULATION_SIZES[:-1], num_particles)])
    return math.ceil(num_particles / size), size


@partial(jax.jit, static_argnames=("num_rows", "num_categories", "baselines"))
@with_highest_precision
def _simulate_rows(
    key: Array,
    edge_weights: Array,
    thresholds: Array,
    diagonal: Array,
    means: Array,
    num_rows: int,
    num_categories: tuple[int, ...],
    baselines: tuple[int | None, ...],
) -> tuple[Array, Array]:
    num_discrete, num_continuous = len(num_categories), len(diagonal)
    noise_key, codes_key = jax.random.split(key)
    weights = EdgeSet(num_discrete + num_continuous).to_matrix(edge_weights)
    precision = jnp.diag(diagonal) - 2 * weights[num_discrete:, num_discrete:]
    covariance_factor = jnp.linalg.inv(jnp.linalg.cholesky(precision)).T
    noise = jax.random.normal(noise_key, (num_continuous, num_rows))
    values = means[:, None] + covariance_factor @ noise
    if not num_discrete:
        return jnp.zeros((num_rows, 0), jnp.int32), values.T

    # The main effects take only the categories and the baselines from this row.
    placeholder_row = Observations(
        codes=np.zeros((1, num_discrete), int),
        baselines=baselines,
        z_scores=np.zeros((1, 0)),
        capacity=1,
        declared_num_categories=num_categories,
    )
    effects = MainEffects.from_observations(placeholder_row, Dirichlet(), True, edge_weights.dtype)
    logits = effects.compute_masked_logits(thresholds.T)
    baseline_codes = np.array([baseline or 0 for baseline in baselines])
    joint, slopes = marginalize_continuous(
        logits, baseline_codes, weights[:num_discrete], means, covariance_factor
    )
    codes = _draw_codes(codes_key, joint, num_categories, num_rows)
    # An integer code cannot be NaN, so -1 marks a failure. `build` rejects both.
    has_failed = jnp.isnan(joint.logits).any() | jnp.isnan(joint.weights).any()
    codes = jnp.where(has_failed, -1, codes)
    return codes.T, (values + slopes @ (codes - baseline_codes[:, None])).T


def _draw_codes(
    key: Array, joint: PairwiseDistribution, num_categories: tuple[int, ...], num_rows: int
) -> Array:
    """Draw codes, shape (p, n), by enumeration if there are few patterns, or else by annealing."""
    if math.prod(num_categories) <= MAX_ENUMERATED_PATTERNS:
        patterns = convert_leaves(enumerate_patterns(num_categories))
        probabilities = jax.nn.softmax(joint.compute_log_potential(patterns))
        return jax.random.choice(key, patterns, (num_rows,), p=probabilities, axis=1)
    num_populations, population_size = plan_populations(num_rows)
    seed_key, *order_keys = jax.random.split(key, num_populations + 1)
    orders = [jax.random.permutation(order_key, population_size) for order_key in order_keys]
    seeds = jax.random.bits(seed_key, (num_populations,), jnp.uint32)
    return draw_annealed_codes(seeds, orders, joint, num_rows)
