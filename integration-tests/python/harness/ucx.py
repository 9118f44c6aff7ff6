"""What the tests over UCX share."""

import ctypes.util

import pytest
import torch

from harness.checks import MIB
from torchstore._transports.ucx import worker

needs_ucx = pytest.mark.skipif(
    not ctypes.util.find_library("ucp"), reason="this machine has no UCX (on Debian, libucx0)"
)
needs_the_holder = pytest.mark.skipif(
    worker.has_rdma(), reason="a NIC serves a frozen holder's memory"
)


def filled(value, mebibytes=8):
    return torch.full((mebibytes * MIB,), value, dtype=torch.uint8)


def this_worker():
    return worker.worker_for("127.0.0.1")
