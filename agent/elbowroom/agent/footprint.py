"""Keeping the agent's process small, since every node pays for it."""

import contextlib
import ctypes
import gc
import sys
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def without_openssl() -> Iterator[None]:
    """Modules imported in here take `ssl` for absent. asyncio loads it unasked, for 4 MiB; gRPC has its own TLS."""
    modules: dict[str, Any] = sys.modules
    hidden = modules.setdefault("ssl", None) is None
    try:
        yield
    finally:
        if hidden:
            del modules["ssl"]


def settle() -> None:
    """Gives back what starting up left behind, and spares the collector the rest from now on."""
    gc.collect()
    gc.freeze()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc only
        trim(0)
