"""One version as new tensors, a bounded batch at a time."""

from collections import deque
from typing import Any

import torch

from torchstore import _limits
from torchstore._call import Call, Work
from torchstore._errors import InvalidInput, quoted
from torchstore._net import directory
from torchstore._plan.read import PlanByName
from torchstore._read import targets
from torchstore._read.get import Get
from torchstore._read.snapshot import Snapshot, reading
from torchstore._read.wanted import Wanted
from torchstore._values.holdings import Holdings


class Streaming:
    """Holds the version from the first batch until `close`. Each batch has the whole timeout."""

    def __init__(
        self,
        store_name: str,
        key: str,
        wanted: Wanted,
        device: Any,
        max_bytes: object,
        timeout: _limits.Seconds | None,
    ) -> None:
        self._arguments = store_name, key, wanted, device, max_bytes
        self._timeout = timeout
        self._snapshot: Snapshot | None = None
        self._names: deque[str] = deque()
        self._spare: dict[object, torch.Tensor] = {}
        """By tie, what the last batch read of the next one's first entry."""

    def next_batch(self) -> Work[deque[tuple[str, torch.Tensor]]]:
        """Empty at the end."""
        return Work(f"stream {quoted(self._arguments[1])}", Call(self._timeout), self._read)

    def _open(self, call: Call) -> Snapshot:
        store_name, key, wanted, device, max_bytes = self._arguments
        self._max_bytes = _limits.integer("max_bytes", max_bytes, 1)
        self._device = _checked_device(device, call)
        connection = directory.connection(store_name)
        get = Get(connection, key, wanted)

        def begin(snapshot: Snapshot) -> None:
            targets.check_is_state_dict(snapshot.contents)
            snapshot.lease_all(call)

        snapshot, _ = reading(connection, lambda: get.locate(call), begin, call, open_ended=True)
        tied: dict[object, list[str]] = {}
        for name, form in snapshot.contents.forms.items():
            if not form.is_object:
                tied.setdefault(snapshot.contents.tie(name), []).append(name)
        self._names += (name for names in tied.values() for name in names)
        return snapshot

    def _read(self, call: Call) -> deque[tuple[str, torch.Tensor]]:
        snapshot = self._snapshot = self._snapshot or self._open(call)
        contents = snapshot.contents
        names: list[str] = []
        room = self._max_bytes
        while self._names and (not names or contents.forms[self._names[0]].nbytes <= room):
            names.append(self._names.popleft())
            room -= contents.forms[names[-1]].nbytes
        read, self._spare = self._spare, {}
        firsts = {contents.tie(name): name for name in reversed(names)}
        unread = [name for tie, name in reversed(firsts.items()) if tie not in read]
        made = targets.new_tensors(contents, unread, self._device)
        held = Holdings(made, writable=True, recurs=False).by_name
        snapshot.prepare(PlanByName(contents, held), call)(call)
        read |= {contents.tie(name): tensor for name, tensor in made.items()}
        # A loader may change a tensor in place, so tied entries are not given the same one.
        batch = deque(
            (name, read[tie] if firsts[tie] == name else read[tie].clone())
            for name, tie in zip(names, map(contents.tie, names), strict=True)
        )
        if self._names and (tie := contents.tie(self._names[0])) in read:
            self._spare[tie] = read[tie].clone()
        if not self._names:
            snapshot.note_loaded()
            self.close()
        return batch

    def close(self) -> None:
        self._spare = {}
        if self._snapshot:
            self._snapshot.release()


def _checked_device(device: Any, call: Call) -> torch.device:
    try:
        checked = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise InvalidInput(f"device is {quoted(device)}: {error}") from None
    index = call.device if checked.index is None else checked.index
    if checked.type == "cuda" and index < torch.cuda.device_count():
        return torch.device("cuda", index)
    if checked.type != "cpu":
        raise InvalidInput(f"device must be the CPU or a GPU that this process sees, not {checked}")
    return checked
