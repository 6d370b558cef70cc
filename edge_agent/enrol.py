"""Joins a fleet with a token, which is never stored."""

import os
import time
from contextlib import closing
from pathlib import Path

from edge_agent.core.errors import EdgefedError
from edge_agent.core.identity.keys import KEY_BYTES, SigningKey
from edge_agent.core.protocol.directions import Credential
from edge_agent.core.protocol.token import Token
from edge_agent.core.protocol.topics import Topics
from edge_agent.core.settings import require
from edge_agent.device.joining import Applicant
from edge_agent.host.files import is_held
from edge_agent.host.tables import local_time
from edge_agent.state.home import AgentHome, Enrolment
from edge_agent.state.ledger import Ledger
from edge_agent.transport.broker_url import BrokerUrl
from edge_agent.transport.mqtt import MqttTransport, Route


def enroll(
    token: str, *, home: str | Path | None = None, timeout: float = 20, new_identity: bool = False
) -> str:
    """Returns the device's id. Enrolling again in the same fleet keeps it, unless `new_identity` is set."""
    parsed, folder = Token.parse(token), AgentHome(home)
    if new_identity:
        require(not is_held(folder.lock), f"An agent is running in {folder.path}. Stop it first.")
        identity = SigningKey(os.urandom(KEY_BYTES))
    else:
        require(
            not folder.enrolled or folder.enrolment().trust.fleet == parsed.trust.fleet,
            f"This token is for another fleet than the one that {folder.path} is enrolled in. "
            "Set EDGE_AGENT_HOME to a new folder, or leave that fleet with --new-identity.",
        )
        identity = folder.prepare()
    enrolment = _apply(identity, parsed, timeout)
    if new_identity:  # Only now, so that a refused token costs the device nothing.
        folder.replace_identity(identity)
    if not folder.enrolled:
        with closing(Ledger(folder.ledger)) as ledger:
            ledger.mark_copy(False)
    folder.save_enrolment(enrolment)
    return identity.id


def _apply(identity: SigningKey, token: Token, timeout: float) -> Enrolment:
    applicant = Applicant(identity, token, os.urandom)
    route = Route.for_device(Topics(token.trust.fleet), applicant.address)
    with MqttTransport(token.broker, route, Credential(token.secret, token.tls_chain)) as transport:
        transport.drive(applicant, until=lambda: applicant.answered, timeout=timeout)
        if not applicant.certificate:
            raise EdgefedError(applicant.refusal or _why_unanswered(token, transport.problem))
    return Enrolment((token.broker,), token.trust, applicant.certificate, applicant.tls_chain, token.policy)


def _why_unanswered(token: Token, problem: str | None) -> str:
    if time.time() > token.terms.expires:
        return f"The token expired at {local_time(token.terms.expires)}, by this clock. Ask for a new one."
    return problem or (
        f"No coordinator of this token's fleet answers at {BrokerUrl.parse(token.broker.url)}. "
        "Either `edgefed serve` isn't running, or the token is from another fleet."
    )
