"""PEFT's models, beside what PEFT itself saves and merges."""

import copy
import json

import peft
import pytest
import torch
from safetensors.torch import load_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import torchstore as ts
from harness import commands, models, recipes
from harness.checks import assert_same
from harness.processes import around_volume_call, run_ranks
from torchstore._write import stream
from torchstore.integrations import transformers as whole

CASES = {
    "linear": ("llama", {"target_modules": "all-linear", "use_rslora": True}),
    "dora": ("llama", {"target_modules": ["q_proj"], "use_dora": True}),
    "embeddings": ("qwen3", {"target_modules": ["embed_tokens"], "modules_to_save": ["lm_head"]}),
    "experts": (
        "qwen3_moe",
        {"target_parameters": ["gate_up_proj", "down_proj"], "target_modules": []},
    ),
}


def adapted(kind="llama", seed=0, **options):
    options.setdefault("target_modules", ["q_proj", "down_proj"])
    model = peft.get_peft_model(models.make(kind), peft.LoraConfig(r=4, lora_alpha=6, **options))
    torch.manual_seed(seed)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += 0.05 * torch.randn_like(parameter)
    return model.eval()


def assert_merged(key, model):
    expected = copy.deepcopy(model).merge_and_unload().state_dict()
    torch.testing.assert_close(whole.load(key).state_dict(), expected, check_device=False)


def test_recipe(store):
    recipes.run("transformers", 1, peft_model=(model := adapted()))
    assert_merged("policy", model)
    assert all(".lora_" in name for name in ts.sync.entries("adapter"))


@pytest.mark.parametrize("on", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("case", CASES)
def test_merged_model_is_pefts_own_and_the_trainers_stays_as_it_was(store, case, on):
    kind, options = CASES[case]
    model = adapted(kind, **options).to(on)
    before = copy.deepcopy(model.state_dict())

    ts.sync.publisher("k", model).publish()

    assert_merged("k", model)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize("case", CASES)
def test_adapter_alone_is_pefts_file_and_loads_into_another_model(store, tmp_path, case):
    kind, options = CASES[case]
    model, other = adapted(kind, **options), adapted(kind, seed=1, **options)
    model.save_pretrained(tmp_path, save_embedding_layers=False)

    ts.sync.publisher("k", model, lora="adapter").publish()
    ts.sync.subscriber("k", other).update()

    saved = load_file(tmp_path / "adapter_model.safetensors")
    torch.testing.assert_close(ts.sync.get_state_dict("k"), saved, rtol=0, atol=0)
    assert_same(models.logprobs(other), models.logprobs(model))


def test_only_the_active_adapter_goes_and_exports_as_a_folder_that_loads(store, tmp_path):
    model = adapted()
    model.add_adapter(
        "reference", peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False)
    )
    ts.sync.publisher("k", model, lora="adapter").publish()
    ts.sync.publisher("merged", model).publish()

    commands.output("export", "k", f"{tmp_path}/out/")

    assert json.loads((tmp_path / "out/adapter_config.json").read_text())["r"] == 4
    for loaded in (
        peft.PeftModel.from_pretrained(models.make(), tmp_path / "out"),
        whole.load("merged"),
    ):
        torch.testing.assert_close(models.logprobs(loaded), models.logprobs(model))


def _fsdp(rank):
    model = fully_shard(adapted(), mesh=init_device_mesh("cpu", (2,)))
    models.logprobs(model)  # It leaves the root gathered.
    ts.sync.publisher("k", model).publish(1)
    ts.sync.publisher("adapter", model, lora="adapter").publish(1)


def test_sharded_model_goes_merged_or_alone(store):
    run_ranks(2, _fsdp)

    assert_merged("k", adapted())
    ts.sync.subscriber("adapter", other := adapted(seed=1)).update()
    assert_same(models.logprobs(other), models.logprobs(adapted()))


def test_step_between_the_pieces_of_a_merged_model_commits_nothing(store, monkeypatch):
    monkeypatch.setattr(stream, "_ENTRY_BYTES", 1 << 26)
    model = adapted()
    publisher = ts.sync.publisher("k", model)
    trained = next(each for each in model.parameters() if each.requires_grad)

    @torch.no_grad()
    def step():
        trained.add_(1)

    with around_volume_call("Seal", after=step), pytest.raises(ts.PutAborted, match="lora_A"):
        publisher.publish()

    assert not ts.sync.exists("k")
    publisher.publish()
    assert_merged("k", model)


@pytest.mark.parametrize(
    ("make", "options", "cause"),
    [
        (models.make, {"lora": "adapter"}, "one active LoRA adapter"),
        (adapted, {"lora": True}, "lora must be"),
        (lambda: adapted(target_modules=["lm_head"]), {}, "is tied to"),
        (lambda: adapted(lora_bias=True), {}, "its adapter has a bias"),
    ],
)
def test_what_cannot_be_published_is_refused(store, make, options, cause):
    with pytest.raises(ts.InvalidInput, match=cause):
        ts.sync.publisher("k", make(), **options).publish()
    assert not ts.sync.exists("k")


def test_merged_version_does_not_load_under_an_adapter(store):
    ts.sync.publisher("k", model := adapted()).publish()
    with pytest.raises(ts.InvalidInput, match="the names differ"):
        ts.sync.subscriber("k", model).update()


def test_publisher_follows_the_active_adapter_and_the_config(store):
    model = adapted("qwen3", modules_to_save=["lm_head"])
    model.add_adapter("other", copy.deepcopy(model.peft_config["default"]))
    publisher = ts.sync.publisher("k", model)
    publisher.publish()

    model.set_adapter("other")
    publisher.publish()
    assert_same(ts.sync.get("k/lm_head.weight"), model.lm_head.modules_to_save["other"].weight.data)

    model.config.eos_token_id = 77
    publisher.publish()
    assert whole.config("k").eos_token_id == 77
