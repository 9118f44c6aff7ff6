"""The CUDA driver calls that PyTorch does not offer, made in PyTorch's own contexts."""

import ctypes
import functools
import importlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from torchstore._errors import TorchStoreError, TransportUnavailable
from torchstore._process import PerProcess, when_collected

UNEXPORTABLE = "CUDA IPC cannot export this memory, as with expandable_segments"


class CudaError(TorchStoreError):
    """The driver refused a call."""


@functools.cache
def driver() -> Any:
    return importlib.import_module("cuda.bindings.driver")


def _call(name: str, *arguments: object) -> Any:
    status, *results = getattr(driver(), name)(*arguments)
    if status:
        raise CudaError(f"{name} gave {status.name}")
    return results[0] if len(results) == 1 else results


def _uuid(device: int) -> str:
    """That of a MIG instance, not of its card. The bindings' name for this call varies."""
    uuid = ctypes.create_string_buffer(16)
    if status := ctypes.CDLL("libcuda.so.1").cuDeviceGetUuid_v2(uuid, device):
        raise CudaError(f"cuDeviceGetUuid_v2 gave {status}")
    return uuid.raw.hex()


def _find_devices() -> list[str]:
    if not torch.cuda.is_available():
        return []
    try:
        torch.cuda.init()
    except RuntimeError:  # A child that was forked after CUDA started cannot use it.
        return []
    return [_uuid(device) for device in range(torch.cuda.device_count())]


_devices = PerProcess(lambda: functools.cache(_find_devices))


def uuids() -> list[str]:
    """The GPUs that this process can use, by PyTorch's index."""
    return _devices.value()


def in_use() -> list[int]:
    """Those that it has a context on. Asking makes none, and does not start CUDA."""
    devices = range(len(uuids()) if torch.cuda.is_initialized() else 0)
    return [each for each in devices if _call("cuDevicePrimaryCtxGetState", each)[1]]


@functools.cache
def primary_context(device: int) -> Any:
    return _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", device))


@contextmanager
def context(device: int) -> Iterator[None]:
    _call("cuCtxPushCurrent", primary_context(device))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent")


def call_on(device: int, name: str, *arguments: object) -> Any:
    with context(device):
        return _call(name, *arguments)


@contextmanager
def awaited(device: int, stream: int) -> Iterator[None]:
    """A context to queue work in. Leaving it waits for that work, and for nothing queued later."""
    with context(device):
        event = _call("cuEventCreate", driver().CUevent_flags.CU_EVENT_DISABLE_TIMING)
        try:
            yield
        finally:
            _call("cuEventRecord", event, stream)
            _call("cuEventSynchronize", event)
            _call("cuEventDestroy", event)


@functools.cache
def own_stream(device: int) -> torch.cuda.Stream:
    """One that does not wait for what the program has queued."""
    return torch.cuda.Stream(device, priority=-1)


@functools.cache
def _side_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device, priority=-1)


def forked_stream(device: int) -> torch.cuda.Stream:
    """For long copies. It follows what the current stream has queued, and runs beside the rest."""
    _side_stream(device).wait_stream(torch.cuda.current_stream(device))
    return _side_stream(device)


class Readback:
    """Pinned host memory that a kernel writes its results to, which spares a copy and its wait."""

    def __init__(self, nbytes: int, device: int) -> None:
        with torch.cuda.device(device):
            memory = torch.empty(nbytes, dtype=torch.uint8, device="cpu", pin_memory=True)
        self.address, self._nbytes = memory.data_ptr(), nbytes
        flags = driver().CUevent_flags.CU_EVENT_DISABLE_TIMING
        self._event = event = call_on(device, "cuEventCreate", flags)

        def free(_memory: object = memory) -> None:
            driver().cuEventSynchronize(event)
            driver().cuEventDestroy(event)

        when_collected(self, free)

    def follows(self, stream: int) -> None:
        """Call it after the launch, in the stream's context."""
        _call("cuEventRecord", self._event, stream)

    def read(self) -> bytes:
        _call("cuEventSynchronize", self._event)
        return ctypes.string_at(self.address, self._nbytes)


def pin(address: int, nbytes: int, device: int, writable: bool) -> None:
    """Lets every GPU reach host memory at full speed, and at the same address."""
    api = driver()
    flags = api.CU_MEMHOSTREGISTER_PORTABLE | api.CU_MEMHOSTREGISTER_DEVICEMAP
    flags |= 0 if writable else api.CU_MEMHOSTREGISTER_READ_ONLY
    with context(device):
        _call("cuMemHostRegister", address, nbytes, flags)
        if int(_call("cuMemHostGetDevicePointer", address, 0)) != address:
            _call("cuMemHostUnregister", address)
            raise CudaError("this GPU sees pinned memory at another address than the host")


def unpin(address: int, device: int) -> None:
    call_on(device, "cuMemHostUnregister", address)


class Opened:
    """Another process's allocation, which may be on a peer of this device, mapped until it goes."""

    def __init__(self, handle: bytes, device: int) -> None:
        api = driver()
        wrapped, size = api.CUipcMemHandle(), api.CU_IPC_HANDLE_SIZE
        ctypes.memmove(wrapped.getPtr(), handle.ljust(size), size)
        flags = api.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
        try:
            self.address = address = int(call_on(device, "cuIpcOpenMemHandle", wrapped, flags))
        except CudaError as error:
            raise TransportUnavailable(
                f"GPU {uuids()[device]:.8} cannot open the holder's memory ({error}). That needs "
                "peer access between the GPUs, and with some drivers one PID namespace"
            ) from error
        when_collected(self, lambda: call_on(device, "cuIpcCloseMemHandle", address))


def export_allocation(address: int, device: int) -> tuple[int, int, bytes]:
    """The start, the size and the IPC handle of the allocation that holds an address."""
    base, nbytes = call_on(device, "cuMemGetAddressRange", address)
    handle = call_on(device, "cuIpcGetMemHandle", base)
    return int(base), nbytes, ctypes.string_at(handle.getPtr(), driver().CU_IPC_HANDLE_SIZE)


def allocation_ids(addresses: Iterable[int], device: int) -> list[int]:
    """An id is never used twice in a process. It is 0 where nothing is allocated."""
    query, attribute = driver().cuPointerGetAttribute, driver().CUpointer_attribute
    with context(device):
        found = (query(attribute.CU_POINTER_ATTRIBUTE_BUFFER_ID, each) for each in addresses)
        return [0 if status else int(value) for status, value in found]


def allocate(nbytes: int, device: int) -> int:
    """Memory that can be exported, which PyTorch's may not be."""
    return int(call_on(device, "cuMemAlloc", nbytes))


def free(address: int, device: int) -> None:
    call_on(device, "cuMemFree", address)


@functools.cache
def _kernel(name: str, device: int) -> Any:
    """`name` is that of a file and its kernel, or "file.kernel"."""
    file, function = name.partition(".")[0], name.rpartition(".")[2]
    ptx = Path(__file__).with_name(f"{file}.ptx").read_bytes() + b"\0"
    with context(device):
        return _call("cuModuleGetFunction", _call("cuModuleLoadData", ptx), function.encode())


def load_kernels(device: int) -> None:
    """Those of a sync. The driver compiles each the first time that a host uses it."""
    for name in ("copy_table", "checksum_table"):
        _kernel(name, device)


def launch(
    name: str, table: torch.Tensor, other: int, blocks: int, threads: int, stream: int
) -> None:
    """Each kernel takes a table and one more word. Call it in the context of the table's device."""
    arguments = (table.data_ptr(), other), (ctypes.c_void_p, ctypes.c_void_p)
    kernel = _kernel(name, table.get_device())
    _call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, 0)


def copy_async(target: int, source: int, nbytes: int, stream: int) -> None:
    """Must be called in the context of the stream's device."""
    _call("cuMemcpyAsync", target, source, nbytes, stream)
