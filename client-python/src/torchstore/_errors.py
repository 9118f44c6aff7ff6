"""The errors of the store."""

from json.encoder import encode_basestring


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
    """The key, or that entry or version of it, is missing or only `partially committed`."""


class StoreFull(TorchStoreError):
    """The value does not fit beside what may not be evicted, which the message names."""

    retryable = True


class Unavailable(TorchStoreError):
    """The store or every holder refuses connections for 3 s, or is silent for 20 s.

    Or too few volumes are up, or the controllers have no leader.
    """

    retryable = True


class AccessDenied(TorchStoreError):
    """The token is missing, wrong, or too weak for the call."""


class DeadlineExceeded(TorchStoreError, TimeoutError):
    """The call's timeout passed."""

    retryable = True


class VersionEvicted(TorchStoreError):
    """The version has made way for newer ones."""


class VersionLost(TorchStoreError):
    """No volume has one of the version's pieces, or its writer changed an offered tensor."""


class PutAborted(TorchStoreError):
    """The version that the put belonged to will never commit.

    Another rank died, say, or a tensor changed while it was being copied.
    """


class Superseded(TorchStoreError):
    """Another run has replaced the put's, or the put's step goes backwards."""


class StoreReplaced(TorchStoreError):
    """A wait finds a new store at the address, whose version numbers start afresh. Raised once."""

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
    shown = encode_basestring(text) if isinstance(text, str) else repr(text)
    return shown if len(shown) <= 200 else shown[:200] + "..."
