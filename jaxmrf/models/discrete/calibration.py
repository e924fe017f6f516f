"""The power at which the pseudolikelihood gives the edges their sampling variance.

Let H be the negative Hessian of the log pseudolikelihood and J the covariance of its gradient, for
one row. The pseudo-posterior gives edge e the variance (H⁻¹)_ee, whereas its estimate has the
variance (H⁻¹ J H⁻¹)_ee. The weight is the mean of their ratio over edges. Both are computed on rows
simulated at the mode, because on the observed rows J would also include the model's misfit.

No matrix over all edges is formed. The gradient is a sum of one term g_i for each conditional, and
H = Σ_i E g_i g_iᵀ. With v = H⁻¹ e, found by conjugate gradients, the ratio is

    Σ_i E (v·g_i)² / E (Σ_i v·g_i)².
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmrf._internal.compilation import jit_cached
from jaxmrf._internal.numerics import convert_leaves, get_context_array_module
from jaxmrf.models.discrete.annealing import draw_rows
from jaxmrf.models.discrete.conditional import promote_to_float64
from jaxmrf.models.discrete.density import DiscreteDensity
from jaxmrf.models.discrete.distribution import PairwiseDistribution
from jaxmrf.models.discrete.main_effects import MainEffects
from jaxmrf.models.edges import EdgeSet

# Every edge enters two conditionals, so the pseudolikelihood counts its information about twice.
DEFAULT_LIKELIHOOD_WEIGHT = 0.5
_MAX_SAMPLED_EDGES = 128
_MIN_SIMULATED_ROWS = 8192
_SIMULATED_ROWS_PER_EDGE = 8
_MAX_ARRAY_SIZE = 2**24
_RIDGE = 1e-6


def select_num_simulated_rows(density: DiscreteDensity, requested_rows: int = 0) -> int:
    """Choose a number of rows that exceeds that of the parameters, within a limit on memory."""
    max_rows = _MAX_ARRAY_SIZE // density.category_counts.size
    requested_rows = max(_SIMULATED_ROWS_PER_EDGE * density.num_edges, requested_rows)
    return max(min(requested_rows, max_rows), _MIN_SIMULATED_ROWS)


def estimate_likelihood_weight(density: DiscreteDensity, distribution: PairwiseDistribution) -> Any:
    """Estimate the scalar weight from the `distribution` at the mode. It is NaN on failure."""
    xp, density_arrays = get_context_array_module(), convert_leaves(density)
    # With no more rows than a conditional has parameters, only the prior determines the mode.
    max_main_effects = density_arrays.effects.parameter_mask.sum(axis=0).max()
    has_enough_rows = density_arrays.num_rows > density.num_variables - 1 + max_main_effects
    if xp is np and not has_enough_rows:
        return np.nan
    codes = draw_rows(0, distribution, select_num_simulated_rows(density))
    weight = xp.asarray(_compute_variance_ratios(distribution, density.effects, codes)).mean()
    return xp.where(has_enough_rows & (weight > 0) & (weight <= 1), weight, np.nan)


@jit_cached
def _compute_variance_ratios(
    distribution: PairwiseDistribution, effects: MainEffects, codes: Array
) -> Array:
    """Compute the ratio for each edge, or for a fixed sample of edges in a large network."""
    distribution, basis = jax.tree.map(promote_to_float64, (distribution, effects.compute_basis()))
    num_nodes, num_rows = codes.shape
    scores = distribution.center_codes(codes)
    nodes = jnp.arange(num_nodes)
    compute_residuals = distribution.build_residual_fn(codes)
    off_diagonal = 1 - np.eye(num_nodes)

    def compute_gradients(node: Array) -> Array:
        """Compute g_i for the weights, shape (p, N), with the main effects projected out."""
        residuals = compute_residuals(node)
        main_gradients = basis[node] @ residuals
        weight_gradients = scores * (np.arange(len(residuals)) @ residuals)[None]
        gram = main_gradients @ main_gradients.T + _RIDGE * jnp.eye(len(main_gradients))
        regression = jnp.linalg.solve(gram, main_gradients @ weight_gradients.T).T
        return weight_gradients - regression @ main_gradients

    def compute_hessian_block(node: Array) -> Array:
        gradients = compute_gradients(node)
        return gradients @ gradients.T + _RIDGE * jnp.eye(num_nodes)

    def symmetrize(matrices: Array) -> Array:
        return (matrices + matrices.mT) * off_diagonal[None]

    blocks = lax.map(compute_hessian_block, nodes)
    diagonal = blocks.diagonal(axis1=1, axis2=2)
    directions, _ = jax.scipy.sparse.linalg.cg(
        lambda matrices: symmetrize(jnp.einsum("ijk,mik->mij", blocks, matrices)),
        symmetrize(_build_unit_matrices(num_nodes)) * jnp.sqrt(diagonal + diagonal.T)[None],
        M=lambda matrices: matrices / (diagonal + diagonal.T)[None],
        tol=1e-3,
        maxiter=200,
    )

    def add_node(total: Array, node: Array) -> tuple[Array, Array]:
        projections = directions[:, node] @ compute_gradients(node)
        return total + projections, jnp.sum(projections**2, axis=1)

    total, node_squares = lax.scan(add_node, jnp.zeros((len(directions), num_rows)), nodes)
    return node_squares.sum(axis=0) / jnp.sum(total**2, axis=1)


def _build_unit_matrices(num_nodes: int) -> Array:
    """Build one matrix for each of M sampled edges, with a 1 at its index; shape (M, p, p)."""
    endpoints = np.column_stack(EdgeSet(num_nodes).endpoints)
    endpoints = np.random.default_rng(0).permutation(endpoints)[:_MAX_SAMPLED_EDGES]
    first, second = jax.nn.one_hot(endpoints.T, num_nodes)
    return first[:, :, None] * second[:, None]
