"""`torchstore import` and `export`. The parser's refusals are in the cli module's tests."""

import json
import math
import signal
import subprocess
import time

import psutil
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import torchstore as ts
from harness.checks import MIB, assert_same
from harness.commands import refusal, result, run
from harness.server import COMMAND, suspended
from harness.ucx import needs_ucx
from torchstore import sync

INDEX = "model.safetensors.index.json"
DTYPES = """bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64
complex64 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
float4_e2m1fn_x2"""


def noise(dtype, *shape):
    values = torch.empty(math.prod(shape) * dtype.itemsize, dtype=torch.uint8)
    return values.random_(2 if dtype is torch.bool else 256).view(dtype).reshape(shape)


def load_folder(folder):
    weight_map = json.loads((folder / INDEX).read_text())["weight_map"]
    shards = {name: load_file(folder / name) for name in set(weight_map.values())}
    return {name: shards[shard][name] for name, shard in weight_map.items()}


def assert_all_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_same(actual[name], expected[name])


def names(folder):
    return sorted(each.name for each in folder.iterdir())


@pytest.mark.parametrize("forced", ["", "tcp", "grpc", pytest.param("ucx", marks=needs_ucx)])
def test_every_dtype_and_shape_goes_in_and_out(store, tmp_path, forced):
    tensors = {name: noise(getattr(torch, name), 3, 5) for name in DTYPES.split()}
    tensors |= {
        "scalar": noise(torch.float32),
        "empty": torch.zeros(0, 4),
        "naïve/名前 .": noise(torch.int8, 7),
        "rows longer than a chunk": noise(torch.bfloat16, 2, 1, 3, 2 * MIB + 1),
        "many rows": noise(torch.float32, 1500, 1001),
    }
    source, target = tmp_path / "in.safetensors", tmp_path / "new" / "out.safetensors"
    save_file(tensors, source, metadata={"format": "pt", "note": "é"})

    imported = result("import", source, "k", TORCHSTORE_TRANSPORT=forced)
    assert imported["version"] == sync.versions("k")[-1].version
    assert imported["sizeBytes"] == sum(each.nbytes for each in tensors.values())
    assert_all_same(sync.get_state_dict("k"), tensors)
    columns = torch.empty(1500, 500)
    shard = ts.LocalShard(columns, (0, 501), (1500, 1001))
    sync.get_state_dict("k", {"many rows": shard}, strict="subset")
    assert_same(columns, tensors["many rows"][:, 501:])

    assert result("export", "k", target, TORCHSTORE_TRANSPORT=forced)["files"] == [str(target)]
    assert_all_same(load_file(target), tensors)
    with safe_open(target, "pt") as opened:
        assert opened.metadata() == {"format": "pt", "note": "é"}


def test_a_sharded_nested_tied_state_dict_becomes_a_folder_and_back(store, tmp_path, pair):
    rows, columns = noise(torch.float32, 1200, 1000), noise(torch.bfloat16, 3000, 1002)
    for rank, writers in enumerate(pair):
        tied = ts.LocalShard(rows.chunk(2)[rank], (600 * rank, 0), rows.shape)
        split = ts.LocalShard(columns.chunk(2, 1)[rank], (0, 501 * rank), columns.shape)
        state_dict = {"embed": tied, "layers": [{"w": split}], "head": tied, "lr": 0.1}
        files = {"config.json": "{}", "../outside.json": "{}"}
        sync.put_state_dict(state_dict, "k", writers=writers, metadata={"files": files})
    wholes = {"embed": rows, "layers.0.w": columns, "head": rows}
    folder = tmp_path / "model"

    ended = run("export", "k", folder, "--max-shard-size=11MB", "--json")
    assert json.loads(ended.stdout)["leftOut"] == ["lr"]
    assert "Python objects" in ended.stderr
    shards = [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)]
    assert (names(tmp_path), names(folder)) == (["model"], ["config.json", *shards, INDEX])
    assert_all_same(load_folder(folder), wholes)

    # As the hub's cache has it, and as Windows saves an index.
    (folder / INDEX).write_text((folder / INDEX).read_text(), "utf-8-sig", newline="\r\n")
    for name in names(folder):
        (folder / name).rename(tmp_path / f"blob-{name}")
        (folder / name).symlink_to(f"../blob-{name}")
    result("import", folder, "again")
    assert_all_same(sync.get_state_dict("again"), wholes)
    assert sync.versions("again")[0].metadata["files"] == {"config.json": "{}"}


@pytest.mark.parametrize(
    "model", ["tiny", pytest.param("openai-community/gpt2", marks=pytest.mark.slow)]
)
def test_transformers_loads_what_went_through_with_equal_logits(store, tmp_path, model):
    import huggingface_hub
    import transformers

    if model == "tiny":
        source = tmp_path / "in"
        config = transformers.GPT2Config(vocab_size=101, n_embd=33, n_layer=2, n_head=3)
        transformers.GPT2LMHeadModel(config).save_pretrained(source, max_shard_size="100KB")
    else:
        wanted = ["config.json", "generation_config.json", "model.safetensors"]
        source = huggingface_hub.snapshot_download(model, allow_patterns=wanted)
    assert result("import", source, "k")["leftOut"] == []
    result("export", "k", tmp_path / "out", "--max-shard-size=200MB")

    tokens = torch.arange(20).unsqueeze(0)
    before, after = (
        transformers.AutoModelForCausalLM.from_pretrained(each)(tokens).logits
        for each in (source, tmp_path / "out")
    )
    assert torch.equal(before, after)


def test_a_bad_model_stores_nothing(small_store, tmp_path):
    version = sync.put_state_dict({"w": torch.ones(3)}, "k")
    path = tmp_path / "a.safetensors"
    save_file({"w": torch.ones(8 * MIB)}, path)
    assert "16.0 MiB" in refusal(6, "import", path, "k")

    (tmp_path / "model").mkdir()
    (tmp_path / "model" / INDEX).write_text('{"weight_map": {"w": "../a.safetensors"}}')
    assert "outside its folder" in refusal(2, "import", tmp_path / "model", "k")

    whole = path.read_bytes()
    path.write_bytes(whole[:-1])
    assert "truncated" in refusal(2, "import", path, "k")
    path.write_bytes(whole.replace(b"[8388608]", b"[8388607]"))
    assert "its data_offsets give it" in refusal(2, "import", path, "k")
    torch.save({"w": torch.ones(3)}, tmp_path / "pytorch_model.bin")
    assert "torch.save" in refusal(2, "import", tmp_path / "pytorch_model.bin", "k")
    assert [each.version for each in sync.versions("k")] == [version]


def test_each_import_is_a_new_run_that_may_begin_at_any_step(store, tmp_path):
    path = tmp_path / "a.safetensors"
    save_file({"w": torch.ones(3)}, path)
    sync.put_state_dict({"w": torch.zeros(3)}, "k", step=12)
    for step in 9, 6:
        result("import", path, "k", f"--step={step}")
    with pytest.raises(ts.Superseded):
        sync.put_state_dict({"w": torch.zeros(3)}, "k", step=13)
    assert [each.step for each in sync.versions("k")] == [9, 6]


def test_an_export_replaces_only_when_forced_and_leaves_nothing_stale(store, tmp_path):
    old = {"a": torch.zeros(10), "b": torch.zeros(10)}
    first = sync.put_state_dict(old, "k")
    sync.put_state_dict({"a": torch.ones(10)}, "k")
    (tmp_path / "tokenizer.json").write_text("{}")
    result("export", "k", tmp_path, f"--version={first}", "--max-shard-size=40B")

    assert "--force" in refusal(2, "export", "k", tmp_path)
    assert_all_same(load_folder(tmp_path), old)
    result("export", "k", tmp_path, "--force")
    assert names(tmp_path) == ["model.safetensors", "tokenizer.json"]
    assert_all_same(load_file(tmp_path / "model.safetensors"), {"a": torch.ones(10)})
    result("export", "k", tmp_path, f"--version={first}", "--max-shard-size=40B", "--force")
    assert "model.safetensors" not in names(tmp_path)


def test_an_export_that_fails_keeps_what_was_there(store, tmp_path):
    path = tmp_path / "k.safetensors"
    path.write_text("precious")
    sync.put_state_dict({"w": torch.ones(3, dtype=torch.complex128)}, "k")
    assert '"w" is complex128' in refusal(2, "export", "k", path, "--force")
    sync.put("k", torch.ones(4 * MIB))
    no_room = ["prlimit", f"--fsize={8 * MIB}"]
    assert f"cannot write {path}" in refusal(1, "export", "k", path, "--force", prefix=no_room)
    assert (names(tmp_path), path.read_text()) == ([path.name], "precious")


def export_under_way(folder):
    """Returns once it has written its first bytes, by the slowest transport."""
    command = [COMMAND, "export", "k", folder / "k.safetensors"]
    process = subprocess.Popen(["env", "TORCHSTORE_TRANSPORT=grpc", *command])
    while not any(each.stat().st_size for each in folder.iterdir()):
        assert process.poll() is None
        time.sleep(0.001)
    return process


def test_an_export_keeps_its_version_while_the_key_is_overwritten_and_deleted(store, tmp_path):
    sync.put("k", torch.full((32 * MIB,), 1.0))
    with export_under_way(tmp_path) as process, suspended(process.pid):
        assert not (tmp_path / "k.safetensors").exists()
        for value in (2.0, 3.0):
            sync.put("k", torch.full((32 * MIB,), value))
        sync.delete("k")
        sync.put("k", torch.full((32 * MIB,), 4.0))
    assert process.returncode == 0
    assert load_file(tmp_path / "k.safetensors")["k"].eq(1).all()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_export_leaves_no_file_that_opens_and_no_pin(store, tmp_path, ending):
    sync.put("k", torch.ones(64 * MIB))
    with export_under_way(tmp_path) as process:
        process.send_signal(ending)
    left = list(tmp_path.iterdir())
    assert [each.suffix for each in left] == [".partial"] * (ending == signal.SIGKILL)
    for each in left:
        with pytest.raises(Exception, match="header"):
            load_file(each)
    assert not any(each.pinned for each in sync.versions("k"))


@pytest.mark.slow
def test_one_tensor_above_2_gib_moves_in_bounded_memory(store, tmp_path):
    source, target = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    weight = torch.arange(300 * MIB).reshape(1, -1)
    save_file({"w": weight}, source)
    for arguments in (("import", source, "k"), ("export", "k", target)):
        # By shm, the store's own pages would count too.
        process, most = psutil.Popen(["env", "TORCHSTORE_TRANSPORT=tcp", COMMAND, *arguments]), 0
        while process.poll() is None:
            most = max(most, process.memory_info().rss)
            time.sleep(0.01)
        assert process.returncode == 0
        assert most < 400 * MIB
    assert torch.equal(load_file(target)["w"], weight)
    source.unlink()
    target.unlink()
