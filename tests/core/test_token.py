import textwrap

import pytest

from edge_agent.core.errors import EdgefedError
from edge_agent.core.identity.certificates import Invitation, InvitationTerms
from edge_agent.core.policy import Policy
from edge_agent.core.protocol.directions import BrokerAccess
from edge_agent.core.protocol.token import Token
from tests.core.cohort import TRUST, key

TERMS = InvitationTerms(5, 2e9, ("north",))
INVITATION = Invitation.issue(key("invitation").public, TERMS, key("authority"))
TOKEN = Token(
    BrokerAccess("mqtt://127.0.0.1:1"),
    TRUST,
    INVITATION,
    TERMS,
    key("invitation").secret,
    Policy(min_cohort=7),
)
TEXT = str(TOKEN)


@pytest.mark.parametrize(
    "typed", [TEXT, f" {TEXT}\r\n", f'"{TEXT}"', f"\ufeff{TEXT}", textwrap.fill(TEXT, 60)], ids=len
)
def test_a_token_survives_being_pasted(typed):
    assert Token.parse(typed) == TOKEN


@pytest.mark.parametrize(
    "typed", [TEXT[:-1], TEXT[:200], TEXT[:50] + TEXT[50:].swapcase(), TEXT + "é", "edgefed1_"], ids=len
)
def test_a_mistyped_token_is_called_that(typed):
    with pytest.raises(EdgefedError, match="mistyped or cut short"):
        Token.parse(typed)


def test_other_text_is_not_a_token():
    with pytest.raises(EdgefedError, match="edgefed invite"):
        Token.parse("hello")
