"""A server with LoRA, which reloads layer by layer, and reads by tcp. TRL trains it."""

import datasets
import peft
import pytest
import torch
import trl

import torchstore as ts
from harness import models, recipes
from harness.checks import eventually
from harness.engine import Engine
from harness.server import Server


def adapted(seed):
    base = models.make()
    torch.manual_seed(seed)
    config = peft.LoraConfig(
        r=8, lora_alpha=12, target_modules="all-linear", init_lora_weights=False
    )
    return peft.get_peft_model(base, config)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = models.save(models.make(), tmp_path_factory.mktemp("llama"))
    flags = (
        "--weight-transfer-config.backend=torchstore",
        "--middleware=torchstore.integrations.vllm.Follower",
        "--additional-config.torchstore.key=tuned",
        "--logprobs-mode=processed_logprobs",
        "--enable-lora",
        "--lora-modules=fixed=torchstore://an/adapter",
    )
    with Server("256Mi") as store:
        ts.sync.connect(store.address)
        ts.sync.publisher("an/adapter", adapted(1), lora="adapter").publish()
        ts.sync.shutdown()
        with Engine(
            folder,
            *flags,
            TORCHSTORE_ADDRESS=store.address,
            TORCHSTORE_TRANSPORT="tcp",
            TORCHSTORE_DELTAS="always",
        ) as it:
            yield store, it.await_ready(), folder


@pytest.fixture
def engine(running, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_ADDRESS", running[0].address)
    return running[1]


def serve(model, **options):
    ts.sync.publisher("tuned", model, **options).publish()
    ts.sync.wait_for_readers("tuned", timeout=60)


def refusal(engine, weights, **options):
    version = ts.sync.put_state_dict(weights, "tuned", **options)
    return eventually(lambda: f"version {version}:" in (it := str(engine.status()["error"])) and it)


def test_very_first_version_is_checked_too(engine):
    weights, name = models.make(seed=1).state_dict(), "model.layers.0.mlp.up_proj.weight"
    assert "too large" in refusal(engine, weights | {name: torch.ones(130, 128)})
    del weights[name]
    assert "only a part of" in refusal(engine, weights)
    assert engine.status()["version"] is None
    engine.assert_computes(models.make())


def test_adapters_load_with_no_folder_and_one_is_followed(engine):
    for seed in (2, 3):
        serve(adapted(seed), lora="adapter")
        # The engine has room for one at a time, and loads the other again.
        engine.assert_computes(adapted(seed), "tuned")
        engine.assert_computes(adapted(1), "fixed")
    engine.assert_computes(models.make())

    weights = ts.sync.get_state_dict("tuned")
    del weights[next(name for name in weights if "lora_B" in name)]
    metadata = {"files": {"adapter_config.json": "{}"}}
    assert "lora_B" in refusal(engine, weights, metadata=metadata)
    engine.assert_computes(adapted(3), "tuned")


def test_merged_weights_load_also_after_a_failure_in_mid_copy(engine):
    engine.fault.touch()
    try:
        ts.sync.publisher("tuned", models.make(seed=5)).publish()
        eventually(lambda: engine.ask("/torchstore")[0] == 503)
    finally:
        engine.fault.unlink()
    for seed in (6, 7):
        serve(model := adapted(seed))
        engine.assert_computes(model)


def test_it_reads_only_what_has_changed(engine):
    serve(model := models.make(seed=8))
    (before,) = engine.status()["bytes_read"]
    model.model.norm.weight.data *= 2
    serve(model)
    engine.assert_computes(model)
    assert engine.status()["bytes_read"][0] - before < ts.sync.wait("tuned").nbytes / 100


def test_trl_generates_with_the_weights_of_each_step(engine, running, tmp_path):
    def reward(completions, **_):
        return [float(sum(map(ord, each)) % 7) for each in completions]

    options = {
        "output_dir": tmp_path,
        "vllm_server_base_url": engine.url,
        "use_cpu": True,
        "bf16": False,
        "max_steps": 3,
        "learning_rate": 3e-3,
        "per_device_train_batch_size": 4,
        "num_generations": 4,
        "max_completion_length": 6,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
    }
    dataset = datasets.Dataset.from_dict({"prompt": ["one", "two", "three"]})

    made = recipes.run(
        "trl", model=str(running[2]), reward=reward, dataset=dataset, options=options
    )

    trainer = made["trainer"]
    assert isinstance(trainer, trl.GRPOTrainer)
    gaps = [each["sampling/sampling_logp_difference/max"] for each in trainer.state.log_history[:3]]
    assert max(gaps) < 1e-3
    assert engine.status()["step"] == 2
    assert not torch.allclose(
        models.logprobs(trainer.model), models.logprobs(models.make()), atol=0.05
    )
