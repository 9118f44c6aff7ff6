"""Folders that other libraries have saved, through `torchstore import` and `export`."""

import json

import torch
import torch.distributed.checkpoint as dcp
from safetensors import safe_open
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

from harness.checks import assert_same
from harness.commands import refusal, result
from harness.processes import run_ranks
from torchstore import sync

TOKENS = torch.arange(20).unsqueeze(0)
SHARDED = {
    "rows": ((6, 4), Shard(0)),
    "uneven columns": ((1100, 1001), Shard(1)),
    "middle": ((3, 5, 7), Shard(1)),
    "one row": ((1, 4), Shard(0)),
    "replicated": ((5,), Replicate()),
}


def wholes():
    generator = torch.Generator().manual_seed(0)
    tensors = {name: torch.rand(shape, generator=generator) for name, (shape, _) in SHARDED.items()}
    return tensors | {"plain": torch.arange(3), "scalar": torch.tensor(7.0)}


def _save(_, folder):
    mesh, state_dict = init_device_mesh("cpu", (2,)), wholes()
    for name, (_, placement) in SHARDED.items():
        state_dict[name] = distribute_tensor(state_dict[name], mesh, [placement])
    files = {name: 1 + number % 2 for number, name in enumerate(state_dict)}
    for name, mapping in (("one file each", None), ("two files each", files)):
        writer = dcp.HuggingFaceStorageWriter(f"{folder}/{name}", mapping, save_distributed=True)
        dcp.save(state_dict, storage_writer=writer)


def test_what_two_ranks_saved_imports_whole_and_one_shard_is_refused(store, tmp_path):
    run_ranks(2, _save, tmp_path)
    for folder in sorted(tmp_path.iterdir()):
        version = result("import", folder, "k")["version"]
        stored = sync.get_state_dict("k")
        assert stored.keys() == wholes().keys()
        for name, expected in wholes().items():
            assert_same(stored[name], expected)
    result("export", "k", tmp_path / "k.safetensors")
    with safe_open(tmp_path / "k.safetensors", "pt") as exported:
        assert "DCP_SHARDING_INFO" not in exported.metadata()

    folder = tmp_path / "one file each"
    assert "would be loaded with" in refusal(2, "export", "k", folder, "--force")
    first, second = sorted(folder.glob("*.safetensors"))
    assert "only one shard" in refusal(2, "import", first, "k")
    renamed = second.rename(tmp_path / "model.safetensors")
    assert "other part is missing" in refusal(2, "import", renamed, "k")
    assert "no shard-00002" in refusal(2, "import", folder, "k")
    assert sync.versions("k")[-1].version == version


def gpt2(kind, **options):
    import transformers

    config = transformers.GPT2Config(vocab_size=101, n_embd=33, n_layer=1, n_head=3, **options)
    return getattr(transformers, kind)(config).eval()


def test_a_classifier_with_imagenet_21ks_number_of_labels_loads_again(store, tmp_path):
    labels = {number: f"étiquette n° {number}" for number in range(21_843)}
    model = gpt2("GPT2ForSequenceClassification", id2label=labels)
    model.save_pretrained(tmp_path / "in")
    config = (tmp_path / "in/config.json").read_bytes()
    assert len(config) > 10 * 65_536

    assert result("import", tmp_path / "in", "k")["leftOut"] == []
    sync.get_state_dict("k", gpt2(type(model).__name__, id2label=labels).state_dict())
    result("export", "k", tmp_path / "out")
    assert (tmp_path / "out/config.json").read_bytes() == config
    assert torch.equal(model.from_pretrained(tmp_path / "out")(TOKENS).logits, model(TOKENS).logits)


def test_an_adapter_loads_again_and_no_model_is_exported_under_it(store, tmp_path):
    import peft

    base = gpt2("GPT2LMHeadModel")
    base.save_pretrained(tmp_path / "base")
    plain = base(TOKENS).logits
    lora = peft.LoraConfig(r=3, lora_alpha=50, init_lora_weights=False, fan_in_fan_out=True)
    tuned = peft.get_peft_model(base, lora).eval()
    tuned.save_pretrained(tmp_path / "in")

    assert result("import", tmp_path / "in", "adapter")["leftOut"] == []
    result("export", "adapter", tmp_path / "out", "--max-shard-size=100B")
    assert json.loads((tmp_path / "out/adapter_config.json").read_text())["lora_alpha"] == 50
    loaded = peft.PeftModel.from_pretrained(
        base.from_pretrained(tmp_path / "base"), tmp_path / "out"
    )
    assert torch.equal(loaded(TOKENS).logits, tuned(TOKENS).logits)
    assert not torch.equal(loaded(TOKENS).logits, plain)

    assert "--force" in refusal(2, "export", "adapter", tmp_path / "out")
    result("import", tmp_path / "base", "k")
    assert "adapter_config.json would be" in refusal(2, "export", "k", tmp_path / "out", "--force")
    result("export", "adapter", tmp_path / "base", "--force")
    assert (tmp_path / "base/model.safetensors").exists()
