"""Names moments of a program that the heaplapse memory profiler records."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable

__all__ = ["mark"]

# The recorder's soname. The loader knows it by this, whether it was preloaded or attached. No file can have the
# name, so where it is not loaded, the search ends at once.
_RECORDER = "/dev/null/heaplapse-recorder"

_hook: Callable[[bytes, int], None] | None = None


def mark(name: str) -> None:
    """Names this moment, for `--from mark:NAME` and `--to mark:NAME`. Does nothing unless recorded.

    The first 200 bytes of the name are kept.
    """
    global _hook
    encoded = name.encode("utf-8", "backslashreplace")
    # An attach can bring the recorder at any time, and it never goes again.
    _hook = _hook or _find_hook()
    if _hook:
        _hook(encoded, len(encoded))


def _find_hook() -> Callable[[bytes, int], None] | None:
    if sys.platform != "linux":
        return None
    try:
        hook = ctypes.CDLL(_RECORDER, os.RTLD_NOLOAD)["heaplapse_mark_1"]
    except (OSError, AttributeError):
        return None
    hook.argtypes = [ctypes.c_char_p, ctypes.c_size_t]
    hook.restype = None
    return hook
