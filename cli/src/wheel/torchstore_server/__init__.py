"""The files of the `torchstore` command. It has no Python API."""

import os
import sys


def _main() -> None:
    command = os.path.join(os.path.dirname(__file__), "bin", "torchstore")
    os.execv(command, [command, *sys.argv[1:]])
