"""A container's limit on CPU time, which is often far below the cores that it can see."""

import contextlib
import functools
import os
from collections.abc import Iterator


@functools.cache
def cores_by_quota(root: str = "/") -> int | None:
    """Return the cores, rounded up, that Linux's control groups allow this process."""
    limits = []
    for folder, names in _control_groups(root):
        # A missing file, and "max" or -1 for the quota, all mean no limit.
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join(_read(folder, name) for name in names).split())
            if quota > 0:
                limits.append(-(-quota // period))
    return min(limits, default=None)


def _control_groups(root: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Give the folder of our group and of each above it, with the files that hold its quota."""
    with contextlib.suppress(OSError, ValueError):
        for line in _read(root, "proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            mount = os.path.join(root, "sys/fs/cgroup", "cpu" if controllers else "")
            parts = path.rstrip("/").split("/")
            for depth in range(len(parts)):
                yield os.path.join(mount, *parts[: depth + 1]), names


def _read(folder: str, name: str) -> str:
    with open(os.path.join(folder, name), "rb") as file:
        return os.fsdecode(file.read())
