"""`check`: each condition with its reading and cure, then whether the runtime, data and broker work."""

import os
from contextlib import closing
from dataclasses import asdict
from typing import Any

from edge_agent.core.errors import SitOut
from edge_agent.core.protocol.directions import BrokerAccess
from edge_agent.core.protocol.handshake import COPIED
from edge_agent.core.protocol.topics import Topics
from edge_agent.data import Datasets
from edge_agent.device.connection import Knock
from edge_agent.eligibility import Verdict
from edge_agent.host.tables import table
from edge_agent.runtime_probe import probe_runtime
from edge_agent.state.home import AgentHome
from edge_agent.state.ledger import Ledger
from edge_agent.surroundings import eligibility_of
from edge_agent.transport.broker_url import BrokerUrl
from edge_agent.transport.mqtt import MqttTransport, Route

BROKER_PATIENCE_SECONDS = 6
_MARKS = {True: "ok", False: "NO", None: "?"}


def check_up(home: AgentHome) -> dict[str, Any]:
    with closing(Ledger(home.ledger if home.ledger.exists() else None)) as ledger:
        report = eligibility_of(home, ledger, extra={}).check()
        copied = ledger.is_copy()
    return {
        "eligible": report.eligible,
        "conditions": {name: asdict(verdict) for name, verdict in report.conditions.items()},
        "runtime": asdict(probe_runtime()),
        "data": asdict(_check_data(home)),
        "broker": asdict(Verdict(False, COPIED) if copied else _check_broker(home)),
    }


def render_checkup(findings: dict[str, Any]) -> str:
    rows = []
    for name, verdict in (
        findings["conditions"] | {key: findings[key] for key in ("runtime", "data", "broker")}
    ).items():
        first, *more = f"{verdict['detail']}\n{verdict['cure']}".strip().splitlines()
        rows += [(_MARKS[verdict["ok"]], name, first), *(("", "", line) for line in more)]
    return f"{table(rows)}\n\nThis device is {'eligible' if findings['eligible'] else 'not eligible'} now."


def _check_data(home: AgentHome) -> Verdict:
    datasets, lines, ok = Datasets(home.data), [], True
    for name in datasets.names():
        try:
            lines.append(f"{name}: {datasets.describe(name)}")
        except SitOut as problem:
            lines.append(f"{name}: {problem}")
            ok = False
    if not lines:
        return Verdict(False, "no datasets", f"Put NAME.npz or NAME.csv in {home.data}.")
    return Verdict(ok, "\n".join(lines))


def _check_broker(home: AgentHome) -> Verdict:
    if not home.enrolled:
        return Verdict(None, "not enrolled", "Run `edge-agent enroll TOKEN`.")
    verdicts = [_knock(home, access) for access in home.enrolment().brokers]
    return next((verdict for verdict in verdicts if verdict.ok), verdicts[0])


def _knock(home: AgentHome, access: BrokerAccess) -> Verdict:
    trust, identity = home.enrolment().trust, home.identity()
    url, knock = BrokerUrl.parse(access.url), Knock(identity, trust, os.urandom)
    with MqttTransport(
        access, Route.for_device(Topics(trust.fleet), identity.id), home.credential()
    ) as transport:
        transport.drive(
            knock, until=lambda: knock.answered or transport.failed, timeout=BROKER_PATIENCE_SECONDS
        )
        if problem := knock.connection.refusal or transport.problem:
            return Verdict(False, problem)
    if not knock.answered:
        return Verdict(False, f"{url} answers, but no coordinator does", "Start `edgefed serve`.")
    return Verdict(True, f"the coordinator answers at {url}")
