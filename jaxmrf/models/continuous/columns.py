"""The conditional distribution of one column of a precision matrix, given the other entries.

This follows Wang (2012), "Bayesian Graphical Lasso Models". For column j, let β be its off-diagonal
entries, C the inverse of K without row and column j, and ξ = K_jj - βᵀCβ its pivot. K is positive
definite exactly when ξ > 0, and |K| ∝ ξ, so

    log π(β, ξ) = a log ξ - S_jj K_jj / 2 - S_j·β + the log priors,

which is quadratic in β except for the priors. C is a rank-one update of Σ = K⁻¹, so changing one
entry costs O(q), writing a column back costs O(q²), and a sweep over all columns costs O(q³).

In a mixed model, a column has p more entries, V_j = -2 W_yx, for its edges to the discrete
variables. The augmented precision matrix is K with these cross entries appended, shape (q, q + p).
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxmrf._internal.pytrees import select
from jaxmrf.models.continuous.inversion import invert_precision
from jaxmrf.models.continuous.precision import PrecisionBlock
from jaxmrf.models.indexing import index_leading_axis
from jaxmrf.models.slab import EdgeSlab


class DiscreteCoupling(NamedTuple):
    """The terms that discrete variables add to the log density of an augmented precision matrix.

    Attributes:
        cross_scatter: S_yx, shape (q, p). The log density has the term -Σ V ∘ S_yx.
        scatter: S_xx, shape (p, p).
        slab_factors: The `EdgeSlab` factor for each discrete variable's cross entries, shape (p,).
        logdensity: Maps V and Σ to the sum of all other terms in them, except the slab of V. One of
            these terms is -tr(Vᵀ Σ V S_xx) / 2.
    """

    cross_scatter: Array
    scatter: Array
    slab_factors: Array
    logdensity: Callable[[Array, Array], Array]


class AugmentedPrecision(NamedTuple):
    """An augmented precision matrix, with the derived quantities that a sweep keeps up to date.

    Attributes:
        entries: K with V appended, shape (q, q + p).
        covariance: Σ, shape (q, q).
        variances: The diagonal of Σ, shape (q,).
        coupling_logdensity: The value of `DiscreteCoupling.logdensity`, or 0 without a coupling.
    """

    entries: Array
    covariance: Array
    variances: Array
    coupling_logdensity: Array

    @staticmethod
    def from_entries(entries: Array, coupling: DiscreteCoupling | None) -> AugmentedPrecision:
        """Compute the derived quantities.

        Args:
            entries: K with V appended, shape (q, q + p).
            coupling: The terms of the discrete variables, or None if p is 0.

        Returns:
            The matrix with its inverse.
        """
        precision, cross_entries = jnp.split(entries, [len(entries)], axis=1)
        covariance = invert_precision(precision).covariance
        coupling_logdensity = (
            jnp.zeros(()) if coupling is None else coupling.logdensity(cross_entries, covariance)
        )
        return AugmentedPrecision(entries, covariance, jnp.diag(covariance), coupling_logdensity)


class ColumnState(NamedTuple):
    """The current value of a column.

    Attributes:
        entries: (β, V_j), with 0 at index j, shape (q + p,).
        regression: Cβ, shape (q,).
        pivot: ξ.
        coupling_logdensity: As in `AugmentedPrecision`.
    """

    entries: Array
    regression: Array
    pivot: Array
    coupling_logdensity: Array

    @property
    def quadratic_form(self) -> Array:
        """βᵀCβ, which is K_jj - ξ."""
        return self.entries[: len(self.regression)] @ self.regression


class QuadraticTerms(NamedTuple):
    """The part of a column's log density that is quadratic in its entries.

    Attributes:
        gradient_fn: Maps a state to the gradient in the entries, shape (q + p,).
        curvature: The diagonal of the negative Hessian, shape (q + p,).
    """

    gradient_fn: Callable[[ColumnState], Array]
    curvature: Array


class ColumnConditional:
    """Column j of an augmented precision matrix, with all other entries held fixed.

    Attributes:
        block: The likelihood and the prior of K.
        coupling: The terms of the discrete variables, or None.
        column_index: j.
        entry_indices: The indices 0 to q + p - 1.
        diagonal_scatter: S_jj.
        initial_state: The column's value in the given matrix.
    """

    def __init__(
        self,
        block: PrecisionBlock,
        coupling: DiscreteCoupling | None,
        matrix: AugmentedPrecision,
        column_index: Array,
    ) -> None:
        self.block = block
        self.coupling = coupling
        self.column_index = column_index
        self.entry_indices = jnp.arange(matrix.entries.shape[1], dtype=column_index.dtype)
        self._matrix = matrix
        self._is_diagonal = self.entry_indices[: block.num_variables] == column_index
        # The barrier keeps this row a copy, so that XLA can update Σ in place.
        self._covariance_row = lax.optimization_barrier(
            index_leading_axis(matrix.covariance, column_index)
        )
        pivot = 1 / index_leading_axis(self._covariance_row, column_index)
        self._scaled_covariance_row = self._covariance_row * pivot
        self._minor_inverse_diagonal = (
            matrix.variances - self._covariance_row * self._scaled_covariance_row
        )
        self._scatter_row = index_leading_axis(block.scatter, column_index)
        self.diagonal_scatter = index_leading_axis(self._scatter_row, column_index)
        if coupling is not None:
            cross_scatter_row = index_leading_axis(coupling.cross_scatter, column_index)
            self._scatter_row = jnp.concatenate([self._scatter_row, cross_scatter_row])
        entries = index_leading_axis(matrix.entries, column_index)
        self.initial_state = ColumnState(
            entries=jnp.where(self.entry_indices == column_index, 0, entries),
            regression=jnp.where(self._is_diagonal, 0, -self._scaled_covariance_row),
            pivot=pivot,
            coupling_logdensity=matrix.coupling_logdensity,
        )

    @property
    def slab(self) -> EdgeSlab:
        """The slab of the weights that correspond to the column's entries."""
        slab = self.block.slab
        if self.coupling is None:
            return slab
        continuous_factors = jnp.full(self.block.num_variables, slab.factors)
        factors = jnp.concatenate([continuous_factors, self.coupling.slab_factors])
        return EdgeSlab(slab.base, factors)

    def set_entry(self, state: ColumnState, index: Array, value: Array) -> ColumnState:
        """Set one off-diagonal entry, and implicitly K_jj, so that the pivot does not change.

        Args:
            state: The current column.
            index: The index of the entry.
            value: Its new value.

        Returns:
            The new column. Its `coupling_logdensity` is stale until `accept_or_reject` updates it.
        """
        is_continuous = index < self.block.num_variables
        change = jnp.where(is_continuous, value - index_leading_axis(state.entries, index), 0)
        minor_inverse_row = (
            index_leading_axis(self._matrix.covariance, index)
            - index_leading_axis(self._covariance_row, index) * self._scaled_covariance_row
        )
        return state._replace(
            entries=jnp.where(self.entry_indices == index, value, state.entries),
            regression=state.regression
            + jnp.where(self._is_diagonal, 0, change * minor_inverse_row),
        )

    def accept_or_reject(
        self, state: ColumnState, proposal: ColumnState, log_correction: Array, log_uniform: Array
    ) -> tuple[ColumnState, Array]:
        """Apply a Metropolis-Hastings test.

        Args:
            state: The current column.
            proposal: The proposed column.
            log_correction: The terms of the log ratio from the slab and the proposal density.
            log_uniform: The log of a uniform variate. -inf forces acceptance, and inf rejection.

        Returns:
            The new column and the full log ratio.
        """
        if self.coupling is not None:
            cross_entries = self._build_entries(proposal)[:, self.block.num_variables :]
            logdensity = self.coupling.logdensity(cross_entries, self._build_covariance(proposal))
            proposal = proposal._replace(coupling_logdensity=logdensity)
        log_density_ratio = self._compute_logdensity(proposal) - self._compute_logdensity(state)
        log_ratio = log_correction + log_density_ratio
        return select(log_uniform < log_ratio, proposal, state), log_ratio

    def build_quadratic_terms(self, rate: Array) -> QuadraticTerms:
        """Build the part of the log density that is quadratic in the entries.

        Args:
            rate: The rate of an exponential prior on K_jj / 2.

        Returns:
            The gradient and the curvature. They are valid while the pivot does not change.
        """
        total_rate = self.diagonal_scatter + rate
        curvature = total_rate * self._minor_inverse_diagonal
        if self.coupling is None:
            return QuadraticTerms(
                lambda state: -total_rate * state.regression - self._scatter_row, curvature
            )

        # The coupling has the term -tᵀ S_xx t / (2ξ), and t = V_j - VᵀCβ is linear in the entries.
        num_continuous = self.block.num_variables
        cross_entries = self._matrix.entries[:, num_continuous:]
        num_discrete = cross_entries.shape[1]
        residual_jacobian = jnp.concatenate(
            [-self._build_minor_inverse() @ cross_entries, jnp.eye(num_discrete)]
        )
        weighted_jacobian = residual_jacobian @ self.coupling.scatter / self.initial_state.pivot
        padding = (0, num_discrete)

        def compute_gradient(state: ColumnState) -> Array:
            residual = state.entries[num_continuous:] - state.regression @ cross_entries
            uncoupled = -total_rate * jnp.pad(state.regression, padding) - self._scatter_row
            return uncoupled - weighted_jacobian @ residual

        coupling_curvature = jnp.sum(weighted_jacobian * residual_jacobian, axis=1)
        return QuadraticTerms(compute_gradient, jnp.pad(curvature, padding) + coupling_curvature)

    def build_matrix(self, state: ColumnState) -> AugmentedPrecision:
        """Write a column back into the matrix, and update Σ by a rank-one term.

        Args:
            state: The final column.

        Returns:
            The augmented precision matrix with this column.
        """
        variance_update = self._get_update_vector(state) ** 2 / state.pivot
        return AugmentedPrecision(
            variances=self._minor_inverse_diagonal + variance_update,
            entries=self._build_entries(state),
            covariance=self._build_covariance(state),
            coupling_logdensity=state.coupling_logdensity,
        )

    def _compute_logdensity(self, state: ColumnState) -> Array:
        """Compute the log density without the slab. It is NaN if the pivot is negative."""
        diagonal = state.pivot + state.quadratic_form
        return (
            self.block.determinant_exponent * jnp.log(state.pivot)
            - self.diagonal_scatter * diagonal / 2
            - self._scatter_row @ state.entries
            + self.block.diagonal_prior.logpdf(diagonal / 2)
            + state.coupling_logdensity
        )

    def _build_entries(self, state: ColumnState) -> Array:
        index = self.column_index
        diagonal = state.pivot + state.quadratic_form
        column = jnp.where(self.entry_indices == index, diagonal, state.entries)
        entries = lax.dynamic_update_index_in_dim(
            self._matrix.entries, column, index, axis=0, allow_negative_indices=False
        )
        return lax.dynamic_update_index_in_dim(
            entries, column[: self.block.num_variables], index, axis=1, allow_negative_indices=False
        )

    def _build_minor_inverse(self) -> Array:
        """Build C, with zeros in row and column j."""
        rank_one_term = jnp.outer(self._covariance_row, self._scaled_covariance_row)
        return self._matrix.covariance - rank_one_term

    def _get_update_vector(self, state: ColumnState) -> Array:
        """Return the vector u in Σ = C + u uᵀ / ξ."""
        return jnp.where(self._is_diagonal, -1, state.regression)

    def _build_covariance(self, state: ColumnState) -> Array:
        vector = self._get_update_vector(state)
        return self._build_minor_inverse() + jnp.outer(vector, vector / state.pivot)


def find_next_index(index: Array, mask: Array) -> Array:
    """Find the first true entry of a mask after a given index.

    Args:
        index: An integer scalar, which may be -1.
        mask: A boolean vector.

    Returns:
        The index of that entry, or `len(mask)` if there is none.
    """
    indices = jnp.arange(len(mask), dtype=index.dtype)
    return jnp.min(jnp.where(mask & (indices > index), indices, len(mask)))
