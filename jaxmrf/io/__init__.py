"""Serialization of results to netCDF files. docs/files.md specifies the format."""

from collections.abc import Mapping
from typing import Any

from jaxmrf._internal.atomic import FilePath
from jaxmrf.io import files, networks, traces
from jaxmrf.protocols import PyTree
from jaxmrf.results.fit_data import FitData


def save_fit_data(path: FilePath, fit_data: FitData) -> None:
    """Write a fit or a comparison to `path`, atomically replacing any existing file."""
    kind: files.ResultKind = "Fit" if fit_data.table.groups is None else "Comparison"
    description, tree = networks.serialize_fit_data(fit_data)
    files.write_file(path, kind, description, tree)


def save_trace(path: FilePath, attributes: Mapping[str, PyTree]) -> None:
    """Write a `Trace`, given as its attributes by name, atomically replacing any existing file."""
    description, tree = traces.serialize_trace(attributes)
    files.write_file(path, "Trace", description, tree)


def read_result(path: FilePath, like: PyTree) -> FitData | dict[str, Any]:
    """Read a file that `save_fit_data` or `save_trace` wrote.

    Args:
        path: The file.
        like: A position whose pytree structure the positions of a trace get, or None.

    Returns:
        The data of a fit or a comparison, or the attributes of a `Trace` by name.

    Raises:
        ValueError: If the file is corrupt, is not a jaxmrf result or has a newer format, or if the
            leaves of `like` differ from those of the stored positions.
    """
    with files.open_file(path) as stored:
        if stored.kind != "Trace":
            return networks.deserialize_fit_data(stored.description, stored.arrays)
        attributes = traces.deserialize_trace(stored.description, stored.arrays)
    # Outside the context, as a mismatch with `like` is not corruption.
    return attributes if like is None else traces.restore_position_structure(attributes, like)
