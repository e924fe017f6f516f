"""Each variable's distribution given all the others, averaged over posterior draws.

With scores s, which are z-scores for continuous variables, on the priors' standardized scale:

    P(x_i = c | rest) ∝ exp( μ_i(c) + 2 s_i(c) Σ_j w_ij s_j )
    y_i | rest ~ N( m_i + 2 Σ_j w_ij (s_j - m_j) / K_ii, 1 / K_ii ),   m_j = 0 if j is discrete
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxmrf.data import DiscreteVariable, Table
from jaxmrf.models.edges import EdgeSet

# These limits keep the logits of a batch of draws and rows in the CPU cache.
_MAX_BATCH_ELEMENTS = 2**17
_MAX_BATCH_ROWS = 2**10


class ConditionalDistributions(NamedTuple):
    """The full conditionals of p variables, q of them continuous, under D posterior draws.

    Attributes:
        table: The fitted rows and their variables.
        weights: The weights in the data's units, shape (D, E).
        thresholds: The standardized free thresholds, shape (D, threshold).
        means: The standardized means, shape (D, q).
        diagonal: The diagonal of the standardized precision matrix, shape (D, q).
    """

    table: Table
    weights: np.ndarray
    thresholds: np.ndarray
    means: np.ndarray
    diagonal: np.ndarray

    def thin_draws(self, max_count: int) -> ConditionalDistributions:
        """Keep at most `max_count` evenly spaced draws."""
        draw_count = len(self.weights)
        indices = np.linspace(0, draw_count - 1, min(max_count, draw_count)).round().astype(int)
        return self._map_parameters(lambda draws: draws[indices])

    def average_draws(self) -> ConditionalDistributions:
        """Replace the draws by a single draw at their mean."""
        return self._map_parameters(lambda draws: draws.mean(axis=0, dtype=float)[None])

    def predict_node(self, node: int, values: np.ndarray) -> np.ndarray:
        """Return the distribution of the variable at index `node`, given the others in each row.

        Args:
            node: The index of the variable to predict.
            values: Category codes and z-scores, shape (n, p).

        Returns:
            The probabilities of a discrete variable's C categories, shape (n, C), or the mean and
            SD of a continuous variable's z-score, shape (n, 2). A row is NaN if another variable
            is missing in it.
        """
        table = self.table
        is_predictor = np.arange(len(table.variables)) != node
        edges = EdgeSet(len(is_predictor)).index_matrix[node, is_predictor]
        slopes = 2 * self.weights.take(edges, axis=1) * table.edge_scales[edges]
        baselines = [getattr(variable, "baseline", 0) or 0 for variable in table.variables]
        scores = (values - baselines)[:, is_predictor]
        is_complete = ~np.isnan(scores).any(axis=1)

        target = table.variables[node]
        if isinstance(target, DiscreteVariable):
            thresholds = self.thresholds[:, table.threshold_column_indices == node]
            predicted = _predict_probabilities(target, thresholds, slopes, scores[is_complete])
        else:
            predicted = self._predict_moments(node, slopes, scores[is_complete])
        result = np.full((len(values), predicted.shape[1]), np.nan)
        result[is_complete] = predicted
        return result

    def _map_parameters(
        self, function: Callable[[np.ndarray], np.ndarray]
    ) -> ConditionalDistributions:
        return self._replace(
            weights=function(self.weights),
            thresholds=function(self.thresholds),
            means=function(self.means),
            diagonal=function(self.diagonal),
        )

    def _predict_moments(self, node: int, slopes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the mean and SD of the mixture of normals over the draws, shape (n, 2)."""
        table = self.table
        means = np.zeros((len(slopes), len(table.variables)))
        means[:, table.is_continuous] = self.means
        continuous_index = table.is_continuous[:node].sum()
        variances = 1 / self.diagonal[:, continuous_index].astype(float)
        slopes = slopes * variances[:, None]
        intercepts = means[:, node] - np.sum(slopes * np.delete(means, node, axis=1), axis=1)
        coefficients = np.column_stack([intercepts, slopes])
        design = np.column_stack([np.ones(len(scores)), scores])
        between_variance = np.sum(design @ np.cov(coefficients.T, ddof=0) * design, axis=1)
        # A Gaussian model integrates its means out, and given K they are N(ȳ, K⁻¹ / n).
        within_variance = variances.mean() * (1 if table.discrete else 1 + 1 / len(table.values))
        sd = np.sqrt(within_variance + between_variance)
        return np.column_stack([design @ coefficients.mean(axis=0), sd])


def _predict_probabilities(
    variable: DiscreteVariable, thresholds: np.ndarray, slopes: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Return the category probabilities, averaged over the draws, shape (n, C)."""
    dtype, category_count = thresholds.dtype, len(variable.categories)
    intercepts = variable.compute_logits(thresholds).T.astype(dtype)
    slopes = slopes.astype(dtype)
    codes = np.arange(category_count, dtype=dtype)[:, None, None]
    probability_sums = np.zeros((category_count, len(scores)))
    for row_start in range(0, len(scores), _MAX_BATCH_ROWS):
        rows = slice(row_start, row_start + _MAX_BATCH_ROWS)
        batch_scores = np.ascontiguousarray(scores[rows].T, dtype)
        draws_per_batch = max(_MAX_BATCH_ELEMENTS // (category_count * batch_scores.shape[1]), 1)
        for draw_start in range(0, len(slopes), draws_per_batch):
            draws = slice(draw_start, draw_start + draws_per_batch)
            logits = codes * (slopes[draws] @ batch_scores)
            logits += intercepts[:, draws, None]
            logits -= logits.max(axis=0)
            odds = np.exp(logits, out=logits)
            probability_sums[:, rows] += np.einsum("cdn,dn->cn", odds, 1 / odds.sum(axis=0))
    return (probability_sums / probability_sums.sum(axis=0)).T
