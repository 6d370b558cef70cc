"""Joins a fleet with a token, which is never stored."""

import os
from pathlib import Path

from edge_agent.core.errors import EdgefedError
from edge_agent.core.protocol.token import Token
from edge_agent.core.protocol.topics import Topics
from edge_agent.core.settings import require
from edge_agent.device.joining import Applicant
from edge_agent.state.home import AgentHome, Enrolment
from edge_agent.transport.broker_url import BrokerUrl
from edge_agent.transport.mqtt import MqttTransport, Route


def enroll(token: str, *, home: str | Path | None = None, timeout: float = 20) -> str:
    """Returns the device's id. Enrolling again in the same fleet changes nothing but the fleet's defaults."""
    parsed, folder = Token.parse(token), AgentHome(home)
    require(
        not folder.enrolled or folder.enrolment().trust.fleet == parsed.trust.fleet,
        f"{folder.path} is enrolled in another fleet. Set EDGE_AGENT_HOME to a new folder for this one.",
    )
    identity = folder.prepare()
    applicant = Applicant(identity, parsed, os.urandom)
    url = BrokerUrl.parse(parsed.broker)
    with MqttTransport(url, Route.for_device(Topics(parsed.trust.fleet), applicant.address)) as transport:
        transport.drive(applicant, until=lambda: applicant.answered, timeout=timeout)
        unanswered = f"No coordinator of this token's fleet answers at {url}. Is `edgefed serve` running?"
        if not applicant.certificate:
            raise EdgefedError(applicant.refusal or transport.problem or unanswered)
    folder.save_enrolment(Enrolment(parsed.broker, parsed.trust, applicant.certificate, parsed.policy))
    return identity.id
