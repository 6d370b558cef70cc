"""The stated sensitivities hold whatever the data: the privacy guarantee rests on this."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_agent.core.queries import Inquiry, Query, answer
from edge_agent.core.randomness import seeded
from tools.benchmarking.queries import Fleet, rows_of

WORDS = ["a", "b", "word", "😂", "привет", "x" * 32]
KINDS = [
    {"kind": "histogram", "column": "x", "bins": (-1.0, 0.0, 3.0)},
    {"kind": "count", "column": "x"},
    {"kind": "sum", "column": "x", "range": (-7.0, 3.0)},
    {"kind": "mean", "column": "x", "range": (0.1, 0.7)},
    {"kind": "quantiles", "column": "x", "range": (-3.0, 3.0)},
    {"kind": "distinct", "column": "word"},
    {"kind": "heavy_hitters", "column": "word"},
]
ROWS = st.tuples(
    st.floats() | st.floats(-3, 3),
    st.sampled_from([*WORDS, "", "y" * 33]) | st.text(max_size=3),
    st.sampled_from([0, 1, -1, np.nan]),
)


def device(rows):
    return {name: [row[place] for row in rows] for place, name in enumerate(("x", "word", "group"))}


def questions(**keys):
    """Every stage, as reached by a fleet in which all of WORDS are common."""
    inquiry = Inquiry(Query(**keys, group_by="group", groups=("a", "b")), noised=True, asked_at=0, seed=b"s")
    fleet = Fleet([device([(1.0, word, group)]) for word in WORDS for group in (0, 1)], [500] * 12)
    found = []
    while question := inquiry.question:
        found.append(question)
        totals = fleet.totals(question, np.random.default_rng(0))
        inquiry.conclude(totals, dict.fromkeys(totals, 1.0), fleet.size)
    assert len(found) == inquiry.stages
    return found


def respond(question, rows, seed):
    blocks = rows_of(question, device(rows[:3])) + rows_of(question, device(rows[3:]))
    return answer(question, blocks, seeded(seed))


@pytest.mark.parametrize("keys", KINDS, ids=lambda keys: keys["kind"])
def test_one_unit_moves_each_segment_no_further_than_stated(keys):
    stages = [
        stage for bound in ({}, {"max_rows": 3}, {"unit": "row"}) for stage in questions(**keys, **bound)
    ]

    @settings(max_examples=25)
    @given(st.lists(ROWS, min_size=1, max_size=8), st.integers(1, 9), st.binary(min_size=32, max_size=32))
    def check(rows, copies, seed):
        rows = rows * copies
        for question in stages:
            whole = respond(question, rows, seed)
            without = respond(question, rows[1:] if question.query.unit == "row" else [], seed)
            for name, measure in question.measures.items():
                assert (whole[name].shape, whole[name].dtype) == ((measure.size,), np.int64)
                assert np.linalg.norm(whole[name] - without[name]) <= measure.sensitivity < 2**14
                assert measure.largest is None or np.abs(whole[name]).max() <= measure.largest

    check()
    for question in stages:
        assert sum(measure.share for measure in question.measures.values()) == pytest.approx(1)
        assert not any(values.any() for values in respond(question, [(1.0, "a", -1)], bytes(32)).values())


def test_a_device_with_many_rows_shares_its_weight_without_bias():
    (question,) = questions(kind="histogram", column="x", bins=(0.0, 1.0, 2.0))
    rows = [(0.5, "", 0)] + [(1.5, "", 0)] * 9999
    votes = [respond(question, rows, bytes([seed]) * 32)["counts"] for seed in range(100)]
    assert {vote.sum() for vote in votes} == {2048}
    assert np.mean(votes, axis=0)[0] == pytest.approx(0.2048, abs=0.12)
