"""Who runs each workload, and why the others do not."""

from typing import NamedTuple

from workloads import Workload


class Entry(NamedTuple):
    name: str
    contender: str
    """A class, as `module:name` under `contenders`."""
    package: str = ""
    """What its own environment installs, if it needs one."""


PREPARED = Entry("TorchStore, prepared", "ours:Prepared")
PLAIN = Entry("TorchStore, plain calls", "ours:Plain")
AWAITED = Entry("TorchStore, prepared, async", "ours:Awaited")
COLUMNS = Entry("TorchStore, rows to columns", "ours:Columns")
VIEW = Entry("TorchStore, view", "ours:Viewing")
AFAR = Entry("TorchStore, by gRPC alone", "ours:PlainFromAfar")
QUEUE = Entry("TorchStore, queue", "ours:Queue")
OURS = PREPARED, PLAIN, AWAITED, COLUMNS, VIEW, AFAR, QUEUE

EMPTY_CALL = Entry("An empty gRPC call", "plain:EmptyCall")
SAFETENSORS = Entry("A safetensors file on tmpfs", "plain:Safetensors")
HANDLES = Entry("PyTorch's IPC handles", "gpu:IpcHandles")
BUCKET = Entry("PyTorch's IPC bucket", "gpu:IpcBucket")

RAY = Entry("Ray", "ray_store:Ray", "ray==2.61.0")
MOONCAKE = Entry(
    "Mooncake Store", "mooncake_store:Mooncake", "mooncake-transfer-engine-non-cuda==0.3.13.post1"
)
VINEYARD = Entry("Vineyard", "vineyard_store:Vineyard", "vineyard==0.24.2")
META = Entry("Meta's TorchStore", "meta_store:Meta", "torchstore==0.1.2")
PEERS = RAY, MOONCAKE, VINEYARD, META

NIXL = Entry("NIXL alone, one crossing", "bare_nixl:Nixl", "nixl-cu13==1.5.2")
ZEROMQ = Entry("ZeroMQ with pickle", "zeromq:Pickled", "pyzmq==27.3.0")
ZEROMQ_ARRAYS = Entry(
    "ZeroMQ, with each tensor as an array", "zeromq:PickledArrays", ZEROMQ.package
)
RAY_QUEUE = Entry("Ray's queue", "ray_store:RayQueue", RAY.package)
TRANSFER_QUEUE = Entry("TransferQueue", "verl_queue:TransferQueue", "transferqueue==0.1.11")
QUEUES = ZEROMQ, ZEROMQ_ARRAYS, RAY_QUEUE, TRANSFER_QUEUE


def entries(workload: Workload) -> list[Entry]:
    """The first is the one that has the workload's targets."""
    if workload.device != "cpu":
        if workload.direct or workload.transport == "shm":
            return [PREPARED]
        is_simple = not (workload.reshards or workload.casts)
        return [PREPARED, *[AWAITED, PLAIN] * is_simple, HANDLES, BUCKET]
    if workload.transport == "ucx":
        return [PREPARED, COLUMNS, NIXL]
    if workload.batch:
        return [QUEUE, *QUEUES]
    if workload.one_by_one:
        return [PLAIN, AFAR, EMPTY_CALL, *PEERS]
    if workload.views:
        return [VIEW, *PEERS]
    if workload.transport == "tcp":
        return [PREPARED, NIXL if workload.writer_is_near else COLUMNS, *PEERS]
    files = [SAFETENSORS] * (workload.target is not None)
    return [PREPARED, PLAIN, *PEERS, *files]


def obstacle(entry: Entry, workload: Workload) -> str:
    if workload.views and entry in (MOONCAKE, META):
        return "it has no read without a copy"
    if workload.transport == "tcp" and entry is RAY and not workload.writer_is_near:
        return "a put always goes to the writer's own node"
    if workload.writer_is_near and entry is META:
        return "without RDMA, a put also crosses a socket"
    return ""
