from contextlib import ExitStack

import pytest

from tests.end_to_end.site import Site
from tests.mosquitto import PROGRAM, mosquitto
from tests.programs import needs


@pytest.fixture
def needs_mosquitto():
    needs(PROGRAM or "mosquitto")


@pytest.fixture
def mosquitto_url(needs_mosquitto, tmp_path):
    with mosquitto(tmp_path) as url:
        yield url


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield Site(tmp_path, stack)


@pytest.fixture(params=["amqtt", "mosquitto"])
def served(request, site):
    """A site whose coordinator is running, on each kind of broker."""
    site.init(request.getfixturevalue("mosquitto_url") if request.param == "mosquitto" else None)
    site.serve()
    return site
