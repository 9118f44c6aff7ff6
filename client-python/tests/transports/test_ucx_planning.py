"""The ucx transport's choice of devices and of gets, which need no UCX."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchstore._transports.ucx import devices
from torchstore._transports.ucx.gets import coalesced
from torchstore._transports.ucx.verbs import names_a_nic


class Sysfs:
    def __init__(self, root):
        self.root = root

    def write(self, file, text=""):
        (self.root / file).parent.mkdir(parents=True, exist_ok=True)
        (self.root / file).write_text(f"{text}\n")

    def link(self, name, place, node):
        self.write(f"sys/devices/{place}/numa_node", node)
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).symlink_to(self.root / "sys/devices" / place)

    def nic(self, number, place, node=0, state="4: ACTIVE"):
        self.link(f"sys/class/infiniband/mlx5_{number}/device", place, node)
        self.write(f"sys/class/infiniband/mlx5_{number}/ports/1/state", state)
        self.write(f"sys/class/infiniband_verbs/uverbs{number}/ibdev", f"mlx5_{number}")
        self.write(f"dev/infiniband/uverbs{number}")

    def gpu(self, place, node=0):
        address = place.rpartition("/")[2]
        for folder in ("devices", "drivers/nvidia"):
            self.link(f"sys/bus/pci/{folder}/{address}", place, node)
        return address


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    for name in ("UCX_TLS", "UCX_NET_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    return Sysfs(tmp_path)


@pytest.mark.parametrize(
    ("setting", "value", "numbers"),
    [
        ("UCX_TLS", "all", [0, 3]),
        ("UCX_TLS", "cuda,rc_x", [0, 3]),
        ("UCX_TLS", "^ud", [0, 3]),
        ("UCX_TLS", "tcp,cuda", []),
        ("UCX_TLS", "^ib", []),
        ("UCX_NET_DEVICES", "eth0,mlx5_3:1", [3]),
        ("UCX_NET_DEVICES", "^mlx5_3:1", [0]),
    ],
)
def test_only_active_ports_that_the_process_may_open_and_the_user_allows_count(
    sysfs, monkeypatch, setting, value, numbers
):
    assert devices.rdma_ports(sysfs.root) == []
    for n in range(4):
        sysfs.nic(n, f"pci0000:00/0000:0{n}:00.0", state="1: DOWN" if n == 1 else "4: ACTIVE")
    (sysfs.root / "dev/infiniband/uverbs2").unlink()
    monkeypatch.setenv(setting, value)
    assert devices.rdma_ports(sysfs.root) == [f"mlx5_{n}:1" for n in numbers]


def test_slower_ports_and_those_of_another_link_layer_are_left_out(sysfs):
    kinds = ["400 Ethernet", "400 InfiniBand", "2.5 InfiniBand", "400 InfiniBand", "50 InfiniBand"]
    for n, (rate, layer) in enumerate(map(str.split, kinds)):
        sysfs.nic(n, f"pci0000:00/0000:0{n}:00.0")
        sysfs.write(f"sys/class/infiniband/mlx5_{n}/ports/1/rate", f"{rate} Gb/sec (4X)")
        sysfs.write(f"sys/class/infiniband/mlx5_{n}/ports/1/link_layer", layer)
    assert devices.rdma_ports(sysfs.root) == ["mlx5_1:1", "mlx5_3:1"]


def test_a_key_names_a_nic_only_if_some_domains_part_of_it_is_not_empty():
    for key in ("0000000000000000 00", "0400000000000000 01 00 07", "0600000000000000 01 00 00 07"):
        assert not names_a_nic(bytes.fromhex(key))
    assert names_a_nic(bytes.fromhex("0600000000000000 01 00 02 abcd"))


def test_a_gpu_gets_the_nic_on_its_switch_else_on_its_node_and_shares_equal_ones_out(sysfs):
    sysfs.nic(0, "pci0000:10/0000:10:01.0/0000:11:00.0/0000:13:00.0")
    sysfs.nic(1, "pci0000:10/0000:10:02.0/0000:21:00.0/0000:24:00.0")
    sysfs.nic(2, "pci0000:10/0000:10:02.0/0000:21:00.0/0000:25:00.0")
    sysfs.nic(3, "pci0000:80/0000:80:01.0/0000:81:00.0", node=1)
    gpus = [
        sysfs.gpu("pci0000:10/0000:10:01.0/0000:11:00.0/0000:12:00.0"),
        sysfs.gpu("pci0000:10/0000:10:02.0/0000:21:00.0/0000:22:00.0"),
        sysfs.gpu("pci0000:10/0000:10:02.0/0000:21:00.0/0000:23:00.0"),
        sysfs.gpu("pci0000:c0/0000:c0:01.0/0000:c1:00.0", node=1),
    ]
    ports = devices.rdma_ports(sysfs.root)
    chosen = [devices.nearest(ports, gpu, sysfs.root) for gpu in gpus]
    assert chosen == ["mlx5_0:1", "mlx5_2:1", "mlx5_1:1", "mlx5_3:1"]


def test_gpudirect_needs_a_kernel_module(sysfs):
    sysfs.write("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module")
    assert not devices.has_gpudirect(sysfs.root)
    sysfs.write("sys/module/nvidia_peermem/version", 580)
    assert devices.has_gpudirect(sysfs.root)


def test_a_loopback_store_gets_loopback():
    assert devices.interface_toward("127.0.0.5") == "lo"


@given(st.lists(st.tuples(st.integers(0, 3000), st.integers(1, 200)), min_size=1, max_size=30))
def test_joined_gets_deliver_every_range_aligned_and_within_their_buffer(ranges):
    piece = np.arange(3200)
    buffer = np.full(2 * sum(max(size, 64) for _, size in ranges), -1)
    *gets, offsets = coalesced(*np.array(ranges, np.int64).T)
    for start, size, place in zip(*gets, strict=True):
        buffer[place : place + size] = piece[start : start + size]
    for (start, size), offset in zip(ranges, offsets, strict=True):
        assert buffer[offset : offset + size].tolist() == list(range(start, start + size))
        assert offset % 16 == start % 16
