"""A key as the storage of `torch.distributed.checkpoint`."""

import io
import os
import uuid
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.checkpoint import metadata as stored
from torch.distributed.checkpoint import planner as planning
from torch.distributed.checkpoint.storage import StorageReader, StorageWriter, WriteResult
from torch.futures import Future

from torchstore import _process, sync
from torchstore._call import Call
from torchstore._errors import quoted
from torchstore._limits import Seconds
from torchstore._net.connection import Connection
from torchstore._net.directory import DEFAULT_NAME
from torchstore._net.groups import Ranks
from torchstore._operations.arguments import on_store
from torchstore._read.info import entries_of
from torchstore._read.layouts import described
from torchstore._read.wanted import Wanted
from torchstore._values.shards import LocalShard, LocalShards
from torchstore._values.tree import is_one_object

__all__ = ["StoreReader", "StoreWriter"]


@dataclass
class _Closed:
    """A value that a state dict would open, and that the checkpoint has as one item."""

    value: object


def _done(result: Any) -> "Future[Any]":
    future: Future[Any] = Future()
    future.set_result(result)
    return future


class _Keyed:
    """A `checkpoint_id` takes the place of the key."""

    key: str

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        self.key = os.fspath(checkpoint_id or self.key)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return True


class StoreWriter(_Keyed, StorageWriter):
    """Makes a checkpoint one version, which any get can read. `options` go to `put_state_dict`."""

    def __init__(self, key: str, *, step: int | None = None, **options: Any) -> None:
        self.key = key
        self._step = step
        self._options = options
        self._is_planned_together = True

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        self._is_planned_together = kwargs.get("use_collectives", True)

    def prepare_local_plan(self, plan: planning.SavePlan) -> planning.SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[planning.SavePlan]) -> list[planning.SavePlan]:
        """The saves with steps of one coordinator are a run. Any other save is one by itself."""
        start = uuid.uuid4().hex if self._step is None else f"{_process.identity.value:016x}"
        return [
            replace(plan, storage_data=Ranks(f"dcp-{start}", rank, len(plans), start))
            for rank, plan in enumerate(plans)
        ]

    def write_data(
        self, plan: planning.SavePlan, planner: planning.SavePlanner
    ) -> "Future[list[WriteResult]]":
        shards: defaultdict[str, list[LocalShard]] = defaultdict(list)
        objects, results = {}, []
        for item in plan.items:
            data = planner.resolve_data(item)
            if isinstance(data, io.BytesIO):
                # As itself, it loads by the client's rules for pickles.
                value = torch.load(io.BytesIO(data.getvalue()), weights_only=False)
                objects[item.index.fqn] = value if is_one_object(value) else _Closed(value)
            elif item.tensor_data:
                box = item.tensor_data.chunk.offsets, item.tensor_data.size
                shards[item.index.fqn].append(LocalShard(data, *box))
            nbytes = data.getbuffer().nbytes if isinstance(data, io.BytesIO) else data.nbytes
            results.append(WriteResult(item.index, nbytes, None))
        writers = plan.storage_data if self._is_planned_together else dist.group.WORLD
        entries = {name: LocalShards(each) for name, each in shards.items()} | objects
        sync.put_state_dict(entries, self.key, writers=writers, step=self._step, **self._options)
        return _done(results)

    def finish(self, metadata: stored.Metadata, results: list[list[WriteResult]]) -> None:
        """The last rank's put has committed the version."""


class StoreReader(_Keyed, StorageReader):
    """Loads one version on all ranks, however it was put: the newest, unless one is named."""

    def __init__(
        self,
        key: str,
        *,
        version: int | None = None,
        step: int | None = None,
        store_name: str = DEFAULT_NAME,
        timeout: Seconds | None = None,
    ) -> None:
        self.key = key
        self._wanted = Wanted(version, step)
        self._store_name = store_name
        self._timeout = timeout

    def read_metadata(self, *args: Any, **kwargs: Any) -> stored.Metadata:
        """Each tensor shows as one chunk, since the store reshards."""

        def work(connection: Connection, call: Call) -> stored.Metadata:
            located, contents = described(connection, self.key, self._wanted, call)
            described_as: dict[str, stored.STORAGE_TYPES] = {
                name: stored.BytesStorageMetadata()
                if entry.dtype is None
                else stored.TensorStorageMetadata(
                    stored.TensorProperties(entry.dtype),
                    entry.shape,
                    [stored.ChunkStorageMetadata(torch.Size([0] * len(entry.shape)), entry.shape)],
                )
                for name, entry in entries_of(contents).items()
            }
            return stored.Metadata(described_as, {}, located.version.number)

        return on_store(f"get {quoted(self.key)}", self._store_name, self._timeout, work).run()

    def set_up_storage_reader(
        self, metadata: stored.Metadata, is_coordinator: bool, *args: Any, **kwargs: Any
    ) -> None:
        self._metadata = metadata

    def prepare_local_plan(self, plan: planning.LoadPlan) -> planning.LoadPlan:
        return replace(plan, storage_data=self._metadata.storage_data)

    def prepare_global_plan(self, plans: list[planning.LoadPlan]) -> list[planning.LoadPlan]:
        newest = max(plan.storage_data for plan in plans)
        return [replace(plan, storage_data=newest) for plan in plans]

    def read_data(self, plan: planning.LoadPlan, planner: planning.LoadPlanner) -> "Future[None]":
        shards: defaultdict[str, list[LocalShard]] = defaultdict(list)
        tensors, objects = [], []
        for item in plan.items:
            described_as = self._metadata.state_dict_metadata[name := item.storage_index.fqn]
            if isinstance(described_as, stored.TensorStorageMetadata):
                tensors.append((item, tensor := planner.resolve_tensor(item).detach()))
                shards[name].append(LocalShard(tensor, item.storage_offsets, described_as.size))
            else:
                objects.append(item)
        filled: dict[str, Any] = {name: LocalShards(each) for name, each in shards.items()}
        filled |= dict.fromkeys(item.storage_index.fqn for item in objects)
        sync.get_state_dict(
            self.key,
            filled,
            "subset",
            self._store_name,
            version=plan.storage_data,
            timeout=self._timeout,
        )
        for item, tensor in tensors:
            planner.commit_tensor(item, tensor)
        for item in objects:
            value, pickled = filled[item.storage_index.fqn], io.BytesIO()
            torch.save(value.value if isinstance(value, _Closed) else value, pickled)
            planner.load_bytes(item, io.BytesIO(pickled.getvalue()))
        return _done(None)
