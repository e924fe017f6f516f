"""Consistency checks of the HDF5 structures that have no checksum: heaps and chunk indexes.

They protect files without a trailer, such as those of format 1.
"""

import math
import mmap
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from h5py import Dataset
    from h5py.h5d import StoreInfo

type ByteRange = tuple[int, int]

_FLETCHER32_SIZE = 4
# A global heap starts with its signature and size, and each object in it with an index and a size.
_HEAP_SIGNATURE, _HEAP_HEADER_SIZE = re.compile(b"GCOL\x01"), 16
_OBJECT_HEADER = struct.Struct("<H6xQ")
# A leaf of a chunk index has a header, and then keys that alternate with chunk addresses.
_LEAF_SIGNATURE, _LEAF_HEADER_SIZE, _LEAF_CAPACITY = re.compile(b"TREE\x01\x00"), 24, 64


def check_global_heaps(path: Path) -> None:
    """Raise a `ValueError` if a global heap has an entry of length 0, on which HDF5 hangs.

    A corrupt object size sends the parser into the zeros of the heap's free space.
    """
    with _map_file(path) as file_bytes:
        for start, end in _find_heaps(file_bytes):
            offset = start + _HEAP_HEADER_SIZE
            while offset + _OBJECT_HEADER.size <= end:
                index, size = _OBJECT_HEADER.unpack_from(file_bytes, offset)
                if index == size == 0:
                    raise ValueError(f"the heap at byte {start} has an entry of length 0")
                # Index 0 is the free space, whose size includes its header. Others align to 8.
                offset += _OBJECT_HEADER.size + 8 * math.ceil(size / 8) if index else size


def check_chunk_index(path: Path, datasets: Iterable[Dataset]) -> None:
    """Raise a `ValueError` unless all chunks are allocated, disjoint, full-size and fully filtered.

    HDF5 silently reads fill values for a chunk that its index lacks, and skips the checksum of one
    whose filter mask says so. Any run of zeros passes Fletcher-32, so a corrupt address or size
    would too if it selected padding.
    """
    byte_ranges, ndim_by_address = [], {}
    for dataset in datasets:
        for chunk in _list_checked_chunks(dataset):
            byte_ranges.append((chunk.byte_offset, chunk.byte_offset + chunk.size))
            ndim_by_address[chunk.byte_offset] = dataset.ndim
    with _map_file(path) as file_bytes:
        byte_ranges += [*_find_heaps(file_bytes), *_find_index_leaves(file_bytes, ndim_by_address)]
    for (_, end), (start, _) in pairwise(sorted(byte_ranges)):
        if start < end:
            raise ValueError(f"two blocks overlap at byte {start}")


def _list_checked_chunks(dataset: Dataset) -> list[StoreInfo]:
    if dataset.chunks is None or not dataset.size:
        return []
    expected_size = math.prod(dataset.chunks) * dataset.dtype.itemsize
    expected_size += _FLETCHER32_SIZE * dataset.fletcher32
    for slices in dataset.iter_chunks():
        origin = tuple(axis_slice.start for axis_slice in slices)
        # This does the same lookup as a read, but raises if it finds nothing.
        filter_mask, chunk_bytes = dataset.id.read_direct_chunk(origin)
        if filter_mask or (dataset.compression is None and len(chunk_bytes) != expected_size):
            raise ValueError(
                f"a chunk of {dataset.name} has size {len(chunk_bytes)} "
                f"and filter mask {filter_mask}"
            )
    chunks: list[StoreInfo] = []
    dataset.id.chunk_iter(chunks.append)
    return chunks


def _find_heaps(file_bytes: mmap.mmap) -> Iterator[ByteRange]:
    for start in _find_offsets(_HEAP_SIGNATURE, file_bytes):
        end = start + _read_uint64(file_bytes, start + 8)
        if end <= len(file_bytes):  # otherwise HDF5 rejects it, or array data matched the signature
            yield start, end


def _find_index_leaves(
    file_bytes: mmap.mmap, ndim_by_address: Mapping[int, int]
) -> Iterator[ByteRange]:
    """Yield the byte range of each leaf node of a chunk index.

    Its size depends on the `ndim` of its dataset, which its first chunk address identifies.
    """
    key_sizes = {ndim: 8 * (ndim + 2) for ndim in ndim_by_address.values()}
    for start in _find_offsets(_LEAF_SIGNATURE, file_bytes):
        for ndim, key_size in key_sizes.items():
            first_address_offset = start + _LEAF_HEADER_SIZE + key_size
            if ndim_by_address.get(_read_uint64(file_bytes, first_address_offset)) == ndim:
                yield start, first_address_offset + _LEAF_CAPACITY * (8 + key_size)
                break


def _find_offsets(signature: re.Pattern[bytes], file_bytes: mmap.mmap) -> list[int]:
    return [match.start() for match in signature.finditer(file_bytes)]


def _read_uint64(file_bytes: mmap.mmap, offset: int) -> int:
    return int.from_bytes(file_bytes[offset : offset + 8], "little")


def _map_file(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
