"""The conditions on power: plugged in, and enough charge."""

from edge_agent.eligibility.readings import Power, Unreadable
from edge_agent.eligibility.report import Verdict, judge, setting
from edge_agent.eligibility.settings import EligibilitySettings


def judge_charging(power: Power | Unreadable, settings: EligibilitySettings) -> Verdict:
    if not settings.require_charging:
        return Verdict(True, "not required")
    if isinstance(power, Unreadable) or power.plugged is None:
        return _unknown(power, "the power source is unknown", "require_charging = false")
    if not power.has_battery:
        return Verdict(True, "on mains power")
    return judge(power.plugged, "plugged in" if power.plugged else "unplugged", "Plug the device in.")


def judge_battery(power: Power | Unreadable, settings: EligibilitySettings) -> Verdict:
    minimum = settings.min_battery_percent
    if not minimum:
        return Verdict(True, "any level is allowed")
    if isinstance(power, Power) and not power.has_battery:
        return Verdict(True, "no battery")
    if isinstance(power, Unreadable) or power.percent is None:
        return _unknown(power, "the battery's level is unknown", "min_battery_percent = 0")
    return judge(
        power.percent > minimum,
        f"{power.percent:.0f}% (must be above {minimum:g}%)",
        f"Let it charge, or lower {setting('min_battery_percent')}.",
    )


def _unknown(power: Power | Unreadable, detail: str, waiver: str) -> Verdict:
    cause = power if isinstance(power, Unreadable) else Unreadable(detail)
    return Verdict(None, cause.detail, f"{cause.cure} To work regardless, set {setting(waiver)}.".strip())
