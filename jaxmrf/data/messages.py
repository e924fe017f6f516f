"""Formatting of values and counts for errors, warnings and summaries."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice

import numpy as np

_MAX_REPORTED_COLUMNS = 3


def format_values[T](
    values: Iterable[T], limit: int = 5, to_text: Callable[[T], str] = repr
) -> str:
    """Join the first `limit` of `values` with commas, and append "..." if there are more."""
    texts = [to_text(value) for value in islice(values, limit + 1)]
    return ", ".join(texts[:limit]) + (", ..." if len(texts) > limit else "")


def format_row_count(row_count: int, adjective: str = "") -> str:
    """Return text such as "1 row" or "3 incomplete rows"."""
    noun = "row" if row_count == 1 else "rows"
    return f"{row_count} {adjective} {noun}" if adjective else f"{row_count} {noun}"


def format_missing_counts(names: Sequence[Hashable], missing_counts: np.ndarray) -> str:
    """Return a clause that names the columns with the most missing values, and their counts."""
    indices = np.argsort(-missing_counts, kind="stable")[:_MAX_REPORTED_COLUMNS]
    entries = [f"{names[i]!r} ({missing_counts[i]})" for i in indices if missing_counts[i]]
    return f"most missing values are in {', '.join(entries)}"
