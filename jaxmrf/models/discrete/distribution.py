"""The joint distribution of the discrete variables, for NumPy or JAX arrays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxmrf._internal.pytrees import get_array_module

type AnyArray = Array | np.ndarray


class PairwiseDistribution(NamedTuple):
    """The distribution of codes x, counted from 0, with the unnormalized probability

        f(x) = exp( Σ_i logits[x_i, i] + (x - center)ᵀ weights (x - center) ).

    The fields are NumPy or JAX arrays. For imputation only, continuous variables may follow the
    discrete ones in `weights` and `center`.

    Attributes:
        logits: Shape (C, p). A category that a variable lacks has the logit -inf.
        weights: A symmetric matrix of shape (p, p).
        center: Shape (p,).
    """

    logits: Any
    weights: Any
    center: Any

    def center_codes(self, codes: AnyArray) -> Any:
        """Subtract `center` from `codes`, which have shape (p, N)."""
        return codes.astype(self.center.dtype) - self.center[:, None]

    def compute_log_potential(self, codes: AnyArray) -> Any:
        """Compute log f, the log probability up to a constant.

        Args:
            codes: N response patterns, as integers of shape (p, N).

        Returns:
            An array of shape (N,).
        """
        scores = self.center_codes(codes)
        main_terms = get_array_module(self).take_along_axis(self.logits.T, codes, axis=1)
        return (main_terms + scores * (self.weights @ scores)).sum(axis=0)

    def build_residual_fn(self, codes: AnyArray) -> Callable[[int | Array], Any]:
        """Build a function that computes the residuals of one variable's full conditional.

        Args:
            codes: N response patterns, as integers of shape (p, N).

        Returns:
            A function from a variable's index to its one-hot codes minus their conditional
            probabilities, shape (C, N).
        """
        xp = get_array_module(self)
        categories = np.arange(len(self.logits))[:, None]
        rest_scores = 2 * self.weights @ self.center_codes(codes)

        def compute_residuals(node: int | Array) -> Any:
            logits = self.logits[:, node, None] + categories * rest_scores[node][None]
            odds = xp.exp(logits - logits.max(axis=0, keepdims=True))
            return (categories == codes[node][None]) - odds / odds.sum(axis=0, keepdims=True)

        return compute_residuals

    def select_nodes(self, nodes: np.ndarray) -> PairwiseDistribution:
        """Keep the terms that involve only the variables with the indices `nodes`."""
        return PairwiseDistribution(
            logits=self.logits[:, nodes],
            weights=self.weights[np.ix_(nodes, nodes)],
            center=self.center[nodes],
        )
