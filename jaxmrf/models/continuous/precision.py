"""The density of a precision matrix K of q variables.

    log π(K) = (ν / 2 + δ) log|K| - tr(K S) / 2 + Σ log slab(-K_ij / 2) + Σ log diagonal(K_ii / 2)

The flattened K consists of the weights w_ij = -K_ij / 2, in the order of `EdgeSet`, and then the
diagonal of K. It is the last part of the position in every model that has one. An excluded edge is
a masked coordinate, and the density is NaN where K is not positive definite.

Nearly singular matrices are common, so this block is always in float64.
"""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmrf._internal.pytrees import pytree
from jaxmrf.models.edges import EdgeSet
from jaxmrf.models.layout import ParameterLayout
from jaxmrf.models.slab import EdgeSlab
from jaxmrf.priors.parameters import DiagonalPrior


@pytree
class PrecisionBlock:
    """The likelihood and the prior of K.

    Attributes:
        scatter: S, shape (q, q).
        degrees_of_freedom: ν, the degrees of freedom of S.
        determinant_tilt: δ, the exponent of the determinant in the prior.
        slab: The prior of an included weight, with one factor for all edges.
        diagonal_prior: The prior of K_ii / 2.
    """

    scatter: Array
    degrees_of_freedom: Array
    determinant_tilt: Array
    slab: EdgeSlab
    diagonal_prior: DiagonalPrior

    @property
    def num_variables(self) -> int:
        """The number of continuous variables, q."""
        return len(self.scatter)

    @property
    def edge_set(self) -> EdgeSet:
        """The edges between the continuous variables."""
        return EdgeSet(self.num_variables)

    @property
    def num_edges(self) -> int:
        """The number of edges between the continuous variables, E."""
        return self.edge_set.num_edges

    @property
    def layout(self) -> ParameterLayout:
        """The "weights" and the "diagonal" of the flattened K."""
        return ParameterLayout(weights=(self.num_edges,), diagonal=(self.num_variables,))

    @property
    def determinant_exponent(self) -> Array:
        """The exponent of |K| in the density, a = ν / 2 + δ."""
        return self.degrees_of_freedom / 2 + self.determinant_tilt

    def drop_likelihood(self) -> PrecisionBlock:
        """Return the block with no data, whose density is the prior."""
        return dataclasses.replace(
            self,
            scatter=jnp.zeros_like(self.scatter),
            degrees_of_freedom=jnp.zeros_like(self.degrees_of_freedom),
        )

    def tilt_for_mode_search(self) -> PrecisionBlock:
        """Return the block with one more power of |K|.

        This moves the mode towards the mean, and off the boundary of the positive definite cone.
        """
        return dataclasses.replace(self, determinant_tilt=self.determinant_tilt + 1)

    def compute_empty_graph_mean(self) -> Array:
        """Compute the mean of K, shape (q, q), on the empty graph, where each K_ii is Gamma."""
        prior = self.diagonal_prior
        shape = self.determinant_exponent + prior.shape
        return jnp.diag(2 * shape / (jnp.diag(self.scatter) + prior.rate))

    def build_matrix(self, position: Array) -> Array:
        """Build K from a position.

        Args:
            position: A vector of shape (d,) that ends with the flattened K.

        Returns:
            K, shape (q, q).
        """
        parameters = self.layout.split(position)
        is_diagonal = np.eye(self.num_variables, dtype=bool)
        off_diagonal = -2 * self.edge_set.to_matrix(parameters["weights"])
        return jnp.where(is_diagonal, parameters["diagonal"][None], off_diagonal)

    def flatten_matrix(self, precision: Array) -> Array:
        """Flatten K, which is the inverse of `build_matrix`.

        Args:
            precision: K, shape (q, q).

        Returns:
            The weights and the diagonal, shape (E + q,).
        """
        # Subtracting from 0 keeps an excluded weight at +0, where negating would give -0.
        weights = 0 - self.edge_set.to_vector(precision) / 2
        return self.layout.join(weights=weights, diagonal=jnp.diag(precision))

    def logdensity(self, position: Array, log_determinant: Array) -> Array:
        """Compute the log density on a fixed graph.

        Args:
            position: A vector of shape (d,) that ends with the flattened K.
            log_determinant: log|K|.

        Returns:
            The log density up to a constant, a scalar.
        """
        parameters = self.layout.split(position)
        weights, diagonal = parameters["weights"], parameters["diagonal"]
        edge_terms = 2 * weights * self.edge_set.to_vector(self.scatter) + self.slab.logpdf(weights)
        diagonal_terms = (
            self.diagonal_prior.logpdf(diagonal / 2) - diagonal * jnp.diag(self.scatter) / 2
        )
        return self.determinant_exponent * log_determinant + edge_terms.sum() + diagonal_terms.sum()
