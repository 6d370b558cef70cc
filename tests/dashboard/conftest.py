import pytest
from click.testing import CliRunner

from coordinator.cli import cli
from coordinator.dashboard.access import Access
from coordinator.dashboard.process import running_dashboard
from edge_agent.host.files import exclusively
from tests.dashboard.lived_in import LivedIn, Visitor
from tests.end_to_end.conftest import site  # noqa: F401
from tests.programs import needs
from tests.store.conftest import postgres  # noqa: F401


@pytest.fixture(scope="package")
def fleet(tmp_path_factory):
    """Tests only read it. The lock makes it look served."""
    with LivedIn(tmp_path_factory.mktemp("lived-in")) as fleet, exclusively(fleet.home.lock, ""):
        yield fleet


@pytest.fixture(scope="package")
def get(fleet):
    with running_dashboard(fleet.home, Access()) as url:
        yield Visitor(url.rstrip("/"))


@pytest.fixture
def edgefed():
    """The command, without the second that a process takes to start."""

    def run(home, *words):
        result = CliRunner().invoke(cli, list(map(str, words)), env={"EDGEFED_HOME": str(home)})
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture(scope="package")
def _chromium():
    needs("chromium", "chromedriver")
    from tests.dashboard.browser import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(_chromium):
    _chromium.resize(1280)
    yield _chromium
    assert _chromium.open("about:blank").complaints() == []
