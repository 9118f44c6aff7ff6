"""Callers' tensors as plain runs of bytes."""

import functools

import torch

from torchstore._copy.families import HOST
from torchstore._errors import InvalidInput

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def checked(what: str, tensor: object) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor):
        raise InvalidInput(f"{what} must be a tensor, not {type(tensor).__name__}")
    # A subclass that dispatches, such as a DTensor, has no bytes of its own.
    is_wrapper = type(tensor) not in _PLAIN and torch._C._dispatch_keys(tensor).has(
        torch._C.DispatchKey.Python
    )
    if is_wrapper or tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        raise InvalidInput(f"{what} must be a plain dense tensor, as a DTensor's to_local() is")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise InvalidInput(f"{what} must be on the CPU or a CUDA device, not {tensor.device}")
    if not tensor.untyped_storage().nbytes() and tensor.numel():
        raise InvalidInput(f"{what} has had its storage freed")
    return tensor


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def dense(plain: torch.Tensor, device: int | None = None) -> torch.Tensor:
    """A checked tensor itself if its values lie in order on that device, and otherwise a copy."""
    if device is not None and plain.get_device() != device:
        plain = plain.detach().to("cpu" if device == HOST else device)
    return plain if is_dense(plain) else plain.detach().resolve_conj().resolve_neg().contiguous()


def writable(what: str, tensor: object) -> torch.Tensor:
    plain = checked(what, tensor)
    if not plain.is_contiguous() and torch._debug_has_internal_overlap(plain) == 1:
        raise InvalidInput(f"{what} has elements that share memory, as after expand()")
    return plain


def flat_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """A view of a dense tensor."""
    return tensor.detach().as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def span(tensor: torch.Tensor) -> range:
    """The addresses from its first byte to its last."""
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return range(tensor.data_ptr(), tensor.data_ptr() + (reach + 1) * tensor.itemsize)


@functools.lru_cache(maxsize=1024)
def form_of(dtype: torch.dtype, shape: torch.Size) -> str:
    return f"{str(dtype).removeprefix('torch.')} {list(shape)}"


def described(tensor: torch.Tensor) -> str:
    return form_of(tensor.dtype, tensor.shape)


def write_back(tensor: torch.Tensor, result: torch.Tensor) -> None:
    if result is not tensor:
        with torch.inference_mode():
            tensor.copy_(result)
