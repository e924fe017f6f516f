"""Parsing of the `groups` argument of a comparison into a group index for each row."""

from collections.abc import Hashable
from itertools import compress
from typing import NamedTuple, cast

import numpy as np
import numpy.typing as npt
import pandas as pd

from jaxmrf.data.columns import check_unicode, normalize_series
from jaxmrf.data.frames import convert_to_series
from jaxmrf.data.messages import format_values

MAX_GROUPS = 30
_MIN_GROUP_ROWS = 2


class Groups(NamedTuple):
    """The assignment of rows to groups.

    Attributes:
        labels: The group labels, in order.
        indices: For each row, the index of its group in `labels`, or -1 if it has no label;
            shape (n,).
    """

    labels: tuple[Hashable, ...]
    indices: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        """The number of rows in each group."""
        return np.bincount(self.indices[self.indices >= 0], minlength=len(self.labels))

    def get_index(self, label: Hashable) -> int:
        """Return the index of `label` in `labels`, or raise a ValueError that lists the labels."""
        if label not in self.labels:
            raise ValueError(
                f"There is no group {label!r}. The groups are "
                f"{format_values(self.labels, MAX_GROUPS)}."
            )
        return self.labels.index(label)

    def select_rows(self, row_mask: np.ndarray) -> Groups:
        """Keep the rows in the boolean `row_mask`; raise a ValueError if a group gets too small."""
        groups = self._replace(indices=self.indices[row_mask])
        if small_labels := list(compress(self.labels, groups.sizes < _MIN_GROUP_ROWS)):
            raise ValueError(
                f"Each group needs {_MIN_GROUP_ROWS} or more usable rows, and there are fewer in "
                f"{format_values(small_labels)}. Correct those labels, or drop those rows; if "
                "na_action='listwise' dropped their rows, pass na_action='impute'."
            )
        return groups


def split_groups(frame: pd.DataFrame, groups: object) -> tuple[pd.DataFrame, Groups]:
    """Separate the group labels from the variables.

    Args:
        frame: The input table.
        groups: The name of a column of `frame`, or a vector with a label for each row.

    Returns:
        `frame` without the group column, and the groups.

    Raises:
        TypeError: If the labels cannot be sorted.
        ValueError: If `groups` does not match `frame`, has under 2 or over `MAX_GROUPS` labels or
            has labels that differ only in case, or if under 2 variables remain.
    """
    if is_label_vector(groups):
        row_labels = _read_label_vector(cast(npt.ArrayLike, groups), frame)
    elif groups in frame.columns:
        row_labels = frame[groups]
        frame = frame.drop(columns=[groups])
    else:
        raise ValueError(
            "groups must be the name of a column, or a vector with a label for each row; got "
            f"{groups!r}, and the columns are {format_values(frame.columns, 30)}."
        )
    if frame.shape[1] < 2:
        raise ValueError(
            "data needs at least 2 columns besides the group column; got "
            f"{format_values(frame.columns)}."
        )
    return frame, _encode_groups(normalize_series(row_labels))


def is_label_vector(groups: object) -> bool:
    """Return whether `groups` is a vector of labels. A tuple is a `MultiIndex` column name."""
    return pd.api.types.is_list_like(groups) and not isinstance(groups, tuple)


def _read_label_vector(groups: npt.ArrayLike, frame: pd.DataFrame) -> pd.Series:
    if np.shape(groups) != (len(frame),):
        raise ValueError(
            f"groups has shape {np.shape(groups)}, but data has {len(frame)} rows. Pass a label "
            "for each row, or the name of one column."
        )
    if isinstance(groups, pd.Series) and not groups.index.equals(frame.index):
        raise ValueError(
            "groups and data have different indexes, so the alignment of labels and rows is "
            "ambiguous. Pass groups.reindex(data.index) to align by index, or groups.to_numpy() "
            "to align by position."
        )
    # An Arrow-backed string would fail on a surrogate before `check_unicode` could report it.
    with pd.option_context("mode.string_storage", "python"):
        return convert_to_series(groups)


def _encode_groups(row_labels: pd.Series) -> Groups:
    """Index the groups in category order if `row_labels` is categorical, else in sorted order."""
    raw_indices, raw_labels = pd.factorize(row_labels)
    check_unicode("groups has the label", raw_labels)
    normalized = pd.Series([_normalize_group_label(label) for label in raw_labels], dtype=object)
    if isinstance(row_labels.dtype, pd.CategoricalDtype):
        labels = normalized.iloc[raw_labels.argsort()].dropna().unique().tolist()
    else:
        try:
            labels = pd.factorize(normalized, sort=True)[1].tolist()
        except TypeError:
            raise TypeError(
                f"groups has labels that cannot be sorted together: {format_values(normalized)}. "
                "Convert them to one type."
            ) from None
    if not 2 <= len(labels) <= MAX_GROUPS:
        raise ValueError(
            f"groups must have from 2 to {MAX_GROUPS} labels; got {len(labels)}: "
            f"{format_values(labels)}. Use fit for a single group, and bin a continuous variable "
            "into a few classes."
        )
    casefolded_labels = pd.Series([str(label).casefold() for label in labels])
    if duplicate_labels := list(compress(labels, casefolded_labels.duplicated(keep=False))):
        raise ValueError(
            f"groups has the labels {format_values(duplicate_labels)}. Spell each group's label "
            "consistently: labels must differ in more than case or type."
        )
    # The extra last entry keeps the missing-value sentinel -1 of `raw_indices`.
    index_lookup = [-1 if label is None else labels.index(label) for label in normalized] + [-1]
    return Groups(labels=tuple(labels), indices=np.array(index_lookup)[raw_indices])


def _normalize_group_label(label: Hashable) -> Hashable:
    """Strip text, map blank text to None, and convert integral floats to `int`."""
    if isinstance(label, str):
        return label.strip() or None
    if isinstance(label, np.generic):
        label = label.item()
    return int(label) if isinstance(label, float) and label.is_integer() else label
