"""The encoded table: category codes and z-scores, with the variables that define them."""

from collections import Counter
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxmrf.data.groups import Groups
from jaxmrf.data.labels import has_ambiguous_order
from jaxmrf.data.messages import format_missing_counts, format_row_count
from jaxmrf.data.source import SourceTable
from jaxmrf.data.variables import ContinuousVariable, DiscreteVariable, Variable
from jaxmrf.models.edges import EdgeSet


class DroppedRowCounts(NamedTuple):
    """The number of input rows dropped for each reason.

    Attributes:
        incomplete: Rows with some missing values, under `na_action="listwise"`.
        empty: Rows in which every value is missing.
        unlabelled: Rows with no group label.
    """

    incomplete: int
    empty: int
    unlabelled: int


class Table(NamedTuple):
    """A validated, encoded table of n rows and p columns, which has E = p (p - 1) / 2 edges.

    Attributes:
        variables: The type and the coding of each column.
        values: Category codes and z-scores of shape (n, p), with NaN for the cells to impute.
        dropped: The numbers of input rows that `values` omits.
        missing_counts: The number of missing values in each column before listwise deletion;
            shape (p,).
        groups: The group of each row of `values`, or None if the table has no groups.
        source: All input rows, before encoding.
        input_warnings: The warnings that can be derived only from the original input. They are
            not saved.
    """

    variables: tuple[Variable, ...]
    values: np.ndarray
    dropped: DroppedRowCounts
    missing_counts: np.ndarray
    groups: Groups | None
    source: SourceTable
    input_warnings: tuple[str, ...] = ()

    @property
    def names(self) -> list[Hashable]:
        """The column names."""
        return [variable.name for variable in self.variables]

    @property
    def discrete(self) -> list[DiscreteVariable]:
        """The discrete variables, in column order."""
        return [variable for variable in self.variables if isinstance(variable, DiscreteVariable)]

    @property
    def continuous(self) -> list[ContinuousVariable]:
        """The continuous variables, in column order."""
        return [variable for variable in self.variables if isinstance(variable, ContinuousVariable)]

    @property
    def is_continuous(self) -> np.ndarray:
        """A boolean mask of the continuous columns, shape (p,)."""
        return np.array([isinstance(variable, ContinuousVariable) for variable in self.variables])

    @property
    def codes(self) -> np.ndarray:
        """The discrete columns of `values`."""
        return self.values[:, ~self.is_continuous]

    @property
    def z_scores(self) -> np.ndarray:
        """The continuous columns of `values`."""
        return self.values[:, self.is_continuous]

    @property
    def missing(self) -> np.ndarray:
        """A boolean mask of the missing cells, shape (n, p)."""
        return np.isnan(self.values)

    @property
    def num_dropped(self) -> int:
        """The total number of dropped rows."""
        return sum(self.dropped)

    @property
    def num_input_rows(self) -> int:
        """The number of rows before any were dropped."""
        return len(self.values) + self.num_dropped

    @property
    def upper_categories(self) -> dict[Hashable, Any]:
        """The upper label of each binary variable whose labels have no conventional order.

        The sign of an edge at such a variable cannot be interpreted without that label.
        """
        return {
            variable.name: variable.categories[1]
            for variable in self.discrete
            if has_ambiguous_order(variable.categories)
        }

    @property
    def edge_endpoints(self) -> tuple[np.ndarray, ...]:
        """The first and the second column index of each edge, each of shape (E,)."""
        return EdgeSet(len(self.variables)).endpoints

    @property
    def edge_scales(self) -> np.ndarray:
        """The factors from weights in the data's units to weights between z-scores, shape (E,)."""
        column_scales = np.ones(len(self.variables))
        column_scales[self.is_continuous] = [variable.sd for variable in self.continuous]
        return np.outer(column_scales, column_scales)[self.edge_endpoints]

    @property
    def node_order(self) -> np.ndarray:
        """The column index of each model node, shape (p,). Models put discrete nodes first."""
        return np.argsort(self.is_continuous, kind="stable")

    @property
    def edge_order(self) -> np.ndarray:
        """The table's edge index for each model edge, shape (E,)."""
        nodes = self.node_order
        return EdgeSet(len(nodes)).index_matrix[np.ix_(nodes, nodes)][self.edge_endpoints]

    @property
    def threshold_column_indices(self) -> np.ndarray:
        """The column index of each free threshold parameter."""
        threshold_counts = [len(variable.threshold_labels) for variable in self.discrete]
        return np.repeat(np.flatnonzero(~self.is_continuous), threshold_counts)

    @property
    def threshold_labels(self) -> list[Any]:
        """The label of each free threshold parameter, within its variable."""
        return [label for variable in self.discrete for label in variable.threshold_labels]

    def select_group(self, group_index: int) -> Table:
        """Return an ungrouped table with the rows of the group at `group_index`."""
        assert self.groups is not None
        return self._replace(values=self.values[self.groups.indices == group_index], groups=None)

    def count_categories_by_group(self) -> np.ndarray:
        """Count the observed categories of each column in each group; shape (groups, p)."""
        assert self.groups is not None
        return pd.DataFrame(self.values).groupby(self.groups.indices).nunique().to_numpy()

    def describe(self) -> str:
        """Summarize the variable types, the groups, and the dropped rows and imputed cells."""
        type_counts = Counter(map(_get_display_type, self.variables))
        types = ", ".join(f"{count} {type_name}" for type_name, count in type_counts.items())
        sentences = [f"{len(self.variables)} variables ({types}) and {len(self.values)} rows."]
        if self.groups is not None:
            group_sizes = zip(self.groups.labels, self.groups.sizes, strict=True)
            groups = ", ".join(f"{label!r} ({size})" for label, size in group_sizes)
            sentences.append(f"Groups: {groups}.")
        if self.num_dropped:
            sentences.append(self.describe_dropped_rows())
        if (is_missing := self.missing).any():
            sentences.append(
                f"Imputed {is_missing.sum()} of {is_missing.size} cells; "
                f"{format_missing_counts(self.names, is_missing.sum(axis=0))}."
            )
        return " ".join(sentences)

    def describe_dropped_rows(self) -> str:
        """Return a sentence with the number of rows dropped for each reason."""
        counts_by_reason = {
            "incomplete": self.dropped.incomplete,
            "empty": self.dropped.empty,
            "ungrouped": self.dropped.unlabelled,
        }
        counts = " and ".join(
            format_row_count(count, reason) for reason, count in counts_by_reason.items() if count
        )
        sentence = f"Dropped {counts} of {self.num_input_rows}"
        if self.dropped.incomplete:
            sentence += f"; {format_missing_counts(self.names, self.missing_counts)}"
        return f"{sentence}."


def _get_display_type(variable: Variable) -> str:
    is_binary = isinstance(variable, DiscreteVariable) and len(variable.categories) == 2
    return "binary" if is_binary else variable.type
