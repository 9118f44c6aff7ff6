"""Runs test.c for each processor, and holds both languages' bindings to the header."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

NATIVE = Path(__file__).parents[1]
_COMPILE = "import build, sys; build.compile_to(*sys.argv[1:])"


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_library_passes_its_own_tests(machine, tmp_path):
    qemu, libc = f"qemu-{machine}-static", Path(f"/usr/{machine}-linux-gnu")
    emulator = [] if machine == platform.machine() else [qemu, "-L", libc]
    if emulator and not (shutil.which(qemu) and libc.exists()):
        pytest.skip("this machine lacks Debian's qemu-user-static or that libc6-*-cross")
    program = tmp_path / "test"
    arguments = program, machine, "test/test.c"
    subprocess.run(["./toolchain.sh", "-B", "-c", _COMPILE, *arguments], cwd=NATIVE, check=True)
    ended = subprocess.run([*emulator, program], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.stdout, ended.returncode) == ("passed\n", 0)


def declared():
    header = (NATIVE / "src/torchstore.h").read_text()
    found = re.findall(r"^long (ts_\w+)\((.*?)\);", header, re.MULTILINE | re.DOTALL)
    return {name: arguments.count(",") + 1 for name, arguments in found}


def test_each_binding_has_its_functions_number_of_arguments_and_no_function_is_unused():
    python = "".join(each.read_text() for each in NATIVE.glob("../client-python/src/**/*.py"))
    java = next(NATIVE.glob("../transport/src/main/**/Native.java")).read_text()
    bound = re.findall(r'function\("(ts_\w+)", (\d+)\)', python)
    in_java = {f"ts_{name.lower()}" for name in re.findall(r"(?m)^  ([A-Z_]+)[,;]$", java)}
    assert {(name, int(count)) for name, count in bound} <= declared().items()
    assert {name for name, _ in bound} | in_java == set(declared())
