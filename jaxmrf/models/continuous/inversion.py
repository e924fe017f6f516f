"""The inverse and the determinant of a precision matrix, which dominate the cost of its density."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxmrf._internal.compilation import minimize_compile_time
from jaxmrf.models.indexing import index_leading_axis

# Up to this size, a loop that XLA compiles as one kernel is 3 to 10 times as fast as LAPACK calls.
_MAX_SIZE_FOR_ELIMINATION = 64


class Inversion(NamedTuple):
    """The result of inverting a precision matrix K.

    Attributes:
        covariance: Σ = K⁻¹, shape (q, q).
        log_determinant: log|K|, which is NaN unless K is positive definite.
    """

    covariance: Array
    log_determinant: Array


@jax.custom_jvp
@jax.jit
def invert_precision(precision: Array) -> Inversion:
    """Invert a precision matrix by the fastest method for its size and platform.

    Args:
        precision: A symmetric matrix K, shape (q, q).

    Returns:
        K⁻¹ and log|K|.
    """
    if len(precision) > _MAX_SIZE_FOR_ELIMINATION or minimize_compile_time.value:
        return invert_by_cholesky(precision)
    return lax.platform_dependent(precision, cpu=_invert_by_elimination, default=invert_by_cholesky)


@invert_precision.defjvp
def _invert_precision_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Inversion, Inversion]:
    """Compute both derivatives from Σ, several times faster than through the Cholesky factor."""
    inversion = invert_precision(*primals)
    covariance = inversion.covariance
    (tangent,) = tangents
    return inversion, Inversion(
        covariance=-covariance @ tangent @ covariance,
        log_determinant=jnp.sum(covariance * tangent),
    )


def invert_by_cholesky(precision: Array) -> Inversion:
    """Invert a precision matrix by LAPACK, which compiles faster and suits calls outside loops.

    Args:
        precision: A symmetric matrix K, shape (q, q).

    Returns:
        K⁻¹ and log|K|.
    """
    factor = lax.linalg.cholesky(precision, symmetrize_input=False)
    return Inversion(
        covariance=cho_solve((factor, True), jnp.eye(len(factor), dtype=factor.dtype)),
        log_determinant=2 * jnp.sum(jnp.log(jnp.diag(factor))),
    )


def _invert_by_elimination(precision: Array) -> Inversion:
    """Apply the sweep operator (Goodnight, 1979), with two pivots in each pass over the matrix.

    With v = A_k - e_k, sweeping pivot k gives A - v vᵀ / A_kk, minus 2 at (k, k), and sweeping all
    pivots gives -A⁻¹. Subtracting e_k loses no digits only if the pivots are at most 1, so the
    matrix is first scaled to a unit diagonal.
    """
    size = len(precision)
    # Without the barrier, XLA computes the input matrix twice.
    precision = lax.optimization_barrier(precision)
    padding = size % 2
    indices = jnp.arange(size + padding, dtype=jnp.int32)
    scale = lax.rsqrt(precision.ravel()[:: size + 1])
    scale_products = jnp.outer(scale, scale)

    def build_rank_one_update(pivot_row: Array, index: Array) -> tuple[Array, Array, Array]:
        """Return A_kk, v and v / A_kk."""
        pivot = index_leading_axis(pivot_row, index)
        vector = pivot_row - (indices == index)
        # The barrier keeps these as copies, so that XLA can update the matrix in place.
        vector, scaled = lax.optimization_barrier((vector, vector / pivot))
        return pivot, vector, scaled

    def sweep_two_pivots(matrix: Array, index: Array) -> tuple[Array, Array]:
        pivot, vector, scaled = build_rank_one_update(index_leading_axis(matrix, index), index)
        next_row = (
            index_leading_axis(matrix, index + 1) - index_leading_axis(vector, index + 1) * scaled
        )
        next_pivot, next_vector, next_scaled = build_rank_one_update(next_row, index + 1)
        matrix = matrix - jnp.outer(vector, scaled) - jnp.outer(next_vector, next_scaled)
        return matrix, jnp.log(pivot) + jnp.log(next_pivot)

    padding_diagonal = np.diag(np.arange(size + padding) >= size)
    padded = jnp.pad(precision * scale_products, (0, padding)) + padding_diagonal
    swept, log_pivots = lax.scan(sweep_two_pivots, padded, indices[::2])
    return Inversion(
        covariance=(2 * jnp.eye(size) - swept[:size, :size]) * scale_products,
        log_determinant=log_pivots.sum() - 2 * jnp.log(scale).sum(),
    )
