"""The category order of binary text columns whose input does not specify one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from jaxmrf.data.columns import Column, UnorderedColumn, reverse_labels
from jaxmrf.data.labels import has_ambiguous_order, is_known_ascending_pair, normalize_label
from jaxmrf.data.messages import format_values


def orient_binary_columns(columns: Sequence[Column]) -> list[Column]:
    """Return `columns`, with the labels of unordered binary columns in their likely order.

    A conventional order, such as "no" < "yes", takes precedence. Otherwise a label that is paired
    with different labels in several columns, like the unchecked state of checkboxes, is category 0.
    """
    paired_labels: defaultdict[str, set[str]] = defaultdict(set)
    for column in columns:
        if labels := _get_unordered_pair(column):
            first, second = labels
            paired_labels[first].add(second)
            paired_labels[second].add(first)

    def orient_column(column: Column) -> Column:
        labels = _get_unordered_pair(column)
        if labels is None or is_known_ascending_pair(*labels):
            return column
        first, second = labels
        is_second_shared = len(paired_labels[second]) > len(paired_labels[first])
        if is_known_ascending_pair(second, first) or is_second_shared:
            return reverse_labels(column)
        return column

    return [orient_column(column) for column in columns]


def find_ambiguous_order_warnings(columns: Sequence[Column]) -> Iterator[str]:
    """Yield one warning for all binary columns with neither a specified nor a known order."""
    codings = [
        f"{column.name!r} ({column.get_label(0)!r} < {column.get_label(1)!r})"
        for column in columns
        if isinstance(column, UnorderedColumn) and has_ambiguous_order(column.labels or ())
    ]
    if codings:
        yield (
            "These columns hold two labels with no specified order, and the signs of their edges "
            f"follow this coding: {format_values(codings, 20, str)}. The edge table, the summary "
            "and the plots show each upper category. To set the order, pass "
            "pd.Categorical(column, categories=[lower, upper], ordered=True)."
        )


def _get_unordered_pair(column: Column) -> tuple[str, str] | None:
    if not isinstance(column, UnorderedColumn) or len(column.labels or ()) != 2:
        return None
    return normalize_label(column.get_label(0)), normalize_label(column.get_label(1))
