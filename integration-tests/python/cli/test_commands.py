"""What the client commands share, and `doctor` and `bench`."""

import ctypes.util
import os
import pty
import socket
import subprocess

import pytest
import torch

from harness.commands import refusal, result, run
from harness.server import COMMAND, Server
from torchstore import sync

WORKING = ["shm", *(["ucx"] if ctypes.util.find_library("ucp") else []), "tcp", "grpc"]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def by_transport(report):
    return {each["transport"]: each for each in report["transports"]}


def test_doctor_tries_each_transport_and_leaves_nothing(store):
    address = f"--address= grpc://{store.address}/ "
    found = by_transport(result("doctor", address, TORCHSTORE_ADDRESS="not an address", **NO_GPU))
    assert [name for name, each in found.items() if each["result"] == "works"] == WORKING
    assert found["cuda-ipc"]["result"] == "fails"
    assert "--gpu-memory" in found["cuda-ipc"]["remedy"]
    assert sync.keys() == []


def test_doctor_says_what_a_transport_lacks(store):
    hidden = store.socket().rename(store.folder / "hidden")
    try:
        ended = run("doctor", UCX_TLS="no-such-network")
    finally:
        hidden.rename(next(store.folder.glob("torchstore-*")) / "volume-0")
    rows = dict(line.split()[:2] for line in ended.stdout.splitlines()[2:6])
    assert rows == {"shm": "fails", "ucx": "fails", "tcp": "works", "grpc": "works"}
    assert "mount the folder of the volume's Unix socket" in ended.stdout
    assert "UCX_TLS" in ended.stdout
    assert ended.returncode == 0


def test_doctor_reads_where_it_cannot_put(small_store):
    sync.put_state_dict({"lr": 0.1, "w": torch.ones((16 << 20) - 8192, dtype=torch.uint8)}, "k")
    found = by_transport(result("doctor", **NO_GPU))
    assert [name for name, each in found.items() if each["result"] == "reads"] == WORKING


def test_doctor_of_a_cluster_names_what_keeps_it_from_trying(small_store):
    assert "--cluster" in run("doctor", "--size=1Mi").stderr
    assert "256.0 MiB" in refusal(2, "doctor", "--cluster", "--size=1Gi")
    assert '"nine"' in refusal(3, "doctor", "--cluster", "--volumes=0, nine")
    ended = run("doctor", "--cluster", **NO_GPU)
    assert (ended.returncode, "3 are untested" in ended.stdout) == (6, True)
    assert "names no volume" in refusal(2, "doctor", "--cluster", "--volumes=,")


def test_doctor_of_a_cluster_asks_for_an_admin_token(tmp_path):
    for role in ("admin", "write"):
        (tmp_path / role).write_text(f"the-{role}-token")
    with Server("16Mi", "--volumes=2", f"--tokens={tmp_path}") as server:
        writer = {"TORCHSTORE_ADDRESS": server.address, "TORCHSTORE_TOKEN": "the-write-token"}
        assert "needs an admin token" in refusal(5, "doctor", "--cluster", "--size=1Mi", **writer)


def test_doctor_with_no_store_says_how_to_get_one():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        line = refusal(4, "doctor", "--timeout=1s", TORCHSTORE_ADDRESS=address)
    assert "torchstore serve" in line


def test_bench_measures_each_transport_that_works(store):
    report = result("bench", "--size", "1.5 MiB", "--rounds=1", **NO_GPU)
    assert report["sizeBytes"] == 3 << 19
    speeds = by_transport(report)
    assert [name for name, each in speeds.items() if each["putBytesPerSecond"]] == WORKING
    assert all(speeds[name]["getBytesPerSecond"] > 0 for name in WORKING)
    assert "GPU" in speeds["cuda-ipc"]["detail"]
    assert sync.keys() == []


def test_bench_beyond_the_stores_memory_has_its_own_exit_code(small_store):
    assert "16.0 MiB" in refusal(6, "bench", "--size=32m")


@pytest.mark.parametrize(
    ("argument", "cause"),
    [("--size=lots", "not a size"), ("--timeout=0", "not a time"), ("--token=x", "Unknown option")],
)
def test_wrong_usage_is_one_line(store, argument, cause):
    assert cause in refusal(2, "bench", argument)


def test_any_key_and_path_work_in_any_locale_and_stay_text(store, tmp_path):
    key, path = "@модель 模型\x1b[2J\n", tmp_path / "poids é.safetensors"
    sync.put_state_dict({"w": torch.ones(3)}, key)
    exported = run("export", key, path, LANG="C", LC_ALL="C")
    assert r'"@модель 模型\u001b[2J\n"' in exported.stdout
    assert path.is_file()
    assert r"\u001b" in refusal(3, "export", key, tmp_path / "none", "--store-name=other")


def test_a_key_that_starts_with_an_at_sign_is_no_file_of_arguments(store, tmp_path):
    (tmp_path / "arguments").write_text("--help")
    assert "arguments" in refusal(3, "export", f"@{tmp_path}/arguments", tmp_path / "out")


def test_progress_shows_only_on_a_terminal_and_spring_and_logback_stay_out(store, tmp_path):
    sync.put("k", torch.ones(1 << 20))
    log = tmp_path / "classes"
    piped = run("export", "k", tmp_path / "a", TORCHSTORE_JAVA_OPTIONS=f"-Xlog:class+load:{log}")
    assert (piped.returncode, piped.stderr) == (0, "")
    assert "org.springframework.context" not in log.read_text()
    assert "ch.qos.logback.classic.LoggerContext" not in log.read_text()
    assert "io.torchstore.client.TorchStore source: shared objects file" in log.read_text()

    screen, terminal = pty.openpty()
    command = [COMMAND, "export", "k", tmp_path / "b"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        assert b"export [####################] 4.0 MiB of 4.0 MiB" in shown.read(4096)


def test_bash_completes_commands_and_options():
    script = """source <("$0" completion)
    COMP_WORDS=(torchstore export --max) COMP_CWORD=2 COMP_LINE="torchstore export --max"
    _complete_torchstore; echo "${COMPREPLY[@]}" """
    completed = subprocess.check_output(["bash", "-c", script, COMMAND], text=True)
    assert completed.split() == ["--max-shard-size"]
