"""The input rows that a result retains, so that a refit does not need the original data."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmrf.data.columns import Column
from jaxmrf.data.groups import Groups


class SourceTable(NamedTuple):
    """Every input row before encoding, so that a refit can change the types or `na_action`.

    Attributes:
        columns: The parsed columns, including the rows that were dropped.
        groups: The group of every input row, or None if the table has no groups.
    """

    columns: tuple[Column, ...]
    groups: Groups | None

    def build_refit_arguments(
        self, original_arguments: Mapping[str, Any], changes: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Merge `changes` into the arguments of a fit, and restore its data and groups.

        Args:
            original_arguments: The arguments of `fit` or `compare`, with None for `data` and for a
                `groups` vector.
            changes: The arguments to replace.

        Returns:
            The complete keyword arguments of the refit.

        Raises:
            ValueError: If the groups cannot be aligned with the data of the refit.
        """
        arguments = {**original_arguments, **changes}
        if "data" in changes:
            if self.groups is not None and arguments["groups"] is None:
                raise ValueError("The original groups were a vector, so pass groups with new data.")
            return arguments
        if isinstance(changes.get("groups"), pd.Series):
            raise ValueError(
                "A result does not store the index of its data, so it cannot match a Series of "
                "groups to its rows. Pass data too, or groups.to_numpy() to align by position."
            )
        data: dict[Hashable, np.ndarray | pd.Categorical] = {
            name: values if labels is None else _build_categorical(values, labels)
            for name, values, labels in self.columns
        }
        if self.groups is not None:
            row_labels = _build_categorical(self.groups.indices, self.groups.labels)
            if original_arguments["groups"] is not None:
                data[original_arguments["groups"]] = row_labels
            elif arguments["groups"] is None:
                arguments["groups"] = row_labels
        return arguments | {"data": pd.DataFrame(data)}


def _build_categorical(indices: np.ndarray, labels: Sequence[Any]) -> pd.Categorical:
    """Build an ordered categorical from `indices` into `labels`; NaN and -1 are missing."""
    codes = np.nan_to_num(indices, nan=-1).astype(int)
    return pd.Categorical.from_codes(codes, pd.Index(labels, tupleize_cols=False), ordered=True)
