"""The controller and the volume as Spring Boot applications, with no `torchstore` command."""

import contextlib
import os
import subprocess

import pytest
import torch

from harness import CLONE
from harness.java import java_program
from harness.rest import get
from torchstore import sync

TOKEN = "a-secret-for-this-test"


def started(name, folder, *arguments, **environment):
    (jar,) = CLONE.glob(f"{name}-service/target/*-exec.jar")
    return subprocess.Popen(
        [
            java_program(),
            "-XX:TieredStopAtLevel=1",
            f"-Djava.io.tmpdir={folder}",
            "-jar",
            jar,
            *arguments,
        ],
        cwd=folder,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@contextlib.contextmanager
def running(*arguments, **environment):
    with started(*arguments, **environment) as process:
        try:
            words = process.stdout.readline().split()
            assert words, process.stderr.read()
            process.address, process.http = (each.split("=")[1] for each in words[1:])
            yield process
        finally:
            process.terminate()


def test_a_file_variables_and_arguments_configure_two_jars(tmp_path_factory, monkeypatch):
    tmp_path = tmp_path_factory.mktemp("s")  # A socket's path is short.
    monkeypatch.setenv("TORCHSTORE_TOKEN", TOKEN)
    (tmp_path / "application.yml").write_text(
        "server.port: 0\n"
        "spring.grpc.server.port: 0\n"
        "torchstore:\n"
        "  controller.keep-versions: 3\n"
        "  volume: {memory: 1Gi, id: from-the-file}\n"
    )
    with (
        running("controller", tmp_path) as controller,
        running(
            *("volume", tmp_path, f"--torchstore.volume.controller={controller.address}"),
            TORCHSTORE_VOLUME_MEMORY="64Mi",
        ),
    ):
        monkeypatch.setenv("TORCHSTORE_ADDRESS", controller.address)
        for step in range(5):
            sync.put("k", torch.full((1 << 20,), step))
        assert sync.get("k").unique().tolist() == [4]
        assert len(sync.versions("k")) == 3
        (volume,) = get(controller, "/v1/volumes", token=TOKEN)["volumes"]
        assert (volume["id"], volume["pools"][0]["capacityBytes"]) == ("from-the-file", 64 << 20)


@pytest.mark.parametrize(
    ("name", "argument", "words"),
    [
        ("controller", "--torchstore.controller.keep-version=3", "keep-version"),
        ("volume", "--torchstore.volume.memory=12", "memory"),
        ("volume", "--server.port=0", "controller"),
        ("controller", "--server.address=0.0.0.0", "TORCHSTORE_TOKEN"),
    ],
)
def test_a_bad_property_is_named(tmp_path, name, argument, words):
    with started(name, tmp_path, "--spring.grpc.server.port=0", argument) as process:
        output, errors = process.communicate(timeout=120)
    assert process.returncode
    assert not output
    assert words in errors.splitlines()[-1]
