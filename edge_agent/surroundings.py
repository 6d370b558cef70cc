"""The eligibility conditions of the device in a home, with its daily data cap among them."""

from collections.abc import Callable, Mapping

from edge_agent.core.policy import MEGABYTE
from edge_agent.eligibility import Eligibility, Verdict, Watcher
from edge_agent.eligibility.report import judge
from edge_agent.state.home import AgentHome
from edge_agent.state.ledger import Ledger
from edge_agent.transport.broker_url import BrokerUrl


def eligibility_of(
    home: AgentHome, ledger: Ledger, *, extra: Mapping[str, Callable[[], bool | Verdict]]
) -> Eligibility:
    settings, conditions = home.settings(), dict(extra)
    if cap := settings.policy.daily_data_mb:
        conditions["data_cap"] = lambda: _judge_data(ledger.bytes_today() / MEGABYTE, cap)
    host = BrokerUrl.parse(home.enrolment().brokers[0].url).host if home.enrolled else None
    return Eligibility(settings.eligibility, home=home.path, broker_host=host, extra=conditions)


def _judge_data(used: float, cap: float) -> Verdict:
    cure = "Wait, or raise `daily_data_mb` under [policy] in settings.toml."
    return judge(used < cap, f"{used:.1f} of {cap:g} MB used in the last day", cure)


class Surroundings(Watcher):
    def require_room(self, *, memory_bytes: int, disk_bytes: int) -> None:
        self._eligibility.require_room(memory_bytes=memory_bytes, disk_bytes=disk_bytes)

    def summary(self) -> str:
        reasons = self.report.reasons
        return f"Not eligible ({reasons})." if reasons else "Eligible."
