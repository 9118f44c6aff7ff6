"""The cases of the transports' contract. A registered transport is in all that it serves."""

import pytest

from harness.ucx import needs_ucx
from torchstore._transports.registry import TRANSPORTS


def _cases(transports, crossing=False):
    """Pairs of a transport and the device of the tensors."""
    for each in transports:
        usual, other = ("cuda", "cpu") if each.maps == "gpu" else ("cpu", "cuda")
        names = {usual: each.name}
        if other == "cuda" or crossing:
            names[other] = f"{each.name}-from-{'gpu' if other == 'cuda' else 'cpu'}"
        for device, name in names.items():
            marks = [needs_ucx] * (each.name == "ucx")
            marks += [pytest.mark.gpu] * ("cuda" in (usual, device))
            yield pytest.param((each.name, device), id=name, marks=marks)


PUTS_AND_GETS = list(_cases(TRANSPORTS, crossing=True))
# An offer's data port is tcp's own, so that needs no exporter.
OFFERS = list(_cases(each for each in TRANSPORTS if each.exporter or each.name == "tcp"))
GROUPS = [
    pytest.param(*case.values[0], id=case.id, marks=case.marks)
    for case in _cases(each for each in TRANSPORTS if each.backend)
]
PULLS = [
    pytest.param(case.id, marks=case.marks)
    for case in _cases(each for each in TRANSPORTS if not each.maps)
    if case.values[0][1] == "cpu"
]
