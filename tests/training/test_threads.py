"""The choice between one thread and several, on a clock that the test moves."""

import random
from itertools import groupby

import pytest

from edge_agent.training import threads
from edge_agent.training.threads import MOST_TRIAL_CALLS, QuickestThreads


@pytest.fixture
def threads_used(monkeypatch):
    """Runs a call for each of the times that it would take on four threads, against 1 on one."""

    def run(on_four, scale=1e-4):
        used, clock = [], [0.0]
        monkeypatch.setattr(threads, "perf_counter", lambda: clock[0])

        def load(count):
            warming = [100 * count]

            def call():
                clock[0] += scale * (warming.pop() if warming else on_four[len(used)] if count > 1 else 1)
                used.append(count)

            return call

        call = QuickestThreads(load, 4)
        for _ in on_four:
            call()
        return used

    return run


@pytest.mark.parametrize("scale", [1e-4, 10], ids=["short steps", "long steps"])
@pytest.mark.parametrize(("on_four", "kept"), [(0.4, 4), (0.99, 1), (3, 1)])
def test_more_threads_are_kept_only_if_they_are_quicker(threads_used, on_four, kept, scale):
    used = threads_used([on_four] * 60, scale)
    assert {*used[:MOST_TRIAL_CALLS]} == {1, 4}
    assert {*used[MOST_TRIAL_CALLS:]} == {kept}


def test_threads_are_given_up_when_other_work_takes_their_cores(threads_used):
    used = threads_used([0.5] * 50 + [2] * 50)
    assert (used[49], {*used[75:]}) == (4, {1})


def test_a_close_race_seldom_loads_again(threads_used):
    draw = random.Random(0).uniform
    assert len(list(groupby(threads_used([draw(0.7, 1.1) for _ in range(5000)])))) < 20
