"""The order of one writer's puts."""

import pytest

from torchstore import DeadlineExceeded
from torchstore._call import Call
from torchstore._write.turns import Turn


def test_thousands_of_puts_that_gave_up_behind_a_slow_one_end_in_order_and_hold_nothing_up():
    slow, ended = Turn("k"), []
    for number in range(5000):
        Turn("k").pass_on(lambda number=number: ended.append(number))
    last = Turn("k")
    with pytest.raises(DeadlineExceeded):
        last.wait(Call(0))
    assert not ended
    slow.pass_on()
    last.wait(Call(0))
    assert ended == list(range(5000))
    last.pass_on()
