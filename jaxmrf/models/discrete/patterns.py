"""Sums over every response pattern, for the exact likelihood.

The variables are partitioned into four subsets, each with about P^(1/4) of the P patterns.
Interactions are pairwise, so for each pattern of two subsets, the sum over the other two is a
bilinear form

    Σ_cd exp(u_c) exp(G_cd) exp(v_d),

with the same G throughout. That takes P^(3/4) exponentials and one matrix product. It is computed
in float64, if that is enabled.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmrf.models.discrete.conditional import promote_to_float64
from jaxmrf.models.discrete.distribution import PairwiseDistribution

type SubsetPair = tuple[int, int]

MAX_PATTERNS = 2**24
_SUBSET_INDICES = range(4)


def enumerate_patterns(num_categories: tuple[int, ...]) -> np.ndarray:
    """List all P response patterns of variables with `num_categories`, as codes of shape (p, P)."""
    shape = len(num_categories), math.prod(num_categories)
    return np.indices(num_categories, np.int32).reshape(shape)


@dataclasses.dataclass(frozen=True)
class ResponsePatterns:
    """The response patterns of variables with `num_categories` categories each.

    Raises:
        ValueError: If there are more than `MAX_PATTERNS`.
    """

    num_categories: tuple[int, ...]

    def __post_init__(self) -> None:
        pattern_count = math.prod(self.num_categories)
        if pattern_count > MAX_PATTERNS:
            raise ValueError(
                "likelihood='exact' sums over every response pattern, and the "
                f"{len(self.num_categories)} discrete variables have {pattern_count:,}; the limit "
                f"is {MAX_PATTERNS:,}. Use likelihood='calibrated', or fewer variables or "
                "categories."
            )

    def compute_log_normalizer(self, distribution: PairwiseDistribution) -> Array:
        """Compute log Σ_x f(x), a scalar."""
        return jax.nn.logsumexp(self.compute_log_marginal(distribution, (0, 1)))

    def partition_edges(self) -> Iterator[tuple[SubsetPair, np.ndarray]]:
        """Yield pairs of subsets with their edges' endpoints, (edges, 2). Each edge occurs once."""
        remaining = set(itertools.combinations(range(len(self.num_categories)), 2))
        for a, b in itertools.combinations(_SUBSET_INDICES, 2):
            nodes = sorted([*self._subsets[a], *self._subsets[b]])
            if edges := remaining & set(itertools.combinations(nodes, 2)):
                remaining -= edges
                yield (a, b), np.array(sorted(edges), np.int32)

    def enumerate_codes(self, pair: SubsetPair) -> np.ndarray:
        """List the A patterns of two subsets, shape (p, A), with 0 for the other variables."""
        nodes = np.concatenate([self._subsets[index] for index in pair])
        patterns = self._enumerate_nodes(nodes)
        codes = np.zeros((len(self.num_categories), patterns.shape[1]), np.int32)
        codes[nodes] = patterns
        return codes

    def compute_log_marginal(self, distribution: PairwiseDistribution, pair: SubsetPair) -> Array:
        """Sum f over the other two subsets. The log is (A,), in the order of `enumerate_codes`."""
        distribution = jax.tree.map(promote_to_float64, distribution)
        subsets = [
            (distribution.select_nodes(nodes), self._enumerate_nodes(nodes))
            for nodes in self._subsets
        ]
        within_terms = [subset.compute_log_potential(codes) for subset, codes in subsets]
        scores = [subset.center_codes(codes) for subset, codes in subsets]
        a, b = pair
        c, d = (index for index in _SUBSET_INDICES if index not in pair)

        def compute_interactions(first: int, second: int) -> Array:
            weights = distribution.weights[np.ix_(self._subsets[first], self._subsets[second])]
            return 2 * scores[first].T @ weights @ scores[second]

        def condition_on_pair(index: int) -> Array:
            terms = compute_interactions(a, index)[:, None] + compute_interactions(b, index)[None]
            terms += within_terms[index][None, None]
            return terms.reshape(-1, len(within_terms[index]))

        pair_terms = within_terms[a][:, None] + within_terms[b][None] + compute_interactions(a, b)
        return pair_terms.ravel() + _compute_log_bilinear(
            condition_on_pair(c), compute_interactions(c, d), condition_on_pair(d)
        )

    @cached_property
    def _subsets(self) -> list[np.ndarray]:
        """The variables of each subset, assigned greedily to balance the pattern counts."""
        sizes = self.num_categories
        subsets: list[list[int]] = [[] for _ in _SUBSET_INDICES]
        for node in sorted(range(len(sizes)), key=lambda node: -sizes[node]):
            smallest = min(subsets, key=lambda subset: math.prod(sizes[i] for i in subset))
            smallest.append(node)
        return [np.array(subset, np.int32) for subset in subsets]

    def _enumerate_nodes(self, nodes: np.ndarray) -> np.ndarray:
        return enumerate_patterns(tuple(self.num_categories[node] for node in nodes))


def _compute_log_bilinear(left: Array, middle: Array, right: Array) -> Array:
    """Compute log Σ_cd exp(left_ac + middle_cd + right_ad), shape (A,)."""

    def sum_by_matmul(left: Array, middle: Array, right: Array) -> Array:
        maxima = lax.stop_gradient((left.max(axis=1), middle.max(), right.max(axis=1)))
        left_max, middle_max, right_max = maxima
        inner = jnp.exp(left - left_max[:, None]) @ jnp.exp(middle - middle_max)
        return jnp.log(jnp.sum(inner * jnp.exp(right - right_max[:, None]), axis=1)) + sum(maxima)

    @jax.checkpoint  # Otherwise the fast branch would fill this branch's residuals with zeros.
    def sum_by_logsumexp(left: Array, middle: Array, right: Array) -> Array:
        return jax.nn.logsumexp(left[:, :, None] + middle[None] + right[:, None], axis=(1, 2))

    # Each sum is at least the smallest entry of exp(middle), and second derivatives square it.
    is_in_range = jnp.ptp(middle) < 0.45 * math.log(jnp.finfo(middle.dtype).max)
    return lax.cond(is_in_range, sum_by_matmul, sum_by_logsumexp, left, middle, right)
