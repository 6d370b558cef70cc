"""Where a broker is."""

from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from edge_agent.core.errors import EdgefedError

_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


@dataclass(frozen=True)
class BrokerUrl:
    scheme: str
    host: str
    port: int
    path: str = ""
    username: str | None = None
    password: str | None = None

    @classmethod
    def parse(cls, url: str) -> "BrokerUrl":
        problem = (
            "The broker's address must look like mqtt://HOST:PORT, or start with mqtts://, ws:// or wss://."
        )
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            port = parts.port
        except ValueError as error:
            raise EdgefedError(problem) from error
        if parts.scheme not in _DEFAULT_PORTS or not parts.hostname or port == 0:
            raise EdgefedError(problem)
        username, password = (part and unquote(part) for part in (parts.username, parts.password))
        return cls(
            parts.scheme, parts.hostname, port or _DEFAULT_PORTS[parts.scheme], parts.path, username, password
        )

    @property
    def uses_tls(self) -> bool:
        return self.scheme in ("mqtts", "wss")

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        """Without the credentials."""
        return f"{self.scheme}://{self.address}{self.path}"
