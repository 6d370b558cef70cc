"""What the fuzzer has found, and that each of its targets still runs."""

from contextlib import ExitStack

import msgpack
import pytest

from edge_agent.core.compression.snapshot import Snapshot
from edge_agent.core.errors import BadMessage
from edge_agent.core.protocol.messages import Message
from edge_agent.core.records import unpack
from tests.faults.fuzz_targets import targets


def test_every_target_takes_its_first_inputs(tmp_path):
    with ExitStack() as stack:
        for target, inputs in targets(tmp_path, stack).values():
            assert inputs
            for data in inputs:
                target(data)


def test_a_model_whose_step_would_overflow_is_refused():
    with pytest.raises(BadMessage, match="impossible step"):
        Snapshot.from_bytes(msgpack.packb({"exponents": [31_768], "planes": [[b"\x06\x06"]]}))


@pytest.mark.parametrize("odd", [{"models": {"m": {"sequence": 2**63}}}, {"platform": "a\0b"}])
def test_a_check_in_that_the_store_could_not_hold_is_refused(odd):
    sound = {"_": "CheckIn", "version": "1", "platform": "pi"}
    assert unpack(msgpack.packb(sound), Message).platform == "pi"
    with pytest.raises(BadMessage):
        unpack(msgpack.packb(sound | odd), Message)
