"""The last release's chart, operator and pods give way to this checkout's."""

import pytest
from load import under_load


@pytest.mark.release
@pytest.mark.timeout(1800)
def test_an_upgrade_drains_each_volume_and_then_replaces_the_controllers(first, upgrade):
    before, earlier = first.status(), len(first.events())
    with under_load():
        store = upgrade()

    assert store.status()["storeId"] == before["storeId"]
    told = [each["message"] for each in store.events()[earlier:] if each["type"] == "Normal"]
    steps = list(dict.fromkeys(each for each in told if each.startswith(("Drain", "Replac"))))
    assert steps[:4] == [
        f"{step} weights-volume-{n}." for n in range(2) for step in ("Draining", "Replacing")
    ]
    # The leader goes last, but a busy machine may have elected another on the way.
    assert sorted(each for each in steps[4:] if "spare" not in each) == [
        f"Replacing weights-controller-{n}." for n in range(3)
    ]
