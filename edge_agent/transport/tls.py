"""TLS contexts from keys and certificates that are held in memory."""

import ssl
from pathlib import Path
from tempfile import TemporaryDirectory

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from edge_agent.core.identity.keys import SigningKey
from edge_agent.core.protocol.directions import BrokerAccess, Credential


def client_context(access: BrokerAccess, credential: Credential | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=access.authorities or None)
    if access.mutual and credential and credential.chain:
        load_credential(context, credential)
    return context


def load_credential(context: ssl.SSLContext, credential: Credential) -> None:
    with TemporaryDirectory() as private_folder:  # The ssl module reads a key only from a file.
        path = Path(private_folder) / "credential.pem"
        path.write_text(key_pem(credential.secret) + chain_pem(credential.chain))
        context.load_cert_chain(path)


def key_pem(secret: bytes) -> str:
    return (
        SigningKey(secret)
        .private_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        .decode()
    )


def chain_pem(chain: tuple[bytes, ...]) -> str:
    return "".join(map(ssl.DER_cert_to_PEM_cert, chain))
