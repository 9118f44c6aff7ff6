"""verl's own config, manager and workers, which are called here and not through Ray."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import hydra
import pytest
import ray
import torch
import torch.distributed as dist
from verl.checkpoint_engine import base
from verl.utils.config import omega_conf_to_dataclass
from verl.workers.engine_workers import ActorRolloutRefWorker

import torchstore as ts
from harness import models, recipes


class Group(list):
    world_size = property(len)

    def execute_checkpoint_engine(self, method, **arguments):
        return [
            getattr(worker.checkpoint_engine, method[rank])(
                **{name: each[rank] for name, each in arguments.items()}
            )
            for rank, worker in enumerate(self)
        ]


class Rollout:
    def __init__(self):
        self.weights = {}

    async def update_weights(self, weights, **_):
        async for name, tensor in weights:
            self.weights[name] = tensor.clone()


@pytest.fixture
def job(store, monkeypatch, tmp_path):
    place = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    for name, value in (place | {"GLOO_SOCKET_IFNAME": "lo"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(ray, "get", lambda results: results)
    dist.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    with hydra.initialize_config_module("verl.trainer.config", version_base=None):
        whole = hydra.compose("ppo_trainer", recipes.recipe("verl", "sh").split())
    config = omega_conf_to_dataclass(whole.actor_rollout_ref.rollout.checkpoint_engine)
    trainers = Group()
    manager = base.CheckpointEngineManager(config, trainers, [])
    for rank in range(2):
        options = config.engine_kwargs[config.backend]
        engine = manager.backend_cls(is_master=rank == 0, bucket_size=100_000, **options)
        trainers.append(SimpleNamespace(checkpoint_engine=engine))
    rollout_config = SimpleNamespace(checkpoint_engine=config)
    rollouts = Group(base.CheckpointEngineWorker(rollout_config, None, Rollout()) for _ in range(2))

    def update(source, step):
        """Returns how each trainer rank and then each rollout worker has ended."""
        manager.build_process_group(rollouts)
        for each in trainers:
            each.actor = SimpleNamespace(
                engine=SimpleNamespace(get_per_tensor_param=lambda: (source(), None))
            )
        calls = [
            ActorRolloutRefWorker.update_weights(each, step, "torchstore") for each in trainers
        ]
        calls += [each.update_weights(step) for each in rollouts]
        with ThreadPoolExecutor(len(calls)) as pool:
            return [each.exception() for each in [pool.submit(asyncio.run, it) for it in calls]]

    yield update, rollouts
    dist.destroy_process_group()


def gathered(weights, counts):
    """As verl's engines do, in a buffer that is used again."""
    buffer = torch.empty(max(each.numel() for each in weights.values()))
    for name, each in weights.items():
        yield name, buffer[: each.numel()].view(each.shape).copy_(each)
    counts.append(len(weights))


def test_each_update_reaches_all_workers_also_at_a_step_that_comes_twice(job):
    update, rollouts = job
    for seed, step in enumerate([None, 0, 1, 1]):
        weights, counts = models.make(seed=seed).state_dict(), []

        assert update(lambda: gathered(weights, counts), step) == [None] * 4  # noqa: B023

        assert counts == [len(weights)] * 2
        assert ts.sync.wait("actor").step == step
        for worker in rollouts:
            torch.testing.assert_close(worker.server_adapter.weights, weights, rtol=0, atol=0)


def test_no_worker_gets_a_part_of_an_update_that_fails(job):
    update, rollouts = job
    weights = models.make().state_dict()
    update(lambda: gathered(weights, []), 1)

    def failing():
        yield from gathered(models.make(seed=1).state_dict(), [])
        raise MemoryError

    for worker in rollouts:
        worker.checkpoint_engine._options["timeout"] = 1
    assert list(map(type, update(failing, 2))) == [MemoryError] * 2 + [ts.DeadlineExceeded] * 2
    for worker in rollouts:
        torch.testing.assert_close(worker.server_adapter.weights, weights, rtol=0, atol=0)
