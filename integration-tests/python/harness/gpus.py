"""Nodes with several GPUs: this machine if it has them, and a stand-in for one with eight."""

import ctypes
import os
import re
from pathlib import Path
from unittest import mock

import torch

from harness import stand_in
from harness.processes import Child


class Node:
    """`stand_in` is the folder of that driver, if it is used."""

    def __init__(self, stand_in=None):
        self.stand_in = stand_in
        self.count = 8 if stand_in else torch.cuda.device_count()
        self.environment = {"LD_LIBRARY_PATH": str(stand_in)} if stand_in else {}

    def child(self, function, *arguments, **environment):
        with mock.patch.dict(os.environ, environment):
            return Child(_on, self.stand_in, function, arguments)

    def run(self, function, *arguments, **environment):
        with self.child(function, *arguments, **environment) as child:
            return child.result()


def _on(folder, function, arguments):
    if folder:
        stand_in.install(folder)
    return function(*arguments)


def contexts():
    """The visible GPUs on which this process has one."""
    driver, flags, active, found = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_int(), []
    for device in range(torch.cuda.device_count()):
        assert driver.cuInit(0) == 0
        assert not driver.cuDevicePrimaryCtxGetState(device, *map(ctypes.byref, (flags, active)))
        found += [device] * active.value
    return found


def stand_in_contexts(pid):
    maps = Path(f"/proc/{pid}/maps").read_text()
    return sorted(map(int, re.findall(r"stand-in-context-(\d)", maps)))
