"""Atomic file writes, with a checksum trailer that detects later corruption."""

import os
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

type FilePath = str | os.PathLike[str]

# The marker, then the CRC-32 of all bytes before it in hexadecimal. HDF5 and ZIP readers skip it.
_TRAILER_MARKER = b"jaxmrf-crc32:"
_TRAILER_SIZE = len(_TRAILER_MARKER) + 8
_BLOCK_SIZE = 2**20


def resolve_output_path(path: FilePath) -> Path:
    """The absolute path of the file, whose directory must exist."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}: it is a directory. Give a file name.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {path}: there is no directory {target.parent}.")
    return target


def check_writable(path: FilePath) -> None:
    """Raise the `OSError` that `write_atomically` would if the directory is not writable."""
    directory = resolve_output_path(path).parent
    with _report_errors_as(path):
        tempfile.TemporaryFile(dir=directory).close()


@contextmanager
def write_atomically(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a temporary file. If the context succeeds, it gets a trailer and replaces `path`."""
    target = resolve_output_path(path)
    # In the same directory, since a rename is atomic only within one file system.
    temporary_path = target.with_name(f".jaxmrf-{uuid.uuid4().hex}.tmp")
    with _report_errors_as(path):
        try:
            with temporary_path.open("w+b") as file:
                yield file
                file.write(_compute_trailer(file, file.seek(0, os.SEEK_END)))
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def verify_trailer(file: BinaryIO) -> bool:
    """Return whether `file` ends in a trailer, and raise a `ValueError` if it does not match."""
    payload_size = max(file.seek(0, os.SEEK_END) - _TRAILER_SIZE, 0)
    file.seek(payload_size)
    trailer = file.read()
    if not trailer.startswith(_TRAILER_MARKER):
        return False
    if trailer != _compute_trailer(file, payload_size):
        raise ValueError("the checksum of the file does not match")
    return True


def _compute_trailer(file: BinaryIO, payload_size: int) -> bytes:
    """Leave the file position at `payload_size`."""
    file.seek(0)
    checksum = 0
    for offset in range(0, payload_size, _BLOCK_SIZE):
        checksum = zlib.crc32(file.read(min(_BLOCK_SIZE, payload_size - offset)), checksum)
    return b"%s%08x" % (_TRAILER_MARKER, checksum)


@contextmanager
def _report_errors_as(path: FilePath) -> Iterator[None]:
    """Name `path` in an `OSError`, which would name a temporary file or none."""
    try:
        yield
    except OSError as error:
        if error.errno is None:  # not from a system call
            raise
        # The constructor picks the subclass from errno.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
