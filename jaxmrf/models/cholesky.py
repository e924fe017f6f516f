"""A Gaussian or mixed model in the coordinates K = ΦᵀΦ, with Φ upper triangular.

The position ends with the entries of Φ above its diagonal and then log Φ_ii, instead of the
flattened K. Every position is then positive definite, and an excluded edge is the constraint
Σ_l Φ_li Φ_lj = 0, which NUTS maintains by RATTLE. The map to K has the log Jacobian
Σ_i (q - i + 2) log Φ_ii, for i from 1. Edges are updated in the coordinates of K.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmrf._internal.compilation import jit_cached
from jaxmrf._internal.pytrees import pytree
from jaxmrf.models.continuous.precision import PrecisionBlock
from jaxmrf.models.discrete.distribution import PairwiseDistribution
from jaxmrf.models.edges import EdgeSet, edges_to_matrix, matrix_to_edges
from jaxmrf.models.gaussian import GaussianModel
from jaxmrf.models.imputation import StatisticsDelta
from jaxmrf.models.layout import ParameterLayout
from jaxmrf.models.mixed.model import MixedMRF
from jaxmrf.models.protocols import Graph
from jaxmrf.protocols import Metric

_MAX_SOLVER_STEPS = 500


class _ConjugateGradientState(NamedTuple):
    """The loop state of the solver. `residual_product` is rᵀ P r, for the preconditioner P."""

    solution: Array
    residual: Array
    direction: Array
    residual_product: Array
    num_steps: Array


@pytree
class ExcludedEdgeConstraints:
    """The constraints K_ij = 0, as a flattened q × q matrix whose other entries are masked.

    There are up to q² / 2 constraints, too many to factorize J M⁻¹ Jᵀ, so the linear systems are
    solved by conjugate gradients.

    Attributes:
        excluded: True above the diagonal where an edge is absent, shape (q, q).
        preconditioner: An approximation of the inverse diagonal of J M⁻¹ Jᵀ, shape (q²,).
    """

    excluded: Array
    preconditioner: Array

    def compute_residual(self, position: Array) -> Array:
        """Return the flattened K, shape (q²,), with 0 at all but the excluded edges."""
        factor = _build_factor(position, len(self.excluded))
        return jnp.where(self.excluded, factor.T @ factor, 0).ravel()

    def solve(self, gram: Callable[[Array], Array], target: Array, tolerance: float) -> Array:
        """Solve gram(x) = target by preconditioned conjugate gradients.

        `jax.scipy.sparse.linalg.cg` does not report convergence. Using it would add two products
        with `gram` to every solve: one for its initial residual, and one to check its result.

        Args:
            gram: The linear map J M⁻¹ Jᵀ.
            target: The right-hand side, shape (q²,).
            tolerance: The largest norm of the residual, relative to that of `target`.

        Returns:
            The solution, shape (q²,), or NaN if the solver does not converge.
        """
        max_squared_norm = tolerance**2 * (target @ target)

        def step(state: _ConjugateGradientState) -> _ConjugateGradientState:
            preconditioned = self.preconditioner * state.residual
            residual_product = state.residual @ preconditioned
            direction = preconditioned + residual_product / state.residual_product * state.direction
            gram_direction = gram(direction)
            step_size = residual_product / (direction @ gram_direction)
            return _ConjugateGradientState(
                solution=state.solution + step_size * direction,
                residual=state.residual - step_size * gram_direction,
                direction=direction,
                residual_product=residual_product,
                num_steps=state.num_steps + 1,
            )

        def should_continue(state: _ConjugateGradientState) -> Array:
            exceeds_tolerance = state.residual @ state.residual > max_squared_norm
            return exceeds_tolerance & (state.num_steps < _MAX_SOLVER_STEPS)

        zeros = jnp.zeros_like(target)
        initial_state = _ConjugateGradientState(
            solution=zeros,
            residual=target,
            direction=zeros,
            residual_product=jnp.ones(()),
            num_steps=jnp.int32(0),
        )
        state = lax.while_loop(should_continue, step, initial_state)
        has_converged = state.residual @ state.residual <= max_squared_norm
        return jnp.where(has_converged, state.solution, jnp.nan)


@pytree
class CholeskyMetric:
    """The metric dΦ = U Φ at the mode, for an upper triangular U with nearly independent entries.

    Attributes:
        base_metric: The metric of the other parameters.
        sd: The SD of each entry of U, shape (q, q).
        factor: Φ at the mode, shape (q, q).
    """

    base_metric: Metric
    sd: Array
    factor: Array

    def restrict(self, active: Array) -> CholeskyMetric:
        """Return the metric for the coordinates in the mask `active`, shape (d,)."""
        return dataclasses.replace(self, base_metric=self.base_metric.restrict(active))

    def scale(self, whitened: Array) -> Array:
        """Multiply a vector of shape (d,) by the factor of the inverse mass matrix."""
        layout = _build_factor_layout(len(self.sd))
        whitened_diagonal = layout.get_parameter(whitened, "log_diagonal")
        relative_change = self.sd * _build_upper_triangular(whitened, whitened_diagonal)
        factor_change = layout.join(
            off_diagonal=matrix_to_edges(relative_change @ self.factor),
            log_diagonal=jnp.diag(self.sd) * layout.get_parameter(whitened, "log_diagonal"),
        )
        return layout.replace_parameters(self.base_metric.scale(whitened), factor_change)


@pytree
class CholeskyModel:
    """A `GraphModel` and `ImputableModel` whose excluded edges of K are constraints.

    Attributes:
        base_model: The same model in the coordinates of K.
        metric: The metric at the mode.
    """

    base_model: GaussianModel | MixedMRF
    metric: CholeskyMetric

    @property
    def _block(self) -> PrecisionBlock:
        return self.base_model.density.block

    def logdensity(self, position: Array) -> Array:
        """Return the log density, with the log Jacobian, at a position of shape (d,)."""
        num_variables = self._block.num_variables
        log_diagonal = _build_factor_layout(num_variables).get_parameter(position, "log_diagonal")
        log_jacobian = jnp.sum((num_variables + 1 - np.arange(num_variables)) * log_diagonal)
        return self.base_model.logdensity(self._to_base_position(position, None)) + log_jacobian

    def get_active_mask(self, indicators: Array | None) -> Array:
        """Return the mask, shape (d,), of the coordinates that move, which include all of Φ."""
        return self.base_model.get_active_mask(indicators).at[-self._block.layout.size :].set(True)

    def get_constraints(self, indicators: Array | None) -> ExcludedEdgeConstraints | None:
        """Return the constraints of the graph with these `indicators`, or None if none is given."""
        if indicators is None:
            return None
        edge_set = self._block.edge_set
        excluded = edge_set.to_matrix(~indicators[-edge_set.num_edges :])
        mode_diagonal = jnp.sum(self.metric.factor**2, axis=0)
        return ExcludedEdgeConstraints(
            excluded=jnp.triu(excluded),
            preconditioner=1 / jnp.outer(mode_diagonal, mode_diagonal).ravel(),
        )

    def record(self, position: Array, indicators: Array | None) -> dict[str, Array]:
        """Return the base model's record, in which excluded weights are exactly 0."""
        return self.base_model.record(self._to_base_position(position, indicators), indicators)

    def compute_row_distribution(self, key: Array, position: Array) -> PairwiseDistribution:
        """Compute the distribution of a row given the parameters; see `ImputableModel`."""
        base_position = self._to_base_position(position, None)
        return self.base_model.compute_row_distribution(key, base_position)

    def apply_delta(self, delta: StatisticsDelta) -> CholeskyModel:
        """Return the model with new values in the missing cells; see `ImputableModel`."""
        return dataclasses.replace(self, base_model=self.base_model.apply_delta(delta))

    def build_complete_graph(self) -> Graph:
        """Return the graph with every edge."""
        return self.base_model.build_complete_graph()

    def move_edges(
        self, key: Array, position: Array, graph: Graph, log_prior_odds: Array
    ) -> tuple[Array, Graph, Array]:
        """Apply the base model's edge move in the coordinates of K; see `GraphModel`."""
        base_position = self._to_base_position(position, graph.indicators)
        base_position, graph, log_odds = self.base_model.move_edges(
            key, base_position, graph, log_prior_odds
        )
        return _to_cholesky_position(self._block, base_position), graph, log_odds

    def _to_base_position(self, position: Array, indicators: Array | None) -> Array:
        """Convert to the coordinates of K. Given a graph, the solver's residuals are set to 0."""
        block = self._block
        factor = _build_factor(position, block.num_variables)
        flat_precision = block.flatten_matrix(factor.T @ factor)
        base_position = block.layout.replace_parameters(position, flat_precision)
        if indicators is None:
            return base_position
        return jnp.where(self.base_model.get_active_mask(indicators), base_position, 0)


@jit_cached
def to_cholesky(model: GaussianModel | MixedMRF, mode: Array) -> tuple[CholeskyModel, Array]:
    """Reparameterize a model by the Cholesky factor of its precision matrix.

    Args:
        model: A model in the coordinates of K.
        mode: Its mode, shape (d,).

    Returns:
        The model and the mode, shape (d,), in Cholesky coordinates.
    """
    block = model.density.block
    position = _to_cholesky_position(block, mode)
    precision = block.build_matrix(mode)
    diagonal = jnp.diag(precision)
    information = 2 * block.tilt_for_mode_search().determinant_exponent
    slab_terms = block.slab.curvature(-precision / 2) * jnp.outer(diagonal, diagonal) / 4
    diagonal_terms = information + block.diagonal_prior.curvature(diagonal / 2) * diagonal**2
    entry_terms = jnp.where(np.eye(block.num_variables), diagonal_terms[None], slab_terms)
    metric = CholeskyMetric(
        base_metric=model.metric,
        sd=(information + entry_terms) ** -0.5,
        factor=_build_factor(position, block.num_variables),
    )
    return CholeskyModel(model, metric), position


def _build_factor_layout(num_variables: int) -> ParameterLayout:
    num_edges = EdgeSet(num_variables).num_edges
    return ParameterLayout(off_diagonal=(num_edges,), log_diagonal=(num_variables,))


def _build_factor(position: Array, num_variables: int) -> Array:
    log_diagonal = _build_factor_layout(num_variables).get_parameter(position, "log_diagonal")
    return _build_upper_triangular(position, jnp.exp(log_diagonal))


def _build_upper_triangular(position: Array, diagonal: Array) -> Array:
    """Build the triangular matrix with this `diagonal` and the position's off-diagonal entries."""
    num_variables = len(diagonal)
    off_diagonal = _build_factor_layout(num_variables).get_parameter(position, "off_diagonal")
    symmetric_matrix = edges_to_matrix(off_diagonal, num_variables)
    diagonal_matrix = np.eye(num_variables) * diagonal[None]
    return jnp.where(np.tri(num_variables, dtype=bool), diagonal_matrix, symmetric_matrix)


def _to_cholesky_position(block: PrecisionBlock, base_position: Array) -> Array:
    factor = lax.linalg.cholesky(block.build_matrix(base_position)).T
    layout = _build_factor_layout(block.num_variables)
    flat_factor = layout.join(
        off_diagonal=matrix_to_edges(factor), log_diagonal=jnp.log(jnp.diag(factor))
    )
    return layout.replace_parameters(base_position, flat_factor)
