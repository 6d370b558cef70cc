"""The overview, for a terminal."""

from typing import Any

from coordinator.words import describe_evaluation, explain_obstacles, with_cure
from edge_agent.host.tables import local_time, size, table


def render_status(status: dict[str, Any]) -> str:
    devices = status["devices"]
    serving = "serving" if status["serving"] else "not serving; start it with `edgefed serve`"
    lines = [
        f"Fleet {status['fleet']} at {status['broker']}: {serving}",
        f"Devices: {devices['enrolled']} enrolled, {devices['online']} online, {devices['eligible']} eligible"
        + explain_obstacles(devices["blockers"]),
    ]
    if status["store_problem"]:
        lines.append(f"Paused: {status['store_problem']} Work then goes on by itself.")
    if status["broker_problem"]:
        lines.append(f"Broker: {status['broker_problem']}")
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
            with_cure(task["kind"], task["detail"], task["sat_out"])
            or (describe_evaluation(task["evaluation"]) if task["evaluation"] else ""),
        )
        for task in status["tasks"]
    ]
    header = ("task", "state", "round", "loss", "sat out", "")
    lines.append(table([header, *rows]) if rows else "No tasks yet. Next: `edgefed submit TASK.toml`.")
    return "\n".join([*lines, *(["", render_releases(status["releases"])] if status["releases"] else [])])


def render_releases(releases: list[dict[str, Any]]) -> str:
    rows = [
        (
            release["name"],
            release["version"],
            release["state"].replace("_", " "),
            f"{release['stage']}/{len(release['stages'])} ({release['percent']:g}%)",
            release["installed"],
            "{current_loss:.4g} to {candidate_loss:.4g} on {devices}".format(**release["gate"])
            if release["gate"]
            else "",
            release["detail"],
        )
        for release in releases
    ]
    header = ("release", "version", "state", "stage", "installed", "gate's loss", "")
    return table([header, *rows]) if rows else "No releases. `edgefed release` makes one."


def render_installs(installs: list[dict[str, Any]]) -> str:
    rows = [
        (local_time(row["time"]), row["device"], row["outcome"], row["version"] or "none") for row in installs
    ]
    return table([("time", "device", "outcome", "then on version"), *rows])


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
            ", ".join(f"{name} v{version}" for name, version in device["models"].items()),
            local_time(device["last_contact"]),
        )
        for device in devices
    ]
    header = ("device", "state", "labels", "platform", "version", "models", "last contact")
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
    traffic = f"{size(summary['bytes_up'])} up and {size(summary['bytes_down'])} down"
    if "figures" in summary:
        runs = f"the last of {summary['rounds']} results, " if "series" in summary else ""
        return f"{summary['name']}: {runs}{traffic}. Wrote result.json, result.csv and report.html to {out}."
    spent = "" if summary["epsilon"] is None else f", epsilon {summary['epsilon']:.3g}"
    sentences = (
        f"{summary['name']}: {summary['rounds']} rounds in {summary['seconds']:.1f} s, {traffic}{spent}.",
        summary["warning"],
        f"Wrote model.onnx, rounds.jsonl, result.json and report.html to {out}.",
    )
    return " ".join(filter(None, sentences))
