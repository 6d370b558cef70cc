"""Codes and figures from devices, in an operator's words."""

from collections.abc import Mapping, Sequence
from typing import Any

from edge_agent.core.errors import Reason
from edge_agent.host.command import printable

OBSTACLES = {
    "charging": "on battery",
    "battery": "low on charge",
    "idle": "in use",
    "network": "not on an allowed network",
    "heat": "too hot",
    "memory": "short of memory",
    "disk": "short of disk",
    "hours": "outside their hours",
    "data_cap": "at their data cap",
    "runtime": "without ONNX Runtime",
    "readings": "still reading their conditions",
    "no_budget": "out of privacy budget",
    "silent": "not answering",
    "benched": "benched for holding rounds up",
}

CURES: dict[str, str] = {
    Reason.NO_DATASET: "Give each device the dataset that [data] names.",
    Reason.UNREADABLE_DATA: "Correct the files that the devices name.",
    Reason.MISSING_COLUMN: "For a table, `features` and `label` in [data] must name its columns.",
    Reason.MISSING_VALUES: "Set `missing` in [data].",
    Reason.WRONG_SHAPE: "The data's shape must be that of the model's input.",
    Reason.BAD_LABELS: "Labels must suit the loss, and count from 0 unless `classes` in [data] lists them.",
    Reason.UPDATE_NOT_FINITE: "Lower `learning_rate`, or standardise the features.",
}


def explain_obstacles(counts: Mapping[str, int]) -> str:
    """Such as "; 12 on battery; 2 sat out (wrong_shape)"."""
    commonest = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:6]
    return "".join(f"; {count} {describe_obstacle(code)}" for code, count in commonest)


def cure_for(sat_out: Mapping[str, int], cures: Mapping[str, str] = CURES) -> str:
    """For the commonest reason, if there is one to suggest."""
    return cures.get(max(sat_out, key=sat_out.__getitem__, default=""), "")


def with_cure(kind: str, detail: str, sat_out: Mapping[str, int]) -> str:
    """What a task waits for, and what to change if that is devices that sat out. A query brings its own."""
    cure = cure_for(sat_out) if kind == "training" and "sat out" in detail else ""
    return f"{detail}. {cure}" if cure else detail


def with_labels(labels: Sequence[str]) -> str:
    return f" labelled {' and '.join(map(repr, labels))}" if labels else ""


def describe_evaluation(scores: Mapping[str, Any]) -> str:
    """Each ± is the standard deviation across devices."""
    accuracy = (
        ""
        if scores["accuracy"] is None
        else f", accuracy {scores['accuracy']:.1%} ± {scores['accuracy_spread']:.1%}"
    )
    loss = f"{scores['loss']:.4g} ± {scores['loss_spread']:.2g}"
    return f"held-out loss {loss}{accuracy} across {scores['devices']} devices"


def describe_obstacle(code: str) -> str:
    if code in OBSTACLES:
        return OBSTACLES[code]
    return f"sat out ({code})" if code in set(Reason) else f"held by {printable(code)[:40]}"
