"""A thread that works for no one call does not fail unseen."""

import pytest
import torch

import torchstore as ts
from harness.checks import eventually
from torchstore import _background, sync
from torchstore._net.rpc import RpcClient


def test_the_next_call_raises_a_threads_failure_and_the_one_after_works(store, monkeypatch):
    real = RpcClient.ask

    def ask(self, method, *arguments, **options):
        if method.path.endswith("/Report"):
            monkeypatch.setattr(RpcClient, "ask", real)
            raise ZeroDivisionError
        return real(self, method, *arguments, **options)

    monkeypatch.setattr(RpcClient, "ask", ask)
    sync.put("k", torch.ones(1 << 20))
    eventually(lambda: _background._unraised.value)
    with pytest.raises(ts.TorchStoreError, match="torchstore-report") as raised:
        sync.get("k")
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert sync.get("k").min() == 1
