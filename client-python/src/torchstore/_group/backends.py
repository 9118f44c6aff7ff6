"""Which backend two ranks use."""

import os

from torchstore._errors import InvalidInput, TransportUnavailable, quoted
from torchstore._group.process_group import ProcessGroupBackend
from torchstore._mesh.backend import Backend, GroupOptions
from torchstore._mesh.link import Link
from torchstore._mesh.mailbox import Mailbox
from torchstore._transports import registry

_OF_TRANSPORTS = {each.name: each.backend for each in registry.TRANSPORTS if each.backend}
_ALL = _OF_TRANSPORTS | dict.fromkeys(registry.OF_PYTORCH, ProcessGroupBackend)


def named(backend: object, allowed: tuple[str, ...] = tuple(_ALL)) -> str:
    """Empty for none."""
    if backend is None:
        return ""
    name = registry.spelt(backend) if isinstance(backend, str) else ""
    if name in registry.BY_NAME and name not in _ALL:
        raise TransportUnavailable(f"ranks serve no {name} to each other: use tcp")
    if name not in allowed:
        raise InvalidInput(f"the backend is {quoted(backend)}, not one of {', '.join(allowed)}")
    return name


def of_group(backend: object) -> str:
    forced = os.environ.get("TORCHSTORE_TRANSPORT", "").strip() or None
    return named(forced if backend is None else backend, tuple(_OF_TRANSPORTS))


class Backends:
    """One rank's, fastest first."""

    def __init__(self, box: Mailbox, forced: str, options: GroupOptions) -> None:
        self.forced = forced
        self.by_name = {name: kind(name, box, options) for name, kind in _ALL.items()}
        everyone = self.by_name.values()
        self._suited = {
            on_gpu: [[it for it in everyone if it.suits(link, on_gpu)] for link in box.mesh.links]
            for on_gpu in (False, True)
        }
        self._rank = box.mesh.rank

    def choose(self, link: Link, on_gpu: bool, forced: str) -> Backend:
        """A rank reaches itself by a plain copy, whatever is forced."""
        if forced and link.rank != self._rank:
            return self.by_name[forced]
        return self._suited[on_gpu][link.rank][0]

    def fallback(self, link: Link) -> Backend:
        return next(each for each in self._suited[False][link.rank] if each.is_fallback)
