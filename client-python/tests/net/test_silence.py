import pytest

from torchstore._net.silence import Silence


def test_a_peer_takes_on_the_silence_of_another():
    controller = Silence()
    volume = Silence(controller)
    controller.note(15)
    assert volume.patience() == pytest.approx(5, abs=1)
    controller.end()
    assert volume.seconds == 0


def test_an_answer_from_another_peer_does_not_end_it():
    controller = Silence()
    volume = Silence(controller)
    volume.note(15)
    controller.end()
    assert controller.seconds == 0
    assert volume.seconds >= 15
