"""Where the dashboard listens, and whom it answers."""

import base64
import errno
import hmac
import re
import socket
import ssl
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from cryptography import x509

from coordinator.home.addresses import is_loopback
from edge_agent.core.errors import EdgefedError
from edge_agent.core.settings import require

TOKEN_VARIABLE = "EDGEFED_DASHBOARD_TOKEN"
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]{0,253}))(?::(?P<port>[0-9]{1,5}))?")


@dataclass(frozen=True)
class Access:
    host: str = "127.0.0.1"
    port: int = 0
    """0 takes any that is free."""
    token: str = field(default="", repr=False)
    certificate: str | None = None
    key: str | None = None
    names: tuple[str, ...] = ()
    """Those in the certificate."""

    def knows_host(self, header: str) -> bool:
        """Another site's name, pointed at this machine, would let that site's scripts read the pages."""
        host, _ = _split(header)
        return is_loopback(host) or any(fnmatchcase(host, name) for name in self.names)

    def admits(self, authorization: str) -> bool:
        """The token comes as a bearer's, or from a browser as the password of any user."""
        scheme, _, given = authorization.partition(" ")
        try:
            if scheme.lower() == "basic":
                given = base64.b64decode(given).decode().partition(":")[2]
        except ValueError:
            given = ""
        return not self.token or hmac.compare_digest(given.encode(), self.token.encode())

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            return socket.create_server((self.host, self.port), family=family)
        except (OSError, TypeError) as error:
            problem = {
                errno.EADDRINUSE: f"port {self.port} is in use",
                errno.EACCES: f"this user may not open port {self.port}",
            }.get(getattr(error, "errno", 0), "this machine has no such address")
            raise EdgefedError(
                f"The dashboard can't listen on {_join(self.host, self.port)}: {problem}. "
                "Choose another with --dashboard HOST:PORT."
            ) from error

    def url(self, port: int) -> str:
        host = next((name for name in self.names if "*" not in name), self.host)
        host = self.host if is_loopback(self.host) else host
        return f"{'https' if self.certificate else 'http'}://{_join(host, port)}/"


def choose_access(
    address: str, *, token: str = "", certificate: Path | None = None, key: Path | None = None
) -> Access:
    """`address` is HOST:PORT, or a port on loopback."""
    host, port = _split(f":{address}" if address.isdigit() else address)
    if port is None or port > 65_535:
        raise EdgefedError(f"--dashboard takes HOST:PORT, such as 127.0.0.1:8080, and not {address!r}.")
    host = host or Access.host
    require(
        not token or re.fullmatch(r"[!-~]{16,}", token) is not None,
        f"{TOKEN_VARIABLE} must be at least 16 ASCII characters with no spaces. "
        "`openssl rand -hex 16` makes one.",
    )
    require(not key or bool(certificate), "--dashboard-key goes with --dashboard-cert.")
    needs = {
        f"a token in ${TOKEN_VARIABLE}": token,
        "TLS from --dashboard-cert and --dashboard-key": certificate,
    }
    missing = " and ".join(need for need, given in needs.items() if not given)
    require(
        is_loopback(host) or not missing,
        f"A dashboard on {host} can be reached from other machines, so it needs {missing}. "
        f"Or keep it to this one with --dashboard 127.0.0.1:{port}.",
    )
    if not certificate:
        return Access(host, port, token)
    key = key or certificate
    return Access(host, port, token, str(certificate), str(key), _names_in(certificate, key))


def _names_in(certificate: Path, key: Path) -> tuple[str, ...]:
    pem, _ = certificate.read_bytes(), key.read_bytes()  # Unlike ssl, these name a file that is missing.
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        extensions = x509.load_pem_x509_certificates(pem)[0].extensions
        names = extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ssl.SSLError, ValueError) as error:
        raise EdgefedError(
            f"{certificate} and {key} aren't a certificate and its key. Give --dashboard-cert and "
            "--dashboard-key a matching pair of PEM files, with no passphrase."
        ) from error
    except x509.ExtensionNotFound as error:
        raise EdgefedError(
            f"{certificate} names no host, so browsers would refuse it. Give it a subjectAltName."
        ) from error
    hosts = (*names.get_values_for_type(x509.DNSName), *names.get_values_for_type(x509.IPAddress))
    return tuple(str(host).lower() for host in hosts)


def _split(address: str) -> tuple[str, int | None]:
    if not (match := _ADDRESS.fullmatch(address.strip().lower())):
        return "", None
    return match["ipv6"] or match["name"], int(match["port"]) if match["port"] else None


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
