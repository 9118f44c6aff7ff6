"""Writes the Python client's generated files: protobuf modules and the kernels.

They are committed, so that installing the client needs no compiler.
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path

from committed import ROOT, write_or_check

PROTOS = ROOT / "protocol/src/main/proto"
KERNELS = ROOT / "protocol/src/main/kernels"
SOURCES = ROOT / "client-python/src"
# A driver runs PTX only from its own CUDA release or an older one.
NVRTC = "nvidia-cuda-nvrtc-cu12==12.1.105"
NVRTC_FOLDER = ROOT / ".venv/nvrtc-12.1"


def run(*command: object) -> None:
    subprocess.run([str(word) for word in command], check=True)


def write_protobuf(out: Path) -> None:
    files = sorted(PROTOS.glob("torchstore/v1/*.proto"))
    targets = [f"--python_out={out}", f"--pyi_out={out}"]
    run(sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTOS}", *targets, *files)


def write_machine_code(target: Path) -> None:
    with tempfile.NamedTemporaryFile() as assembled:
        run("as", "--64", "-I", KERNELS, "-o", assembled.name, KERNELS / f"{target.stem}.s")
        run("objcopy", "-O", "binary", "--only-section=.text", assembled.name, target)


def write_ptx(target: Path) -> None:
    if not NVRTC_FOLDER.exists():
        run(sys.executable, "-m", "pip", "install", "--quiet", "--target", NVRTC_FOLDER, NVRTC)
    libraries = NVRTC_FOLDER / "nvidia/cuda_nvrtc/lib"
    ctypes.CDLL(str(libraries / "libnvrtc-builtins.so.12.1"))
    nvrtc = ctypes.CDLL(str(libraries / "libnvrtc.so.12"))
    program = ctypes.c_void_p()
    name = f"{target.stem}.cu"
    source = (KERNELS / name).read_bytes()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, name.encode(), 0, None, None)

    def output(name: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{name}")(program, text)
        return text.value.decode()

    options = (ctypes.c_char_p * 2)(b"--gpu-architecture=compute_70", b"--std=c++17")
    if nvrtc.nvrtcCompileProgram(program, len(options), options):
        sys.exit(output("ProgramLog"))
    target.write_text(output("PTX"))


def generate(out: Path) -> None:
    kernels = out / "torchstore/_copy"
    kernels.mkdir(parents=True)
    write_protobuf(out)
    for source in KERNELS.glob("*.s"):
        write_machine_code(kernels / f"{source.stem}.bin")
    for source in KERNELS.glob("*.cu"):
        write_ptx(kernels / f"{source.stem}.ptx")


def outputs() -> dict[Path, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder))
        files = filter(Path.is_file, Path(folder).rglob("*"))
        return {SOURCES / each.relative_to(folder): each.read_bytes() for each in files}


if __name__ == "__main__":
    write_or_check(__doc__, outputs)
