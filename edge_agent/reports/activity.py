"""`status` and `history`: what ran, what left the device and how many bytes."""

from contextlib import closing
from dataclasses import asdict
from typing import Any

from edge_agent.data import Datasets
from edge_agent.host.files import is_held
from edge_agent.host.tables import local_time, size, table
from edge_agent.state.home import AgentHome
from edge_agent.state.ledger import KEPT_ENTRIES, Ledger
from edge_agent.state.shelf import Shelf
from edge_agent.transport.broker_url import BrokerUrl


def read_history(home: AgentHome, last: int | None = None) -> list[dict[str, Any]]:
    if not home.ledger.exists():
        return []
    with closing(Ledger(home.ledger)) as ledger:
        return [vars(entry) for entry in ledger.history(last or KEPT_ENTRIES)]


def render_history(entries: list[dict[str, Any]]) -> str:
    if not entries:
        return "Nothing has run on this device yet."
    header = ("time", "task", "round", "work", "dataset", "left the device", "up", "down", "outcome")
    rows = [
        (
            local_time(entry["time"]),
            *(entry[key] for key in ("task", "round", "kind", "dataset", "shared")),
            size(entry["bytes_up"]),
            size(entry["bytes_down"]),
            _outcome(entry),
        )
        for entry in entries
    ]
    return table([header, *rows])


def read_status(home: AgentHome) -> dict[str, Any]:
    enrolment = home.enrolment() if home.enrolled else None
    history = read_history(home)
    return {
        "home": str(home.path),
        "enrolled": bool(enrolment),
        "device": enrolment and enrolment.certificate.application.device,
        "fleet": enrolment and enrolment.trust.fleet,
        "broker": enrolment and str(BrokerUrl.parse(enrolment.brokers[0].url)),
        "running": is_held(home.lock),
        "datasets": Datasets(home.data).names(),
        "models": {
            name: receipt.version
            for name, receipt in Shelf(home.models).receipts().items()
            if receipt.version
        },
        "policy": asdict(home.settings().policy),
        "rounds": sum(entry["outcome"] == "contributed" for entry in history),
        "bytes_up": sum(entry["bytes_up"] for entry in history),
        "bytes_down": sum(entry["bytes_down"] for entry in history),
        "latest": history[-1] if history else None,
    }


def render_status(status: dict[str, Any]) -> str:
    if not status["enrolled"]:
        return f"No device is enrolled in {status['home']}. Run `edge-agent enroll TOKEN` first."
    rows = [
        ("Device", f"{status['device']} of fleet {status['fleet']}, at {status['broker']}"),
        ("Home", status["home"]),
        ("Agent", "running" if status["running"] else "not running; start it with `edge-agent run`"),
        ("Datasets", ", ".join(status["datasets"]) or "none"),
        (
            "Models",
            ", ".join(f"{name} (version {version})" for name, version in status["models"].items()) or "none",
        ),
        (
            "Policy",
            ", ".join(f"{key} {value}" for key, value in status["policy"].items() if value is not None),
        ),
        (
            "Contributed",
            f"{status['rounds']} rounds, {size(status['bytes_up'])} up, {size(status['bytes_down'])} down",
        ),
    ]
    if latest := status["latest"]:
        rows.append(
            (
                "Latest",
                f"{local_time(latest['time'])}, {latest['task']} round {latest['round']}: {_outcome(latest)}",
            )
        )
    return table(rows)


def _outcome(entry: dict[str, Any]) -> str:
    plain = entry["outcome"] in ("contributed", "installed", "unfinished")
    return str(entry["outcome"]) if plain else f"{entry['outcome']}: {entry['detail']}"
