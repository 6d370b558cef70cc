from tests.end_to_end.conftest import needs_mosquitto, site
from tests.rounds.conftest import fleet_for

__all__ = ["fleet_for", "needs_mosquitto", "site"]
