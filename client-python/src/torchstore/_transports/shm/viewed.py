"""Keeps a view of host memory from showing another version once its lease has been ended.

A process that runs copies the view's pages in the few seconds that the volume leaves it, and goes
on with the right values. One that was stopped meanwhile finds them taken, and spoils the view.
"""

from torchstore import _background
from torchstore._copy.mapping import Mapping
from torchstore._net.lease import Lease
from torchstore._process import PerProcess

_LOOK_SECONDS = 0.05


class Viewed:
    """One piece's private mapping, and its lease. It is watched for as long as it exists."""

    def __init__(self, mapping: Mapping, lease: Lease, piece: int) -> None:
        self._mapping = mapping
        self._lease = lease
        self._piece = piece
        _watcher.value.add(self)

    def settle(self) -> bool:
        """Returns whether it no longer shows the volume's memory."""
        lease, recalls = self._lease, self._lease.session.recalls
        if not recalls.is_recalled(lease.id):
            return False
        is_copied = not recalls.is_taken(lease.id) and self._mapping.copy_pages()
        if is_copied and not recalls.is_taken(lease.id):
            lease.rescued.add(self._piece)
        elif recalls.is_taken(lease.id):
            self._mapping.spoil()
        else:
            return False
        return True


_watcher = PerProcess(lambda: _background.Rounds("views", _LOOK_SECONDS, Viewed.settle))
