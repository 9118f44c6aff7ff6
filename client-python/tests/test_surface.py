import inspect
import pickle

import pytest

import torchstore as ts

ERRORS = [
    each for each in vars(ts).values() if isinstance(each, type) and issubclass(each, Exception)
]


@pytest.mark.parametrize("kind", ERRORS)
def test_every_error_derives_from_the_base_and_pickles_whole(kind):
    error = kind("a message")
    error.destination_dirty = True
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, ts.TorchStoreError)
    assert (type(copy), str(copy), copy.destination_dirty) == (kind, "a message", True)
    assert copy.retryable == kind.retryable
    assert isinstance(copy, KeyError) == (kind is ts.KeyNotFound)


def test_every_call_has_a_blocking_twin():
    coroutines = {name for name, each in vars(ts).items() if inspect.iscoroutinefunction(each)}
    assert len(coroutines) > 20
    assert coroutines | {"stream", "view"} <= set(ts.sync.__all__)


@pytest.mark.parametrize("face", [ts, ts.sync])
def test_every_call_can_be_handed_to_another_process(face):
    calls = list(filter(inspect.isfunction, vars(face).values()))
    assert pickle.loads(pickle.dumps(calls)) == calls
