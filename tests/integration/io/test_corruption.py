"""Corrupt result files and checkpoints, and writes that fail."""

import errno
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import chex
import h5py
import numpy as np
import pytest
import xarray

import jaxmrf
from jaxmrf.runner.checkpoints import Checkpoint
from jaxmrf.runner.config import RunConfig
from tests.paths import SAVED

FORMAT_1_FIT = SAVED / "format1-gaussian.nc"
CORRUPTION_MESSAGE = "truncated or damaged"


@pytest.fixture
def saved_path(tmp_path):
    jaxmrf.load(FORMAT_1_FIT).save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def copy_with_flipped_bits(source, target, offset, mask=1):
    file_bytes = bytearray(source.read_bytes())
    file_bytes[offset] ^= mask
    target.write_bytes(file_bytes)
    return target


def assert_same_fit(actual, expected):
    chex.assert_trees_all_equal(actual._fit_data.draws, expected._fit_data.draws, strict=True)
    chex.assert_trees_all_equal(actual.sample_stats, expected.sample_stats, strict=True)


def open_checkpoint(path):
    return Checkpoint(
        RunConfig(num_chains=1, num_samples=1, thin=1, seed=0, checkpoint=path), {"seed": "0"}
    )


def test_load_rejects_flipped_byte(saved_path, tmp_path):
    file_bytes = saved_path.read_bytes()
    first_node = file_bytes.index(b"TREE")
    offsets = [*range(64), *range(first_node, first_node + 100), *range(0, len(file_bytes), 499)]
    for offset in [*offsets, *range(-8, 0)]:
        with pytest.raises(ValueError, match=CORRUPTION_MESSAGE):
            jaxmrf.load(copy_with_flipped_bits(saved_path, tmp_path / "flipped.nc", offset))


def test_flipped_trailer_marker_leaves_result_identical(saved_path, tmp_path):
    offset = saved_path.read_bytes().rindex(b"jaxmrf-crc32:")
    flipped = copy_with_flipped_bits(saved_path, tmp_path / "flipped.nc", offset)
    assert_same_fit(jaxmrf.load(flipped), jaxmrf.load(saved_path))


@pytest.mark.parametrize("edit", ["value", "dtype", "missing array", "version", "checksum"])
def test_load_verifies_contents_without_trailer(edit, saved_path):
    with h5py.File(saved_path, "r+") as file:
        match edit:
            case "value":
                file["posterior/weights"][0, 0, 0] += 1
            case "dtype":
                del file["sample_stats/diverging"].attrs["dtype"]
            case "missing array":
                del file["evidence"]
            case "version":
                file.attrs["jaxmrf_format"] = 1
            case "checksum":
                del file.attrs["metadata_crc32"]
    assert b"jaxmrf-crc32:" not in saved_path.read_bytes()
    with pytest.raises(ValueError, match=CORRUPTION_MESSAGE):
        jaxmrf.load(saved_path)


def test_load_accepts_group_appended_by_xarray(saved_path):
    xarray.Dataset({"x": ("row", [1.0])}).to_netcdf(saved_path, mode="a", group="notes")
    assert_same_fit(jaxmrf.load(saved_path), jaxmrf.load(FORMAT_1_FIT))


def find_index_key(path, name):
    """Return the offsets of the first key in a dataset's chunk index and of the next address."""
    with h5py.File(path) as file:
        address, ndim = file[name].id.get_chunk_info(0).byte_offset, file[name].ndim
    key_size = 8 * (ndim + 2)
    pattern = b"TREE.{%d}%s" % (20 + key_size, re.escape(address.to_bytes(8, "little")))
    key_offset = re.search(pattern, path.read_bytes(), re.DOTALL).start() + 24
    return key_offset, key_offset + key_size


@pytest.mark.parametrize("name", ["posterior/weights", "posterior/standardised_means"])
def test_format_1_flip_in_chunk_index_never_changes_result(name, tmp_path):
    expected = jaxmrf.load(FORMAT_1_FIT)
    key_offset, address_offset = find_index_key(FORMAT_1_FIT, name)
    for offset in range(key_offset - 20, address_offset + 8):
        try:
            actual = jaxmrf.load(
                copy_with_flipped_bits(FORMAT_1_FIT, tmp_path / "flipped.nc", offset)
            )
        except ValueError:
            continue
        assert_same_fit(actual, expected)


def test_format_1_rejects_chunk_address_in_padding(tmp_path):
    source = SAVED / "format1-trace.nc"
    _, address_offset = find_index_key(source, "final_state/leaf_6")
    with pytest.raises(ValueError, match="overlap"):
        jaxmrf.load(
            copy_with_flipped_bits(source, tmp_path / "flipped.nc", address_offset + 1, 0x80)
        )


def test_format_1_rejects_corrupt_boolean_attribute(tmp_path):
    offset = FORMAT_1_FIT.read_bytes().index(b"bool")
    with pytest.raises(ValueError, match=CORRUPTION_MESSAGE):
        jaxmrf.load(copy_with_flipped_bits(FORMAT_1_FIT, tmp_path / "flipped.nc", offset))


def test_format_1_rejects_heap_on_which_hdf5_hangs(tmp_path):
    # The size of an object in the second heap. A subprocess, as the hang is uninterruptible.
    flipped = copy_with_flipped_bits(FORMAT_1_FIT, tmp_path / "flipped.nc", 34571, 8)
    command = [sys.executable, "-c", "import sys, jaxmrf; jaxmrf.load(sys.argv[1])", flipped]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert f"{CORRUPTION_MESSAGE} (the heap" in process.stderr


def test_checkpoint_rejects_every_flipped_byte(tmp_path):
    path = tmp_path / "run"
    open_checkpoint(path).save(lambda: {"state_0": np.arange(3.0), "draws_0": np.ones((2, 2))})
    np.testing.assert_array_equal(open_checkpoint(path).saved_arrays["state_0"], np.arange(3.0))
    for offset in range(path.stat().st_size):
        with pytest.raises(ValueError, match="is damaged"):
            open_checkpoint(
                copy_with_flipped_bits(path, tmp_path / "flipped", offset, 1 << offset % 8)
            )


def test_save_past_file_size_limit_raises_and_can_be_retried(tmp_path):
    pytest.importorskip("resource")
    script = """
import gc, resource, sys, jaxmrf
fit = jaxmrf.load(sys.argv[1])
original = resource.getrlimit(resource.RLIMIT_FSIZE)
for limit in (1000, 30_000, 100_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, original[1]))
    try:
        fit.save(sys.argv[2])
    except OSError as error:
        print(error.errno, error.filename)
    gc.collect()
resource.setrlimit(resource.RLIMIT_FSIZE, original)
fit.save(sys.argv[3])
"""
    source, target = SAVED / "format1-mixed.nc", Path(shutil.copy(FORMAT_1_FIT, tmp_path))
    command = [sys.executable, "-B", "-c", script, source, target, tmp_path / "other.nc"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout.splitlines() == [f"{errno.EFBIG} {target}"] * 3
    assert target.read_bytes() == FORMAT_1_FIT.read_bytes()
    assert {path.name for path in tmp_path.iterdir()} == {target.name, "other.nc"}
    assert_same_fit(jaxmrf.load(tmp_path / "other.nc"), jaxmrf.load(source))


@pytest.mark.parametrize("error_number", [errno.EACCES, errno.EROFS])
def test_read_only_directory_error_names_user_path(error_number, tmp_path, monkeypatch):
    """The failure is mocked, as permission bits do not apply to root."""

    def raise_os_error(path, *args, **kwargs):
        raise OSError(error_number, os.strerror(error_number), str(path))

    fit, path = jaxmrf.load(FORMAT_1_FIT), tmp_path / "result"
    for write in (fit.save, open_checkpoint):
        with monkeypatch.context() as patch:
            for name in ("os.open", "pathlib.Path.open", "pathlib.Path.unlink"):
                patch.setattr(name, raise_os_error)
            with pytest.raises(OSError, match=os.strerror(error_number)) as error_info:
                write(path)
        assert (error_info.value.errno, error_info.value.filename) == (error_number, str(path))
