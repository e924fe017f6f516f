"""The variables of a table: their types, and the mapping between input and encoded values."""

from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

VariableType = Literal["ordinal", "blume-capel", "continuous"]
BLUME_CAPEL_TERMS = ["linear", "quadratic"]


class DiscreteVariable(NamedTuple):
    """An ordinal or Blume-Capel variable with C categories, encoded as 0, ..., C - 1.

    Attributes:
        name: The column name.
        categories: The input value of each category, in order.
        baseline: The index of the Blume-Capel baseline in `categories`. None if ordinal.
    """

    name: Hashable
    categories: tuple[Any, ...]
    baseline: int | None = None

    @property
    def type(self) -> VariableType:
        """The variable's type, "ordinal" or "blume-capel"."""
        return "ordinal" if self.baseline is None else "blume-capel"

    @property
    def threshold_labels(self) -> list[Any]:
        """The labels of the free thresholds: 1, ..., C - 1, or the two Blume-Capel terms."""
        return list(range(1, len(self.categories))) if self.baseline is None else BLUME_CAPEL_TERMS

    def compute_logits(self, thresholds: np.ndarray) -> np.ndarray:
        """Compute the main effect μ(c) of each category c.

        Args:
            thresholds: The free thresholds, shape (..., len(threshold_labels)).

        Returns:
            The main effects, shape (..., C).
        """
        if self.baseline is None:
            return np.insert(thresholds, 0, 0, axis=-1)
        scores = np.arange(len(self.categories)) - self.baseline
        return thresholds @ np.array([scores, scores**2])

    def decode(self, codes: np.ndarray) -> np.ndarray | pd.Categorical:
        """Map category codes back to input values.

        Args:
            codes: Integers from 0 to C - 1, shape (n,).

        Returns:
            An array if the categories are ascending numbers, and otherwise an ordered categorical,
            which preserves their order.
        """
        categories = pd.Index(self.categories)
        if categories.dtype.kind in "biuf" and categories.is_monotonic_increasing:
            return categories.to_numpy()[codes]
        return pd.Categorical.from_codes(codes, categories, ordered=True)


class ContinuousVariable(NamedTuple):
    """A continuous variable, encoded as the z-score (value - `mean`) / `sd`.

    Attributes:
        name: The column name.
        mean: The mean of the observed values.
        sd: The sample standard deviation of the observed values.
    """

    name: Hashable
    mean: float
    sd: float

    @property
    def type(self) -> VariableType:
        """The variable's type, "continuous"."""
        return "continuous"


Variable = DiscreteVariable | ContinuousVariable
