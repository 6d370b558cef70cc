import os
from types import SimpleNamespace

import numpy as np
import pytest

from edge_agent.core.compression.exact import Counts, WideRange
from edge_agent.core.compression.layout import Layout
from edge_agent.core.compression.projections import Whole
from edge_agent.core.errors import BadMessage, Reason, SitOut
from edge_agent.core.learning.rules import Outcome, Update, Weighted
from edge_agent.core.policy import Policy
from edge_agent.core.privacy.measure import Measure
from edge_agent.core.privacy.noise import Noise
from edge_agent.core.protocol.messages import Collect, NextSum
from edge_agent.core.records import pack
from edge_agent.core.segments import Contribution, training_contribution
from edge_agent.device.contributor import Contributor
from edge_agent.device.equipment import Equipment
from edge_agent.device.workshop import Workshop
from tests.core.cohort import TRUST, key
from tests.device.terms import terms


def contributor(**changes):
    segments = {name: np.ones(1) for name in ("examples", "loss", "update")}
    equipment = Equipment(
        key(0), TRUST, Workshop(None, None, Policy(), None, None, None), None, os.urandom, print
    )
    hooks = {"key_entropy": os.urandom, "before_upload": lambda: None, "before_release": lambda: None}
    measures = dict.fromkeys(segments, Measure(1, 1, 1, 1 / 3))
    made = Contributor(Contribution(segments, measures), terms(**changes), equipment, os.urandom, **hooks)
    made.answer(NextSum())
    return made


def collect(*names, size=1):
    return Collect(pack(Layout(dict.fromkeys(names, WideRange(size)))), 3)


def test_under_noise_only_plain_addition_of_every_segment_is_accepted():
    noise = Noise(1, 1, central=True)
    for request in (collect("examples", "loss", "update"), Collect(pack(Layout({"loss": Counts(1, 32)})), 3)):
        with pytest.raises(BadMessage, match="void the noise"):
            contributor(masking=False, noise=noise).answer(request)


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


@pytest.mark.parametrize(
    "request_", [collect("other"), collect("update", size=10**12), Collect(b"rubbish", 3)]
)
def test_a_layout_must_fit_the_work(request_):
    with pytest.raises(BadMessage):
        contributor(masking=False).answer(request_)


@pytest.mark.parametrize(("value", "loss"), [(np.nan, 1), (np.inf, 1), (3e38, 1), (1, np.inf)])
def test_an_update_that_isnt_finite_never_leaves(value, loss):
    outcome, plan = Outcome({0: Update({}, 10, 10)}, loss), SimpleNamespace(shapes={"w": (2,)}, statistics=())
    with pytest.raises(SitOut) as refusal:
        training_contribution([np.float32([0, value])], [Whole((0,))], outcome, Weighted(), plan, examples=10)
    assert refusal.value.reason == Reason.UPDATE_NOT_FINITE
