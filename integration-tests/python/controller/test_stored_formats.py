"""Data folders that earlier releases wrote. Each stays here, and must open whole."""

import shutil

import pytest

from harness import TESTS, samples, stored
from torchstore import sync


@pytest.mark.parametrize("sample", sorted((TESTS / "samples").iterdir()), ids=lambda p: p.name)
def test_a_stored_folder_opens_whole(sample, tmp_path, monkeypatch):
    number = int(sample.name.removeprefix("format-"))
    with samples.serve(shutil.copytree(sample, tmp_path / "data")) as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        assert len(sync.keys()) == {1: 4, 2: 8, 3: 14}[number]
        for prefix in samples.PREFIXES:
            stored.check_durable(prefix)
            if number >= 2:
                samples.check_format_2(server, prefix)
            if number >= 3:
                samples.check_format_3(prefix)

        stored.write_durable("new")
        last = sync.versions("logged.policy")[-1]
        assert sync.versions("new.policy")[0].version > last.version + 2
