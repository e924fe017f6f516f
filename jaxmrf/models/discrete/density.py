"""The density of the ordinal Markov random field, which has the full conditionals

    P(x_i = c | rest) ∝ exp( τ_i(c) + 2 s_i(c) Σ_j w_ij (s_j - s̄_j) ).

The pseudolikelihood is the product of these conditionals over rows and variables (Marsman, van den
Bergh and Haslbeck, 2025, "Bayesian Analysis of the Ordinal Markov Random Field"). The exact
likelihood is that of the joint distribution with these conditionals. The centered thresholds τ are
sampled because they are nearly uncorrelated with the weights.
"""

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxmrf._internal.numerics import convert_leaves, get_context_array_module
from jaxmrf._internal.pytrees import pytree
from jaxmrf.models.discrete.conditional import RowBlocks, promote_to_float64, sum_log_normalizers
from jaxmrf.models.discrete.distribution import PairwiseDistribution
from jaxmrf.models.discrete.main_effects import MainEffects
from jaxmrf.models.edges import EdgeSet, edges_to_matrix
from jaxmrf.models.execution_policy import ExecutionPolicy
from jaxmrf.models.imputation import StatisticsDelta
from jaxmrf.models.observations import Observations
from jaxmrf.models.slab import EdgeSlab
from jaxmrf.priors.parameters import ThresholdPrior

if TYPE_CHECKING:
    from jaxmrf.models.likelihoods.protocol import DiscreteLikelihood


@pytree
class DiscreteDensity:
    """The data and the priors of p discrete variables, and the likelihood that combines them.

    A position is a flat vector of length d: the main effects, shape (K, p), and then the E
    weights. The variables have at most C = K + 1 categories.

    Attributes:
        rows: The distinct rows of the data, with their counts.
        effects: The layout and the prior of the main effects.
        category_counts: The sufficient statistics of the logits, shape (C, p).
        cross_products: 2 Σ_rows (s_i - s̄_i) (s_j - s̄_j), the sufficient statistics of the
            weights, shape (p, p).
        conditional_products: 2 Σ_rows x_i (s_j - s̄_j), their counterpart in the conditional of
            node i, shape (p, p). The two differ where s̄ is not the mean of these rows: in a group,
            and with missing values.
        likelihood: Evaluates the data, and supplies the metric and the updates.
        likelihood_weight: The power of the likelihood. With 0 the density is the prior.
        slab: The prior of an included weight.
        induced_weights: What continuous variables add to the weights, shape (p, p), or None.
    """

    rows: RowBlocks
    effects: MainEffects
    category_counts: Array
    cross_products: Array
    conditional_products: Array
    likelihood: DiscreteLikelihood
    likelihood_weight: Array
    slab: EdgeSlab
    induced_weights: Array | None = None

    @staticmethod
    def from_observations(
        data: Observations,
        pooled_data: Observations,
        *,
        likelihood: DiscreteLikelihood,
        likelihood_weight: float | Array,
        slab: EdgeSlab,
        threshold_prior: ThresholdPrior,
        center: bool,
        dtype: DTypeLike,
        policy: ExecutionPolicy,
    ) -> DiscreteDensity:
        """Compute the statistics of the discrete columns of `data`.

        Args:
            data: The rows of one group, or all rows.
            pooled_data: The rows of all groups, which fix the categories and the means.
            likelihood: The likelihood, before its `specialize` is called.
            likelihood_weight: The power of the likelihood.
            slab: The prior of an included weight.
            threshold_prior: The prior of the main effects.
            center: Whether `threshold_prior` applies to τ. Otherwise it applies to μ.
            dtype: The dtype of positions and of the arithmetic on rows.
            policy: Sets the size of the row blocks.
        """
        xp = get_context_array_module()
        likelihood = likelihood.specialize(
            num_categories=pooled_data.num_categories,
            has_missing_values=data.missing is not None,
            weight=likelihood_weight,
        )
        weight, slab, threshold_prior = jax.device_put(
            convert_leaves((likelihood_weight, slab, threshold_prior), dtype)
        )
        codes, mean_codes = data.codes, pooled_data.mean_codes
        categories = range(max(pooled_data.num_categories))
        category_counts = xp.array([(codes == code).sum(axis=0) for code in categories], float)
        centered = codes - mean_codes[None]
        cross_products = 2 * centered.T @ centered
        conditional_products = cross_products + 2 * xp.outer(mean_codes, centered.sum(axis=0))
        # With weight 0 the rows would cost time and contribute nothing, so only one is kept.
        is_prior_only = np.isscalar(likelihood_weight) and likelihood_weight == 0
        rows = RowBlocks.from_codes(
            codes[:1] if is_prior_only else codes,
            mean_codes,
            capacity=1 if is_prior_only else data.capacity,
            max_block_rows=policy.get_max_block_rows(codes.shape[1]),
            dtype=dtype,
            num_unmerged_rows=0 if is_prior_only else data.num_incomplete_rows,
        )
        return DiscreteDensity(
            rows=rows,
            effects=MainEffects.from_observations(pooled_data, threshold_prior, center, dtype),
            category_counts=jax.device_put(category_counts),
            cross_products=jax.device_put(cross_products),
            conditional_products=jax.device_put(conditional_products),
            likelihood=jax.device_put(likelihood),
            likelihood_weight=weight,
            slab=slab,
        )

    @property
    def num_variables(self) -> int:
        return len(self.cross_products)

    @property
    def num_edges(self) -> int:
        return EdgeSet(self.num_variables).num_edges

    @property
    def num_rows(self) -> Array:
        return self.category_counts[:, 0].sum()

    @property
    def mean_codes(self) -> Array:
        """The observed mean of each variable's codes, shape (p,)."""
        return self.effects.mean_scores - self.effects.scores[0]

    @property
    def dtype(self) -> np.dtype:
        return self.rows.scores.dtype

    def add_induced_terms(self, induced_weights: Array, field: Array) -> DiscreteDensity:
        """Add sᵀ `induced_weights` s + `field`·s to the exponent of the joint distribution.

        The terms in a single variable are absorbed into τ, so they appear only in μ.

        Args:
            induced_weights: A symmetric matrix of shape (p, p).
            field: Shape (p,).
        """
        induced_weights, field = induced_weights.astype(self.dtype), field.astype(self.dtype)
        quadratic = self.effects.compute_score_direction(power=2)
        linear = self.effects.compute_score_direction()
        shift = quadratic * jnp.diag(induced_weights)[None] + linear * field[None]
        return dataclasses.replace(
            self,
            effects=dataclasses.replace(self.effects, shift=shift),
            induced_weights=jnp.where(np.eye(len(field), dtype=bool), 0, induced_weights),
        )

    def apply_delta(self, delta: StatisticsDelta) -> DiscreteDensity:
        """Return the density with new values in the missing cells."""
        p = self.num_variables
        products = 2 * delta.products[:p, :p]
        mean_products = 2 * jnp.outer(promote_to_float64(self.mean_codes), delta.totals[:p])
        return dataclasses.replace(
            self,
            rows=self.rows.apply_delta(delta.cells[:, :p]),
            category_counts=self.category_counts + delta.counts,
            cross_products=self.cross_products + products,
            conditional_products=self.conditional_products + products + mean_products,
        )

    def build_weight_matrix(self, edges: Array) -> Array:
        """Map the weights (E,) to those of the conditionals, (p, p), with any induced ones."""
        weights = edges_to_matrix(edges, self.num_variables)
        return weights if self.induced_weights is None else weights + self.induced_weights

    def build_distribution(self, position: Array) -> PairwiseDistribution:
        """Return the joint distribution of the variables at `position`, shape (d,)."""
        main, edges = self.split(position)
        return PairwiseDistribution(
            logits=self.effects.compute_masked_logits(main),
            weights=self.build_weight_matrix(edges),
            center=self.mean_codes,
        )

    def compute_mean_rest_scores(self, edges: Array) -> Array:
        """Compute 2 Σ_j w_ij s̄_j, shape (p,), from the weights, shape (E,)."""
        return self.effects.compute_mean_rest_scores(self.build_weight_matrix(edges))

    def record(self, position: Array) -> dict[str, Array]:
        """Return the "weights", shape (E,), and μ and τ as "thresholds" and "centred", (p, K)."""
        main, edges = self.split(position)
        thresholds = self.effects.uncenter(main, self.compute_mean_rest_scores(edges))
        return {"weights": edges, "thresholds": thresholds.T, "centred": main.T}

    def build_initial_position(self) -> Array:
        return jnp.zeros(self.effects.parameter_mask.size + self.num_edges, self.dtype)

    def split(self, vector: Array) -> tuple[Array, Array]:
        """Split a flat vector into its main effects, shape (K, p), and its weights, shape (E,)."""
        return split_position(vector, self.effects.parameter_mask.shape)

    def get_active_mask(self, indicators: Array | None) -> Array:
        """Return the mask of the coordinates that move, shape (d,). None is the complete graph."""
        included = jnp.ones(self.num_edges, bool) if indicators is None else indicators
        return join_position(self.effects.parameter_mask, included)

    @jax.jit
    def logdensity(self, position: Array) -> Array:
        """Compute the log density on a fixed graph up to a constant. Excluded weights must be 0."""
        log_prior = self.log_prior(position)
        return self.log_likelihood(position) + promote_to_float64(log_prior)

    def log_likelihood(self, position: Array) -> Array:
        """Compute the log likelihood times `likelihood_weight`, a scalar."""
        weight = promote_to_float64(self.likelihood_weight)
        return weight * self.likelihood.log_likelihood(self, position).sum()

    def log_prior(self, position: Array) -> Array:
        """Compute the log prior on a fixed graph up to a constant, a scalar."""
        log_main_prior = self.log_main_prior(position)
        _, edges = self.split(position)
        return log_main_prior + self.slab.logpdf(edges).sum()

    def log_main_prior(self, position: Array) -> Array:
        """Compute the log prior of the main effects up to a constant, a scalar."""
        main, edges = self.split(position)
        return self.effects.log_prior(main, self.compute_mean_rest_scores(edges)).sum()

    def sum_log_potentials(self, position: Array) -> Array:
        """Sum the unnormalized log probability over the rows, using their sufficient statistics.

        Args:
            position: Shape (d,).

        Returns:
            The scalar sum of `build_distribution(position).compute_log_potential` over the data.
        """
        return self._compute_linear_terms(position, self.cross_products / 2).sum()

    def sum_log_conditionals(self, position: Array) -> Array:
        """Sum each variable's log full conditional over the rows.

        Args:
            position: Shape (d,).

        Returns:
            The terms of the log pseudolikelihood, shape (p,).
        """
        distribution = self.build_distribution(position)
        linear_terms = self._compute_linear_terms(position, self.conditional_products)
        return linear_terms - sum_log_normalizers(
            distribution.logits, distribution.weights, self.rows
        )

    def _compute_linear_terms(self, position: Array, products: Array) -> Array:
        main, edges = self.split(position)
        logits = promote_to_float64(self.effects.compute_logits(main))
        main_terms = jnp.sum(self.category_counts * logits, axis=0)
        weights = promote_to_float64(self.build_weight_matrix(edges))
        return main_terms + jnp.sum(products * weights, axis=1)


class DiscreteMarginal(NamedTuple):
    """The discrete variables of one group at a position, with any continuous ones integrated out.

    Attributes:
        density: Their density.
        position: Their parameters, as `density` lays them out.
    """

    density: DiscreteDensity
    position: Array


def split_position(vector: Array, main_shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Split a flat vector into main effects of `main_shape`, which is (K, p), and weights."""
    main, edges = jnp.split(vector, [main_shape[0] * main_shape[1]])
    return main.reshape(main_shape), edges


def join_position(main: Array, edges: Array) -> Array:
    """Concatenate main effects (K, p) and weights (E,) into a flat vector."""
    return jnp.concatenate([main.ravel(), edges])
