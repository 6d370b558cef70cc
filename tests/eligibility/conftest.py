import pytest

from edge_agent.eligibility import Eligibility, EligibilitySettings, commands
from tests.eligibility.phone import Phone


class Clock:
    def __init__(self):
        self.now = 1000.0

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def quick_timeout(monkeypatch):
    monkeypatch.setattr(commands, "TIMEOUT_SECONDS", 0.5)


@pytest.fixture
def phone(tmp_path, monkeypatch):
    return Phone(tmp_path).adopt(monkeypatch)


@pytest.fixture
def eligibility_with(tmp_path):
    def build(*, extra=None, platform=None, **settings):
        return Eligibility(
            EligibilitySettings(**settings),
            home=tmp_path / "not/enrolled",
            broker_host=None,
            extra=extra or {},
            platform=platform,
        )

    return build
