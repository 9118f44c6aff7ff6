"""Puts PyTorch on the stand-in driver of testbed/stand-in, which CUDA's runtime cannot start on.

Tensors on its GPUs can be made, viewed and moved, and nothing else. Contexts are made where
PyTorch's `c10::cuda` makes them: when a GPU is used, and when a thread changes to another.
"""

import ctypes
import functools
import subprocess
import threading
from types import SimpleNamespace

import torch

from harness import CLONE
from torchstore._copy import cuda

_real = SimpleNamespace(
    empty=torch.empty, to=torch.Tensor.to, cat=torch.cat, set_=torch.Tensor.set_
)


def build(folder):
    compiler = CLONE / "native/toolchain.sh", "-m", "ziglang", "cc", "-mcpu=baseline", "-O2"
    options = "-Wall", "-Werror", "-shared", "-Wl,-soname,libcuda.so.1"
    source = CLONE / "testbed/stand-in/driver.c"
    subprocess.run([*compiler, *options, "-o", folder / "libcuda.so.1", source], check=True)


class _Thread(threading.local):
    def __init__(self):
        self.device, self.streams = 0, {}


_thread = _Thread()


def _index(device):
    index = device if isinstance(device, int | None) else torch.device(device).index
    return _thread.device if index is None else index


def _is_gpu(device):
    return isinstance(device, int) or (device is not None and torch.device(device).type == "cuda")


class _Stream:
    def __init__(self, device=None, priority=0, is_default=False):
        self.device, self.cuda_stream = torch.device("cuda", _index(device)), 16 * (not is_default)
        if not is_default:
            cuda.primary_context(self.device.index)

    def synchronize(self):
        cuda.primary_context(self.device.index)

    def wait_stream(self, _):
        self.synchronize()


def _exchange_device(device, makes_context=True):
    before = _thread.device
    if device >= 0 and device != before:
        _thread.device = device
        if makes_context:
            cuda.primary_context(device)
    return before if device >= 0 else -1


def _set_stream(stream):
    _exchange_device(stream.device.index)
    _thread.streams[stream.device.index] = stream


def _current_stream(device=None):
    return _thread.streams.get(_index(device)) or _Stream(device, is_default=True)


def _empty(*shape, device=None, pin_memory=False, **options):
    if not _is_gpu(device):
        made = _real.empty(*shape, device=device, **options)
        return made.zero_() if pin_memory else made  # No kernel writes its checksums there.
    torch.cuda.init()
    like, place = (
        _real.empty(*shape, device="meta", **options),
        torch.device("cuda", _index(device)),
    )
    address = cuda.allocate(max(like.nbytes, 1), place.index)
    storage = torch._C._construct_storage_from_data_pointer(address, place, like.nbytes)
    about = {"size": like.shape, "stride": like.stride(), "dtype": like.dtype, "storage_offset": 0}
    return torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(about, storage)


def _copy(target, source):
    assert source.is_contiguous()
    if not source.nbytes:
        return target
    with cuda.context(max(target.get_device(), source.get_device())):
        cuda.copy_async(target.data_ptr(), source.data_ptr(), source.nbytes, 0)
    return target


def _to(tensor, *arguments, **options):
    device = next((a for a in arguments if isinstance(a, int | str | torch.device)), None)
    if not (tensor.is_cuda or _is_gpu(device)):
        return _real.to(tensor, *arguments, **options)
    return _copy(_empty(tensor.shape, dtype=tensor.dtype, device=device), tensor)


def _set(tensor, *arguments):
    if tensor.is_cuda and not arguments:
        arguments = tensor.untyped_storage(), 0, (0,), (1,)
    return _real.set_(tensor, *arguments)


def _cat(tensors, *arguments, **options):
    if not tensors[0].is_cuda:
        return _real.cat(tensors, *arguments, **options)
    (only,) = tensors
    return _to(only, only.device)


def install(folder):
    """For the rest of this process, which must not have loaded another driver."""
    driver, count = ctypes.CDLL(f"{folder}/libcuda.so.1"), ctypes.c_int()
    driver.cuInit(0)
    driver.cuDeviceGetCount(ctypes.byref(count))
    start = functools.partial(setattr, torch.cuda, "_initialized", True)
    torch.empty, torch.Tensor.to, torch.Tensor.set_, torch.cat = _empty, _to, _set, _cat
    vars(torch.cuda).update(
        is_available=lambda: count.value > 0,
        device_count=lambda: count.value,
        init=start,
        _lazy_init=start,
        current_device=lambda: _thread.device,
        set_device=lambda device: (start(), _exchange_device(device)),
        _exchange_device=_exchange_device,
        _maybe_exchange_device=functools.partial(_exchange_device, makes_context=False),
        get_device_properties=lambda device: SimpleNamespace(
            pci_domain_id=0, pci_bus_id=0xF0 + device, pci_device_id=0
        ),
        Stream=_Stream,
        set_stream=_set_stream,
        current_stream=_current_stream,
        synchronize=lambda device=None: _current_stream(device).synchronize(),
    )
