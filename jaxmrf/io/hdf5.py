"""Read the variables of a netCDF file as HDF5 datasets.

Coordinates and dimension references are not read, so corruption in them has no effect.
"""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from h5py import Dataset, Group

# Arrays by the name of their group, and then by their own name.
type ArrayGroups = dict[str, dict[str, np.ndarray]]


def list_variables(group: Group) -> dict[str, Dataset]:
    """Return the datasets of `group` that are not dimensions, in creation order."""
    from h5py import Dataset  # slow to import

    # `group.items()` would give None for a member whose header is corrupt.
    members = {name: group[name] for name in group}
    return {
        name: member
        for name, member in members.items()
        if isinstance(member, Dataset) and not member.is_scale
    }


def read_array(dataset: Dataset) -> np.ndarray:
    """Return the values of `dataset`, with booleans restored.

    netCDF has no boolean type, so xarray stores them as int8 with the attribute dtype="bool".

    Raises:
        ValueError: If the attribute `dtype` has any other value.
    """
    if "dtype" not in dataset.attrs:
        return dataset[...]
    if (dtype := dataset.attrs["dtype"]) != "bool":
        raise ValueError(f"{dataset.name} has the invalid attribute dtype={dtype!r}")
    return dataset[...].astype(bool)
