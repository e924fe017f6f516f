"""An ordinal MRF by enumeration of its response patterns. It shares no code with the package.

Parameters are a flat vector: each variable's thresholds μ in turn, and then the weights.
"""

import itertools

import numpy as np
from scipy import special


class Enumeration:
    """The exact model for variables with `num_categories` categories each, coded from 0."""

    def __init__(self, num_categories: list[int]) -> None:
        self.num_categories = num_categories
        self.endpoints = np.triu_indices(len(num_categories), 1)
        self.patterns = np.array(list(itertools.product(*map(range, num_categories))))
        self.num_thresholds = sum(num_categories) - len(num_categories)

    def compute_statistics(self, rows: np.ndarray) -> np.ndarray:
        """Return the sufficient statistics of each row, of shape (row, parameter)."""
        counts = [rows[:, [i]] == np.arange(1, size) for i, size in enumerate(self.num_categories)]
        return np.hstack([*counts, 2.0 * rows[:, self.endpoints[0]] * rows[:, self.endpoints[1]]])

    def compute_probabilities(self, parameters: np.ndarray) -> np.ndarray:
        """Return the probability of each response pattern, along the last axis."""
        return special.softmax(parameters @ self.compute_statistics(self.patterns).T, axis=-1)

    def build_centring_matrix(self, means: np.ndarray) -> np.ndarray:
        """Return the matrix that maps parameters to thresholds centred at the codes `means`."""
        rows = []
        for i, size in enumerate(self.num_categories):
            neighbour_means = (self.endpoints[0] == i) * means[self.endpoints[1]]
            neighbour_means += (self.endpoints[1] == i) * means[self.endpoints[0]]
            rows.append(2 * np.outer(np.arange(1, size), neighbour_means))
        return np.hstack([np.eye(self.num_thresholds), np.vstack(rows)])

    def compute_calibration_weight(self, codes: np.ndarray) -> float:
        """Return the mean of (H⁻¹)_ee / (H⁻¹ J H⁻¹)_ee, in expectation at the mode for `codes`."""
        mode = self._find_mode(codes)
        probabilities = self.compute_probabilities(mode)
        gradients, hessian = self._differentiate_pseudolikelihood(
            mode, self.patterns, probabilities
        )
        inverse = np.linalg.inv(hessian)
        ratios = np.diag(inverse) / (probabilities @ (gradients @ inverse) ** 2)
        return float(ratios[self.num_thresholds :].mean())

    def _differentiate_pseudolikelihood(
        self, parameters: np.ndarray, rows: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's gradient, and the negative Hessian summed over rows."""
        gradients, hessian = len(self.num_categories) * self.compute_statistics(rows), 0
        for i, size in enumerate(self.num_categories):
            is_node = np.arange(len(self.num_categories)) == i
            statistics = np.array(
                [self.compute_statistics(np.where(is_node, c, rows)) for c in range(size)]
            )
            probabilities = special.softmax(statistics @ parameters, axis=0)[..., None]
            expected = np.sum(probabilities * statistics, axis=0)
            deviations = np.vstack(
                (statistics - expected) * np.sqrt(probabilities * counts[:, None])
            )
            gradients, hessian = gradients - expected, hessian + deviations.T @ deviations
        return gradients, hessian

    def _find_mode(self, codes: np.ndarray) -> np.ndarray:
        """Maximise half the log pseudolikelihood plus the log prior, by damped Newton steps."""
        centring = self.build_centring_matrix(codes.mean(axis=0))
        blocks = np.split(centring, np.cumsum(np.array(self.num_categories) - 1)[:-1])
        is_weight = np.arange(centring.shape[1]) >= self.num_thresholds
        parameters = np.zeros(len(is_weight))
        for _ in range(500):
            gradients, hessian = self._differentiate_pseudolikelihood(
                parameters, codes, np.ones(len(codes))
            )
            gradient = gradients.sum(axis=0) / 2 - is_weight * parameters
            curvature = hessian / 2 + np.diag(is_weight)
            for block in blocks:
                probabilities = special.softmax(np.pad(block @ parameters, (1, 0)))[1:]
                mass = (len(block) + 1) / 2
                gradient += (1 / 2 - mass * probabilities) @ block
                covariance = np.diag(probabilities) - np.outer(probabilities, probabilities)
                curvature += mass * block.T @ covariance @ block
            step = np.linalg.solve(curvature, gradient)
            if (decrement := step @ gradient) < 1e-6:
                return parameters
            parameters += step / (1 + np.sqrt(decrement) / 4)
        raise RuntimeError("Newton's method did not converge to the mode in 500 iterations.")
