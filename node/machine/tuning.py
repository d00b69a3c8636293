"""Fitting the node's own process for a long life and many links."""

import ctypes
import resource

from protocol import limits

_LIBC = ctypes.CDLL(None)
_M_ARENA_MAX = -8


def use_one_heap() -> None:
    """glibc would give each thread its own, and `give_back_memory` cannot shrink those."""
    if tune := getattr(_LIBC, "mallopt", None):
        tune(_M_ARENA_MAX, 1)


def give_back_memory() -> None:
    """glibc keeps what transfers have freed, so that a busy node would creep up."""
    if trim := getattr(_LIBC, "malloc_trim", None):
        trim(0)


def allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4 * limits.CONNECTIONS)), hard))
