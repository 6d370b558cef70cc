"""What a check of the conditions found."""

from dataclasses import dataclass

# Many healthy devices have no such sensor. Any other condition blocks when it can't be read.
_MAY_BE_UNKNOWN = frozenset({"heat", "memory", "disk"})


@dataclass(frozen=True)
class Verdict:
    """`ok` is None where the reading is unknown. `cure` says what the owner can do."""

    ok: bool | None
    detail: str
    cure: str = ""


@dataclass(frozen=True)
class Report:
    conditions: dict[str, Verdict]

    @property
    def blockers(self) -> list[str]:
        return [
            name
            for name, verdict in self.conditions.items()
            if not (verdict.ok or (verdict.ok is None and name in _MAY_BE_UNKNOWN))
        ]

    @property
    def reasons(self) -> str:
        return "; ".join(f"{name}: {self.conditions[name].detail}" for name in self.blockers)

    @property
    def eligible(self) -> bool:
        return not self.blockers


def judge(ok: bool, detail: str, cure: str) -> Verdict:
    return Verdict(ok, detail, "" if ok else cure)


def setting(line: str) -> str:
    """How a cure names a setting, so that the owner can find its place."""
    return f"`{line}` under [eligibility] in settings.toml"
