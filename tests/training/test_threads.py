"""The choice between one thread and several, on a clock that the test moves."""

import pytest

from edge_agent.training import threads
from edge_agent.training.threads import MOST_TRIAL_CALLS, QuickestThreads


@pytest.mark.parametrize("scale", [1e-4, 10], ids=["short steps", "long steps"])
@pytest.mark.parametrize(("on_four", "kept"), [(0.4, 4), (0.99, 1), (3, 1)])
def test_more_threads_are_kept_only_if_they_are_quicker(monkeypatch, on_four, kept, scale):
    used, costs = [], []
    monkeypatch.setattr(threads, "perf_counter", lambda: sum(costs))

    def load(count):
        warming = [100 * count]

        def call():
            used.append(count)
            costs.append(scale * (warming.pop() if warming else on_four if count > 1 else 1))

        return call

    call = QuickestThreads(load, 4)
    for _ in range(MOST_TRIAL_CALLS + 9):
        call()
    assert {*used[:MOST_TRIAL_CALLS]} == {1, 4}
    assert used[MOST_TRIAL_CALLS:] == [kept] * 9
