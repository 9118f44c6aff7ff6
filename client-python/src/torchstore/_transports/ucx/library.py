"""libucp, through native/src/ucx.c."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_long, c_size_t, c_void_p
from pathlib import Path

from torchstore._errors import TransportUnavailable
from torchstore._native import constant, function

OK = 0
IN_PROGRESS = constant("ts_ucx_in_progress")
CANCELED = constant("ts_ucx_canceled")
REJECTED = constant("ts_ucx_rejected")
_OLDEST_VERSION = 113
# Of a worker's address, a key or a message.
_MOST_BYTES = 64 << 10
_SETTINGS = {
    # UCX would take over the signals of a crash and SIGHUP, and log to standard output.
    "UCX_HANDLE_ERRORS": "none",
    "UCX_DEBUG_SIGNO": "0",
    "UCX_LOG_FILE": "stderr",
    # Each version lacks some of these settings.
    "UCX_WARN_UNUSED_ENV_VARS": "n",
    "UCX_WARN_INVALID_CONFIG": "n",
    # Its caches patch the C library and CUDA, and keep memory in reach after it is unregistered.
    "UCX_RCACHE_ENABLE": "n",
    "UCX_IB_REG_METHODS": "direct",
    "UCX_MEMTYPE_CACHE": "n",
    "UCX_MEMTYPE_REG_WHOLE_ALLOC_TYPES": "",
    # It would take one chunk of an expandable segment for the whole allocation.
    "UCX_CUDA_COPY_REG_WHOLE_ALLOC": "off",
    # Its imitation of a get that no NIC can make checks no key, and counts as no fallback.
    "UCX_PROTO_EMULATION_ENABLE": "n",
    # Connecting to a host that is cut off would block the progress thread for minutes.
    "UCX_TCP_CONN_NB": "y",
}
_settings_lock = threading.RLock()

ErrorHandler = ctypes.CFUNCTYPE(None, c_void_p, c_long)
MessageHandler = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p)

_load = function("ts_ucx_load", 3)
_describe = function("ts_ucx_describe", 1)
_start = function("ts_ucx_start", 3)
_reaches_gpus = function("ts_ucx_reaches_gpus", 1)
_register = function("ts_ucx_register", 4)
_unregister = function("ts_ucx_unregister", 2)
_pack_key = function("ts_ucx_pack_key", 4)
_new_worker = function("ts_ucx_new_worker", 1)
_worker_address = function("ts_ucx_worker_address", 3)
_descriptor = function("ts_ucx_descriptor", 1)
_handle_messages = function("ts_ucx_handle_messages", 2)
_connect = function("ts_ucx_connect", 3)
_unpack_key = function("ts_ucx_unpack_key", 2)
arm = function("ts_ucx_arm", 1)
progress = function("ts_ucx_progress", 1)
disconnect = function("ts_ucx_disconnect", 1)
destroy_key = function("ts_ucx_destroy_key", 1)
move = function("ts_ucx_move", 8)
flush = function("ts_ucx_flush", 1)
send = function("ts_ucx_send", 6)
outcome = function("ts_ucx_outcome", 1)
forget = function("ts_ucx_forget", 1)


@contextmanager
def _settings() -> Iterator[None]:
    """UCX takes these from the environment alone. The user's win, and later children see none."""
    with _settings_lock:
        ours = [name for name in _SETTINGS if name not in os.environ]
        for name in ours:
            os.putenv(name, _SETTINGS[name])
        try:
            yield
        finally:
            for name in ours:
                os.unsetenv(name)


def _in_a_wheel() -> bytes | None:
    """NIXL's have a UCX with verbs, which UCX's own lack. A host's knows more makes of NIC."""
    found = (each for folder in sys.path for each in Path(folder).glob("nixl_cu*.libs/libucp-*"))
    return next(map(os.fsencode, found), None)


@functools.cache
def load() -> int:
    """Gives its version, such as 113. It must come first. Raises TransportUnavailable."""
    cause = ctypes.create_string_buffer(_MOST_BYTES)
    with _settings():
        version = _load(cause, _MOST_BYTES, _in_a_wheel())
    if version < 0:
        raise TransportUnavailable(
            f"this process cannot load UCX ({os.fsdecode(cause.value)}): install the client's "
            "extra `ucx`, or the host's package"
        )
    if version < _OLDEST_VERSION:
        raise TransportUnavailable("this host's UCX is older than 1.13")
    return version


def describe(status: int) -> str:
    return ctypes.string_at(_describe(status)).decode()


def _checked(result: int, what: str) -> int:
    if result < 0:
        raise TransportUnavailable(f"UCX cannot {what} ({describe(result)})")
    return result


def _written(write: Callable[..., int], what: str, *arguments: int) -> bytes:
    buffer = ctypes.create_string_buffer(_MOST_BYTES)
    return ctypes.string_at(buffer, _checked(write(*arguments, buffer, _MOST_BYTES), what))


class Context:
    """UCX on some devices. It lasts as long as the process."""

    def __init__(self, devices: str, transports: str, has_rdma: bool) -> None:
        load()
        with _settings():
            started = _start(os.fsencode(devices), transports.encode(), has_rdma)
        self._handle = _checked(started, f"start on {os.environ.get('UCX_NET_DEVICES', devices)}")

    def reaches_gpus(self) -> bool:
        return bool(_reaches_gpus(self._handle))

    def new_worker(self) -> int:
        with _settings():
            return _checked(_new_worker(self._handle), "open its devices")

    def map(self, address: int, nbytes: int, on_gpu: bool) -> tuple[int, bytes]:
        """Registers memory, and gives its local handle and its packed key."""
        what = f"register {nbytes} bytes, for which `ulimit -l` may be too low"
        memory = _checked(_register(self._handle, address, nbytes, on_gpu), what)
        try:
            return memory, _written(_pack_key, "make a key", self._handle, memory)
        except TransportUnavailable:
            self.unmap(memory)
            raise

    def unmap(self, memory: int) -> None:
        _unregister(self._handle, memory)


def address_of(worker: int) -> bytes:
    return _written(_worker_address, "give its address", worker)


def descriptor_of(worker: int) -> int:
    return _checked(_descriptor(worker), "wait for events")


def handle_messages(worker: int, handler: object) -> None:
    """The caller keeps the MessageHandler alive."""
    _checked(_handle_messages(worker, handler), "take messages")


def connect(worker: int, address: bytes, on_error: object) -> int:
    """The caller keeps the ErrorHandler alive."""
    return _checked(_connect(worker, address, on_error), "reach the peer")


def unpack_key(endpoint: int, packed: bytes) -> int:
    return _checked(_unpack_key(endpoint, packed), "use the peer's key")
