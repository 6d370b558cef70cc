"""The condition on heat and voltage. It lags on the way back, so that work doesn't flutter."""

from time import monotonic

from edge_agent.eligibility.readings import UNDERVOLTAGE, Heat
from edge_agent.eligibility.report import Verdict, judge, setting
from edge_agent.eligibility.settings import EligibilitySettings

# An alarm that the work itself caused clears the moment that the work pauses.
ALARM_HOLD_SECONDS = 10.0


class Thermostat:
    def __init__(self, settings: EligibilitySettings) -> None:
        self._settings = settings
        self._cooling = False
        self._alarms: tuple[str, ...] = ()
        self._alarms_until = 0.0

    def judge(self, heat: Heat) -> Verdict:
        temperature = self._judge_temperature(heat)
        if heat.alarms:
            self._alarms, self._alarms_until = heat.alarms, monotonic() + ALARM_HOLD_SECONDS
        if monotonic() >= self._alarms_until:
            return temperature
        cure = (
            "Use a stronger power supply or a shorter cable."
            if UNDERVOLTAGE in self._alarms
            else "Let it cool."
        )
        return Verdict(False, f"{', '.join(self._alarms)}; {temperature.detail}", cure)

    def _judge_temperature(self, heat: Heat) -> Verdict:
        if heat.celsius is None:
            return Verdict(None, "no temperature reading")
        key = "max_battery_celsius" if heat.of_battery else "max_cpu_celsius"
        limit = getattr(self._settings, key)
        resume = limit - self._settings.cooling_celsius
        self._cooling = heat.celsius > (resume if self._cooling else limit)
        rule = f"must cool to {resume:g}" if self._cooling else f"limit {limit:g}"
        return judge(
            not self._cooling,
            f"{'battery' if heat.of_battery else 'processor'} at {heat.celsius:.1f} °C ({rule} °C)",
            f"Let it cool, or raise {setting(key)}.",
        )
