"""The condition on the link: Wi-Fi or Ethernet, not metered, and one that the owner allows."""

from edge_agent.eligibility.readings import Link, Medium, Unreadable
from edge_agent.eligibility.report import Verdict, setting
from edge_agent.eligibility.settings import EligibilitySettings

_ALLOW_UNKNOWN = f"If the link costs nothing, set {setting('allow_unknown_link = true')}."
_ALLOW_METERED = (
    f"Join a Wi-Fi or Ethernet network that isn't metered, or set {setting('allow_metered = true')}."
)
_REVEAL_NAME = (
    "On Android, let Termux:API use your location all the time. Elsewhere, the name comes from "
    f"NetworkManager. Or remove {setting('networks')}."
)
_METERING = {True: "metered", False: "not metered", None: "can't tell whether it is metered"}


def judge_network(link: Link | Unreadable, settings: EligibilitySettings) -> Verdict:
    if isinstance(link, Unreadable):
        return _judge_unreadable(link, settings)
    if link.medium is Medium.LOOPBACK:
        return Verdict(True, link.medium.value)
    if link.medium is Medium.OFFLINE:
        return Verdict(False, link.medium.value, "Connect to Wi-Fi or Ethernet.")
    detail = _describe(link)
    if link.metered and not settings.allow_metered:
        return Verdict(False, detail, _ALLOW_METERED)
    if link.medium is Medium.UNKNOWN and not settings.allow_unknown_link:
        return Verdict(None, detail, _ALLOW_UNKNOWN)
    if not settings.networks or link.ssid in settings.networks or link.interface in settings.networks:
        return Verdict(True, detail)
    if link.medium is Medium.WIFI and link.ssid is None:
        return Verdict(None, f"{detail}; its name can't be read", _REVEAL_NAME)
    return Verdict(
        False, f"{detail}; not an allowed network", f"Join one of {setting('networks')}, or add it."
    )


def _judge_unreadable(link: Unreadable, settings: EligibilitySettings) -> Verdict:
    if settings.networks:
        return Verdict(None, link.detail, f"{link.cure} Until then, no name in `networks` can match.".strip())
    if settings.allow_unknown_link:
        return Verdict(True, f"{link.detail}; an unknown link is allowed")
    return Verdict(None, link.detail, f"{link.cure} {_ALLOW_UNKNOWN}".strip())


def _describe(link: Link) -> str:
    names = ", ".join(repr(name) for name in (link.ssid, link.interface) if name)
    place = f"{link.medium} ({names})" if names else link.medium
    return f"{place}: {_METERING[link.metered]}"
