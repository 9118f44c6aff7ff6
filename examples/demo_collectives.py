"""FSDP and gathers for ranks that may share one GPU. Nothing here uses the store.

NCCL refuses two ranks on one GPU, so all collectives go through gloo, on CPU tensors.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.fsdp._fully_shard._fsdp_api import AllGather, Comm, ReduceScatter


def gather(shard: torch.Tensor, dim: int) -> torch.Tensor:
    """Joins the shards of this role's ranks on the CPU. They may differ in size."""
    shapes: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(shapes, shard.shape)
    pieces = [torch.empty(shape, dtype=shard.dtype) for shape in shapes]
    pieces[dist.get_rank()].copy_(shard)
    for source, piece in enumerate(pieces):
        if piece.numel():
            dist.broadcast(piece.view(-1).view(torch.uint8), source)
    return torch.cat(pieces, dim)


def shard_with_fsdp(model: torch.nn.Module, device: torch.device) -> None:
    """Leaves this rank with its rows of each parameter."""
    # FSDP cannot shard a scalar, so those stay whole and frozen.
    scalars = {each for each in model.parameters() if each.dim() == 0}
    for scalar in scalars:
        scalar.requires_grad_(False)
    sharded = fully_shard(
        model,
        mesh=init_device_mesh(device.type, (dist.get_world_size(),)),
        reshard_after_forward=True,
        ignored_params=scalars,
    )
    # With a GPU for each rank and NCCL, a trainer needs none of these three.
    sharded.set_custom_all_gather(_HostAllGather())
    sharded.set_custom_reduce_scatter(_HostReduceScatter())
    sharded.set_force_sum_reduction_for_comms(True)


class _HostComm(Comm):
    def allocate(
        self, size: Sequence[int | torch.SymInt], *, dtype: torch.dtype, device: torch.device
    ) -> torch.Tensor:
        return torch.empty(size, dtype=dtype, device=device)


class _HostAllGather(_HostComm, AllGather):
    def __call__(
        self,
        output_tensor: torch.Tensor,
        input_tensor: torch.Tensor,
        group: dist.ProcessGroup,
        async_op: bool = False,
    ) -> None:
        whole = output_tensor.cpu()
        pieces = whole.chunk(group.size())
        pieces[group.rank()].copy_(input_tensor)
        for source, piece in enumerate(pieces):
            dist.broadcast(piece, group=group, group_src=source)
        output_tensor.copy_(whole)


class _HostReduceScatter(_HostComm, ReduceScatter):
    def __call__(
        self,
        output_tensor: torch.Tensor,
        input_tensor: torch.Tensor,
        group: dist.ProcessGroup,
        op: Any,
        async_op: bool = False,
    ) -> None:
        total = input_tensor.cpu()
        dist.all_reduce(total, op, group)
        output_tensor.copy_(total.chunk(group.size())[group.rank()])
