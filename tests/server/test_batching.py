"""The scheduler, with a stand-in for a backend that is held at its first batch."""

import concurrent.futures
import contextlib
import threading

import pytest

from nmt_jax.server.batching import AbandonedError, Caller, Scheduler, current_caller
from nmt_jax.server.limits import LARGE_CHARACTERS
from tests import helpers


class Harness:
    def __init__(self, scheduler, pool):
        self.scheduler, self.pool = scheduler, pool
        self.batches, self.release, self.count = [], threading.Event(), 0

    def run(self, items):
        self.batches.append(items)
        self.release.wait()
        return [1 / len(item) and item.upper() for item in items]

    def submit(self, items, caller=None, kind="search"):
        """Returns once the call is queued, and the first batch has begun."""

        def call():
            current_caller.set(caller or Caller())
            return self.scheduler.call(kind, self.run, 3, items)

        future, self.count = self.pool.submit(call), self.count + 1
        helpers.wait_until(lambda: len(self.scheduler._calls) == self.count and self.batches, [])
        return future


@pytest.fixture
def harness():
    with contextlib.closing(Scheduler()) as scheduler, concurrent.futures.ThreadPoolExecutor(20) as pool:
        yield (made := Harness(scheduler, pool))
        made.release.set()


def test_short_requests_share_a_batch_and_pass_a_large_one(harness):
    large = harness.submit(list("abcdefg"), Caller(LARGE_CHARACTERS + 1))
    short = [harness.submit(["x"]), harness.submit(["k"], kind="attend"), harness.submit(["y", "z"])]
    harness.release.set()
    assert [future.result() for future in (large, *short)] == [list("ABCDEFG"), ["X"], ["K"], ["Y", "Z"]]
    assert ["".join(batch) for batch in harness.batches] == ["abc", "xyz", "k", "def", "g"]


def test_a_large_request_is_not_starved(harness):
    futures = [harness.submit(list("abcd"), Caller(LARGE_CHARACTERS + 1)), harness.submit(["x"] * 60)]
    harness.release.set()
    concurrent.futures.wait(futures)
    assert harness.batches.index(["d"]) < len(harness.batches) - 5


def test_a_fault_or_a_lost_client_harms_no_other(harness):
    lost = harness.submit(list("abcdefg"), caller := Caller())
    good, bad = harness.submit(["x"]), harness.submit([""])
    caller.has_gone = True
    harness.release.set()
    assert good.result() == ["X"]
    assert (type(bad.exception()), type(lost.exception())) == (ZeroDivisionError, AbandonedError)
    assert not any("d" in batch for batch in harness.batches)
