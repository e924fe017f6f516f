"""The slab of each edge's weight, derived from `interaction_prior` and the variables' SDs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmrf._internal.numerics import get_context_array_module
from jaxmrf._internal.pytrees import pytree
from jaxmrf.models.edges import EdgeSet
from jaxmrf.models.indexing import index_leading_axis
from jaxmrf.models.observations import Observations
from jaxmrf.priors.parameters import MIN_STANDARDIZING_SD, InteractionPrior, Slab, Standardized


@pytree
class EdgeSlab:
    """The prior under which each weight, multiplied by its entry of `factors`, follows `base`.

    Attributes:
        base: The distribution of a rescaled weight.
        factors: A JAX or NumPy array with the shape of the weights, or a scalar.
    """

    base: Slab
    factors: Any

    def select(self, index: Array) -> EdgeSlab:
        """Return the slab of the weight at `index`."""
        return (
            EdgeSlab(self.base, index_leading_axis(self.factors, index))
            if self.factors.ndim
            else self
        )

    def logpdf(self, weights: Array) -> Array:
        """Return the log density of each weight."""
        return self.base.logpdf(weights * self.factors) + jnp.log(self.factors)

    def curvature(self, weights: Array) -> Array:
        """Return the curvature of the slab at each weight."""
        return self.base.curvature(weights * self.factors) * self.factors**2

    def compute_slope_at_zero(self) -> Array:
        """Compute the derivative of `logpdf` at 0, which is 0 unless `base` is asymmetric."""
        return self.factors * jax.grad(self.base.logpdf)(jnp.zeros((), self.factors.dtype))


def get_base_slab(prior: InteractionPrior) -> Slab:
    """Return the distribution inside a `Standardized` prior, or any other prior unchanged."""
    return prior.slab if isinstance(prior, Standardized) else prior


def compute_slab_factors(prior: InteractionPrior, data: Observations) -> np.ndarray:
    """Compute the factor on the weight of each pair of variables.

    Args:
        prior: The `interaction_prior`.
        data: The rows of p discrete and q continuous variables.

    Returns:
        A matrix of shape (p + q, p + q), with 2 σ_i σ_j for a `Standardized` prior and 1 otherwise.
    """
    if not isinstance(prior, Standardized):
        num_variables = data.num_discrete + data.num_continuous
        return np.ones((num_variables, num_variables))
    xp = get_context_array_module()
    discrete_sd = xp.maximum(data.compute_score_sd(), MIN_STANDARDIZING_SD)
    sd = xp.pad(discrete_sd, (0, data.num_continuous), constant_values=1)
    return 2 * xp.outer(sd, sd)


def build_discrete_slab(prior: InteractionPrior, data: Observations) -> EdgeSlab:
    """Build the slab of the edges between discrete variables.

    Args:
        prior: The `interaction_prior`.
        data: The rows.

    Returns:
        A slab with one factor for each of these edges, in the order of `EdgeSet`.
    """
    factors = compute_slab_factors(prior, data)[EdgeSet(data.num_discrete).endpoints]
    return EdgeSlab(get_base_slab(prior), factors)
