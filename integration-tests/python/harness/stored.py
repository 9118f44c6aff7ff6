"""What one release stores and a later one must have. The clients of both can run this."""

import torch

import torchstore as ts
from harness.checks import assert_same
from torchstore import sync

ROWS = torch.arange(4096, dtype=torch.float32).reshape(4, 1024)


def put_rows(key, rank, step, more=None, **options):
    shard = ts.LocalShard(ROWS[2 * rank :][:2] + step, (2 * rank, 0), ROWS.shape)
    options = {"writers": ts.Ranks("run", rank, 2), "step": step, **options}
    options["metadata"] = {"loss": 0.5}
    return sync.put_state_dict({"w": shard, **(more or {})}, key, **options)


def write_durable(prefix):
    for step in (1, 2, 3):
        version = [put_rows(f"{prefix}.policy", rank, step, durable=True) for rank in range(2)][-1]
        if step == 1:
            sync.pin(f"{prefix}.policy", version)
    sync.put(f"{prefix}.名前", {"epoch": 3}, durable=True)
    sync.put(f"{prefix}.deleted", ROWS, durable=True)
    sync.delete(f"{prefix}.deleted")


def check_durable(prefix):
    versions = sync.versions(f"{prefix}.policy")
    assert [(each.step, each.pinned) for each in versions] == [(1, True), (2, False), (3, False)]
    for each in versions:
        assert (each.run, each.metadata) == ("run", {"loss": 0.5})
        loaded = sync.get_state_dict(f"{prefix}.policy", version=each.version)
        assert_same(loaded["w"], ROWS + each.step)
    assert sync.get(f"{prefix}.名前") == {"epoch": 3}
    assert not sync.exists(f"{prefix}.deleted")


def write_every_kind():
    """Leaves a version open, with a box that its other rank claims too."""
    write_durable("old")
    for rank in range(2):
        put_rows("old.plain", rank, 4)
    put_rows("old.open", 0, 5, more={"bias": ROWS[0]}, durable=True)


def check_every_kind():
    check_durable("old")
    assert_same(sync.get("old.plain/w"), ROWS + 4)
    assert sync.keys("old") == ["old.plain", "old.policy", "old.名前"]


def finish_the_open_version():
    put_rows("old.open", 1, 5, more={"bias": ROWS[0]}, durable=True)
    assert_same(sync.get("old.open/w"), ROWS + 5)
    assert_same(sync.get("old.open/bias"), ROWS[0])
