"""The density of the mixed MRF, for p discrete variables with scores s and q continuous ones y.

    y | x ~ N(ν + B (s - s̄), Σ),        B = 2 Σ W_yx,        Σ = K⁻¹

Integrating y out leaves an ordinal MRF with the weights M = W_xx + W_xy B. The likelihood is that
of y | x, which is exact, times the `DiscreteLikelihood` of that MRF. The centered thresholds τ and
means ν are the ones sampled. The uncentered ones are

    m = ν - B s̄,        μ_i(c) = τ_i(c) - s(c)² M_ii - 2 s(c) [Σ_(j≠i) M_ij s̄_j + (W_xy m)_i].
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmrf._internal.pytrees import pytree
from jaxmrf.models.continuous.inversion import invert_by_cholesky, invert_precision
from jaxmrf.models.continuous.precision import PrecisionBlock
from jaxmrf.models.discrete.density import DiscreteDensity, join_position
from jaxmrf.models.edges import matrix_to_edges
from jaxmrf.models.imputation import StatisticsDelta
from jaxmrf.models.mixed.layout import MixedLayout, MixedParameters
from jaxmrf.models.slab import EdgeSlab
from jaxmrf.priors.parameters import Slab


class Marginalization(NamedTuple):
    """The result of integrating y out.

    Attributes:
        density: The marginal density of the discrete variables.
        induced_weights: W_xy B, shape (p, p).
        uncentered_means: m, shape (q,).
    """

    density: DiscreteDensity
    induced_weights: Array
    uncentered_means: Array


@pytree
class MixedDensity:
    """The posterior on a fixed graph. `MixedLayout` describes the position.

    Attributes:
        discrete: The discrete variables' data and priors, without the terms that y induces.
        block: The scatter of y and the prior of its precision matrix K.
        cross_scatter: Σ_rows y (s - s̄)ᵀ, shape (q, p).
        score_scatter: Σ_rows (s - s̄) (s - s̄)ᵀ, shape (p, p).
        cross_slab_factors: The slab's factor for each discrete variable's edges to y, shape (p,).
        means_prior: The prior of each continuous variable's mean.
        column_sums: Σ_rows of s - s̄ and of y, shape (p + q,). Without imputation they are 0, and
            this is None.
    """

    discrete: DiscreteDensity
    block: PrecisionBlock
    cross_scatter: Array
    score_scatter: Array
    cross_slab_factors: Array
    means_prior: Slab
    column_sums: Array | None = None

    @property
    def layout(self) -> MixedLayout:
        num_slots, num_discrete = self.discrete.effects.parameter_mask.shape
        return MixedLayout(num_slots, num_discrete, self.block.num_variables)

    @property
    def cross_slab(self) -> EdgeSlab:
        """The slab of W_yx."""
        return EdgeSlab(self.block.slab.base, self.cross_slab_factors[None])

    def apply_delta(self, delta: StatisticsDelta) -> MixedDensity:
        """Return the density with new values in the missing cells."""
        assert self.column_sums is not None
        p, products = self.layout.num_discrete, delta.products
        return dataclasses.replace(
            self,
            discrete=self.discrete.apply_delta(delta),
            block=dataclasses.replace(self.block, scatter=self.block.scatter + products[p:, p:]),
            cross_scatter=self.cross_scatter + products[p:, :p],
            score_scatter=self.score_scatter + products[:p, :p],
            column_sums=delta.totals + self.column_sums,
        )

    def build_initial_position(self) -> Array:
        diagonal = jnp.diag(self.block.compute_empty_graph_mean())
        return jnp.pad(diagonal, (self.layout.position_size - self.block.num_variables, 0))

    def get_active_mask(self, indicators: Array | None) -> Array:
        """Return the flat mask of the coordinates that move. None is the complete graph."""
        included = jnp.ones(self.layout.num_edges, bool) if indicators is None else indicators
        main_mask = self.discrete.effects.parameter_mask.ravel()
        all_continuous = jnp.ones(self.block.num_variables, bool)
        return jnp.concatenate([main_mask, all_continuous, included, all_continuous])

    @jax.jit
    def logdensity(self, position: Array) -> Array:
        """Compute the log density up to a constant. Excluded weights must be 0."""
        parameters = self.layout.split(position)
        covariance, log_determinant = invert_precision(self.block.build_matrix(position))
        cross_terms = 2 * parameters.cross * self.center_cross_scatter(parameters.means)
        return (
            self.center_block(parameters.means).logdensity(position, log_determinant)
            + jnp.sum(cross_terms + self.cross_slab.logpdf(parameters.cross))
            + self.compute_coupled_terms(parameters, covariance)
        )

    def log_likelihood(self, position: Array) -> Array:
        """Compute the log likelihood of y | x plus the weighted one of x, a scalar."""
        parameters, precision = self.layout.split(position), self.block.build_matrix(position)
        covariance, log_determinant = invert_precision(precision)
        marginal = self.marginalize(parameters, covariance)
        block = self.center_block(parameters.means)
        return (
            (block.degrees_of_freedom * log_determinant - jnp.sum(precision * block.scatter)) / 2
            + jnp.sum(2 * parameters.cross * self.center_cross_scatter(parameters.means))
            - jnp.sum(marginal.induced_weights * self.score_scatter)
            + marginal.density.log_likelihood(self.build_discrete_position(parameters))
        )

    def log_prior(self, position: Array) -> Array:
        """Compute the log prior on a fixed graph up to a constant, a scalar."""
        parameters = self.layout.split(position)
        covariance, log_determinant = invert_precision(self.block.build_matrix(position))
        marginal = self.marginalize(parameters, covariance)
        return (
            self.block.drop_likelihood().logdensity(position, log_determinant)
            + self.cross_slab.logpdf(parameters.cross).sum()
            + self._compute_log_means_prior(parameters, marginal)
            + marginal.density.log_prior(self.build_discrete_position(parameters))
        )

    def center_block(self, means: Array) -> PrecisionBlock:
        """Return the continuous block with its scatter taken around ν, shape (q,)."""
        scatter = self.block.scatter + self.block.degrees_of_freedom * jnp.outer(means, means)
        if self.column_sums is not None:
            shift = jnp.outer(means, self.column_sums[self.layout.num_discrete :])
            scatter -= shift + shift.T
        return dataclasses.replace(self.block, scatter=scatter)

    def center_cross_scatter(self, means: Array) -> Array:
        """Compute Σ_rows (y - ν) (s - s̄)ᵀ, shape (q, p)."""
        if self.column_sums is None:
            return self.cross_scatter
        return self.cross_scatter - jnp.outer(means, self.column_sums[: self.layout.num_discrete])

    def compute_coupled_terms(self, parameters: MixedParameters, covariance: Array) -> Array:
        """Sum the terms that couple Σ and W_yx to the discrete variables and to the means."""
        marginal = self.marginalize(parameters, covariance)
        return (
            marginal.density.logdensity(self.build_discrete_position(parameters))
            - jnp.sum(marginal.induced_weights * self.score_scatter)
            + self._compute_log_means_prior(parameters, marginal)
        )

    def marginalize(self, parameters: MixedParameters, covariance: Array) -> Marginalization:
        """Integrate y out, given its conditional `covariance` Σ, shape (q, q)."""
        regression = 2 * covariance @ parameters.cross
        induced_weights = parameters.cross.T @ regression
        means = parameters.means - regression @ self.discrete.effects.mean_scores.astype(float)
        density = self.discrete.add_induced_terms(induced_weights, 2 * means @ parameters.cross)
        return Marginalization(density, induced_weights, means)

    def marginalize_at(self, position: Array) -> Marginalization:
        """Integrate y out at a flat position."""
        covariance, _ = invert_by_cholesky(self.block.build_matrix(position))
        return self.marginalize(self.layout.split(position), covariance)

    def build_discrete_position(self, parameters: MixedParameters) -> Array:
        """Join τ and W_xx into a position of the discrete density, in its dtype."""
        position = join_position(parameters.main, matrix_to_edges(parameters.discrete))
        return position.astype(self.discrete.dtype)

    def _compute_log_means_prior(
        self, parameters: MixedParameters, marginal: Marginalization
    ) -> Array:
        means = parameters.means if self.discrete.effects.center else marginal.uncentered_means
        return self.means_prior.logpdf(means).sum()
