from tests.rounds.conftest import fleet_for

__all__ = ["fleet_for"]
