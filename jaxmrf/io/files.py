"""The file container: atomic writes, format versions and checksum verification."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from jaxmrf._internal import atomic
from jaxmrf._internal.atomic import FilePath
from jaxmrf._internal.validation import require_memory
from jaxmrf.io import hdf5, hdf5_validation
from jaxmrf.io.hdf5 import ArrayGroups
from jaxmrf.io.values import JsonObject
from jaxmrf.version import __version__

if TYPE_CHECKING:
    from h5py import File
    from xarray import DataTree

# Increment this for any change that an earlier release would misread. Keep every existing reader.
FORMAT_VERSION = 2

type ResultKind = Literal["Fit", "Comparison", "Trace"]


class StoredResult(NamedTuple):
    """The verified contents of a file.

    Attributes:
        kind: The type of the result.
        description: The parsed JSON with its labels, options and structure.
        arrays: Its arrays by group and name.
    """

    kind: ResultKind
    description: JsonObject
    arrays: ArrayGroups


def write_file(path: FilePath, kind: ResultKind, description: JsonObject, tree: DataTree) -> None:
    """Write a result with its checksums, atomically replacing any file at `path`.

    Args:
        path: The destination.
        kind: The type of the result.
        description: Its labels, options and structure.
        tree: Its arrays, with one child for each group. The root attributes are overwritten.

    Raises:
        ValueError: If there is not enough free memory to serialize `tree`.
        OSError: If the file cannot be written.
    """
    description_json = json.dumps(description, allow_nan=False)
    arrays = {
        group: {str(name): variable.to_numpy() for name, variable in node.data_vars.items()}
        for group, node in tree.children.items()
    }
    checksums = {
        group: {name: _compute_array_checksum(array) for name, array in group_arrays.items()}
        for group, group_arrays in arrays.items()
    }
    manifest = json.dumps(checksums)
    tree.attrs = {
        "jaxmrf_format": FORMAT_VERSION,
        "jaxmrf_version": __version__,
        "kind": kind,
        "description": description_json,
        "manifest": manifest,
        "metadata_crc32": zlib.crc32((kind + description_json + manifest).encode()),
    }
    # Fletcher-32 is for other programs. Compressing floats takes seconds and saves little space.
    encoding = {
        f"/{group}": {
            name: {"fletcher32": True, "zlib": array.dtype.kind != "f"}
            for name, array in group_arrays.items()
            if array.size and array.ndim
        }
        for group, group_arrays in arrays.items()
    }
    require_memory(tree.nbytes, f"Saving to {path}", "Free some memory, and call save again.")
    with atomic.write_atomically(path) as file:
        # Serialized in memory: after a failed write, HDF5 crashes the process on closing the file.
        file.write(tree.to_netcdf(engine="h5netcdf", encoding=encoding))


@contextmanager
def open_file(path: FilePath) -> Iterator[StoredResult]:
    """Read and verify a file, and yield its contents.

    An error inside the context, such as a missing key or array, is reported as corruption.

    Raises:
        ValueError: If the file is corrupt, is not a jaxmrf result or has a newer format.
        OSError: If the file cannot be opened.
    """
    import h5py  # slow to import

    resolved_path = Path(path).expanduser()
    # A missing or unreadable file raises a plain OSError. The trailer is verified first, so that
    # HDF5 never parses corrupt bytes. Format 1 has none, and other programs' edits remove it.
    with resolved_path.open("rb") as stream, _report_corruption(path):
        is_hdf5 = h5py.is_hdf5(resolved_path)
        if not atomic.verify_trailer(stream) and is_hdf5:
            hdf5_validation.check_global_heaps(resolved_path)
    unrecognized_error = ValueError(f"{path} is not a result that jaxmrf saved.")
    if not is_hdf5:
        raise unrecognized_error
    with _report_corruption(path), h5py.File(resolved_path) as file:
        attributes = dict(file.attrs)
        version = np.asarray(attributes.get("jaxmrf_format", 0), int).item()
    if not version:
        raise unrecognized_error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and jaxmrf {__version__} reads only up to "
            f"{FORMAT_VERSION}. Upgrade jaxmrf to open it."
        )
    with _report_corruption(path):
        read_arrays = _read_format_1 if version == 1 else _read_format_2
        with h5py.File(resolved_path) as file:
            arrays = read_arrays(file, attributes)
        yield StoredResult(attributes["kind"], json.loads(attributes["description"]), arrays)


def _read_format_1(file: File, attributes: Mapping[str, Any]) -> ArrayGroups:
    """Read all arrays. Format 1 has a checksum for each chunk, but none for the chunk index."""
    _verify_metadata_checksum(attributes["description"], attributes["description_crc32"])
    datasets = {group: hdf5.list_variables(file[group]) for group in file}
    all_datasets = [dataset for variables in datasets.values() for dataset in variables.values()]
    hdf5_validation.check_chunk_index(Path(file.filename), all_datasets)
    return {
        group: {name: hdf5.read_array(dataset) for name, dataset in variables.items()}
        for group, variables in datasets.items()
    }


def _read_format_2(file: File, attributes: Mapping[str, Any]) -> ArrayGroups:
    """Read the arrays in the manifest, and verify each after decoding. Ignore any others."""
    manifest = attributes["manifest"]
    metadata = attributes["kind"] + attributes["description"] + manifest
    _verify_metadata_checksum(metadata, attributes["metadata_crc32"])

    def read_verified_array(group: str, name: str, checksum: int) -> np.ndarray:
        array = hdf5.read_array(file[group][name])
        if _compute_array_checksum(array) != checksum:
            raise ValueError(f"the checksum of {group}/{name} does not match")
        return array

    return {
        group: {
            name: read_verified_array(group, name, checksum) for name, checksum in checksums.items()
        }
        for group, checksums in json.loads(manifest).items()
    }


def _verify_metadata_checksum(text: str, checksum: int) -> None:
    if zlib.crc32(text.encode()) != checksum:
        raise ValueError("the checksum of its description does not match")


def _compute_array_checksum(array: np.ndarray) -> int:
    """Return the CRC-32 of the dtype, the shape and the little-endian values in C order."""
    array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
    header = f"{array.dtype.str}{array.shape}".encode()
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, zlib.crc32(header))


@contextmanager
def _report_corruption(path: FilePath) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is truncated or damaged ({error}). Copy it again from where it was saved."
        ) from error
