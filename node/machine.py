"""Measuring and preparing the machine that a node runs on."""

import resource
import shutil
import time
from pathlib import Path

from protocol import limits


def measure_speed() -> float:
    """Millions of loop turns in a second of one core's time.

    Crude, but it needs to rank machines only until their results have been seen. Counting CPU time
    and keeping the best of several tries makes it the same on a busy machine as on an idle one.
    """
    turns, best = 50_000, float("inf")
    for _ in range(8):
        began = time.thread_time()
        total = 0.0
        for turn in range(turns):
            total += turn * 0.5
        best = min(best, time.thread_time() - began)
    return round(turns / max(best, 1e-6) / 1e6, 2)


def has_room(folder: Path) -> bool:
    return shutil.disk_usage(folder).free >= limits.FREE_DISK


def allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4 * limits.CONNECTIONS)), hard))
