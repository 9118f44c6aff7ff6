"""The store and its clients over real verbs, in an emulated machine with two Soft-RoCE devices.

The volumes have the image's UCX, the Python client that of its extra, and the Java client Debian's.
"""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from harness import CLONE, PROGRAMS, TESTS, stand_in


def with_only_the_wheel(folder):
    """Hides the host's UCX, and lends the wheel's libibverbs the one provider that it lacks."""
    (folder / "libucp.so.0").touch()
    (verbs,) = Path(sysconfig.get_path("platlib")).glob("nixl_cu13.libs/libibverbs-*")
    (folder / "libibverbs.so.1").symlink_to(verbs)
    (provider,) = Path("/usr/lib").glob("*/libibverbs/librxe-*")
    (folder / provider.name).symlink_to(provider)
    return str(folder)


@pytest.mark.root
@pytest.mark.timeout(1800)
def test_ucx_is_chosen_and_reads_by_verbs_on_both_devices(tmp_path):
    paths = [str(TESTS), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    fetch = "bash", "-ec", "source scripts/setup.sh; fetch_ucx"
    of_the_image = subprocess.check_output(fetch, cwd=CLONE, text=True).strip()
    (driver := tmp_path / "driver").mkdir()
    stand_in.build(driver)
    job = sys.executable, PROGRAMS / "soft_roce_job.py", of_the_image, driver
    ended = subprocess.run(
        [
            CLONE / "testbed/soft-roce.sh",
            "env",
            f"LD_LIBRARY_PATH={with_only_the_wheel(tmp_path)}:{driver}",
            *job,
        ],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths))},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    print(ended.stdout)
    assert ended.returncode == 0
    assert re.findall(r"^passed: (.*) \(", ended.stdout, re.MULTILINE) == [
        "a put chooses ucx",
        "a replica is pulled by it",
        "a contiguous read takes both devices",
        "a column read",
        "a tensor that cannot be registered is staged",
        "a reader with one device is served on its rail",
        "a GPU that no NIC can register is served and filled through pinned memory",
        "a GPU whose own port finds no way turns to all the ports, and not to tcp",
        "UCX listens on no TCP port",
        "the Java client puts and gets",
        "a read lands while the holder is stopped",
        "a group puts and sends",
        "a dead holder gives an error",
    ]
