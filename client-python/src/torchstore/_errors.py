"""The errors of the store."""

import json


class TorchStoreError(RuntimeError):
    """The base of every error of the store."""

    retryable: bool = False
    """Whether the same call may succeed later."""

    destination_dirty: bool = False
    """Whether the call had begun to write to the caller's tensors."""

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return str(self.args[0]) if self.args else ""


class InvalidInput(TorchStoreError, ValueError):
    """An argument or a value cannot be used. Nothing was changed."""


class KeyNotFound(TorchStoreError, KeyError):
    """The key, or that entry or version of it, is not committed."""


class StoreFull(TorchStoreError):
    """The value does not fit beside the versions that may not be evicted."""

    retryable = True


class Unavailable(TorchStoreError):
    """The store cannot be reached."""

    retryable = True


class AccessDenied(TorchStoreError):
    """The store wants a token, or another one."""


class DeadlineExceeded(TorchStoreError, TimeoutError):
    """The call's timeout passed."""

    retryable = True


class VersionEvicted(TorchStoreError):
    """The version has made way for newer ones."""


class VersionLost(TorchStoreError):
    """The volumes that held the version are gone for good."""


class PutAborted(TorchStoreError):
    """The version that the put belonged to will never commit."""


class StoreReplaced(TorchStoreError):
    """A new store answers at the address, and its version numbers start afresh."""

    retryable = True


class TransportUnavailable(TorchStoreError):
    """A transport that was forced, or that a view needs, cannot be used."""


class GroupFailed(TorchStoreError):
    """A rank of the group has died, left or given a call up. The ranks must make a new group."""


class PickleRefused(TorchStoreError):
    """Loading the object could run code, and the store is not trusted to supply any."""


class Unsupported(TorchStoreError, NotImplementedError):
    """This release, or this forked process, cannot do that."""


def quoted(text: object) -> str:
    """A user's text for a message: on one line, and cut if it is long."""
    shown = json.dumps(text, ensure_ascii=False) if isinstance(text, str) else repr(text)
    return shown if len(shown) <= 200 else shown[:200] + "..."
