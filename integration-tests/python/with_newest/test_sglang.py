"""SGLang's engine, weight updater and Llama, with a stand-in for the processes between them."""

import asyncio
from unittest import mock

import pytest
import sglang
import torch
from sglang.srt import distributed, runtime_context
from sglang.srt.entrypoints.engine import Engine as RealEngine
from sglang.srt.model_executor.model_runner_components.weight_updater import WeightUpdater
from sglang.srt.models.llama import LlamaForCausalLM
from sglang.srt.utils import MultiprocessingSerializer

import torchstore as ts
from harness import models, recipes
from torchstore.integrations.sglang import update


class Scheduler:
    def __init__(self, model, loaders):
        self.updater = WeightUpdater(
            tp_rank=0,
            device="cpu",
            gpu_id=0,
            model_config=None,
            custom_weight_loaders=loaders,
            get_model=lambda: model,
            update_model_fields=None,
            recapture_cuda_graph=None,
            get_model_runner=None,
        )
        self.calls = []

    async def begin_weight_update(self, request, _):
        self.calls.append("begin")
        self.updater.begin_weight_update()
        return True, ""

    async def update_weights_from_tensor(self, request, _):
        self.calls.append("update")
        (payload,) = request.serialized_named_tensors
        tensors = MultiprocessingSerializer.deserialize(payload)
        # That patch belongs in the scheduler's process alone.
        with mock.patch(f"{WeightUpdater.__module__}.monkey_patch_torch_reductions"):
            return self.updater.update_weights_from_tensor(tensors, request.load_format)

    async def end_weight_update(self, request, _):
        self.calls.append("end")
        error = self.updater.end_weight_update(run_post_load=False)
        return error is None, error


class Engine(RealEngine):
    def __init__(self, **options):
        self.server_args = sglang.srt.server_args.ServerArgs(**options)
        with mock.patch("sglang.srt.models.llama.get_rope"):  # It has a kernel, and no weights.
            self.model = LlamaForCausalLM(models.make().config)
        self.loop = asyncio.new_event_loop()
        self.tokenizer_manager = Scheduler(self.model, self.server_args.custom_weight_loader)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = models.save(models.make(), tmp_path_factory.mktemp("llama"))
    arguments = sglang.srt.server_args.ServerArgs(model_path=str(folder), device="cpu")
    ranks = runtime_context.SpawnRanks(world_rank=0, dp_rank=None, gpu_id=0)
    runtime_context.publish(arguments, role="scheduler", ranks=ranks)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        distributed.init_distributed_environment(1, 0, f"file://{folder}/group", 0, "gloo")
        distributed.initialize_model_parallel()
    yield str(folder)
    torch.distributed.destroy_process_group()


def assert_holds(engine, trained):
    held, source = engine.model.model, trained.model
    assert torch.equal(held.embed_tokens.weight[:250], source.embed_tokens.weight)
    for ours, theirs in zip(held.layers, source.layers, strict=True):
        parts = [getattr(theirs.self_attn, f"{each}_proj").weight for each in "qkv"]
        assert torch.equal(ours.self_attn.qkv_proj.weight, torch.cat(parts))
        assert torch.equal(ours.mlp.down_proj.weight, theirs.mlp.down_proj.weight)


def test_the_recipe_loads_the_newest_version_and_then_a_step(store, folder):
    for step in (1, 2):
        ts.sync.publisher("policy", models.make(seed=step)).publish(step)

    made = recipes.run("sglang", Engine=Engine, path=folder)
    assert made["info"].step == 2
    assert_holds(engine := made["engine"], models.make(seed=2))

    assert update(engine, step=1).step == 1
    assert_holds(engine, models.make(seed=1))
    with pytest.raises(ts.KeyNotFound):
        update(engine, step=3)
    assert engine.tokenizer_manager.calls == ["begin", "update", "end"] * 2


def test_engine_without_the_loader_is_told_its_flag(store, folder):
    with pytest.raises(ts.InvalidInput, match="custom_weight_loader"):
        update(Engine(model_path=folder))
