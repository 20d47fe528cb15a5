"""The cores and the memory that this process may use, which a container may hold below the
machine's."""

import math
import os
from functools import cache
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


@cache
def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    count = count or 1
    quota = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    if quota:
        microseconds, period = quota
        count = min(count, math.ceil(microseconds / period))
    return count


@cache
def memory() -> int:
    """In bytes. Windows does not say, but refuses what it cannot give."""
    if not hasattr(os, "sysconf"):
        return 2**62
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *_numbers("memory.max"), *_numbers("memory/memory.limit_in_bytes")])


def _numbers(*names: str) -> list[int]:
    """The numbers in these control-group files; none if one is absent or sets no limit."""
    try:
        words = [word for name in names for word in (CGROUP / name).read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def require_room(rows: int, terms: int, cause: str) -> None:
    """Refuse a dense table that this machine cannot hold."""
    if 8 * rows * terms > memory():
        raise ValueError(
            f"{cause} {terms:,} terms for each of {rows:,} rows:"
            f" {8e-9 * rows * terms:,.0f} GB, which does not fit in memory"
        )
