"""A volume with a disk, as a process of its own that is killed, filled and damaged."""

import contextlib
import itertools
import resource
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import safetensors.torch
import torch

import torchstore as ts
from harness import commands
from harness.checks import MIB, assert_same, eventually
from harness.monitoring import Scrape
from harness.server import Server, Service
from torchstore import sync
from torchstore._read import sources


def weights(seed, mebibytes=4):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(2**62, (int(mebibytes * MIB) // 8,), generator=generator)


class Store:
    """One volume at a time on the same folder."""

    def __init__(self, stack, controller, folder):
        self._stack, self._controller, self.folder = stack, controller, folder

    def launch(self, *options, prefix=()):
        where = f"--controller={self._controller.address}", f"--data-dir={self.folder}"
        return self._stack.enter_context(Service("volume", *where, *options, prefix=prefix))

    def start(self, memory, *options, prefix=()):
        self.volume = self.launch(f"--memory={memory}", *options, prefix=prefix).await_ready()
        ts.reset_client()

    def files(self, kind="piece"):
        return set(self.folder.glob(f"volume/pieces/*.{kind}"))

    def put_durably(self, key, value):
        """Returns its file."""
        before = self.files()
        sync.put(key, value, durable=True)
        (file,) = self.files() - before
        return file

    def metric(self, name):
        return Scrape(self.volume).sum(f"disk_{name}")


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    with Service("controller", "--port=0", f"--data-dir={folder}") as service:
        yield service.await_ready()


@pytest.fixture
def store(controller, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_ADDRESS", controller.address)
    with contextlib.ExitStack() as stack:
        yield Store(stack, controller, tmp_path)
        sync.delete_batch(sync.keys())
        sync.shutdown()


def flip_a_bit(file, offset):
    data = bytearray(file.read_bytes())
    data[offset] ^= 0x10
    file.write_bytes(data)


def kill_in_mid_write(store, key, value):
    def put_for_ever():
        while True:
            sync.put(key, value, durable=True)

    def kill_if_writing():
        with store.volume.suspended():
            if is_writing := bool(store.files("partial")):
                store.volume.process.kill()
        return is_writing

    with ThreadPoolExecutor() as threads:
        putting = threads.submit(put_for_ever)
        try:
            eventually(lambda: store.files("partial") and kill_if_writing())
        finally:
            store.volume.kill()
        assert isinstance(putting.exception(), ts.Unavailable)


def test_restarts_keep_what_is_durable_and_serve_nothing_damaged(store):
    store.start("256Mi")
    files = {key: store.put_durably(key, weights(0)) for key in ("good", "flipped", "cut")}
    sync.put_batch({"object": {"step": 7}, "empty": torch.ones(0)}, durable=True)
    sync.publisher("model", {"w": weights(1)}, durable=True).publish()
    sync.put("large", weights(8, 32), durable=True)
    kill_in_mid_write(store, "large", weights(9, 32))
    flip_a_bit(files["flipped"], 3 * MIB)
    flip_a_bit(store.folder / "volume/label", 18)
    files["cut"].write_bytes(files["cut"].read_bytes()[:-1])

    store.start("256Mi")

    assert not store.files("partial")
    assert_same(sync.get("good"), weights(0))
    assert_same(sync.get("model/w"), weights(1))
    assert sync.get("object") == {"step": 7}
    assert_same(sync.get("empty"), torch.ones(0))
    large = sync.get("large")
    assert torch.equal(large, weights(8, 32)) or torch.equal(large, weights(9, 32))
    for key in ("flipped", "cut"):
        destination = torch.zeros_like(weights(0))
        with pytest.raises(ts.VersionLost):
            sync.get(key, destination)
        assert not destination.any()
    eventually(lambda: not store.files() & {files["flipped"], files["cut"]})
    assert store.metric("damaged_files_total") == 2

    # A planned stop also keeps what was not durable.
    sync.put("flipped", weights(2))
    store.volume.process.send_signal(signal.SIGTERM)
    store.volume.process.wait()
    store.start("256Mi")
    assert_same(sync.get("flipped"), weights(2))


def test_volume_holds_four_times_its_memory_and_its_folder_alone(store, monkeypatch):
    store.start("16Mi", "--disk=64Mi")
    second = store.launch()
    for seed in range(16):
        sync.put(f"k{seed}", weights(seed))
    with pytest.raises(ts.StoreFull):
        sync.put("one-more", weights(0))

    for transport in ("shm", "tcp"):
        monkeypatch.setenv("TORCHSTORE_TRANSPORT", transport)
        for seed in range(16):
            assert_same(sync.get(f"k{seed}"), weights(seed))
    assert store.metric("loaded_bytes_total") >= 96 * MIB
    assert store.metric("used_bytes") == store.metric("limit_bytes") == 64 * MIB
    assert Scrape(store.volume).sum("arena_mapped_bytes") == 16 * MIB

    # A volume that says it is making room is not taken for a silent one.
    monkeypatch.delenv("TORCHSTORE_TRANSPORT")
    monkeypatch.setattr(sources, "PATIENCE_SECONDS", 1.5)

    def refusals():
        return Scrape(store.volume).sum("refusals_total", code="unavailable")

    def viewed(key):
        with sync.view(key) as tensor:
            return tensor.clone()

    with ThreadPoolExecutor() as threads:
        with contextlib.ExitStack() as views:
            for seed in range(4):
                views.enter_context(sync.view(f"k{seed}"))
            before, read = refusals(), threads.submit(viewed, "k4")
            eventually(lambda: read.done() or refusals() > before + 4)
        assert_same(read.result(), weights(4))

    sync.delete_batch(sync.keys())
    eventually(lambda: not store.files())
    assert second.process.wait() == 1
    assert "another volume is using it" in second.log.read_text()


def test_failing_write_refuses_a_durable_put_or_import_and_no_other(store, tmp_path):
    store.start("32Mi")
    model = tmp_path / "model.safetensors"
    safetensors.torch.save_file({"w": weights(0)}, model)
    commands.output("import", "--durable", model, "k")
    assert len(store.files()) == 1
    pid, most = store.volume.process.pid, resource.RLIM_INFINITY
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (MIB, most))

    with pytest.raises(ts.PutAborted, match=r"cannot write 4\.0 MiB .*File too large"):
        sync.put_state_dict({"w": weights(1)}, "k", durable=True)
    assert "File too large" in commands.refusal(1, "import", "--durable", model, "other")
    assert_same(sync.get("k/w"), weights(0))
    sync.put("plain", weights(2))
    eventually(lambda: store.metric("failed_writes_total") == 3)
    assert_same(sync.get("plain"), weights(2))

    resource.prlimit(pid, resource.RLIMIT_FSIZE, (most, most))
    eventually(lambda: len(store.files()) == 2)
    assert not store.files("partial")


@pytest.mark.root
def test_full_disk_refuses_a_durable_put_and_loses_no_earlier_one(store):
    mount = 'mount -t tmpfs -o size=16m none "$0" && exec "$@"'
    store.start("8Mi", "--disk=1Gi", prefix=["unshare", "--mount", "sh", "-c", mount, store.folder])
    store.folder = Path(f"/proc/{store.volume.process.pid}/root{store.folder}")
    for seed in range(3):
        store.put_durably(f"k{seed}", weights(seed))
    filler = store.folder / "filler"
    assert subprocess.run(["cp", "/dev/zero", filler], capture_output=True).returncode

    with pytest.raises(ts.StoreFull, match="No space left on device"):
        sync.put("k0", weights(5, 2), durable=True)
    sync.put("plain", weights(6, 2))

    for seed in range(3):
        assert_same(sync.get(f"k{seed}"), weights(seed))
    assert_same(sync.get("plain"), weights(6, 2))
    filler.unlink()
    sync.delete("k1")
    sync.put("k0", weights(5, 2), durable=True)
    assert_same(sync.get("k0"), weights(5, 2))


def test_flipped_bits_lose_nothing_that_has_a_good_replica(tmp_path, monkeypatch):
    options = "--volumes=2", "--replication=2", f"--data-dir={tmp_path}", "--disk=64Mi"
    with Server("8Mi", *options) as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        for seed in range(8):
            sync.put(f"k{seed}", weights(seed), durable=seed < 7)
        eventually(lambda: Scrape(server).sum("disk_used_bytes") == 64 * MIB)
        for file in tmp_path.glob("volume/pieces/*.piece"):
            flip_a_bit(file, MIB)

        def reads_all_and_has_mended_some():
            for seed in range(8):
                assert_same(sync.get(f"k{seed}"), weights(seed))
            now = Scrape(server)
            return now.sum("disk_damaged_files_total") and now.sum("disk_used_bytes") == 64 * MIB

        eventually(reads_all_and_has_mended_some)


def test_idle_files_are_repaired_from_memory_or_a_replica_with_no_read(tmp_path, monkeypatch):
    options = "--volumes=2", "--replication=2", f"--data-dir={tmp_path}", "--disk=64Mi"
    with Server("8Mi", *options, "--gpu-memory=0") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        for seed in range(4):
            sync.put(f"k{seed}", weights(seed), durable=True)
        eventually(lambda: Scrape(server).sum("disk_scrubbed_bytes_total") >= 32 * MIB)
        good = sorted(file.read_bytes() for file in tmp_path.glob("volume/pieces/*.piece"))

        for file in list(tmp_path.glob("volume/pieces/*.piece")):
            flip_a_bit(file, MIB)

        def is_repaired():
            with contextlib.suppress(FileNotFoundError):
                return sorted(f.read_bytes() for f in tmp_path.glob("volume/pieces/*")) == good

        eventually(is_repaired)
        assert Scrape(server).sum("disk_damaged_files_total") == 4


def test_piece_with_a_damaged_file_does_not_leave_memory(store):
    store.start("8Mi", "--disk=64Mi")
    flip_a_bit(store.put_durably("k", weights(0)), MIB)

    for seed in range(1, 4):
        sync.put(f"k{seed}", weights(seed))

    assert_same(sync.get("k"), weights(0))
    assert store.metric("loaded_bytes_total") == 4 * MIB


def test_restart_with_a_smaller_cap_keeps_all_that_is_stored(store):
    store.start("8Mi", "--disk=64Mi")
    versions = [sync.put(f"k{seed // 2}", weights(seed), durable=True) for seed in range(6)]
    store.volume.kill()

    store.start("8Mi", "--disk=8Mi")

    assert store.metric("limit_bytes") == 24 * MIB
    for seed, version in enumerate(versions):
        assert_same(sync.get(f"k{seed // 2}", version=version), weights(seed))
    sync.put("k0", weights(7), durable=True)


def test_restart_with_less_memory_than_a_piece_still_serves_it(store):
    store.start("32Mi")
    sync.put("k", weights(0, 20), durable=True)
    store.volume.kill()

    store.start("8Mi")

    assert_same(sync.get("k"), weights(0, 20))
    assert Scrape(store.volume).sum("arena_mapped_bytes") == 0


def test_write_behind_keeps_up_with_a_key_that_is_put_often(store):
    store.start("64Mi")
    sync.put("k", torch.full((MIB,), 0), durable=True)
    for step in itertools.count(1):
        sync.put("k", torch.full((MIB,), step))
        time.sleep(0.25)
        if store.metric("written_bytes_total") >= 4 * 8 * MIB:
            break
        assert step < 240, "the disk never caught up"
    store.volume.kill()

    store.start("64Mi")

    assert 3 <= sync.get("k").unique().item() <= step


def test_store_with_no_disk_refuses_a_durable_put(small_store):
    sync.put("k", 1)
    for value in (2, weights(0)):
        with pytest.raises(ts.InvalidInput, match="--data-dir"):
            sync.put("k", value, durable=True)
    assert sync.get("k") == 1


@pytest.mark.gpu
def test_gpu_pieces_are_written_and_come_back_to_the_gpu(store):
    options = "64Mi", "--gpu-memory=64Mi"
    store.start(*options)
    sync.put("durable", weights(0, 20).cuda(), durable=True)
    sync.put("behind", weights(1, 20).cuda())
    eventually(lambda: len(store.files()) == 2 and store.metric("unwritten_bytes") == 0)
    assert Scrape(store.volume).sum("arena_used_bytes", tier="host") == 0
    store.volume.kill()

    store.start(*options)

    for seed, key in enumerate(("durable", "behind")):
        assert_same(sync.get(key, torch.zeros_like(weights(0, 20)).cuda()), weights(seed, 20))


@pytest.mark.gpu
def test_a_volume_with_a_disk_holds_more_than_its_gpu(store):
    store.start("32Mi", "--gpu-memory=32Mi")
    for seed in range(12):
        sync.put(f"k{seed}", weights(seed, 12).cuda())
    for seed in range(12):
        assert_same(sync.get(f"k{seed}", weights(99, 12).cuda()), weights(seed, 12))
    assert store.metric("loaded_bytes_total") > 0
