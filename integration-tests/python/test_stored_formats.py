"""Data folders that earlier releases wrote. Each stays here, and must open whole."""

import shutil
from pathlib import Path

import pytest
import torch

import torchstore as ts
from harness.checks import assert_same
from harness.server import Server
from torchstore import sync

ROWS = torch.arange(4096, dtype=torch.float32).reshape(4, 1024)


def put_rows(key, rank, step):
    shard = ts.LocalShard(ROWS[2 * rank :][:2] + step, (2 * rank, 0), ROWS.shape)
    options = {"writers": ts.Ranks("run", rank, 2), "step": step, "metadata": {"loss": 0.5}}
    return sync.put_state_dict({"w": shard}, key, durable=True, **options)


def write_sample(prefix):
    """A sample has "saved" in its snapshot, from a planned stop, and "logged" in its log."""
    for step in (1, 2, 3):
        version = [put_rows(f"{prefix}.policy", rank, step) for rank in range(2)][-1]
        if step == 1:
            sync.pin(f"{prefix}.policy", version)
    sync.put(f"{prefix}.名前", {"epoch": 3}, durable=True)
    sync.put(f"{prefix}.deleted", ROWS, durable=True)
    sync.delete(f"{prefix}.deleted")


@pytest.mark.parametrize(
    "sample", sorted((Path(__file__).parent / "samples").iterdir()), ids=lambda p: p.name
)
def test_a_stored_folder_opens_whole(sample, tmp_path, monkeypatch):
    folder = shutil.copytree(sample, tmp_path / "data")
    with Server("16Mi", f"--data-dir={folder}", "--gpu-memory=0") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        assert len(sync.keys()) == 4
        for prefix in ("saved", "logged"):
            versions = sync.versions(f"{prefix}.policy")
            assert [(each.step, each.pinned) for each in versions] == [
                (1, True),
                (2, False),
                (3, False),
            ]
            for each in versions:
                assert (each.run, each.metadata) == ("run", {"loss": 0.5})
                loaded = sync.get_state_dict(f"{prefix}.policy", version=each.version)
                assert_same(loaded["w"], ROWS + each.step)
            assert sync.get(f"{prefix}.名前") == {"epoch": 3}

        write_sample("new")
        assert sync.versions("new.policy")[0].version > versions[-1].version + 2
