"""The X.509 certificates by which the fleet's own broker and its clients know each other.

    authority -+- each invitation, as a client
               +- the coordinator's issuer -+- the broker
                                            +- each device, and the coordinator, as a client

Only the broker's certificate lapses, and `serve` renews it. A device may lie in a drawer for years and must
still get in; revocation is what ends its access.
"""

import ipaddress
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from edge_agent.core.identity.keys import SigningKey, key_id

BROKER_LIFETIME = timedelta(days=365)

_LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)  # A Pi boots with the time at which it was last switched off.
_NEVER = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)  # RFC 5280's way to say so.


class Issuer:
    def __init__(self, key: SigningKey) -> None:
        self._key = key

    def issuer(self, public: bytes, *, issuers_below: int) -> bytes:
        unused = (
            "digital_signature",
            "content_commitment",
            "key_encipherment",
            "data_encipherment",
            "key_agreement",
            "encipher_only",
            "decipher_only",
        )
        usage = x509.KeyUsage(key_cert_sign=True, crl_sign=True, **dict.fromkeys(unused, False))
        return self._sign(
            _issuer_name(public), public, _NEVER, x509.BasicConstraints(True, issuers_below), usage
        )

    def client(self, user: str, public: bytes, *, expires: datetime = _NEVER) -> bytes:
        """The broker takes `user` as the client's name."""
        return self._sign(user, public, expires, *_leaf(ExtendedKeyUsageOID.CLIENT_AUTH))

    def broker(self, hosts: Iterable[str], public: bytes) -> bytes:
        names = x509.SubjectAlternativeName(list(map(_host_name, sorted(hosts))))
        expires = datetime.now(UTC) + BROKER_LIFETIME
        return self._sign("broker", public, expires, *_leaf(ExtendedKeyUsageOID.SERVER_AUTH), names)

    def _sign(self, subject: str, public: bytes, expires: datetime, *extensions: x509.ExtensionType) -> bytes:
        key = Ed25519PublicKey.from_public_bytes(public)
        builder = x509.CertificateBuilder(
            issuer_name=_name(_issuer_name(self._key.public)),
            subject_name=_name(subject),
            public_key=key,
            serial_number=x509.random_serial_number(),
            not_valid_before=_LONG_AGO,
            not_valid_after=expires,
        )
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(key),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.private_key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(
                extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            )
        return builder.sign(self._key.private_key, None).public_bytes(Encoding.DER)


def _leaf(purpose: x509.ObjectIdentifier) -> tuple[x509.ExtensionType, ...]:
    return x509.BasicConstraints(False, None), x509.ExtendedKeyUsage([purpose])


def _issuer_name(public: bytes) -> str:
    return f"edgefed {key_id(public)}"


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.encode("idna").decode())
