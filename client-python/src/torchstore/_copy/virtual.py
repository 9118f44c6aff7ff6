"""CUDA's virtual memory management: allocations that are mapped in chunks, and shared as files."""

from torchstore._copy import cuda
from torchstore._process import when_collected


def _as_file() -> object:
    return cuda.driver().CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR


def chunk_at(address: int, device: int) -> tuple[int, int]:
    """The start and the size of the one that holds an address."""
    base, nbytes = cuda.call_on(device, "cuMemGetAddressRange", address)
    return int(base), nbytes


def export(address: int, device: int) -> int:
    """A descriptor of that chunk, which the caller closes. Its maker must have allowed for one."""
    handle = cuda.call_on(device, "cuMemRetainAllocationHandle", address)
    try:
        return int(cuda.call_on(device, "cuMemExportToShareableHandle", handle, _as_file(), 0))
    finally:
        cuda.call_on(device, "cuMemRelease", handle)


class Mapped:
    """Another process's chunks, end to end, until this goes. They may lie on a peer GPU."""

    def __init__(self, nbytes: int, device: int, writable: bool = False) -> None:
        flags = cuda.driver().CUmemAccess_flags
        self._flags = (
            flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
            if writable
            else flags.CU_MEM_ACCESS_FLAGS_PROT_READ
        )
        self.address = address = int(cuda.call_on(device, "cuMemAddressReserve", nbytes, 0, 0, 0))
        self._device, self._end = device, address
        chunks: list[tuple[int, int]] = []
        self._chunks = chunks

        def unmap() -> None:
            for chunk in chunks:
                cuda.call_on(device, "cuMemUnmap", *chunk)
            cuda.call_on(device, "cuMemAddressFree", address, nbytes)

        when_collected(self, unmap)

    def append(self, descriptor: int, nbytes: int) -> None:
        api, device, start = cuda.driver(), self._device, self._end
        handle = cuda.call_on(device, "cuMemImportFromShareableHandle", descriptor, _as_file())
        try:
            cuda.call_on(device, "cuMemMap", start, nbytes, 0, handle, 0)
        finally:
            cuda.call_on(device, "cuMemRelease", handle)
        self._chunks.append((start, nbytes))
        self._end += nbytes
        access = api.CUmemAccessDesc()
        access.location.type, access.location.id = (
            api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE,
            device,
        )
        access.flags = self._flags
        cuda.call_on(device, "cuMemSetAccess", start, nbytes, [access], 1)
