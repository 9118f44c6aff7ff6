"""A private mapping of extents that do not begin or end with a page, as where pages are large."""

import mmap
import os

import pytest

from torchstore._copy import raw
from torchstore._copy.mapping import Mapping

PAGE = mmap.PAGESIZE


@pytest.mark.parametrize(
    "extents",
    [
        [(64, 100)],
        [(3 * PAGE + 64, PAGE), (128, 2 * PAGE), (6 * PAGE, 64)],
        [(PAGE, PAGE), (64, PAGE - 64), (5 * PAGE, 64), (7 * PAGE, PAGE)],
    ],
    ids=str,
)
def test_extents_lie_end_to_end_and_writes_stay_in_the_process(extents, tmp_path):
    data = os.urandom(8 * PAGE)
    (path := tmp_path / "arena").write_bytes(data)
    with path.open("rb") as file:
        mapping = Mapping([(file.fileno(), *extent) for extent in extents], shared=False)
    seen = raw.array_at(mapping.address, mapping.nbytes)
    assert seen.tobytes() == b"".join(data[start : start + size] for start, size in extents)
    seen[:] = 0
    assert path.read_bytes() == data
