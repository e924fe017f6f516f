"""Priors on weights, thresholds, means and the diagonal of a precision matrix.

`logpdf` and `curvature` are elementwise: the result has the shape of the argument. The
curvature is the precision of a normal approximation to the prior near a point. It is used only to
build metrics and proposals, so it does not affect the posterior.
"""

import math
from typing import get_args

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special, stats
from jax.typing import ArrayLike

from jaxmrf._internal import validation
from jaxmrf._internal.pytrees import pytree, static

# The SD of a binary item with a mean of 0.1. Without this lower bound, the slab of a rarer item
# would allow odds ratios in the millions.
MIN_STANDARDIZING_SD = 0.3
_MAX_DEGREES_OF_FREEDOM = 30


@pytree
class Normal:
    """A normal prior with mean 0.

    Args:
        scale: The standard deviation.

    Raises:
        TypeError: If `scale` is not a number.
        ValueError: If `scale` is not positive and finite.
    """

    scale: float | Array = 1.0

    def __post_init__(self) -> None:
        validation.check_positive("The scale of Normal", self.scale)

    @property
    def degrees_of_freedom(self) -> None:
        """None, because a normal is the limit of Student's t at infinite degrees of freedom."""
        return None

    def logpdf(self, x: Array) -> Array:
        """Return the log density at each element of `x`."""
        return stats.norm.logpdf(x, scale=self.scale)

    def curvature(self, x: Array) -> Array:
        """Return the precision, 1 / scale², for each element of `x`."""
        return jnp.ones_like(x) / self.scale**2


@pytree
class Cauchy:
    """A Cauchy prior with median 0.

    Args:
        scale: The half-width at half-maximum.

    Raises:
        TypeError: If `scale` is not a number.
        ValueError: If `scale` is not positive and finite.
    """

    scale: float | Array = 1.0

    def __post_init__(self) -> None:
        validation.check_positive("The scale of Cauchy", self.scale)

    @property
    def degrees_of_freedom(self) -> int:
        """1, because a Cauchy is Student's t with one degree of freedom."""
        return 1

    def logpdf(self, x: Array) -> Array:
        """Return the log density at each element of `x`."""
        return stats.cauchy.logpdf(x, scale=self.scale)

    def curvature(self, x: Array) -> Array:
        """Return a positive curvature at each element of `x`.

        It equals the Fisher information at 0 and decays in the tails, where the negative second
        derivative of the log density is below 0.
        """
        return 0.5 / (self.scale**2 + x**2)


@pytree
class StudentT:
    """A Student's t prior with median 0.

    With 3 or more degrees of freedom it has a mean and a variance, unlike a Cauchy prior, and still
    has heavy tails.

    Args:
        scale: The scale parameter.
        degrees_of_freedom: An integer from 1 to 30. It is static: a new value recompiles.

    Raises:
        TypeError: If `scale` is not a number.
        ValueError: If `scale` is not positive and finite, or `degrees_of_freedom` is invalid.
    """

    scale: float | Array = 1.0
    degrees_of_freedom: int = static(default=3)

    def __post_init__(self) -> None:
        validation.check_positive("The scale of StudentT", self.scale)
        description = "The degrees_of_freedom of StudentT"
        degrees = validation.check_integer(
            description, self.degrees_of_freedom, 1, _MAX_DEGREES_OF_FREEDOM
        )
        object.__setattr__(self, "degrees_of_freedom", degrees)

    def logpdf(self, x: Array) -> Array:
        """Return the log density at each element of `x`."""
        # `stats.t` would compile its two log-gamma terms into every gradient.
        degrees = self.degrees_of_freedom
        log_normalizer = math.lgamma((degrees + 1) / 2) - math.lgamma(degrees / 2)
        log_normalizer -= math.log(degrees * math.pi) / 2
        log_kernel = -(degrees + 1) / 2 * jnp.log1p((x / self.scale) ** 2 / degrees)
        return log_normalizer - jnp.log(self.scale) + log_kernel

    def curvature(self, x: Array) -> Array:
        """Return a positive curvature at each element of `x`, like `Cauchy.curvature`."""
        degrees = self.degrees_of_freedom
        return (degrees + 1) / (degrees + 3) / (self.scale**2 + x**2 / degrees)


@pytree
class BetaPrime:
    """The distribution of the logit of a Beta(a, b) variable.

    Its log density is a x - (a + b) log(1 + eˣ) - log B(a, b), so eˣ is beta prime.

    Args:
        a: The first shape parameter.
        b: The second shape parameter.

    Raises:
        TypeError: If `a` or `b` is not a number.
        ValueError: If `a` or `b` is not positive and finite.
    """

    a: ArrayLike = 0.5
    b: ArrayLike = 0.5

    def __post_init__(self) -> None:
        validation.check_positive("The a of BetaPrime", self.a)
        validation.check_positive("The b of BetaPrime", self.b)

    def logpdf(self, x: Array) -> Array:
        """Return the log density at each element of `x`."""
        return self.a * x - (self.a + self.b) * jax.nn.softplus(x) - special.betaln(self.a, self.b)

    def curvature(self, x: Array) -> Array:
        """Return the Fisher information for each element of `x`.

        The local curvature is not used, because it vanishes in the tails.
        """
        return jnp.ones_like(x) * self.a * self.b / (self.a + self.b + 1)


@pytree
class Dirichlet:
    """A threshold prior: a symmetric Dirichlet on the softmax of each variable's main effects.

    Args:
        concentration: The number of pseudo-observations of each category.

    Raises:
        TypeError: If `concentration` is not a number.
        ValueError: If `concentration` is not positive and finite.
    """

    concentration: float | Array = 0.5

    def __post_init__(self) -> None:
        validation.check_positive("The concentration of Dirichlet", self.concentration)

    def unnormalized_logpdf(self, logits: Array, category_mask: Array) -> Array:
        """Compute concentration · Σ_c log softmax(logits)(c), over the valid categories c.

        Args:
            logits: The main effects, with the categories on the first axis; shape (C, ...).
            category_mask: False for the categories that only pad a variable to C; shape (C, ...).

        Returns:
            The log density up to a constant, shape (...).
        """
        log_probabilities = jax.nn.log_softmax(logits, axis=0, where=category_mask)
        return self.concentration * jnp.sum(jnp.where(category_mask, log_probabilities, 0), axis=0)


@pytree
class Gamma:
    """A gamma prior on K_ii / 2, half a diagonal entry of the precision matrix.

    Args:
        shape: The shape parameter.
        rate: The rate parameter. The mean is `shape / rate`.

    Raises:
        TypeError: If `shape` or `rate` is not a number.
        ValueError: If `shape` or `rate` is not positive and finite.
    """

    shape: float | Array = 1.0
    rate: float | Array = 1.0

    def __post_init__(self) -> None:
        validation.check_positive("The shape of Gamma", self.shape)
        validation.check_positive("The rate of Gamma", self.rate)

    def logpdf(self, x: Array) -> Array:
        """Return the log density at each element of `x`."""
        return stats.gamma.logpdf(x, self.shape, scale=1 / self.rate)

    def curvature(self, x: Array) -> Array:
        """Return the negative second derivative of the log density at `x`, clipped at 0."""
        return jnp.maximum(self.shape - 1, 0) / x**2


@pytree
class Exponential:
    """An exponential prior on K_ii / 2, half a diagonal entry of the precision matrix.

    Args:
        rate: The rate parameter. The mean is `1 / rate`.

    Raises:
        TypeError: If `rate` is not a number.
        ValueError: If `rate` is not positive and finite.
    """

    rate: float | Array = 1.0

    def __post_init__(self) -> None:
        validation.check_positive("The rate of Exponential", self.rate)

    @property
    def shape(self) -> float:
        """1.0, the shape parameter of the equivalent `Gamma`."""
        return 1.0

    def logpdf(self, x: Array) -> Array:
        """Return the log density at each element of `x`."""
        return stats.expon.logpdf(x, scale=1 / self.rate)

    def curvature(self, x: Array) -> Array:
        """Return 0 for each element of `x`, because the log density is linear."""
        return jnp.zeros_like(x)


DiagonalPrior = Exponential | Gamma
# The scale mixtures of normals. Each has a `scale` and `degrees_of_freedom`.
SymmetricSlab = Normal | Cauchy | StudentT
Slab = SymmetricSlab | BetaPrime
ThresholdPrior = Slab | Dirichlet


@pytree
class Standardized:
    """A slab on the standardized weight 2 w_ij σ_i σ_j, which is roughly a partial correlation.

    The prior therefore has the same meaning for binary items, long rating scales and continuous
    variables. σ is the SD of a variable's observed scores, pooled within the groups of a
    comparison, and is at least 0.3. It is 1 for a continuous variable, because priors apply to
    z-scores.

    Args:
        slab: The prior of an included edge's standardized weight.

    Raises:
        TypeError: If `slab` is not a `Normal`, `Cauchy`, `StudentT` or `BetaPrime`.
    """

    slab: Slab

    def __post_init__(self) -> None:
        validation.check_instance("The slab of Standardized", self.slab, get_args(Slab))


InteractionPrior = Slab | Standardized
# docs/slab.md reports the study, `benchmarks.slab_study`, that selected these two defaults.
DEFAULT_INTERACTION_PRIOR = Standardized(StudentT(0.35, 3))
DEFAULT_DIFFERENCE_SLAB = Standardized(Normal(1.0))
