"""Which step of a connection failed: name, port, certificate, clock or credentials."""

import socket
import ssl
from datetime import UTC, datetime

from edge_agent.transport.broker_url import BrokerUrl

_NOT_YET_VALID, _EXPIRED = 9, 10  # OpenSSL's X509_V_ERR_ codes


def explain_failure(url: BrokerUrl, error: BaseException | None) -> str:
    match error:
        case socket.gaierror():
            return f"The broker's name, {url.host}, can't be looked up. Check it, and this machine's DNS."
        case ssl.SSLCertVerificationError() if error.verify_code in (_NOT_YET_VALID, _EXPIRED):
            return (
                f"This machine's clock says {datetime.now(UTC):%Y-%m-%d %H:%M} UTC, when the certificate of "
                f"{url} isn't valid. Set the clock or, if it is right, renew the certificate."
            )
        case ssl.SSLCertVerificationError():
            return f"The certificate of {url} is not the one expected: {error.verify_message}."
        case ssl.SSLError() | ConnectionResetError() if url.uses_tls:
            return f"{url} doesn't speak TLS, or has no usable certificate ({error})."
        case _:
            cause = getattr(error, "strerror", None) or error
            return (
                f"Nothing answers on port {url.port} of {url.host} ({cause}). "
                "Check that `edgefed serve` or the broker runs there, and the firewall."
            )


def explain_refusal(url: BrokerUrl, reason: str) -> str:
    return f"The broker at {url} refused these credentials ({reason}). They may be wrong, or revoked."


def explain_hang_up(url: BrokerUrl) -> str:
    """Under TLS 1.3, a client learns that its certificate was refused only when the connection closes."""
    if url.uses_tls:
        return explain_refusal(url, "it hung up after the TLS handshake")
    return f"{url} hung up at once. It may expect TLS, or not be an MQTT broker."
