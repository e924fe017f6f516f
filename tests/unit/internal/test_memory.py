"""Requests that exceed the memory of the machine, a cgroup or a resource limit."""

import tracemalloc
from unittest.mock import Mock

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pytest

import jaxmrf
from jaxmrf._internal import memory, validation
from jaxmrf.data.column_count import count_columns
from jaxmrf.results.predictive import simulate_replicates
from tests.paths import SAVED

GB = 10**9
linux_only = pytest.mark.skipif(not psutil.LINUX, reason="these limits are read only on Linux")


@pytest.fixture
def mock_cgroups(tmp_path, monkeypatch):
    """A machine with 16 GB free. The returned function writes its cgroup files."""
    monkeypatch.setattr("psutil.virtual_memory", lambda: Mock(available=16 * GB))
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")

    def write_files(contents_by_path):
        for path, contents in contents_by_path.items():
            (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / path).write_text(f"{contents}\n")

    return write_files


def describe_v2_cgroup(directory, limit):
    return {
        f"{directory}/memory.max": limit,
        f"{directory}/memory.current": 3 * GB,
        f"{directory}/memory.stat": f"anon {GB}\nactive_file {GB}\ninactive_file {GB}",
    }


def describe_v1_cgroup(directory, limit):
    return {
        f"{directory}/memory.limit_in_bytes": limit,
        f"{directory}/memory.usage_in_bytes": 3 * GB,
        f"{directory}/memory.stat": f"total_active_file {GB}\ntotal_inactive_file {GB}",
    }


@linux_only
@pytest.mark.parametrize(
    ("membership", "files", "expected_gb"),
    [
        ("0::/", describe_v2_cgroup(".", 4 * GB), 3),
        ("0::/a/b", describe_v2_cgroup("a", 5 * GB) | describe_v2_cgroup("a/b", "max"), 4),
        ("0::/a/b", describe_v2_cgroup("a", 5 * GB) | describe_v2_cgroup("a/b", 2 * GB), 1),
        ("0::/a", describe_v2_cgroup("a", "max") | describe_v2_cgroup("other", 2 * GB), 16),
        ("4:memory:/job\n1:cpu:/\n0::/", describe_v1_cgroup("memory/job", 4 * GB), 3),
        ("4:memory:/docker/unmounted", describe_v1_cgroup("memory", 4 * GB), 3),
        ("4:memory:/", describe_v1_cgroup("memory", 2**63 - 4096), 16),
    ],
)
def test_available_memory_respects_cgroup(membership, files, expected_gb, mock_cgroups):
    mock_cgroups(files | {"membership": membership})
    assert memory.get_available_memory()[0] == expected_gb * GB


@linux_only
def test_fit_and_save_respect_cgroup_limit(mock_cgroups, tmp_path):
    fit = jaxmrf.load(SAVED / "format1-gaussian.nc")
    mock_cgroups(describe_v2_cgroup(".", GB + 1000) | {"membership": "0::/"})
    for call in (fit.refit, lambda: fit.save(tmp_path / "fit.nc")):
        with pytest.raises(ValueError, match=r"would need .* GB .* cgroup limit"):
            call()


@linux_only
@pytest.mark.usefixtures("mock_cgroups")
@pytest.mark.parametrize(("name", "counter"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_simulate_respects_resource_limit(name, counter):
    process, resource = psutil.Process(), getattr(psutil, name)
    original = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), counter) + 2 * GB, original[1]))
    try:
        assert len(jaxmrf.simulate(10, precision=np.eye(2))) == 10
        with pytest.raises(ValueError, match=f"GB are free under this process's {name}"):
            jaxmrf.simulate(10**8, precision=np.eye(2))
    finally:
        process.rlimit(resource, original)


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.ndarray.tolist,
        pd.DataFrame,
        pl.DataFrame,
        lambda values: dict(enumerate(values.T)),
        lambda values: pa.table({str(k): x for k, x in enumerate(values.T)}),
    ],
)
def test_wide_table_is_refused_before_it_is_read(convert, monkeypatch):
    monkeypatch.setattr("jaxmrf.api.pipeline._read_table", Mock(side_effect=AssertionError))
    table = convert(np.random.default_rng(0).normal(size=(20, 20_000)))
    for call in (jaxmrf.fit, lambda data: jaxmrf.compare(data, [0, 1] * 10)):
        with pytest.raises(ValueError, match=r"20,000 variables.* would need [\d,.]+ GB"):
            call(table)


def test_count_columns_ignores_empty_spreadsheet_columns():
    values = np.full((20, 16_384), np.nan)
    values[:, :3] = 1
    assert count_columns(pd.DataFrame(values).add_prefix("Unnamed: ")) == 3


@pytest.mark.usefixtures("mock_cgroups")
def test_oversized_simulation_is_refused():
    fit, comparison = (jaxmrf.load(SAVED / f"format1-{x}.nc") for x in ("mixed", "comparison"))
    for call in (
        lambda: jaxmrf.simulate(10**9, precision=np.eye(2)),
        lambda: jaxmrf.simulate(10**9, np.zeros((2, 2)), np.zeros((2, 1))),
        lambda: fit.simulate(10**9),
        lambda: fit.simulate(10**5, num_datasets=10**5),
        lambda: fit.simulate(1, num_datasets=10**8),
        lambda: comparison.simulate(10**9, group=comparison.groups[0]),
        lambda: simulate_replicates(fit.draws, 10**8, 0),
    ):
        with pytest.raises(ValueError, match=r"Simulating .* would need [\d,.]+ GB"):
            call()


@pytest.mark.parametrize("kind", ["ordinal", "gaussian", "mixed"])
def test_simulation_estimate_is_near_measured_peak(kind, monkeypatch):
    fit, require_memory = jaxmrf.load(SAVED / f"format1-{kind}.nc"), Mock()
    fit.simulate(1)
    monkeypatch.setattr(validation, "require_memory", require_memory)
    tracemalloc.start()
    try:
        fit.simulate(200_000)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 1 <= require_memory.call_args.args[0] / peak_bytes <= 2
