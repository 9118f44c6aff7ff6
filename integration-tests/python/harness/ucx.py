"""Skips what needs UCX on a host that has none."""

import ctypes.util

import pytest

needs_ucx = pytest.mark.skipif(
    not ctypes.util.find_library("ucp"), reason="this machine has no UCX (on Debian, libucx0)"
)
