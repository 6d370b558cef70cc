"""`status` and `history`: what ran, what left the device and how many bytes."""

import json
import math
from contextlib import closing
from dataclasses import asdict
from typing import Any

from edge_agent.core.privacy.accounting import epsilon_for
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
        entries = ledger.history(last or KEPT_ENTRIES)
    delta = home.settings().policy.delta
    return [
        {key: value for key, value in vars(entry).items() if key != "rho"}
        | {"epsilon": _epsilon(entry.rho, delta)}
        for entry in entries
    ]


def read_budgets(home: AgentHome) -> dict[str, dict[str, Any]]:
    """Epsilons don't add up as they stand, so the total is worked out from the charges."""
    if not home.ledger.exists():
        return {}
    policy = home.settings().policy
    with closing(Ledger(home.ledger)) as ledger:
        return {
            dataset: {
                "epsilon": epsilon_for(spent.rho, policy.delta),
                "limit": policy.epsilon,
                "unbounded": spent.unbounded,
            }
            for dataset, spent in ledger.spending(days=policy.renew_days).items()
        }


def render_budgets(budgets: dict[str, dict[str, Any]]) -> list[tuple[str, str]]:
    return [
        (
            "Privacy",
            f"{dataset}: epsilon {spent['epsilon']:.3g} of {spent['limit']:g} spent"
            + ("; unbounded through work without noise" if spent["unbounded"] else ""),
        )
        for dataset, spent in budgets.items()
    ]


def render_history(entries: list[dict[str, Any]]) -> str:
    if not entries:
        return "Nothing has run on this device yet."
    header = (
        "time",
        "task",
        "round",
        "work",
        "dataset",
        "left the device",
        "up",
        "down",
        "epsilon",
        "outcome",
    )
    rows = [
        (
            local_time(entry["time"]),
            *(entry[key] for key in ("task", "round", "kind", "dataset", "shared")),
            size(entry["bytes_up"]),
            size(entry["bytes_down"]),
            entry["epsilon"] if entry["epsilon"] == "unbounded" else f"{entry['epsilon']:.3g}",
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
        "privacy": read_budgets(home),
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
            ", ".join(
                f"{key} {_setting(value)}" for key, value in status["policy"].items() if value is not None
            ),
        ),
        (
            "Contributed",
            f"{status['rounds']} rounds, {size(status['bytes_up'])} up, {size(status['bytes_down'])} down",
        ),
    ]
    rows += render_budgets(status["privacy"])
    if latest := status["latest"]:
        rows.append(
            (
                "Latest",
                f"{local_time(latest['time'])}, {latest['task']} round {latest['round']}: {_outcome(latest)}",
            )
        )
    return table(rows)


def _setting(value: object) -> str:
    """As it is written in settings.toml."""
    return f"{value:g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def _epsilon(rho: float, delta: float) -> float | str:
    return "unbounded" if math.isinf(rho) else epsilon_for(rho, delta)


def _outcome(entry: dict[str, Any]) -> str:
    plain = entry["outcome"] in ("contributed", "installed", "unfinished")
    return str(entry["outcome"]) if plain else f"{entry['outcome']}: {entry['detail']}"
