"""A group of controllers that grows and shrinks while it is in use."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from harness import commands
from harness.checks import assert_same
from harness.group import Group, free_address
from harness.server import Service
from torchstore import sync

pytestmark = pytest.mark.slow


def test_three_become_five_and_three_again_and_no_put_is_lost(tmp_path, monkeypatch):
    addresses = [free_address() for _ in range(5)]
    monkeypatch.setenv("TORCHSTORE_TOKEN", "secret")
    monkeypatch.setenv("TORCHSTORE_ADDRESS", ",".join(addresses))

    def launch(_, *arguments):
        return Service(*arguments, environment={"TORCHSTORE_TOKEN": "secret"})

    def group(count, volumes):
        options = ["--memory=64Mi"]
        return Group(tmp_path, addresses[:count], launch, volumes=volumes, volume_options=options)

    def load():
        count = 0
        while not done.wait(0.25):
            sync.put(f"k{count}", torch.full((9000,), count))
            count += 1
        return count

    done, five = threading.Event(), group(5, 0).controllers
    with group(3, 1) as three, ThreadPoolExecutor() as pool:
        loading = pool.submit(load)
        try:
            assert "all 5 in --peers" in commands.refusal(2, "resize", "5")
            assert "1, 3, 5 or 7" in commands.refusal(2, "resize", "4")
            for place, old in enumerate(three.controllers):
                old.stop(signal.SIGTERM)
                three.controllers[place] = five[place]
                five[place].start().await_ready()
            three.controllers += [each.start() for each in five[3:]]
            assert len(commands.result("resize", "5", "--timeout=3m")["controllers"]) == 5

            five[0].stop()
            five[1].stop()
            sync.put("on five", torch.ones(3), timeout=120)
            three.start()

            assert len(commands.result("resize", "3")["controllers"]) == 3
            for each in five[3:]:
                assert each.service.process.wait(120) == 1
                assert "has left its group" in each.service.log.read_text()
            five[2].stop()
            assert_same(sync.get("on five", timeout=120), torch.ones(3))
        finally:
            done.set()
        count = loading.result()
        found = sync.get_batch([f"k{each}" for each in range(count)])
        assert count
        assert [int(each[-1]) for each in found.values()] == list(range(count))

        five[1].stop()
        line = commands.refusal(4, "status", f"--address={addresses[0]}", "--timeout=9s")
        assert "more than half" in line.lower()
