"""The calls that make versions."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from torchstore import _limits
from torchstore._call import Call, Work, explaining
from torchstore._errors import InvalidInput, quoted
from torchstore._limits import Seconds
from torchstore._models.checkpoint import LoraMode
from torchstore._net import directory
from torchstore._net.connection import Connection
from torchstore._net.directory import DEFAULT_NAME
from torchstore._offer import offers
from torchstore._operations.arguments import Group, key_list, on_store
from torchstore._plan.casting import BlockFP8, Casting, patterns
from torchstore._values.followed import Model
from torchstore._values.owners import Owners
from torchstore._values.tree import Tree
from torchstore._write.batch import Batch
from torchstore._write.labels import Labels
from torchstore._write.publisher import Publishing
from torchstore._write.put import Put, writers_of
from torchstore._write.stream import Batches, StreamedPut


def put(
    key: str,
    value: object,
    store_name: str = DEFAULT_NAME,
    *,
    writers: Group | None = None,
    may_differ: Iterable[str] | None = None,
    step: int | None = None,
    rollback: bool = False,
    metadata: dict[str, Any] | None = None,
    ttl: Seconds | None = None,
    durable: bool = False,
    timeout: Seconds | None = None,
) -> Work[int]:
    """Stores a tensor, this rank's shard of one, or an object. Returns the version's number."""
    what, call = f"put {quoted(key)}", Call(timeout)
    batch = Batch(
        store_name,
        dict.fromkeys(key_list(what, [key]), value),
        writers,
        Labels(step, metadata, ttl, durable, rollback, _kept(may_differ)),
    )
    return Work(what, call, lambda call: batch.send(call)[key])


def put_batch(
    entries: Mapping[str, object],
    store_name: str = DEFAULT_NAME,
    *,
    writers: Group | None = None,
    may_differ: Iterable[str] | None = None,
    step: int | None = None,
    rollback: bool = False,
    metadata: dict[str, Any] | None = None,
    ttl: Seconds | None = None,
    durable: bool = False,
    timeout: Seconds | None = None,
) -> Work[dict[str, int]]:
    """Puts each key, once all values have been checked. Returns each one's version number."""
    what, call = "put the batch", Call(timeout)
    if not isinstance(entries, Mapping):
        raise InvalidInput(f"cannot {what}: entries must be a dict, not {type(entries).__name__}")
    labels = Labels(step, metadata, ttl, durable, rollback, _kept(may_differ))
    return Work(what, call, Batch(store_name, entries, writers, labels).send)


def put_state_dict(
    state_dict: Mapping[Any, Any] | None,
    key: str,
    store_name: str = DEFAULT_NAME,
    direct_rdma: bool = False,
    transfer_dtype: torch.dtype | None = None,
    *,
    keep_dtype: Iterable[str] | None = None,
    quantize: BlockFP8 | None = None,
    writers: Group | None = None,
    may_differ: Iterable[str] | None = None,
    step: int | None = None,
    rollback: bool = False,
    metadata: dict[str, Any] | None = None,
    ttl: Seconds | None = None,
    durable: bool = False,
    timeout: Seconds | None = None,
) -> Work[int]:
    """Stores this rank's part of a nested state dict. Returns the version's number.

    `transfer_dtype` casts float16, bfloat16, float32 and float64 entries, but for scalars, the
    scales of quantized entries, and the names that match a pattern in `keep_dtype`. With
    `quantize`, the call is a collective of a process group that writes together.

    The version is visible once every writer has put its part. Ranks that hold the same entry or box
    must agree on it, unless its name matches a pattern in `may_differ`. A run's `step` goes back
    only with `rollback`.

    With `direct_rdma` nothing is stored: readers copy from these tensors until they change or
    `retract` is called. None then offers the tensors of the key's last offer again.
    """
    what, call = f"put {quoted(key)}", Call(timeout)
    key_list(what, [key])
    writers = directory.writers(store_name) if writers is None else writers
    value = _Value(state_dict, writers, transfer_dtype, keep_dtype, _kept(may_differ))
    if direct_rdma and state_dict is None:
        with explaining(what):
            value = _offered_again(store_name, key, value)
    casting = functools.cache(
        lambda: Casting.checked(value.transfer_dtype, value.keep_dtype, quantize, bool(direct_rdma))
    )
    labels = Labels(step, metadata, ttl, durable, rollback, value.may_differ)
    entries = {key: value.state_dict}
    batch = Batch(store_name, entries, value.writers, labels, True, casting, bool(direct_rdma))

    def work(call: Call) -> int:
        version = batch.send(call)[key]
        if direct_rdma:
            known = offers.of(directory.reach(store_name))
            owners = _owners_of(value.state_dict, known.remembered(key))
            known.remember(key, (value._replace(keep_dtype=casting().keep), owners))
        return version

    return Work(what, call, work)


def streamed_put(
    key: str,
    store_name: str,
    direct_rdma: bool,
    casting: tuple[object, object, object],
    writers: object,
    labels: Labels,
    max_bytes: object,
    timeout: Seconds | None,
) -> StreamedPut:
    what = f"put {quoted(key)}"
    with explaining(what):
        if direct_rdma:
            raise InvalidInput("direct_rdma=True offers tensors that last, and a stream's do not")
        checked, most = (
            Casting.checked(*casting, is_direct=False),
            _limits.integer("max_bytes", max_bytes, 1),
        )
        labels = labels._replace(may_differ=_kept(labels.may_differ))
        Call(timeout)
        group = writers_of(None, True, writers)
    first = Put(store_name, key, writers, labels, direct=False)
    first.group = group
    return StreamedPut(what, Batches(store_name, first, writers, checked, most), timeout)


def pairs_of(pairs: object) -> Iterable[Any]:
    if not isinstance(pairs, Iterable):
        raise InvalidInput(f"cannot put a stream: a {type(pairs).__name__} has no pairs to give")
    return pairs.items() if isinstance(pairs, Mapping) else pairs


class _Value(NamedTuple):
    state_dict: object
    writers: object
    transfer_dtype: object
    keep_dtype: object
    may_differ: object


def _kept(names: object) -> object:
    """An iterator could be read only once."""
    return tuple(names) if isinstance(names, Iterator) else names


def _owners_of(state_dict: Any, remembered: Any) -> Owners:
    """A key's next dict is nearly always of the same model, which is then not looked for again."""
    owners: Owners
    last, owners = remembered or (None, Owners())
    if not (last and len(last.state_dict) == len(state_dict) and owners.are_unchanged()):
        with suppress(InvalidInput):  # The caller has named these tensors, whoever had them.
            owners.check(Tree(state_dict, is_state_dict=True).entries)
    return owners


def _offered_again(store_name: str, key: str, given: _Value) -> _Value:
    """What is not given again is as it was."""
    known = directory.connection(store_name).offers
    remembered = known.remembered(key) if known else None
    if remembered is None:
        raise InvalidInput("the state dict is None, and this process has not offered that key")
    last, owners = remembered
    if not owners.are_unchanged():
        owners.check(Tree(last.state_dict, is_state_dict=True).entries)
    return _Value(*(old if new is None else new for new, old in zip(given, last, strict=True)))


def retract(
    key: str, store_name: str = DEFAULT_NAME, *, timeout: Seconds | None = None
) -> Work[None]:
    """Ends this process's direct offer of the key. Returns when its tensors may be changed."""

    def work(connection: Connection, call: Call) -> None:
        checked = _limits.text("the key", key)
        if connection.offers:
            connection.offers.retract(checked, call)

    return on_store(f"retract {quoted(key)}", store_name, timeout, work, waits=True)


def publisher(
    key: str,
    state_dict: Model,
    store_name: str = DEFAULT_NAME,
    *,
    direct_rdma: bool = False,
    transfer_dtype: torch.dtype | None = None,
    keep_dtype: Iterable[str] | None = None,
    quantize: BlockFP8 | None = None,
    lora: LoraMode = "merged",
    writers: Group | None = None,
    may_differ: Iterable[str] | None = None,
    ttl: Seconds | None = None,
    durable: bool = False,
    timeout: Seconds | None = None,
) -> Work[Publishing]:
    """Returns a `Publisher` of a module, a state dict, or a function that returns one.

    A module goes without its wrappers' names, and a Transformers model as its checkpoint, with its
    config. Of a model with LoRA layers, `lora="adapter"` publishes the adapter alone.
    """

    def work(call: Call) -> Publishing:
        casting = Casting.checked(transfer_dtype, keep_dtype, quantize, bool(direct_rdma))
        labels = Labels(ttl=ttl, durable=durable, may_differ=patterns("may_differ", may_differ))
        return Publishing(
            store_name, key, state_dict, writers, casting, labels, bool(direct_rdma), lora, call
        )

    return Work(f"prepare to publish {quoted(key)}", Call(timeout), work)
