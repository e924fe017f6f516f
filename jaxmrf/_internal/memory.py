"""The memory available to this process, under the machine's, the cgroups' and its own limits."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

_CGROUP_MEMBERSHIP_PATH, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class _CgroupLayout(NamedTuple):
    """The names that one version of cgroups gives its memory controller's files and counters."""

    subdirectory: str
    limit_file: str
    usage_file: str
    page_cache_keys: tuple[str, str]


_CGROUP_V1 = _CgroupLayout(
    "memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_CGROUP_V2 = _CgroupLayout("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def get_available_memory() -> tuple[int, str]:
    """The bytes that this process can still allocate, and a phrase for the tightest constraint."""
    candidates = [(psutil.virtual_memory().available, "on this machine")]
    if psutil.LINUX:
        candidates += [*_read_rlimit_headroom(), *_read_cgroup_headroom()]
    return min(candidates)


def _read_rlimit_headroom() -> Iterator[tuple[int, str]]:
    process = psutil.Process()
    usage = process.memory_info()
    for name, used_bytes in (("RLIMIT_AS", usage.vms), ("RLIMIT_DATA", usage.data)):
        soft_limit, _ = process.rlimit(getattr(psutil, name))
        if soft_limit != psutil.RLIM_INFINITY:
            yield soft_limit - used_bytes, f"under this process's {name}"


def _read_cgroup_headroom() -> Iterator[tuple[int, str]]:
    """For the process's cgroup and each ancestor that has a memory limit."""
    for directory, layout in _list_cgroup_directories():
        try:
            limit = (directory / layout.limit_file).read_text().strip()
            used_bytes = int((directory / layout.usage_file).read_text())
            counters = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
        except OSError:  # no memory controller here, or a level that the container does not mount
            continue
        if limit != "max":
            # The usage includes the page cache, which the kernel evicts on demand.
            cached_bytes = sum(int(counters.get(key, 0)) for key in layout.page_cache_keys)
            yield int(limit) - used_bytes + cached_bytes, "under this process's cgroup limit"


def _list_cgroup_directories() -> Iterator[tuple[Path, _CgroupLayout]]:
    try:
        membership = _CGROUP_MEMBERSHIP_PATH.read_text()
    except OSError:  # a kernel without cgroups, or a sandbox that hides them
        return
    for line in membership.splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            layout = _CGROUP_V1 if controllers else _CGROUP_V2
            cgroup = PurePosixPath(name.lstrip("/"))
            for level in (cgroup, *cgroup.parents):
                yield _CGROUP_ROOT / layout.subdirectory / level, layout
