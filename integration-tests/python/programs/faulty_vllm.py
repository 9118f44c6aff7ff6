"""vLLM on the CPU, whose last rank fails in mid-copy while the file $FAULT exists."""

import os
import sys

import vllm_on_cpu  # noqa: F401
from vllm.distributed import get_tp_group
from vllm.entrypoints.cli.main import main

from torchstore import Unavailable
from torchstore._read.slices import Slices

real = Slices._fill


def fill(slices, placed, plan, call):
    if placed and get_tp_group().is_last_rank and os.path.exists(os.environ["FAULT"]):
        placed[0][1].fill_(float("nan"))
        raise Unavailable("the link broke")
    real(slices, placed, plan, call)


Slices._fill = fill
sys.exit(main())
