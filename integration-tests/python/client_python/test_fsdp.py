"""Models under FSDP1 and FSDP2, with torchao's float8 training among them."""

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed._shard.sharded_tensor import Shard, init_from_local_shards
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, StateDictType, fully_shard
from torch.multiprocessing.reductions import StorageWeakRef

import torchstore as ts
from harness.checks import assert_same
from harness.processes import run_ranks
from torchstore import sync

pytestmark = pytest.mark.usefixtures("store")


def network(seed, device="cpu"):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(32, 64), nn.Linear(64, 32), nn.Linear(32, 1)).to(device)


def sharded(model, device="cpu"):
    mesh = init_device_mesh(device, (dist.get_world_size(),))
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def put_from_rank_0(model):
    dist.barrier()
    if dist.get_rank() == 0:
        sync.put_state_dict(model.state_dict(), "k")
    dist.barrier()


def assert_computes_as(model, expected):
    inputs = torch.ones(16, 32)
    with torch.no_grad():
        assert_same(model(inputs), expected(inputs))


def gathered(rank):
    def by_plain_gets(model):
        state_dict = model.state_dict()
        return lambda: sync.get_state_dict("k", state_dict)

    for loader in (
        lambda model: sync.subscriber("k", model).update,
        lambda model: sync.subscriber("k", model.state_dict).update,
        lambda model: sync.subscriber("k", model.state_dict()).update,
        by_plain_gets,
    ):
        engine = sharded(network(0))
        load = loader(engine)
        for seed in range(1, 4):
            put_from_rank_0(network(seed))
            load()
            assert_computes_as(engine, network(seed))
            engine[0].unshard(async_op=seed == 2)


def test_an_fsdp2_model_that_is_still_gathered_computes_with_the_new_weights():
    run_ranks(2, gathered)


def moving(rank):
    trainer, engine = sharded(network(0)), sharded(network(1))
    stale = sync.publisher("stale", trainer.state_dict())
    publisher, subscriber = sync.publisher("k", trainer), sync.subscriber("k", engine)

    def assign(model):
        model.load_state_dict({n: t.clone() for n, t in model.state_dict().items()}, assign=True)

    def convert(model):
        model.double().float()

    for move in (id, convert, assign, id):
        memory = StorageWeakRef(engine[0].weight._local_tensor.untyped_storage())
        move(trainer), move(engine)
        assert move is not convert or memory.expired()
        for _ in range(2):
            optimizer = torch.optim.SGD(trainer.parameters(), lr=0.01)
            loss = trainer(torch.ones(16, 32)).sum()
            # Its root is gathered now, and a publish in another thread must leave it so.
            publisher.publish()
            assert move is assign or type(trainer[1].weight) is nn.Parameter
            subscriber.update()
            dist.barrier()
            loss.backward()
            optimizer.step()
            publisher.publish()
            subscriber.update()
            assert_computes_as(engine, trainer)
            trainer.reshard()
    with pytest.raises(ts.InvalidInput, match=r'left entry "0\.weight"'):
        stale.publish()


def test_fsdp2_models_are_followed_through_training_and_moves():
    run_ranks(2, moving)


def in_float8(seed):
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training

    config = Float8LinearConfig(enable_fsdp_float8_all_gather=True, emulate=True)
    return convert_to_float8_training(
        network(seed), config=config, module_filter_fn=lambda _, name: name != "2"
    )


def float8_training(rank):
    from torchao.float8 import precompute_float8_dynamic_scale_for_fsdp

    trainer, engine = sharded(in_float8(0)), sharded(in_float8(1))
    assert "Float8" in type(trainer[0].weight._local_tensor).__name__
    precompute_float8_dynamic_scale_for_fsdp(engine)
    subscriber = sync.subscriber("k", engine.state_dict())
    publisher = sync.publisher("k", trainer)
    expected = network(0)
    for _ in range(2):
        with torch.no_grad():
            for parameter in (*trainer.parameters(), *expected.parameters()):
                parameter.mul_(2)
        publisher.publish()
        subscriber.update()
        torch.testing.assert_close(sync.get_state_dict("k"), dict(expected.state_dict()))
        for name, tensor in engine.state_dict().items():
            assert torch.equal(tensor._local_tensor, trainer.state_dict()[name]._local_tensor)
        assert engine[0].weight._local_tensor._precomputed_scale is None
        dist.barrier()
    unsharded = in_float8(2)
    sync.get_state_dict("k", unsharded.state_dict())
    assert_same(unsharded[0].weight._tensor, expected[0].weight)


def test_float8_training_weights_are_their_high_precision_values():
    run_ranks(2, float8_training)


def by_fsdp1(seed, device, kind):
    model = network(seed, device)
    model = FullyShardedDataParallel(model, device_id=model[0].weight.device)
    FullyShardedDataParallel.set_state_dict_type(model, kind)
    return model


def fsdp1(rank, device):
    trainer = by_fsdp1(0, device, StateDictType.SHARDED_STATE_DICT)
    assert type(trainer.state_dict()["0.weight"]).__name__ == "ShardedTensor"
    expected = dict(network(0).state_dict())
    sync.publisher("k", trainer).publish()
    dist.barrier()
    torch.testing.assert_close(sync.get_state_dict("k"), expected, rtol=0, atol=0)
    assert sync.versions("k")[-1].nbytes == sum(each.nbytes for each in expected.values())
    for kind in (StateDictType.SHARDED_STATE_DICT, StateDictType.FULL_STATE_DICT):
        engine = by_fsdp1(1, device, kind)
        sync.subscriber("k", engine).update()
        with FullyShardedDataParallel.summon_full_params(engine):
            assert_same(engine.module[1].weight, expected["1.weight"])


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_fsdp1_is_put_as_its_shards_and_loads_them(place):
    run_ranks(2, fsdp1, place)


def sharded_tensors(rank, device):
    whole = torch.arange(6000.0, device=device).view(60, 100)

    def cut(tensor, dimension):
        shards = [
            Shard.from_tensor_and_offsets(
                part.contiguous(), [n * part.shape[d] * (d == dimension) for d in range(2)], rank
            )
            for n, part in enumerate(tensor.chunk(4, dimension))
            if n % 2 == rank
        ]
        return init_from_local_shards(shards, 60, 100)

    sync.put("k", cut(whole, 0))
    dist.barrier()
    assert_same(sync.get("k"), whole)
    loaded = sync.get("k", cut(torch.zeros_like(whole), 1))
    for shard, expected in zip(loaded.local_shards(), whole.chunk(4, 1)[rank::2], strict=True):
        assert_same(shard.tensor, expected)


def test_a_sharded_tensor_reshards(device):
    run_ranks(2, sharded_tensors, device)
