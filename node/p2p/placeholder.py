"""Lets libp2p be imported without fastecdsa, which needs a compiler and GMP.

libp2p imports it at once, but uses it only for ECDSA keys and secio, which are never offered.
"""

import importlib.util
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

_MODULES = ("fastecdsa", "fastecdsa.encoding", "fastecdsa.encoding.sec1")


class _Placeholder(ModuleType):
    """Has every name, and none that can be called."""

    def __getattr__(self, name: str) -> "_Placeholder":
        if name.startswith("__"):
            raise AttributeError(name)
        return _Placeholder(f"{self.__name__}.{name}")


@contextmanager
def fastecdsa_optional() -> Iterator[None]:
    absent = () if importlib.util.find_spec("fastecdsa") else _MODULES
    sys.modules.update({name: _Placeholder(name) for name in absent})
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]
