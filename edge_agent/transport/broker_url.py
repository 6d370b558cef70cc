"""Where a broker is."""

import re
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

from edge_agent.core.errors import EdgefedError

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
_PROBLEM = (
    "A broker's address must look like HOST:PORT or mqtt://HOST:PORT, or start with mqtts://, ws:// or "
    "wss://. Percent-encode any symbols in a password."
)


@dataclass(frozen=True)
class BrokerUrl:
    scheme: str
    host: str
    port: int
    path: str = ""
    username: str | None = None
    password: str | None = None

    @classmethod
    def parse(cls, url: str, *, scheme: str = "mqtt", port: int | None = None) -> "BrokerUrl":
        """`scheme` and `port` stand in where `url` has none."""
        try:
            parts = urlsplit(url.strip() if "://" in url else f"{scheme}://{url.strip()}")
            host, given_port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError as error:
            raise EdgefedError(_PROBLEM) from error
        if (
            parts.scheme not in _DEFAULT_PORTS
            or not re.fullmatch(r"[\w.:-]+", host)
            or given_port == 0
            or parts.fragment
        ):
            raise EdgefedError(_PROBLEM)
        path = parts.path + (f"?{parts.query}" if parts.query else "")
        credentials = (part and unquote(part) for part in (parts.username, parts.password))
        return cls(parts.scheme, host, given_port or port or _DEFAULT_PORTS[parts.scheme], path, *credentials)

    @property
    def uses_tls(self) -> bool:
        return self.scheme in ("mqtts", "wss")

    @property
    def uses_websockets(self) -> bool:
        return self.scheme in ("ws", "wss")

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def with_credentials(self) -> str:
        credentials = ":".join(quote(part, safe="") for part in (self.username, self.password) if part)
        return f"{self.scheme}://{credentials}{'@' if credentials else ''}{self.address}{self.path}"

    def __str__(self) -> str:
        """Fit to be shown: it has no credentials, and no query, which can hold some."""
        return f"{self.scheme}://{self.address}{self.path.partition('?')[0]}"
