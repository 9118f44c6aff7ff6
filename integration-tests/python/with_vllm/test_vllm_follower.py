"""vLLM's server on two tensor-parallel ranks, which starts from the store and follows a key."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

import torchstore as ts
from harness import models, recipes
from harness.checks import eventually
from harness.engine import Engine, recipe_flags
from harness.server import Server

STEPS = itertools.count(1)
ATTENTION = "model.layers.1.self_attn"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = models.save(models.make(), tmp_path_factory.mktemp("llama"))
    (folder / "model.safetensors").unlink()
    with contextlib.ExitStack() as stack:
        store = stack.enter_context(Server("256Mi"))
        flags = *recipe_flags(), "--tensor-parallel-size=2"
        engine = stack.enter_context(Engine(folder, *flags, TORCHSTORE_ADDRESS=store.address))
        yield SimpleNamespace(store=store, engine=engine, stack=stack, model=None)


@pytest.fixture
def engine(running, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_ADDRESS", running.store.address)
    if running.model is None:
        running.model, _ = publish()
    return running.engine.await_ready()


def publish():
    model = models.make(seed=(step := next(STEPS)))
    ts.sync.publisher("policy", model).publish(step)
    return model, step


def served(running):
    running.model, step = publish()
    ts.sync.wait_for_readers("policy", step=step, timeout=60)
    return step


def test_it_starts_with_no_weights_on_disk_and_needs_no_development_mode(engine, running):
    engine.assert_computes(running.model)

    newest = ts.sync.wait("policy")
    (reader,) = ts.sync.wait_for_readers("policy")
    status = engine.status()
    assert (
        (status["version"], status["step"])
        == (reader.version, reader.step)
        == (newest.version, newest.step)
    )
    assert all(0.45 < read / newest.nbytes <= 0.55 for read in status["bytes_read"])
    assert engine.ask("/collective_rpc", {"method": "torchstore"})[0] == 404


def test_each_rank_reads_its_half_of_each_step_and_the_prefix_cache_is_reset(engine, running):
    for _ in range(3):
        engine.assert_computes(running.model)
        before = engine.status()["bytes_read"]
        step = served(running)
        engine.assert_computes(running.model)

        status, nbytes = engine.status(), ts.sync.wait("policy").nbytes
        shares = [
            (new - old) / nbytes for new, old in zip(status["bytes_read"], before, strict=True)
        ]
        assert len(shares) == 2
        assert all(0.45 < share <= 0.55 for share in shares)
        assert (status["step"], status["error"]) == (step, None)
        assert status["last_sync"]["pause"] > status["last_sync"]["copy"] > 0
    metrics = engine.ask("/metrics")[1]
    hits = next(it for it in metrics.splitlines() if it.startswith("vllm:prefix_cache_hits_total"))
    assert float(hits.split()[-1]) > 0


def test_requests_under_way_go_on_and_say_which_steps_made_their_tokens(engine, running):
    with ThreadPoolExecutor() as pool:
        for _ in range(20):
            request = pool.submit(engine.complete, max_tokens=80)
            steps = [engine.status()["step"]]
            while not request.done():
                steps.append(served(running))
            if len(spans := request.result()["weight_versions"]) > 1:
                break

    assert len(request.result()["token_ids"]) == 80
    assert len(spans) > 1
    assert {span["version"] for span in spans} <= set(map(str, steps))
    engine.assert_computes(running.model)


def without(name):
    return lambda weights: weights.pop(name)


def replaced(name, change):
    return lambda weights: weights.update({name: change(weights.get(name))})


FAULTS = {
    "a part of a fused tensor": (
        without(f"{ATTENTION}.k_proj.weight"),
        "only a part of .*qkv_proj",
    ),
    "a norm": (without("model.norm.weight"), 'nothing for .*"model.norm.weight'),
    "the embedding": (without("model.embed_tokens.weight"), "nothing for .*embed_tokens"),
    "too few rows": (replaced(f"{ATTENTION}.q_proj.weight", lambda w: w[:-2]), "q_proj"),
    "too many rows": (replaced(f"{ATTENTION}.q_proj.weight", lambda w: w.repeat(2, 1)), "q_proj"),
    "a smaller vocabulary": (
        replaced("model.embed_tokens.weight", lambda w: w[1:]),
        "embed_tokens",
    ),
    "an unknown name": (replaced("v_head.weight", lambda _: torch.ones(1)), "v_head"),
    "float8": (
        replaced("model.norm.weight", lambda w: w.to(torch.float8_e4m3fn)),
        "need their scale",
    ),
    "an object": (replaced("epoch", lambda _: 3), "state dict of tensors"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_version_that_does_not_fit_is_refused_before_the_first_write(engine, running, fault):
    spoil, cause = FAULTS[fault]
    held = engine.status()["version"]
    spoil(weights := models.make(seed=999).model.state_dict(prefix="model."))

    version = ts.sync.put_state_dict(weights, "policy", step=next(STEPS))

    eventually(lambda: f"version {version}:" in str(ts.sync.readers("policy")[0].error))
    with pytest.raises(ts.DeadlineExceeded, match=f"holds version {held}, and failed: .*{cause}"):
        ts.sync.wait_for_readers("policy", timeout=0)
    assert engine.ask("/torchstore")[0] == 200
    engine.assert_computes(running.model)


def test_after_a_failure_in_mid_copy_it_serves_nothing_until_it_is_whole(engine, running):
    engine.fault.touch()
    try:
        running.model, step = publish()
        eventually(lambda: engine.ask("/torchstore")[0] == 503)
        with pytest.raises(TimeoutError):
            engine.complete(timeout=2)
        assert "the link broke" in engine.status()["error"]
    finally:
        engine.fault.unlink()

    engine.assert_computes(running.model)
    assert engine.status()["step"] == step


def test_it_serves_on_without_its_store_and_follows_a_new_one(engine, running):
    running.store.kill()
    eventually(lambda: engine.status()["error"])
    engine.assert_computes(running.model)

    running.store = running.stack.enter_context(Server("256Mi", port=running.store.port))
    served(running)

    engine.assert_computes(running.model)


def test_trainers_recipe(engine, running):
    running.model = models.make(seed=(step := next(STEPS)))
    recipes.run("vllm", model=running.model, step=step)
    for parameter in running.model.parameters():
        parameter.data = parameter.data.bfloat16().float()
    engine.assert_computes(running.model)
