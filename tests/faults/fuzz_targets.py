"""Each parser, with real inputs for the fuzzer to start from."""

from functools import partial
from random import Random
from unittest.mock import patch

from coordinator.simulation.local_fleet import token_for
from coordinator.store.tasks import settings_of
from edge_agent.core.compression.download import compress
from edge_agent.core.compression.snapshot import EXACT, Snapshot
from edge_agent.core.errors import Reason
from edge_agent.core.masking.exchange import Complaint, Upload
from edge_agent.core.protocol.chunks import ChunkStream
from edge_agent.core.protocol.messages import CheckIn, Message, Reply
from edge_agent.core.protocol.offers import ModelStatus
from edge_agent.core.records import pack
from edge_agent.device.joining import Applicant
from tests.core.cohort import Cohort, key
from tests.faults import parsers
from tests.queries.fleets import AGES, write_query
from tests.rounds.memory_fleet import MemoryFleet
from tests.tasks import Regression


def targets(folder, stack):
    """By name, a function of bytes and its first inputs."""
    problem = Regression(folder, [5] * 3, features=4)
    task_file, packets, messages = problem.task(rounds=1), [], []
    fleet = stack.enter_context(MemoryFleet(folder / "home", problem.devices, task_file))
    fleet.tamper = lambda sent: packets.extend(packet for _, packet in sent) or sent
    send = ChunkStream.send
    with patch.object(ChunkStream, "send", lambda stream, data: messages.append(data) or send(stream, data)):
        fleet.run()
    plan, token = (
        fleet.store.tasks.plan(fleet.task_id),
        token_for(fleet.home, settings_of(fleet.task), 1, fleet.entropy),
    )
    packets += [packet for _, packet in Applicant(key("new"), token, fleet.entropy).poll(0)]
    status = ModelStatus(2**40, 2**40, 3, Reason.BAD_PLAN)
    messages.append(
        pack(CheckIn("1", "pi", ("heat",), False, b"boot", 2**40, b"d", 5, {"m": status}), Message)
    )
    snapshots = [Snapshot.of(fleet.weights, exponents).to_bytes() for exponents in ([-9, -9], [EXACT, -3])]
    query = write_query(folder / "query.toml", **AGES, where=["age > 3"], epsilon=2, unit="row")
    cohort = Cohort(5).through("release")
    replies = [cohort.shares[cohort.ids[0]], cohort.releases[cohort.ids[0]]]
    replies += [Upload([bytes(80)]), Complaint(cohort.ids[1:2])]
    return {
        "packet": (partial(parsers.packet, fleet=fleet), packets[:12] + packets[-1:]),
        "message": (
            partial(parsers.message, fleet=fleet),
            list({len(each): each for each in messages}.values()),
        ),
        "reply": (partial(parsers.reply, cohort=cohort), [pack(each, Reply) for each in replies]),
        "chunks": (parsers.chunks, [b"\x01\xff\x02" + bytes(14) + b"\x02\x10\x03\x01" + bytes(14)]),
        "token": (parsers.token, [pack(token), str(token).encode()]),
        "plan": (parsers.plan, [plan.to_bytes()]),
        "graph": (parsers.graph, [plan.forward_graph]),
        "model": (parsers.model, [*snapshots, compress(bytes(range(200)))]),
        "task_text": (parsers.task_text, [task_file.read_bytes(), query.read_bytes()]),
        "task_values": (parsers.task_values, [Random(seed).randbytes(5) for seed in range(300)]),
    }
