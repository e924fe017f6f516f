"""Euclidean metrics. Each is an inverse mass matrix L Lᵀ, stored as its factor L."""

from typing import Self

import jax
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxmrf._internal import validation
from jaxmrf._internal.pytrees import get_array_module, pytree
from jaxmrf.protocols import Metric, PyTree

# A traced rank is a multiple of this block size.
RANK_BLOCK_SIZE = 8
_SYMMETRY_TOLERANCE = 1e-4


class _MaskIndependentMetric:
    """A metric whose factor stays invertible under every mask, and so needs no restriction."""

    def restrict(self, active: Array) -> Self:
        """Return the same metric for every `active` mask."""
        return self


@pytree
class DiagonalMetric(_MaskIndependentMetric):
    """The inverse mass matrix diag(sd²).

    Attributes:
        sd: The positive scale of each coordinate, of shape (d,).
    """

    sd: Array

    def scale(self, whitened: Array) -> Array:
        """Return L z for a whitened vector z of shape (d,)."""
        return self.sd * whitened


@pytree
class DenseMetric(_MaskIndependentMetric):
    """The inverse mass matrix `factor @ factor.T`.

    Attributes:
        factor: A triangular matrix of shape (d, d).
    """

    factor: Array

    def scale(self, whitened: Array) -> Array:
        """Return L z for a whitened vector z of shape (d,)."""
        return self.factor @ whitened


@pytree
class LowRankMetric(_MaskIndependentMetric):
    """A diagonal metric with a low-rank correction: L = diag(sd) (I + Uᵀ diag(s - 1) U).

    Attributes:
        sd: The positive scale of each coordinate, of shape (d,).
        directions: U, of shape (r, d), with rows that are orthonormal or zero.
        scale_factors: s, the positive scale along each direction, of shape (r,).
        rank: None, or a traced count beyond which every scale factor is 1, so that those directions
            are skipped. Both `rank` and r must then be multiples of 8.
    """

    sd: Array
    directions: Array
    scale_factors: Array
    rank: Array | None = None

    def __getitem__(self, chain: ArrayLike | slice) -> LowRankMetric:
        """Index a batch of metrics along its leading chain axis."""
        return jax.tree.map(lambda leaf: leaf[chain], self)

    def scale(self, whitened: Array) -> Array:
        """Return L z for a whitened vector z of shape (d,)."""
        rank = self.rank
        if rank is None:
            correction = _compute_correction(self.directions, self.scale_factors, whitened)
            return self.sd * (whitened + correction)

        def apply_blocks(_matvec: object, vector: Array) -> Array:
            def add_block(index: Array, total: Array) -> Array:
                directions, scale_factors = (
                    lax.dynamic_slice_in_dim(rows, index * RANK_BLOCK_SIZE, RANK_BLOCK_SIZE)
                    for rows in (self.directions, self.scale_factors)
                )
                return total + _compute_correction(directions, scale_factors, vector)

            return lax.fori_loop(0, rank // RANK_BLOCK_SIZE, add_block, vector)

        def apply_inverse(vector: Array) -> Array:
            return vector + _compute_correction(self.directions, 1 / self.scale_factors, vector)

        # JAX cannot transpose a loop of unknown length, but it can transpose a symmetric solve.
        corrected = lax.custom_linear_solve(apply_inverse, whitened, apply_blocks, symmetric=True)
        return self.sd * corrected


def _compute_correction(directions: Array, scale_factors: Array, vector: Array) -> Array:
    """Return Uᵀ diag(s - 1) U v."""
    return ((scale_factors - 1) * (directions @ vector)) @ directions


def as_metric(inverse_mass_matrix: ArrayLike | Metric, size: int, dtype: DTypeLike) -> Metric:
    """Convert an inverse mass matrix to a `Metric`.

    Args:
        inverse_mass_matrix: A scalar, a diagonal of shape (size,), a matrix of shape (size, size),
            or a `Metric`, which is returned unchanged.
        size: The length d of the flat position.
        dtype: The dtype of the result.

    Returns:
        The metric.

    Raises:
        TypeError: If `inverse_mass_matrix` is neither a `Metric` nor a single array.
        ValueError: If it has another shape or, unless it is traced, is not positive definite.
    """
    if isinstance(inverse_mass_matrix, Metric):
        return inverse_mass_matrix
    xp = get_array_module(inverse_mass_matrix)
    matrix = xp.asarray(inverse_mass_matrix)
    if matrix.dtype == object:
        raise TypeError(
            "inverse_mass_matrix must be one array, in the order of jax.flatten_util.ravel_pytree; "
            f"got a {type(inverse_mass_matrix).__name__}."
        )
    if matrix.shape in ((), (size,)):
        validation.check_positive("Each entry of inverse_mass_matrix", matrix, scalar=False)
        return DiagonalMetric(xp.broadcast_to(xp.sqrt(matrix).astype(dtype), (size,)))
    if matrix.shape != (size, size):
        raise ValueError(
            f"inverse_mass_matrix must be a diagonal of shape ({size},) or a matrix of shape "
            f"({size}, {size}), for one chain; got shape {matrix.shape}."
        )
    if xp is np:
        _check_positive_definite(matrix)
    return DenseMetric(xp.linalg.cholesky(matrix).astype(dtype))


def _check_positive_definite(matrix: np.ndarray) -> None:
    validation.check_positive(
        "Each diagonal entry of inverse_mass_matrix", np.diag(matrix), scalar=False
    )
    sd = np.sqrt(np.diag(matrix), dtype=float)
    correlation = matrix / np.outer(sd, sd)
    is_symmetric = np.abs(correlation - correlation.T).max() < _SYMMETRY_TOLERANCE
    if not (is_symmetric and np.linalg.eigvalsh(correlation)[0] > 0):
        raise ValueError(
            "inverse_mass_matrix must be symmetric and positive definite. If it comes from a "
            "Trace, select one chain, as in trace.inverse_mass_matrix[0]."
        )


def as_inverse_mass_matrix(metric: Metric | None) -> PyTree:
    """Invert `as_metric`, over any leading batch axes.

    Args:
        metric: A metric, or None.

    Returns:
        A diagonal of shape (..., d) or a matrix of shape (..., d, d). A `LowRankMetric` with fewer
        than d directions is smaller than its matrix, so it is returned unchanged, unless it is
        concrete and diagonal. None and metrics of other types are also returned unchanged.
    """
    if isinstance(metric, DiagonalMetric):
        return metric.sd**2
    if isinstance(metric, DenseMetric):
        return metric.factor @ metric.factor.mT
    if not isinstance(metric, LowRankMetric):
        return metric
    if get_array_module(metric) is np and np.all(metric.scale_factors == 1):
        return metric.sd**2
    direction_count, size = metric.directions.shape[-2:]
    if direction_count < size:
        return metric
    scaled_directions = metric.directions * metric.sd[..., None, :]
    diagonal = np.eye(size, dtype=scaled_directions.dtype) * metric.sd[..., None] ** 2
    excess_variances = metric.scale_factors[..., None] ** 2 - 1
    return diagonal + scaled_directions.mT @ (excess_variances * scaled_directions)
