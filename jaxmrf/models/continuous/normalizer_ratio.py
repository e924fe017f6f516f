"""The factor by which an edge changes the normalizing constant Z(G) of the prior on K.

Write the 2 × 2 block of K at nodes i and j as A + M, where A is its Schur complement and M depends
only on the other entries of K. Integrating the prior over that block, with the edge and without it,
gives the ratio

    B(M) = ∫ h(k - M_ij) slab(k) dk / h(M_ij),
    h(a) = ∫∫ (xy - a²)^δ diagonal(x + M_ii) diagonal(y + M_jj) dx dy     over xy > a²,

whose mean under the prior without the edge is Z(G + edge) / Z(G). Under an exponential prior with
rate r, h(a) ∝ |a|^(δ+1) BesselK_(δ+1)(r |a|), and only M_ij matters. Here K is measured in units of
2 / r, and both integrals are sums over grids.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.ndimage import map_coordinates
from jax.scipy.special import logsumexp

from jaxmrf._internal.compilation import jit_cached
from jaxmrf._internal.pytrees import pytree
from jaxmrf.models.continuous.columns import AugmentedPrecision
from jaxmrf.models.continuous.precision import PrecisionBlock
from jaxmrf.models.edges import matrix_to_edges
from jaxmrf.models.indexing import index_leading_axis
from jaxmrf.priors.parameters import Exponential

_NUM_DIAGONAL_POINTS = 16
# A Gamma shape below 1 makes B steep where M_ii is near 0, so the diagonal axes are finer there.
_DIAGONAL_REFINEMENT = 50.0
_NUM_QUADRATURE_POINTS = 512


@pytree
class LogNormalizerRatio:
    """An interpolation table of log B.

    Attributes:
        table: log B over M_ij, or for a Gamma prior over (M_ij, M_ii, M_jj). Each axis is uniform
            in asinh(M / unit). The first is symmetric about 0, and the others start at 0.
        unit: The unit of M.
        upper_bound: The last value of M / unit on each axis.
    """

    table: Array
    unit: Array | float
    upper_bound: Array

    def evaluate_column(self, matrix: AugmentedPrecision, column_index: Array) -> Array:
        """Interpolate log B for the edges between one node and every other node.

        Args:
            matrix: K, shape (q, q), with its inverse.
            column_index: The index of the node.

        Returns:
            An array of shape (q,), whose entry at `column_index` is arbitrary.
        """
        covariances = index_leading_axis(matrix.covariance, column_index)
        variances = matrix.variances
        own_variance = index_leading_axis(covariances, column_index)
        is_diagonal = jnp.arange(len(covariances)) == column_index
        # A is the inverse of the 2 × 2 block of Σ, which has this determinant.
        determinant = jnp.where(is_diagonal, 1, variances * own_variance - covariances**2)
        offset = index_leading_axis(matrix.entries, column_index) + covariances / determinant
        axis_fractions = [(self._to_axis_fraction(offset) + 1) / 2]
        if self.table.ndim > 1:
            diagonal = jnp.diag(matrix.entries)
            row_offset = diagonal - own_variance / determinant
            column_offset = index_leading_axis(diagonal, column_index) - variances / determinant
            axis_fractions.append(self._to_axis_fraction(row_offset, _DIAGONAL_REFINEMENT))
            axis_fractions.append(self._to_axis_fraction(column_offset, _DIAGONAL_REFINEMENT))
        coordinates = [
            fraction * (axis_size - 1)
            for fraction, axis_size in zip(axis_fractions, self.table.shape, strict=True)
        ]
        return map_coordinates(self.table, coordinates, order=1, mode="nearest")

    def evaluate_edges(self, precision: Array) -> Array:
        """Interpolate log B for every edge.

        Args:
            precision: K, shape (q, q).

        Returns:
            An array of shape (E,).
        """
        matrix = AugmentedPrecision.from_entries(precision, coupling=None)
        evaluate_columns = jax.vmap(self.evaluate_column, in_axes=(None, 0))
        return matrix_to_edges(evaluate_columns(matrix, jnp.arange(len(precision))))

    def _to_axis_fraction(self, offset: Array, refinement: float = 1.0) -> Array:
        """Map an entry of M to the scale of an axis, on which `upper_bound` is 1."""
        scaled = (offset * refinement / self.unit).astype(jnp.float32)
        # XLA's own asinh is several times slower.
        asinh = jnp.sign(scaled) * jnp.log(jnp.abs(scaled) + jnp.sqrt(1 + scaled**2))
        return asinh / jnp.arcsinh(refinement * self.upper_bound)


@jit_cached
def tabulate_log_normalizer_ratio(block: PrecisionBlock) -> LogNormalizerRatio:
    """Tabulate log B by quadrature.

    Args:
        block: The prior of K. Its likelihood is ignored.

    Returns:
        The table, in float32.
    """
    prior = block.diagonal_prior
    unit = 2 / prior.rate
    # Under the prior, K_ii stays below this on any graph, and so does every entry of M.
    upper_bound = 4 * (block.num_variables + block.determinant_tilt + prior.shape) + 20
    offsets = _build_sinh_grid(1.0, upper_bound)
    num_diagonals = 1 if isinstance(prior, Exponential) else _NUM_DIAGONAL_POINTS
    diagonal_axis = jnp.linspace(0, jnp.arcsinh(_DIAGONAL_REFINEMENT * upper_bound), num_diagonals)
    diagonals = jnp.sinh(diagonal_axis) / _DIAGONAL_REFINEMENT
    knots = _build_sinh_grid(0.25, 2 * upper_bound)[_NUM_QUADRATURE_POINTS // 4 :]
    log_h = _tabulate_log_h(block, knots, diagonals, upper_bound).reshape(len(knots), -1)
    slab_width = 2 * block.slab.curvature(jnp.zeros(())) ** -0.5 / unit

    def interpolate_log_h(points: Array) -> Array:
        def interpolate(values: Array) -> Array:
            return jnp.interp(jnp.abs(points), knots, values, right=-jnp.inf)

        return jax.vmap(interpolate, in_axes=1)(log_h)

    def compute_log_ratio(offset: Array) -> Array:
        # The integrand has one peak at the mode of the slab, and one at the offset.
        slab_grid = _build_sinh_grid(slab_width / 4, upper_bound)
        offset_grid = offset + _build_sinh_grid(0.25, upper_bound)
        grid = jnp.sort(jnp.concatenate([slab_grid, offset_grid]))
        log_spacing = jnp.log(jnp.asarray(jnp.gradient(grid)) * unit / 2)
        log_slab_mass = block.slab.logpdf(-grid * unit / 2) + log_spacing
        log_integral = logsumexp(interpolate_log_h(grid - offset) + log_slab_mass[None], axis=1)
        return log_integral - interpolate_log_h(offset)

    table = lax.map(compute_log_ratio, offsets).reshape(-1, num_diagonals, num_diagonals).squeeze()
    return LogNormalizerRatio(
        table=table.astype(jnp.float32), unit=unit, upper_bound=upper_bound.astype(jnp.float32)
    )


def _build_sinh_grid(width: Array | float, bound: Array) -> Array:
    """Build points from -`bound` to `bound` that are dense within `width` of the middle one, 0."""
    uniform_grid = jnp.linspace(-1, 1, _NUM_QUADRATURE_POINTS // 2 + 1)
    return width * jnp.sinh(jnp.arcsinh(bound / width) * uniform_grid)


def _tabulate_log_h(
    block: PrecisionBlock, knots: Array, diagonals: Array, upper_bound: Array
) -> Array:
    """Compute log h at each (a, M_ii, M_jj). With y = a² / x + t, the inner integral is over t."""
    excess_shape = block.diagonal_prior.shape - 1
    log_x = jnp.linspace(-14, jnp.log(4 * upper_bound), _NUM_QUADRATURE_POINTS)
    x = jnp.exp(log_x)
    log_weight = (block.determinant_tilt + 1) * log_x - x

    def compute_log_h(knot: Array) -> Array:
        exponential_terms = (log_weight - knot**2 / x)[:, None, None]
        if len(diagonals) == 1:
            return logsumexp(exponential_terms, axis=0)
        inner_terms = log_weight[None] + excess_shape * jnp.log(x[None] + x[:, None])
        log_inner_integral = logsumexp(inner_terms, axis=1)
        row_terms = excess_shape * jnp.log(x[:, None] + diagonals[None])
        log_column_offsets = jnp.log(knot**2 / x[:, None] + diagonals[None])
        column_terms = jnp.interp(log_column_offsets, log_x, log_inner_integral)
        return logsumexp(exponential_terms + row_terms[:, :, None] + column_terms[:, None], axis=0)

    return lax.map(compute_log_h, knots)
