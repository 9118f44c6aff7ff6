"""Finds whether vLLM's steps around an update do anything with the values of the weights.

For most dense models they do not, and yet they take as long as the copy.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Uses:
    def __init__(self, weights: Iterable[torch.Tensor]) -> None:
        self._storages = {each.untyped_storage()._cdata for each in weights}
        self.were_seen = False

    def _note(self, arguments: object) -> None:
        tensors = (each for each in tree_leaves(arguments) if isinstance(each, torch.Tensor))
        self.were_seen |= any(each.untyped_storage()._cdata in self._storages for each in tensors)

    @contextmanager
    def watched(self) -> Iterator[None]:
        note = self._note

        class Operators(TorchDispatchMode):
            def __torch_dispatch__(
                self, op: Any, _: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                if not op.is_view:
                    note((args, kwargs))
                return op(*args, **kwargs or {})

        class Pointers(TorchFunctionMode):
            """For kernels that are no operators, such as Triton's."""

            def __torch_function__(
                self, call: Any, _: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                if call.__name__ in ("data_ptr", "__dlpack__", "numpy", "tolist"):
                    note(args)
                return call(*args, **kwargs or {})

        with Operators(), Pointers():  # type: ignore[no-untyped-call]
            yield
