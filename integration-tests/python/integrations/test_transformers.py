"""Transformers models, beside what Transformers itself saves and loads."""

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard
from torch.nn.parallel import DistributedDataParallel
from transformers.core_model_loading import Chunk, Interleave, Transpose, WeightConverter

import torchstore as ts
from harness import commands, models, recipes
from harness.checks import assert_same
from harness.processes import run_ranks
from torchstore.integrations import transformers as whole

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def checkpoint(model, folder):
    model.save_pretrained(folder)
    return load_file(folder / "model.safetensors")


def assert_equal(actual, expected):
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert_same(actual[name], tensor)


def test_recipe(store):
    model, engine_model = models.make(), models.make(seed=1).bfloat16()
    made = recipes.run("transformers", model=model, engine_model=engine_model)
    for loaded in (engine_model, made["copy"]):
        assert_equal(loaded.state_dict(), model.bfloat16().state_dict())


@pytest.mark.parametrize("on", DEVICES)
@pytest.mark.parametrize("kind", ["llama", "qwen3_moe", "mixtral"])
def test_each_step_is_stored_as_its_checkpoint_and_loads_in_place(store, tmp_path, kind, on):
    model, other = models.make(kind).to(on), models.make(kind, seed=1).to(on)
    publisher, subscriber = ts.sync.publisher("k", model), ts.sync.subscriber("k", other)
    for step in range(4):
        if step == 3:
            model.double().float(), other.double().float()
        for parameter in model.parameters():
            parameter.data.add_(0.01)
        publisher.publish(step)
        subscriber.update()
        assert_equal(other.state_dict(), model.state_dict())
    assert_equal(ts.sync.get_state_dict("k"), checkpoint(model, tmp_path))


def test_published_model_exports_as_a_folder_that_loads(store, tmp_path):
    model = models.make("qwen3_moe")
    ts.sync.publisher("k", model, transfer_dtype=torch.bfloat16).publish()

    commands.output("export", "k", f"{tmp_path}/out/")

    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert_equal(loaded.state_dict(), model.bfloat16().state_dict())
    assert whole.config("k").num_experts == 4


def _fsdp(rank, dimension):
    mesh = init_device_mesh("cpu", (2,))
    model, other = models.make("qwen3_moe"), models.make("qwen3_moe", seed=1)
    for each, along in ((model, dimension), (other, 1 - dimension)):
        fully_shard(
            each, mesh=mesh, shard_placement_fn=lambda p, along=along: Shard(along * (p.dim() == 3))
        )
    ts.sync.publisher("k", model).publish(1)
    ts.sync.subscriber("k", other).update()
    return models.logprobs(other).tolist()


@pytest.mark.parametrize("dimension", [0, 1])
def test_shards_that_cut_through_fused_experts_go_without_a_gather(store, tmp_path, dimension):
    model = models.make("qwen3_moe")
    for each in run_ranks(2, _fsdp, dimension):
        torch.testing.assert_close(torch.tensor(each), models.logprobs(model))
    assert_equal(ts.sync.get_state_dict("k"), checkpoint(model, tmp_path))


def _wrapped(rank):
    def wrapped(seed):
        model = models.make(seed=seed)
        layers = model.model.layers
        layers[0], layers[1] = torch.compile(layers[0]), checkpoint_wrapper(layers[1])
        return torch.compile(DistributedDataParallel(model))

    ts.sync.publisher("k", wrapped(0)).publish()
    ts.sync.subscriber("k", other := wrapped(1)).update()
    assert_same(other.module.lm_head.weight, models.make().lm_head.weight)
    ts.sync.put_state_dict(wrapped(2).state_dict(), "raw")
    ts.sync.subscriber("raw", other).update()
    assert_same(other.module.lm_head.weight, models.make(seed=2).lm_head.weight)
    plain = torch.nn.ModuleDict({"module": torch.nn.Linear(2, 2)})
    ts.sync.publisher("plain", DistributedDataParallel(plain)).publish()


def test_wrappers_names_are_dropped_and_a_modules_own_are_kept(store, tmp_path):
    run_ranks(1, _wrapped)
    assert_equal(ts.sync.get_state_dict("k"), checkpoint(models.make(), tmp_path))
    assert list(ts.sync.entries("plain")) == ["module.weight", "module.bias"]


def test_state_dict_with_fused_experts_loads_too(store):
    model, other = models.make("qwen3_moe"), models.make("qwen3_moe", seed=1)
    ts.sync.put_state_dict(model.state_dict(), "k")
    ts.sync.subscriber("k", other).update()
    assert_equal(other.state_dict(), model.state_dict())


def _gpt2():
    """As on the Hub: without `transformer.`, without the head, and with old masks."""
    config = transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=250)
    model = transformers.GPT2LMHeadModel(config)
    return model, model.transformer.state_dict() | {"h.0.attn.bias": torch.ones(1, 1, 4, 4)}


def _bert():
    """With TensorFlow's names for the norms."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.BertModel(transformers.BertConfig(**sizes, vocab_size=250))
    return model, {
        "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): each
        for name, each in model.state_dict().items()
    }


@pytest.mark.parametrize("make", [_gpt2, _bert])
def test_imported_model_with_the_hubs_old_names_loads_into_its_class(store, tmp_path, make):
    (model, weights), (other, _) = make(), make()
    model.save_pretrained(tmp_path)
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    commands.output("import", tmp_path, "k")

    ts.sync.subscriber("k", other).update()

    for loaded in (other, whole.load("k")):
        assert type(loaded) is type(model)
        assert_equal(loaded.state_dict(), model.state_dict())


def converting(*converters, seed=0):
    model = models.make(seed=seed)
    model._weight_conversions = list(converters)
    return model


def test_checkpoint_may_transpose_a_tensor_or_have_several_as_one(store, tmp_path):
    def make(seed):
        fused = WeightConverter(
            "gate_up.weight", ["gate_proj.weight", "up_proj.weight"], [Chunk(1)]
        )
        turned = WeightConverter("k_turned.weight", "k_proj.weight", [Transpose(0, 1)])
        return converting(fused, turned, seed=seed)

    model, other = make(0), make(1)
    ts.sync.publisher("k", model, direct_rdma=True).publish()
    ts.sync.subscriber("k", other).update()

    assert ts.sync.entries("k")["model.layers.0.mlp.gate_up.weight"].shape == (128, 256)
    assert_equal(ts.sync.get_state_dict("k"), checkpoint(model, tmp_path))
    assert_equal(other.state_dict(), model.state_dict())


def test_order_that_no_view_gives_is_computed_and_is_never_loaded_unconverted(store, tmp_path):
    model = converting(WeightConverter("q_proj.weight", "q_proj.weight", [Interleave(0)]))
    ts.sync.publisher("k", model).publish()

    stored, name = ts.sync.get_state_dict("k"), "model.layers.0.self_attn.q_proj.weight"
    assert_equal(stored, checkpoint(model, tmp_path))
    assert not torch.equal(stored[name], model.state_dict()[name])
    with pytest.raises(ts.InvalidInput, match="Transformers reorders"):
        ts.sync.subscriber("k", model).update()
    with pytest.raises(ts.InvalidInput, match="must be computed"):
        ts.sync.publisher("k", model, direct_rdma=True)


def test_version_that_lacks_a_tensor_or_has_one_more_is_refused(store, tmp_path):
    model = models.make("qwen3_moe")
    weights = checkpoint(model, tmp_path)
    files = {"files": {"config.json": (tmp_path / "config.json").read_text()}}
    ts.sync.put_state_dict(weights | {"value_head": torch.ones(1)}, "more")
    with pytest.raises(ts.InvalidInput, match='destination lacks "value_head"'):
        ts.sync.subscriber("more", model).update()
    with pytest.raises(ts.InvalidInput, match=r"no config\.json"):
        whole.load("more")
    del weights["model.norm.weight"]
    ts.sync.put_state_dict(weights, "fewer", metadata=files)
    for load in (ts.sync.subscriber("fewer", model).update, lambda: whole.load("fewer")):
        with pytest.raises(ts.InvalidInput, match=r"lacks .*model\.norm\.weight"):
            load()
