"""The processes below this one, from /proc. Importing psutil would double the guardian's start."""

# pathlib is slow to import.
# ruff: noqa: PTH123, PTH208

import contextlib
import os
from collections.abc import Iterable


def read(path: str) -> bytes:
    """A file of /proc, or nothing if its process has gone or is closed to us."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(4096)
    except OSError:
        return b""


def write(path: str, text: str) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)


def parent(pid: int) -> int:
    stat = read(f"/proc/{pid}/stat")
    return int(stat.rpartition(b")")[2].split(maxsplit=2)[1]) if stat else 0


def is_descendant(pid: int) -> bool:
    while pid := parent(pid):
        if pid == os.getpid():
            return True
    return False


def generations() -> list[list[int]]:
    """This process's children, then theirs, and so on."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        children.setdefault(parent(int(name)), []).append(int(name))
    found = [[os.getpid()]]
    while below := [child for pid in found[-1] for child in children.pop(pid, ())]:
        found.append(below)
    return found[1:]


def descendants() -> list[int]:
    return [pid for generation in generations() for pid in generation]


def send(pids: Iterable[int], signal: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal)


def use_more_than(pids: list[int], limit: int) -> bool:
    """Whether their resident memory passes the limit, counting once what they share."""
    # The exact measure is slow, so it only confirms the quick one.
    return sum(map(_resident, pids)) > limit and sum(map(_proportional, pids)) > limit


def _resident(pid: int) -> int:
    statm = read(f"/proc/{pid}/statm")
    return int(statm.split()[1]) * os.sysconf("SC_PAGESIZE") if statm else 0


def _proportional(pid: int) -> int:
    _, found, rest = read(f"/proc/{pid}/smaps_rollup").partition(b"\nPss:")
    return int(rest.split()[0]) * 1024 if found else _resident(pid)
