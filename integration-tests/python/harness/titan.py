"""torchtitan's trainer and generator, of which only the constructors are ours."""

import os
from types import SimpleNamespace
from unittest import mock

import torch
import torch.distributed as dist
from monarch.actor import endpoint
from torch import nn
from torch.distributed._state_dict_utils import _create_cpu_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import RowwiseParallel, parallelize_module
from torchtitan.rl.actors.monarch.generator import GeneratorActor
from torchtitan.rl.actors.monarch.trainer import TrainerActor

STAGES = 2


def model_of(step, layers=range(2 * STAGES)):
    model = nn.Module()
    model.layers = nn.ModuleDict()
    for number in layers:
        torch.manual_seed(10 * step + number)
        layer = model.layers[str(number)] = nn.Linear(16, 7, bias=False)
        layer.register_buffer("expert_bias", torch.randn(3))
    return model


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


class Trainer(TrainerActor):
    """Each pipeline stage has every second layer, sharded by FSDP2 over its ranks."""

    def __init__(self):
        dist.init_process_group("gloo")
        shape = STAGES, int(os.environ["WORLD_SIZE"]) // STAGES
        self.mesh = init_device_mesh("cpu", shape, mesh_dim_names=("pp", "dp"))
        self.engine = SimpleNamespace(model_parts=self.parts(0))
        self._transfer_dtype, self._staging_model_state_dict_stream = torch.bfloat16, None
        empty_like = torch.empty_like
        # Only a GPU's driver can pin memory.
        with mock.patch("torch.empty_like", lambda *a, pin_memory, **k: empty_like(*a, **k)):
            self._staging_state_dict = self._setup_staging_model_state_dict()

    def parts(self, step):
        layers = range(self.mesh["pp"].get_local_rank(), 2 * STAGES, STAGES)
        return [fully_shard(model_of(step, [each]), mesh=self.mesh["dp"]) for each in layers]

    @endpoint
    async def train(self, step):
        self.engine.model_parts = self.parts(step)


class Generator(GeneratorActor):
    """Has all layers, and a part of the columns of each."""

    def __init__(self):
        dist.init_process_group("gloo")
        model = model_of(0)
        for layer in model.layers.values():
            layer.weight.data = layer.weight.data.bfloat16()
        mesh = init_device_mesh("cpu", (int(os.environ["WORLD_SIZE"]),))
        parallelize_module(model, mesh, {"layers.*": RowwiseParallel()})
        self._prefetched_model_state_dict = _create_cpu_state_dict(model.state_dict())

    @endpoint
    async def compare(self, step):
        """Returns how many tensors are the step's."""
        held = self._prefetched_model_state_dict
        equal = [
            torch.equal(whole(held[name]), each.bfloat16() if "weight" in name else each)
            for name, each in model_of(step).state_dict().items()
        ]
        return sum(equal)
