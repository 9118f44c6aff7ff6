"""libucp, by ctypes.

UCX only ever appends to a structure, and reads the fields that its mask names, so each is declared
as far as it is used. They hold from UCX 1.13 on.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ctypes import Structure, byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p

from torchstore._errors import TransportUnavailable

OK, IN_PROGRESS, CANCELED, REJECTED = 0, 1, -16, -23
HOST_MEMORY, CUDA_MEMORY = 0, 1

_OLDEST_VERSION = (1, 13)
_RMA, _WAKEUP, _ACTIVE_MESSAGES = 1 << 1, 1 << 4, 1 << 6
_SERIALIZED = 1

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
    # Connecting to a host that is cut off would block the progress thread for minutes.
    "UCX_TCP_CONN_NB": "y",
}
_settings_lock = threading.RLock()

ErrorHandler = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, ctypes.c_int8)
MessageHandler = ctypes.CFUNCTYPE(
    c_int, c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, ctypes.POINTER(c_uint64)
)


class _ContextParams(Structure):
    _fields_ = (
        ("mask", c_uint64),
        ("features", c_uint64),
        ("_unused", c_uint64 * 4),
        ("is_shared_by_threads", c_int),
    )


class _ContextAttributes(Structure):
    _fields_ = (("mask", c_uint64), ("_unused", c_uint64 * 2), ("memory_types", c_uint64))


class _WorkerParams(Structure):
    _fields_ = (("mask", c_uint64), ("thread_mode", c_int))


class _EndpointParams(Structure):
    _fields_ = (
        ("mask", c_uint64),
        ("address", c_char_p),
        ("error_mode", c_int),
        ("on_error", ErrorHandler),
        ("argument", c_void_p),
    )


class _HandlerParams(Structure):
    _fields_ = (
        ("mask", c_uint64),
        ("id", c_uint32),
        ("flags", c_uint32),
        ("handler", MessageHandler),
        ("argument", c_void_p),
    )


class _MapParams(Structure):
    _fields_ = (
        ("mask", c_uint64),
        ("address", c_void_p),
        ("length", c_size_t),
        ("flags", c_uint32),
        ("protection", c_uint32),
        ("memory_type", c_int),
    )


class RequestParams(Structure):
    FLAGS, MEMORY_TYPE, MEMORY = 1 << 4, 1 << 6, 1 << 8
    _fields_ = (
        ("mask", c_uint32),
        ("flags", c_uint32),
        ("_unused", c_uint64 * 5),
        ("memory_type", c_int),
        ("_receipt", c_void_p),
        ("memory", c_void_p),
    )


# A call that starts an operation gives a request's address, OK if it is done, or an error below 0.
_STATUS, _REQUEST, _P = ctypes.c_int8, ctypes.c_ssize_t, c_void_p
_PROTOTYPES: dict[str, tuple[type | None, ...]] = {
    "ucp_get_version": (None, _P, _P, _P),
    "ucs_status_string": (c_char_p, c_int),
    "ucp_config_read": (_STATUS, _P, _P, _P),
    "ucp_config_modify": (_STATUS, _P, c_char_p, c_char_p),
    "ucp_config_release": (None, _P),
    "ucp_init_version": (_STATUS, c_uint32, c_uint32, _P, _P, _P),
    "ucp_context_query": (_STATUS, _P, _P),
    "ucp_mem_map": (_STATUS, _P, _P, _P),
    "ucp_mem_unmap": (_STATUS, _P, _P),
    "ucp_rkey_pack": (_STATUS, _P, _P, _P, _P),
    "ucp_rkey_buffer_release": (None, _P),
    "ucp_ep_rkey_unpack": (_STATUS, _P, _P, _P),
    "ucp_rkey_destroy": (None, _P),
    "ucp_worker_create": (_STATUS, _P, _P, _P),
    "ucp_worker_get_address": (_STATUS, _P, _P, _P),
    "ucp_worker_release_address": (None, _P, _P),
    "ucp_worker_get_efd": (_STATUS, _P, _P),
    "ucp_worker_set_am_recv_handler": (_STATUS, _P, _P),
    "ucp_worker_arm": (_STATUS, _P),
    "ucp_worker_progress": (c_uint32, _P),
    "ucp_ep_create": (_STATUS, _P, _P, _P),
    "ucp_ep_flush_nbx": (_REQUEST, _P, _P),
    "ucp_ep_close_nbx": (_REQUEST, _P, _P),
    "ucp_get_nbx": (_REQUEST, _P, _P, c_size_t, c_uint64, _P, _P),
    "ucp_put_nbx": (_REQUEST, _P, _P, c_size_t, c_uint64, _P, _P),
    "ucp_am_send_nbx": (_REQUEST, _P, c_uint32, _P, c_size_t, _P, c_size_t, _P),
    "ucp_request_check_status": (_STATUS, _P),
    "ucp_request_free": (None, _P),
}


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


@functools.cache
def ucp() -> ctypes.CDLL:
    """The library, or TransportUnavailable."""
    try:
        with _settings():
            library = ctypes.CDLL("libucp.so.0")
        for name, (result, *arguments) in _PROTOTYPES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise TransportUnavailable(f"this process cannot load UCX ({error})") from None
    if _version_of(library) < _OLDEST_VERSION:
        raise TransportUnavailable("this host's UCX is older than 1.13")
    return library


def _version_of(library: ctypes.CDLL) -> tuple[int, int]:
    major, minor, release = c_uint32(), c_uint32(), c_uint32()
    library.ucp_get_version(byref(major), byref(minor), byref(release))
    return major.value, minor.value


def describe(status: int) -> str:
    return str(ucp().ucs_status_string(status).decode())


def _check(status: int, what: str) -> None:
    if status:
        raise TransportUnavailable(f"UCX cannot {what} ({describe(status)})")


class Context:
    """UCX on some devices. It lasts as long as the process."""

    def __init__(self, devices: str, transports: str, has_rdma: bool) -> None:
        features = _WAKEUP | (_RMA if has_rdma else _ACTIVE_MESSAGES)
        params = _ContextParams(mask=1 | 1 << 5, features=features, is_shared_by_threads=1)
        chosen = {"NET_DEVICES": devices, "TLS": transports}
        if has_rdma and _version_of(ucp()) < (1, 14):
            # A connection would begin on the keepalive's lane, and giving up on it there fails an
            # assertion (openucx/ucx#8175).
            chosen["KEEPALIVE_INTERVAL"] = "inf"
        self._handle = c_void_p()
        with _settings(), _config(chosen) as config:
            status = ucp().ucp_init_version(
                *_version_of(ucp()), byref(params), config, byref(self._handle)
            )
        _check(status, f"start on {os.environ.get('UCX_NET_DEVICES', devices)}")

    def reaches_gpus(self) -> bool:
        attributes = _ContextAttributes(mask=1 << 2)
        ucp().ucp_context_query(self._handle, byref(attributes))
        # Before 1.16, gets and puts took all memory for the host's.
        return _version_of(ucp()) >= (1, 16) and bool(attributes.memory_types >> CUDA_MEMORY & 1)

    def new_worker(self) -> int:
        worker, params = c_void_p(), _WorkerParams(1, _SERIALIZED)
        with _settings():
            status = ucp().ucp_worker_create(self._handle, byref(params), byref(worker))
        _check(status, "open its devices")
        return worker.value or 0

    def map(self, address: int, nbytes: int, memory_type: int) -> tuple[int, bytes]:
        """Registers memory, and gives its local handle and its packed key."""
        params = _MapParams(1 | 1 << 1 | 1 << 4, address, nbytes, memory_type=memory_type)
        memory, packed, size = c_void_p(), c_void_p(), c_size_t()
        status = ucp().ucp_mem_map(self._handle, byref(params), byref(memory))
        _check(status, f"register {nbytes} bytes, for which `ulimit -l` may be too low")
        if status := ucp().ucp_rkey_pack(self._handle, memory, byref(packed), byref(size)):
            ucp().ucp_mem_unmap(self._handle, memory)
        _check(status, "make a key")
        key = ctypes.string_at(packed, size.value)
        ucp().ucp_rkey_buffer_release(packed)
        return memory.value or 0, key

    def unmap(self, memory: int) -> None:
        ucp().ucp_mem_unmap(self._handle, memory)


@contextmanager
def _config(chosen: Mapping[str, str]) -> Iterator[c_void_p]:
    config = c_void_p()
    _check(ucp().ucp_config_read(None, None, byref(config)), "read its settings")
    try:
        for name, value in chosen.items():
            if f"UCX_{name}" not in os.environ:
                status = ucp().ucp_config_modify(config, name.encode(), value.encode())
                _check(status, f"take {value} for {name}")
        yield config
    finally:
        ucp().ucp_config_release(config)


def address_of(worker: int) -> bytes:
    packed, size = c_void_p(), c_size_t()
    _check(ucp().ucp_worker_get_address(worker, byref(packed), byref(size)), "give its address")
    address = ctypes.string_at(packed, size.value)
    ucp().ucp_worker_release_address(worker, packed)
    return address


def descriptor_of(worker: int) -> int:
    """It becomes readable when an armed worker has something to do."""
    descriptor = c_int()
    _check(ucp().ucp_worker_get_efd(worker, byref(descriptor)), "wait for events")
    return descriptor.value


def handle_messages(worker: int, handler: object) -> None:
    """The caller keeps the MessageHandler alive."""
    params = _HandlerParams(mask=0b111, id=0, flags=1, handler=handler)
    _check(ucp().ucp_worker_set_am_recv_handler(worker, byref(params)), "take messages")


def open_endpoint(worker: int, address: bytes, on_error: object) -> int:
    """Returns at once. The caller keeps the ErrorHandler alive."""
    endpoint, params = c_void_p(), _EndpointParams(0b111, address, 1, on_error)
    _check(ucp().ucp_ep_create(worker, byref(params), byref(endpoint)), "reach the peer")
    return endpoint.value or 0


def close_endpoint(endpoint: int) -> None:
    """Asks nothing of the peer. Its requests complete as the worker goes on."""
    force = RequestParams(RequestParams.FLAGS, 1)
    if (request := ucp().ucp_ep_close_nbx(endpoint, byref(force))) > 0:
        ucp().ucp_request_free(request)


def unpack_key(endpoint: int, packed: bytes) -> int:
    key = c_void_p()
    _check(ucp().ucp_ep_rkey_unpack(endpoint, packed, byref(key)), "use the peer's key")
    return key.value or 0


def outcome(request: int) -> int:
    """The status of what a call started. Once that is final, the request is gone."""
    if request <= 0:
        return request
    status: int = ucp().ucp_request_check_status(request)
    if status != IN_PROGRESS:
        ucp().ucp_request_free(request)
    return status
