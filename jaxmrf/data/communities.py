"""Parsing of the `communities` argument, which partitions the variables of a network."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from jaxmrf.data.column_options import broadcast_to_columns
from jaxmrf.data.messages import format_values

# A label for each variable, or the variables of each community. See `read_communities`.
type CommunitiesLike = Sequence[object] | Mapping[Any, object] | pd.Series | np.ndarray


class Communities(NamedTuple):
    """A partition of the variables.

    Attributes:
        indices: For each variable, the index of its community in `labels`; shape (p,).
        labels: The community labels, in order of first appearance.
    """

    indices: np.ndarray
    labels: list[Hashable]


def read_communities(communities: object, names: Sequence[Hashable]) -> Communities:
    """Assign each variable to one community.

    Args:
        communities: A label for each variable, as a list, a dict or a Series; a mapping from each
            label to a list of its variables; or a list of such lists, labelled from 1.
        names: The variable names.

    Returns:
        The community index of each variable, and the labels.

    Raises:
        TypeError: If `communities` is not a collection.
        ValueError: If a variable is unknown, or is in no community or in several.
    """
    if not is_list_like(communities):
        raise TypeError(
            "communities must give a label for each variable, or map each label to a list of "
            f"variables; got {communities!r}."
        )
    if isinstance(communities, Mapping):
        entries = communities
    else:
        entries = dict(enumerate(cast(Iterable[object], communities), 1))
    if any(map(is_list_like, entries.values())):
        communities = _map_variables_to_labels(entries)
    labels = pd.Series(broadcast_to_columns("communities", communities, names), dtype=object)
    if labels.isna().any():
        raise ValueError(
            f"communities leaves out {format_values(compress(names, labels.isna()))}. "
            "Assign every variable to a community."
        )
    indices, distinct_labels = pd.factorize(labels)
    return Communities(indices=indices, labels=distinct_labels.tolist())


def _map_variables_to_labels(
    members_by_label: Mapping[Hashable, Any],
) -> dict[Hashable, Hashable]:
    labels_by_name: dict[Hashable, Hashable] = {}
    for label, members in members_by_label.items():
        for name in members if is_list_like(members) else [members]:
            if labels_by_name.setdefault(name, label) != label:
                raise ValueError(
                    f"communities has {name!r} in both {labels_by_name[name]!r} and {label!r}. "
                    "Assign it to one community."
                )
    return labels_by_name
