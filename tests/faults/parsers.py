"""What the fuzzer runs. Each takes any bytes, and raises only if it has found a bug."""

import base64
import math
from contextlib import suppress
from copy import copy
from dataclasses import fields, is_dataclass
from typing import get_type_hints

from coordinator.query_task import DEFAULT_PRIVACY, QueryTask
from coordinator.task import Task
from edge_agent.core.compression.download import decompress
from edge_agent.core.compression.snapshot import Snapshot
from edge_agent.core.errors import BadMessage, BadSum, EdgefedError, OverLimit
from edge_agent.core.masking.exchange import Complaint, Confirmation, Release, Shares, Upload
from edge_agent.core.plan import Plan
from edge_agent.core.protocol.chunks import CHUNK_BYTES, ChunkStream
from edge_agent.core.protocol.messages import Message, Reply
from edge_agent.core.protocol.token import Token
from edge_agent.core.randomness import digest
from edge_agent.core.records import pack, unpack
from edge_agent.core.settings import read_tables, settings_from
from edge_agent.training.vetting import vet_graph

TRAINING = {
    "name": "t",
    "model": {"file": "m.onnx", "loss": "mse"},
    "data": {"name": "d"},
    "training": {"rounds": 2, "learning_rate": 0.1},
}
QUERY = {"name": "q", "data": {"name": "d"}, "query": {"kind": "count"}}
NUMBERS = [0, 1, 2, 3, 7, 16, -1, 0.5, 0.999, 1e-320, 1e-9, 10**5, 2**63, 10**400, 1e308, math.inf, math.nan]
WORDS = """a b mean sum count histogram quantiles distinct heavy_hitters moments row central adam none
quantize subsample low_rank topk fedbuff fedadam krum ifca scaffold median_of_means trimmed_mean ditto a>1 a=b
2024-01-01 0001-01-01 9999-12-31T23:59:59-23:00 \0 ../x"""
VALUES = [*NUMBERS, True, False, "", *WORDS.split(), [], {}]


def chunks(data):
    """Frames, each after its number and length. A length of 255 is padded to a full chunk."""
    stream, now = ChunkStream(0, limit=3 * CHUNK_BYTES), 0
    stream.send(bytes(20 * CHUNK_BYTES))
    while len(data) > 2:
        number, length, now = data[0], data[1] % 240, now + 1
        frame = data[2 : 2 + length] + bytes(CHUNK_BYTES * (data[1] == 255))
        data = data[2 + length :]
        try:
            assert all(len(message) <= stream.limit for message in stream.receive(number, frame, now))
        except OverLimit:
            return
        except BadMessage:
            continue
        stream.frames(now)


def token(data):
    body = base64.urlsafe_b64encode(data + digest(data)[:4]).decode()
    for text in (f"edgefed1_{body}", data.decode(errors="surrogateescape")):
        with suppress(EdgefedError):
            str(Token.parse(text))


def plan(data):
    with suppress(EdgefedError):
        parsed = Plan.from_bytes(data)
        repr(parsed), [tensor.array() for tensor in (*parsed.constants, *parsed.local_values.values())]


def graph(data):
    with suppress(EdgefedError):
        vet_graph(data)


def model(data):
    with suppress(BadMessage):
        decompress(data, 200)
    with suppress(BadMessage):
        snapshot = Snapshot.from_bytes(data)
        Snapshot.from_bytes(data, snapshot).models({"weight": (2, 4), "bias": (2,)})


def task_text(data):
    with suppress(EdgefedError):
        _settle(read_tables(data, source="task.toml"))


def task_values(data):
    """Each four bytes set a key of a sound task to an odd value, or to a list of two."""
    kind, sound = (QueryTask, QUERY) if data[:1] >= b"\x80" else (Task, TRAINING)
    tables, keys = {name: copy(table) for name, table in sound.items()}, _KEYS[kind]
    for key, form, *picks in zip(*[iter(data[1:25])] * 4, strict=False):
        (table, name), values = keys[key % len(keys)], [VALUES[pick % len(VALUES)] for pick in picks]
        tables.setdefault(table, {})[name] = [values[0], values[0], values[:1], values][form % 4]
    with suppress(EdgefedError):
        _settle(tables)


def packet(data, fleet):
    """Outside any session, to each end."""
    device = fleet.devices[0]
    for address in (device.id, f"{device.id}/{device.id}"):
        fleet.network.coordinator._switchboard._reception.door._asked.clear()
        fleet.network.coordinator.receive(address, data, 0)
    fleet.network.coordinator._switchboard.packets(0)
    device.receive(device.id, data, 0)


def message(data, fleet):
    """From an enrolled device to a coordinator, as far as its store."""
    with suppress(BadMessage):
        parsed, coordinator = unpack(data, Message), fleet.network.coordinator
        pack(parsed, Message)
        if peer := next(iter(coordinator._switchboard.peers.values()), None):
            coordinator._dispatch(copy(peer), parsed, 0)
            coordinator.sync(0)


def reply(data, cohort):
    """To an aggregator that has all that it needs, in place of one device's true reply."""
    aggregator, device = copy(cohort.aggregator), cohort.ids[0]
    vars(aggregator).update({name: copy(value) for name, value in vars(aggregator).items()})
    for shares in (aggregator._sealed, aggregator._opened):
        shares._holes = {owner: hole.copy() for owner, hole in shares._holes.items()}
    with suppress(BadMessage, BadSum):
        match parsed := unpack(data, Reply):
            case Shares():
                aggregator.take_shares(device, parsed)
            case Upload() | Complaint():
                aggregator._uploaded.remove(device)
                aggregator.take_upload(device, parsed)
            case Confirmation():
                aggregator.take_confirmation(device, parsed)
            case Release():
                aggregator.take_release(device, parsed)
        aggregator.unmask()


def _settle(tables):
    if "query" in tables:
        task = settings_from(tables, QueryTask, source="task.toml", defaults={"privacy": DEFAULT_PRIVACY})
        return task.cohort, task.inquiry(1.8e9, bytes(16)).question
    task = settings_from(tables, Task, source="task.toml")
    return task.noise, task.cohort.invitations, task.method(1, lineage="")


def _keys(kind):
    tables = {name: table for name, table in get_type_hints(kind).items() if is_dataclass(table)}
    return [(name, key.name) for name, table in tables.items() for key in fields(table)]


_STRATEGY_KEYS = [("strategy", key) for key in ("name", "group", "buffer", "staleness", "clusters")]
_KEYS = {Task: [*_keys(Task), *_STRATEGY_KEYS, ("personalization", "name")], QueryTask: _keys(QueryTask)}
