"""The deltas of one who fills the same destination again and again."""

from torchstore._call import Call
from torchstore._plan.read import ReadPlan
from torchstore._read.deltas.gpu import GpuDeltas
from torchstore._read.deltas.network import NetworkDeltas
from torchstore._read.snapshot import Snapshot
from torchstore._transports.base import Copy


class Deltas:
    def __init__(self) -> None:
        self._network = NetworkDeltas()
        self.gpu = GpuDeltas()

    def stage(self, snapshot: Snapshot, plan: ReadPlan, call: Call) -> None:
        """For a prefetch, which may read the destination. It makes the next `prepare` quicker."""
        whole, sources = snapshot.prepare(plan, call), snapshot.sources.leased.values()
        if sources and all(
            snapshot.is_near(it.lease.session) and not it.grant.gpu for it in sources
        ):
            collector = snapshot.connection.reports_to
            staged = self.gpu.stage(
                snapshot.copies(plan), snapshot.prepare_copies, whole, collector, call
            )
            snapshot.staged = None if staged is whole else (plan, staged)

    def prepare(self, snapshot: Snapshot, plan: ReadPlan, call: Call) -> Copy:
        """As the snapshot's own."""
        if snapshot.staged and snapshot.staged[0] is plan:
            return snapshot.staged[1]
        return self._network.prepare(snapshot, plan, call)
