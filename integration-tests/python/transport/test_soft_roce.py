"""The store and the client over real verbs, in an emulated machine with a Soft-RoCE device."""

import os
import re
import subprocess
import sys

import pytest

from harness import CLONE, PROGRAMS, TESTS


@pytest.mark.root
@pytest.mark.timeout(1800)
def test_ucx_is_chosen_and_reads_by_verbs_while_the_holder_is_stopped():
    paths = [str(TESTS), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    ended = subprocess.run(
        [CLONE / "testbed/soft-roce.sh", sys.executable, PROGRAMS / "soft_roce_job.py"],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    print(ended.stdout)
    assert ended.returncode == 0
    assert re.findall(r"^passed: (.*) \(", ended.stdout, re.MULTILINE) == [
        "a put chooses ucx",
        "a contiguous read",
        "a column read",
        "UCX listens on no TCP port",
        "a read lands while the holder is stopped",
        "a group puts and sends",
        "a dead holder gives an error",
    ]
