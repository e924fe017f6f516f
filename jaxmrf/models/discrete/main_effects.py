"""The main effects of discrete variables: their map to category logits, and their prior.

With at most C categories, each variable has K = C - 1 slots, so main effects have shape (K, p).
An ordinal variable stores its thresholds in the slots, and a Blume-Capel variable its linear and
quadratic terms. Unused slots are masked.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxmrf._internal.pytrees import pytree, static
from jaxmrf.models.observations import Observations
from jaxmrf.priors.parameters import Dirichlet, ThresholdPrior


@pytree
class MainEffects:
    """The layout and the prior of the main effects.

    Attributes:
        category_mask: Whether a variable has a category, shape (C, p).
        parameter_mask: Whether a slot holds a parameter, shape (K, p).
        scores: The score s(c) of each category, shape (C, p).
        is_blume_capel: Shape (p,).
        mean_scores: The observed means s̄, shape (p,).
        prior: The prior of each variable's main effects.
        center: Whether `prior` applies to the centered effects τ. Otherwise it applies to μ.
        shift: The part of τ - μ that continuous variables add, shape (K, p), or None.
    """

    category_mask: Array
    parameter_mask: Array
    scores: Array
    is_blume_capel: Array
    mean_scores: Array
    prior: ThresholdPrior
    center: bool = static()
    shift: Array | None = None

    @staticmethod
    def from_observations(
        data: Observations, prior: ThresholdPrior, center: bool, dtype: DTypeLike
    ) -> MainEffects:
        """Take the categories, the baselines and the mean scores from `data`."""
        max_codes = np.array(data.num_categories) - 1
        categories = np.arange(max_codes.max() + 1)[:, None]
        is_blume_capel = np.array([baseline is not None for baseline in data.baselines])
        baselines = np.array([baseline or 0 for baseline in data.baselines])
        arrays: dict[str, Any] = {
            "category_mask": categories <= max_codes,
            "parameter_mask": categories[:-1] < np.where(is_blume_capel, 2, max_codes),
            "scores": (categories - baselines).astype(dtype),
            "is_blume_capel": is_blume_capel,
            "mean_scores": (data.mean_codes - baselines).astype(dtype),
        }
        return jax.device_put(MainEffects(**arrays, prior=prior, center=center))

    def compute_logits(self, main: Array) -> Array:
        """Map main effects (K, p) linearly to the logit of each category, shape (C, p)."""
        ordinal = jnp.pad(main, ((1, 0), (0, 0)))
        if len(main) == 1:
            return ordinal
        blume_capel = (main[:1] + main[1:2] * self.scores) * self.scores
        return jnp.where(self.is_blume_capel[None], blume_capel, ordinal)

    def compute_masked_logits(self, main: Array) -> Array:
        """Compute the logits, with -inf for the categories that a variable lacks."""
        return jnp.where(self.category_mask, self.compute_logits(main), -jnp.inf)

    def compute_basis(self) -> Array:
        """Compute the logits of a unit in each slot, shape (p, K, C).

        They are also the slot's sufficient statistic for each category.
        """
        identity = jnp.eye(len(self.parameter_mask), dtype=self.scores.dtype)
        unit_effects = identity[:, :, None] * self.parameter_mask[None]
        return jax.vmap(self.compute_logits)(unit_effects).transpose(2, 0, 1)

    def compute_mean_rest_scores(self, weights: Array) -> Array:
        """Compute 2 Σ_j w_ij s̄_j, the uncentered rest score of the mean row; shape (p,)."""
        return 2 * jnp.sum(weights * self.mean_scores[None], axis=1)

    def compute_score_direction(self, power: int = 1) -> Array:
        """Compute the main effects whose logits are s(c) ** `power`, for power 1 or 2; (K, p)."""
        is_own_slot = np.arange(len(self.parameter_mask)) == power - 1
        blume_capel = is_own_slot[:, None].astype(self.scores.dtype)
        direction = jnp.where(self.is_blume_capel[None], blume_capel, self.scores[1:] ** power)
        return jnp.where(self.parameter_mask, direction, 0)

    def uncenter(self, main: Array, mean_rest_scores: Array) -> Array:
        """Map τ to μ_i(c) = τ_i(c) - 2 s(c) Σ_j w_ij s̄_j. The map has Jacobian 1."""
        unshifted = main if self.shift is None else main - self.shift
        return unshifted - self.compute_score_direction() * mean_rest_scores[None]

    def log_prior(self, main: Array, mean_rest_scores: Array) -> Array:
        """Compute each variable's log prior density up to a constant, shape (p,)."""
        return self._evaluate_prior(self._to_prior_coordinates(main, mean_rest_scores))

    def compute_prior_curvature(self, main: Array, mean_rest_scores: Array) -> Array:
        """Compute the precision of a normal approximation of each variable's prior, (p, K, K).

        Unused slots get a 1 on the diagonal, which keeps each matrix positive definite.
        """
        effects = self._to_prior_coordinates(main, mean_rest_scores)
        identity = jnp.eye(len(main), dtype=main.dtype)
        if not isinstance(self.prior, Dirichlet):
            diagonal = jnp.where(self.parameter_mask, self.prior.curvature(effects), 1)
            return diagonal.T[:, :, None] * identity[None]
        gradient_fn = jax.grad(lambda effects: -self._evaluate_prior(effects).sum())

        def compute_hessian_column(unit_vector: Array) -> Array:
            tangent = jnp.broadcast_to(unit_vector[:, None], main.shape)
            return jax.jvp(gradient_fn, (effects,), (tangent,))[1]

        hessians = jax.vmap(compute_hessian_column)(identity).T
        return hessians + ~self.parameter_mask.T[:, :, None] * identity[None]

    def compute_prior_jacobian(self) -> Array:
        """Differentiate the prior's argument, τ or μ, by each node's weights; shape (p, K, p)."""
        uncentered = (
            -2 * self.compute_score_direction().T[:, :, None] * self.mean_scores[None, None]
        )
        return uncentered * (not self.center)

    def _to_prior_coordinates(self, main: Array, mean_rest_scores: Array) -> Array:
        return main if self.center else self.uncenter(main, mean_rest_scores)

    def _evaluate_prior(self, effects: Array) -> Array:
        if isinstance(self.prior, Dirichlet):
            return self.prior.unnormalized_logpdf(self.compute_logits(effects), self.category_mask)
        return jnp.sum(jnp.where(self.parameter_mask, self.prior.logpdf(effects), 0), axis=0)
