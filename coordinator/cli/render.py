"""The overview, for a terminal."""

from typing import Any

from coordinator.words import explain_obstacles
from edge_agent.host.tables import local_time, size, table


def render_status(status: dict[str, Any]) -> str:
    devices = status["devices"]
    serving = "serving" if status["serving"] else "not serving; start it with `edgefed serve`"
    lines = [
        f"Fleet {status['fleet']} at {status['broker']}: {serving}",
        f"Devices: {devices['enrolled']} enrolled, {devices['online']} online, {devices['eligible']} eligible"
        + explain_obstacles(devices["blockers"]),
    ]
    if devices["cloned"]:
        lines.append(
            f"Cloned: {devices['cloned']} identities are used by two devices. "
            "See `edgefed devices --state cloned`."
        )
    if move := status["move"]:
        lines.append(f"Moving to {move['to']}: {move['told']} devices know, and {move['untold']} don't yet.")
    lines.append("")
    rows = [
        (
            task["name"],
            task["state"],
            f"{task['round']}/{task['rounds']}",
            "" if task["loss"] is None else f"{task['loss']:.4g}",
            ", ".join(f"{count} {reason}" for reason, count in task["sat_out"].items()),
            task["detail"],
        )
        for task in status["tasks"]
    ]
    header = ("task", "state", "round", "loss", "sat out", "")
    return "\n".join(
        [*lines, table([header, *rows]) if rows else "No tasks yet. Next: `edgefed submit TASK.toml`."]
    )


def render_devices(devices: list[dict[str, Any]]) -> str:
    rows = [
        (
            device["id"],
            device["state"]
            + (", cloned" if device["cloned"] else "")
            + (f" ({', '.join(device['blockers'])})" if device["blockers"] else ""),
            ",".join(device["labels"]),
            device["platform"],
            device["version"],
            local_time(device["last_contact"]),
        )
        for device in devices
    ]
    header = ("device", "state", "labels", "platform", "version", "last contact")
    return table([header, *rows]) if rows else "No devices. `edgefed invite` prints a token for one."


def render_invitations(invitations: list[dict[str, Any]]) -> str:
    rows = [
        (
            row["id"],
            row["state"],
            f"{row['used']}/{row['uses']}",
            local_time(row["expires"]),
            ",".join(row["labels"]),
        )
        for row in invitations
    ]
    header = ("invitation", "state", "used", "expires", "labels")
    return table([header, *rows]) if rows else "No invitations. `edgefed invite` makes one."


def render_summary(summary: dict[str, Any], out: object) -> str:
    return (
        f"{summary['name']}: {summary['rounds']} rounds in {summary['seconds']:.1f} s, "
        f"{size(summary['bytes_up'])} up and {size(summary['bytes_down'])} down. "
        f"Wrote model.onnx, rounds.jsonl and result.json to {out}."
    )
