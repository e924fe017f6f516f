"""Options that take a value for each column, such as `variable_type`."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from jaxmrf.data.messages import format_values


def broadcast_to_columns(option_name: str, value: object, names: Sequence[Hashable]) -> list[Any]:
    """Expand an option to one value for each column.

    Args:
        option_name: The name of the option, for error messages.
        value: A scalar for all columns, a sequence in column order, or a mapping or Series by
            column name. Columns that a mapping omits get None.
        names: The column names.

    Returns:
        A list with the length and the order of `names`.

    Raises:
        ValueError: If a mapping has an unknown name, or a sequence has the wrong length.
    """
    if isinstance(value, Mapping | pd.Series):
        values_by_name, known_names = dict(value), set(names)
        if unknown_names := [name for name in values_by_name if name not in known_names]:
            raise ValueError(
                f"{option_name} names {format_values(unknown_names)}, but the columns are "
                f"{format_values(names, 30)}."
            )
        return [values_by_name.get(name) for name in names]
    entries = cast(Sequence[Any], value)
    if np.ndim(entries) == 0:
        return [value] * len(names)
    if len(entries) != len(names):
        raise ValueError(
            f"{option_name} has {len(entries)} entries for {len(names)} columns. Pass one entry "
            "for each column, a single value for all columns, or a dict by column name."
        )
    return list(entries)
