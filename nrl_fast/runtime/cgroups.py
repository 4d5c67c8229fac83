"""Memory and CPU limits that a container or a batch system sets through Linux control groups (cgroups)."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIP_FILE, MOUNT_POINT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For cgroup v2, then v1: the limit file, the usage file, and the memory.stat key of the reclaimable page cache.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "{}_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_{}_file"),
)
_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def get_available_memory() -> float:
    """Return the minimum of limit - (usage - page cache) over this process's cgroups, in bytes; inf without a limit."""
    available_bytes = math.inf
    for cgroup in _iter_cgroup_directories("memory"):
        tokens = _read_tokens(cgroup / "memory.stat")
        statistics = dict(zip(tokens[::2], tokens[1::2], strict=False))
        for limit_file, usage_file, cache_key in _MEMORY_FILES:
            with suppress(ValueError, IndexError):  # "max", or no such file
                cached_bytes = sum(
                    int(statistics.get(cache_key.format(lru_list), 0)) for lru_list in ("active", "inactive")
                )
                used_bytes = sum(map(int, _read_tokens(cgroup / usage_file)))
                available_bytes = min(
                    available_bytes, int(_read_tokens(cgroup / limit_file)[0]) - max(0, used_bytes - cached_bytes)
                )
    return available_bytes


def get_cpu_quota() -> float:
    """Return the minimum of quota / period over this process's cgroups, in cores; inf without a quota."""
    cores = math.inf
    for cgroup in _iter_cgroup_directories("cpu"):
        for names in _CPU_FILES:
            with suppress(ValueError):  # "max", or no such file
                quota, period = (int(token) for name in names for token in _read_tokens(cgroup / name))
                cores = min(cores, quota / period if quota > 0 else math.inf)
    return cores


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and its ancestors, whose limits also apply.

    The mount points are included because a container may see its own cgroup as the root.
    """
    yield from (MOUNT_POINT, MOUNT_POINT / controller)
    with suppress(OSError):
        for line in MEMBERSHIP_FILE.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root, cgroup = MOUNT_POINT / controller if controllers else MOUNT_POINT, Path(path.lstrip("/"))
                yield from (root / ancestor for ancestor in (cgroup, *cgroup.parents))


def _read_tokens(file: Path) -> list[str]:
    try:
        return file.read_text().split()
    except OSError:
        return []
