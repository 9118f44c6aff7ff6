"""The native library. native/src/torchstore.h says what each function does."""

import ctypes
import os
import platform
from collections.abc import Callable
from pathlib import Path

_library = ctypes.CDLL(str(Path(__file__).with_name(f"libtorchstore-{platform.machine()}.so")))


def function(name: str, arguments: int) -> Callable[..., int]:
    """Each argument is an int, bytes, None or an object of ctypes. It runs without the GIL."""
    return ctypes.CFUNCTYPE(ctypes.c_long, *[ctypes.c_void_p] * arguments)((name, _library))


def constant(name: str) -> int:
    return ctypes.c_long.in_dll(_library, name).value


def checked(result: int) -> int:
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result
