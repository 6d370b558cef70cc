import os

import numpy as np
import pytest

from edge_agent.core.compression.exact import WideRange
from edge_agent.core.compression.layout import Layout
from edge_agent.core.errors import BadMessage, Reason, SitOut
from edge_agent.core.policy import Policy
from edge_agent.core.protocol.messages import Collect, NextSum
from edge_agent.core.records import pack
from edge_agent.core.segments import training_segments
from edge_agent.device.contributor import Contributor
from tests.core.cohort import TRUST, key
from tests.device.terms import terms


def contributor(*, masking):
    segments = {name: np.ones(1) for name in ("examples", "loss", "update")}
    made = Contributor(
        segments,
        terms(masking=masking),
        identity=key(0),
        trust=TRUST,
        policy=Policy(),
        entropy=os.urandom,
        before_release=lambda: None,
    )
    made.answer(NextSum())
    return made


def collect(*names, size=1):
    return Collect(pack(Layout(dict.fromkeys(names, WideRange(size)))))


def test_a_masked_round_gives_nothing_in_the_clear():
    with pytest.raises(BadMessage):
        contributor(masking=True).answer(collect("update"))


def test_only_the_example_count_is_summed_twice():
    device = contributor(masking=False)
    device.answer(collect("examples", "loss"))
    with pytest.raises(BadMessage, match="second sum"):
        device.answer(collect("loss", "update"))
    device.answer(collect("examples", "update"))
    assert device.finished


@pytest.mark.parametrize("request_", [collect("other"), collect("update", size=10**12), Collect(b"rubbish")])
def test_a_layout_must_fit_the_work(request_):
    with pytest.raises(BadMessage):
        contributor(masking=False).answer(request_)


@pytest.mark.parametrize(("value", "loss"), [(np.nan, 1), (np.inf, 1), (3e38, 1), (1, np.inf)])
def test_an_update_that_isnt_finite_never_leaves(value, loss):
    with pytest.raises(SitOut) as refusal:
        training_segments(
            {"w": np.zeros(2, np.float32)}, {"w": np.float32([0, value])}, examples=10, loss=loss
        )
    assert refusal.value.reason == Reason.UPDATE_NOT_FINITE
