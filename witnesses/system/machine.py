"""How much memory there is to use, which may be far less than the host has."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
UNLIMITED = 2**63


def total_memory() -> int:
    """The bytes that all processes of a run may hold together: the machine's, or its container's."""
    return min(psutil.virtual_memory().total, *_group_limits())


def process_memory() -> int:
    """The bytes that one process may map, by `ulimit -v` and `ulimit -d`."""
    if os.name != "posix":
        return UNLIMITED
    import resource

    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min(UNLIMITED if limit == resource.RLIM_INFINITY else limit for limit in limits)


def _group_limits() -> Iterator[int]:
    """The limits of this process's control groups and of those above them, in both versions of cgroups."""
    yield UNLIMITED
    for line in MEMBERSHIPS.read_text().splitlines() if os.access(MEMBERSHIPS, os.R_OK) else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name, path = "memory.limit_in_bytes" if controllers else "memory.max", Path(group.lstrip("/"))
        for part in path, *path.parents:
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                yield int((GROUPS / controllers / part / name).read_text())
