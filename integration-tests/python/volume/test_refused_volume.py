"""A volume whose token the controller does not take, as while kubelets update a Secret."""

import torch

from harness.checks import MIB, assert_same, eventually
from harness.rest import get
from harness.server import Service
from torchstore import sync


def test_a_refused_volume_keeps_its_pieces_and_joins_again(tmp_path, monkeypatch):
    def give(service, token):
        (tmp_path / service).mkdir(exist_ok=True)
        (tmp_path / service / "admin").write_text(token)
        return f"--tokens={tmp_path / service}"

    def controller(token, port):
        options = f"--port={port}", f"--data-dir={tmp_path / 'data'}", give("controller", token)
        return Service("controller", *options)

    with controller("old", 0) as first:
        joining = f"--controller={first.await_ready().address}", give("volume", "old")
        with Service("volume", *joining, "--memory=16Mi") as volume:
            volume.await_ready()
            sync.connect(first.address, "old")
            sync.put("k", weights := torch.rand(MIB))
            first.kill()

            with controller("new", first.port) as second:
                second.await_ready()
                eventually(lambda: "refuses this volume's token" in volume.log.read_text())
                give("volume", "new")
                eventually(lambda: "Reached the controller again" in volume.log.read_text())

                assert get(second, "/v1/store", token="new")["piecesLost"] == 0
                sync.connect(second.address, "new")
                assert_same(sync.get("k"), weights)
