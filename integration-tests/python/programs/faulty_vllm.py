"""vLLM on the CPU, whose last rank fails in mid-copy while the file $FAULT exists."""

import os
import sys

import vllm_on_cpu  # noqa: F401
from vllm.distributed import get_tp_group
from vllm.entrypoints.cli.main import main

from torchstore import Unavailable
from torchstore._read.slices import Slices


def fail_in(name, placed_of):
    real = getattr(Slices, name)

    def fill(slices, *arguments):
        placed = placed_of(slices, *arguments)
        if placed and get_tp_group().is_last_rank and os.path.exists(os.environ["FAULT"]):
            placed[0][1].fill_(float("nan"))
            raise Unavailable("the link broke")
        real(slices, *arguments)

    setattr(Slices, name, fill)


fail_in("fill_in_place", lambda slices, _: slices._in_place)
fail_in("_fill", lambda _, placed, __: placed)
sys.exit(main())
