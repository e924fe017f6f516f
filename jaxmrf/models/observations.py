"""The rows that a model is built from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxmrf._internal import validation
from jaxmrf.models.initial_imputation import impute_initial_values

MAX_CATEGORIES = 101


class Observations(NamedTuple):
    """The n rows of p discrete and q continuous variables. Models index the nodes in that order.

    Attributes:
        codes: The categories, counted from 0, shape (n, p).
        baselines: The baseline code of each Blume-Capel variable, and None for the others.
        z_scores: The standardized continuous variables, shape (n, q).
        capacity: The number of rows to allocate, which is at least n.
        missing: The mask, shape (n, p + q), of the cells that hold an initial imputation. Rows with
            such cells come first.
        groups: The group of each row in a comparison, shape (n,).
        declared_num_categories: The numbers of categories, if they are not inferred from `codes`.
    """

    codes: np.ndarray
    baselines: Sequence[int | None]
    z_scores: np.ndarray
    capacity: int
    missing: np.ndarray | None = None
    groups: np.ndarray | None = None
    declared_num_categories: tuple[int, ...] | None = None

    @staticmethod
    def from_arrays(
        codes: np.ndarray,
        baselines: Sequence[int | None],
        z_scores: np.ndarray,
        capacity: int,
        groups: np.ndarray | None,
    ) -> Observations:
        """Impute initial values for the missing cells, and sort the incomplete rows first.

        Args:
            codes: The categories, shape (n, p), with NaN in the missing cells.
            baselines: The baseline code of each Blume-Capel variable, and None for the others.
            z_scores: The continuous variables, shape (n, q), with NaN in the missing cells.
            capacity: The number of rows to allocate.
            groups: The group of each row, shape (n,), or None.

        Returns:
            The observations, whose `missing` is None if no cell is missing.
        """
        values = np.hstack([codes, z_scores])
        missing = np.isnan(values)
        if not missing.any():
            return Observations(codes.astype(int), baselines, z_scores, capacity, groups=groups)
        num_discrete = codes.shape[1]
        row_order = np.argsort(~missing.any(axis=1), kind="stable")
        values = impute_initial_values(values, num_discrete, groups)[row_order]
        return Observations(
            codes=values[:, :num_discrete].astype(int),
            baselines=baselines,
            z_scores=values[:, num_discrete:],
            capacity=capacity,
            missing=missing[row_order],
            groups=None if groups is None else groups[row_order],
        )

    @property
    def num_discrete(self) -> int:
        """The number of discrete variables, p."""
        return self.codes.shape[1]

    @property
    def num_continuous(self) -> int:
        """The number of continuous variables, q."""
        return self.z_scores.shape[1]

    @property
    def num_categories(self) -> tuple[int, ...]:
        """The number of categories of each discrete variable."""
        return self.declared_num_categories or tuple((self.codes.max(axis=0) + 1).tolist())

    @property
    def num_incomplete_rows(self) -> int:
        """The number of rows with a missing cell."""
        return 0 if self.missing is None else int(self.missing.any(axis=1).sum())

    @property
    def mean_codes(self) -> np.ndarray:
        """The mean of each discrete variable's observed codes, shape (p,)."""
        if self.missing is None:
            return self.codes.mean(axis=0, dtype=float)
        return self.codes.mean(axis=0, where=~self.missing[:, : self.num_discrete])

    def compute_score_sd(self) -> np.ndarray:
        """Compute the SD of each variable's observed codes, pooled within groups; shape (p,)."""
        sums_of_squares = np.zeros(self.num_discrete)
        degrees_of_freedom = np.zeros(self.num_discrete)
        for group in self.split_by_group():
            codes = group.codes
            is_observed = np.ones(codes.shape, bool) if group.missing is None else ~group.missing
            is_observed = is_observed[:, : self.num_discrete]
            counts = np.maximum(is_observed.sum(axis=0), 1)
            means = (codes * is_observed).sum(axis=0) / counts
            squares = (codes - means[None]) ** 2 * is_observed
            # The sum is not in place, because `codes` may be traced.
            sums_of_squares = sums_of_squares + squares.sum(axis=0)
            degrees_of_freedom = degrees_of_freedom + counts - 1
        return (sums_of_squares / np.maximum(degrees_of_freedom, 1)) ** 0.5

    def split_by_group(self) -> list[Observations]:
        """Split the rows by group.

        Returns:
            The rows of each group, all with the capacity of the largest. Without groups, the list
            holds only these observations.
        """
        if self.groups is None:
            return [self]
        group_sizes = np.bincount(self.groups)
        return [
            Observations(
                codes=self.codes[is_member],
                baselines=self.baselines,
                z_scores=self.z_scores[is_member],
                capacity=int(group_sizes.max()),
                missing=None if self.missing is None else self.missing[is_member],
            )
            for is_member in self.groups == np.arange(len(group_sizes))[:, None]
        ]


def validate_categories(
    num_discrete: int,
    num_categories: int | Sequence[int] | None,
    baselines: Sequence[int | None] | None,
) -> tuple[tuple[int, ...], tuple[int | None, ...]]:
    """Validate the arguments of `build` and `simulate` that describe the discrete variables.

    Args:
        num_discrete: The number of discrete variables, p.
        num_categories: One number for all variables, or one for each.
        baselines: The baseline code of each Blume-Capel variable, and None for the others. None in
            place of the sequence means that there is no such variable.

    Returns:
        `num_categories` and `baselines` as tuples of length p.

    Raises:
        ValueError: If either has the wrong length or an entry out of range.
    """
    # The arguments come from users, so their entries may have any type until they are validated.
    counts: Any = num_categories
    if not np.ndim(counts):
        counts = [num_categories] * num_discrete
    baseline_codes: Any = [None] * num_discrete if baselines is None else baselines
    if len(counts) != num_discrete or np.shape(baseline_codes) != (num_discrete,):
        raise ValueError(
            f"num_categories and baselines must have an entry for each of the {num_discrete} "
            f"discrete variables; got num_categories={num_categories!r} and "
            f"baselines={baselines!r}."
        )
    valid_counts = tuple(
        validation.check_integer(
            "num_categories", count, 2 if baseline is None else 3, MAX_CATEGORIES
        )
        for count, baseline in zip(counts, baseline_codes, strict=True)
    )
    valid_baselines = tuple(
        None if baseline is None else validation.check_integer("A baseline", baseline, 0, count - 1)
        for count, baseline in zip(valid_counts, baseline_codes, strict=True)
    )
    return valid_counts, valid_baselines
