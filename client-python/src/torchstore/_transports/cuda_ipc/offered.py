"""The cuda-ipc transport for a direct sync: one kernel copies from the writer's own tensors."""

import functools
import itertools
import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from torchstore import _process
from torchstore._call import Call
from torchstore._copy import cuda, parts
from torchstore._copy.families import HOST, CopyFamily, PieceCopies
from torchstore._copy.parts import ADDRESS, BLOCK, NOWHERE, Parts
from torchstore._transports.base import Access
from torchstore._transports.cuda_ipc import chunks
from torchstore.v1.handles_pb2 import CudaIpcHandle, OfferHandle

_serials = itertools.count()


class Shares(NamedTuple):
    """The copies to one device, by the way that they must go."""

    straight: list[CopyFamily]
    staged: list[CopyFamily]
    """To the host, or through the transfer dtype into a third."""
    beyond: list[CopyFamily]


class OpenOffer:
    """A writer's GPU tensors as one device sees them."""

    def __init__(self, device: int, is_own: bool, handle: bytes) -> None:
        self.serial = next(_serials)
        offer = OfferHandle.FromString(handle)
        self._dtypes: list[torch.dtype] = [vars(torch)[name] for name in offer.dtypes]
        self._opened: list[cuda.Opened] = []
        bases = np.zeros(len(offer.blocks), np.int64)
        blocks = list(map(CudaIpcHandle.FromString, offer.blocks))
        self._mapped = chunks.mapped(offer, blocks, device) if offer.socket and not is_own else {}
        for index, block in enumerate(blocks):
            if is_own:  # CUDA opens no handle in the process that made it.
                bases[index] = block.address if block.gpu == cuda.uuids()[device] else 0
            elif index in self._mapped:
                bases[index] = self._mapped[index].address
            else:
                self._opened.append(cuda.Opened(block.memory, device))
                bases[index] = self._opened[-1].address
        table = parts.table_in(offer.parts)
        table = table[bases[table[:, BLOCK]] != 0]
        table[:, ADDRESS] += bases[table[:, BLOCK]]
        self._parts = Parts(table)
        self._shares: weakref.WeakKeyDictionary[PieceCopies, dict[int, Shares]] = (
            weakref.WeakKeyDictionary()
        )

    def shares(self, copies: PieceCopies, device: int) -> Shares:
        known = self._shares.setdefault(copies, {})
        if device not in known:
            shares = Shares([], [], [])
            for family in copies.on(device):
                for kind, run, _ in self._parts.runs(family):
                    if kind == NOWHERE:
                        shares.beyond.append(run)
                    elif device == HOST or run.stored.dtype not in (
                        self._dtypes[kind],
                        run.local.dtype,
                    ):
                        shares.staged.append(run)
                    else:
                        shares.straight.append(run)
            known[device] = shares
        return known[device]

    def placed(self, families: Iterable[CopyFamily]) -> Iterator[CopyFamily]:
        for family in families:
            for kind, run, rows in self._parts.runs(family):
                source = parts.source(run.stored, rows, self._dtypes[kind])
                yield CopyFamily(run.shape, source, run.local, run.device)


def opened(access: Access, device: int, call: Call) -> OpenOffer:
    session = access.lease.session
    make = functools.partial(
        OpenOffer, device, session.info.ref.incarnation == _process.identity.value
    )
    arena = access.grant.extents[0].arena
    attach = functools.partial(
        session.attached, "cuda-ipc", arena, device, make, call, access.patience
    )
    try:
        return attach(takes_descriptors=True)
    except chunks.OutOfReach:
        return attach()
