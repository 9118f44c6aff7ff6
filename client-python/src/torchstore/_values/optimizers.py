"""Notes each optimizer's steps, and holds them up for background puts.

Fused optimizers write by raw pointers, which no version counter sees.
"""

import itertools
import sys
import threading
import traceback
import weakref
from types import CodeType
from typing import Any, NamedTuple

import torch
from torch.optim import optimizer as torch_optimizer

from torchstore._process import PerProcess


class _Step(NamedTuple):
    optimizer: "weakref.ref[torch.optim.Optimizer]"
    serial: int
    thread: int
    wrapper: CodeType | None
    """What that thread runs during the step, or None once it has ended."""


_serials = itertools.count(1)
_last: dict[int, _Step] = {}
copies: PerProcess[set[threading.Event]] = PerProcess(set)
"""No step begins until these are set. That of any optimizer may be copied into the model."""


def _note(optimizer: torch.optim.Optimizer, wrapper: CodeType | None) -> None:
    key = id(optimizer)
    reference = weakref.ref(optimizer, lambda _: _last.pop(key, None))
    _last[key] = _Step(reference, next(_serials), threading.get_ident(), wrapper)


def _begin(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    if not torch.compiler.is_compiling():
        for copied in list(copies.value):
            copied.wait()
        _note(optimizer, sys._getframe(1).f_code)


def _end(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    if not torch.compiler.is_compiling() and (step := _last.get(id(optimizer))):
        _last[id(optimizer)] = step._replace(wrapper=None)


torch_optimizer.register_optimizer_step_pre_hook(_begin)
torch_optimizer.register_optimizer_step_post_hook(_end)


def _is_under_way(step: _Step) -> bool:
    """One that raised was never heard to end. The caller's own has put from one of its hooks."""
    if step.wrapper is None or step.thread == threading.get_ident():
        return False
    top = sys._current_frames().get(step.thread)
    return bool(top) and any(frame.f_code is step.wrapper for frame, _ in traceback.walk_stack(top))


class Moment:
    """Made on the caller's thread."""

    def __init__(self) -> None:
        self._serial = next(_serials)
        self._under_way = {step.serial for step in list(_last.values()) if _is_under_way(step)}

    def trained_since(self) -> list[torch.Tensor]:
        """The parameters of the optimizers that have been stepping at any time since."""
        trained: list[torch.Tensor] = []
        for step in list(_last.values()):
            if (step.serial > self._serial or step.serial in self._under_way) and (
                optimizer := step.optimizer()
            ):
                for group in optimizer.param_groups:
                    trained += (each for each in group["params"] if each.requires_grad)
        return trained
