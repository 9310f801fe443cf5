"""The server's signature on an instruction.

Flower lets any site send another a message in the server's name. So the server signs with the key
of its certificate, and a site checks that against the authority that it already trusts.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA384
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from flrsp.errors import RefusalError
from flrsp.storage.files import read_bytes

CONTEXT = b"flrsp instruction"
"""With the digest it is shorter than anything that TLS signs, so neither passes for the other."""
ALGORITHM = ec.ECDSA(SHA384())


def _signed_bytes(config: Mapping[str, Any]) -> bytes:
    return CONTEXT + hashlib.sha256(json.dumps([config["job"], config["order"]]).encode()).digest()


@dataclass(frozen=True)
class Signer:
    key: ec.EllipticCurvePrivateKey
    certificate: bytes

    @classmethod
    def read(cls, key_file: Path, certificate_file: Path) -> Self:
        key = load_pem_private_key(read_bytes(key_file), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return cls(key, read_bytes(certificate_file))

    def signature(self, config: Mapping[str, Any]) -> dict[str, bytes]:
        """The entries to add to a config that holds a job and an order."""
        signature = self.key.sign(_signed_bytes(config), ALGORITHM)
        return {"signature": signature, "certificate": self.certificate}


def verify(config: Mapping[str, Any], authority_file: Path) -> None:
    authority = x509.load_pem_x509_certificate(read_bytes(authority_file))
    try:
        certificate = x509.load_pem_x509_certificate(config["certificate"])
        certificate.verify_directly_issued_by(authority)
        key = certificate.public_key()
        if not isinstance(key, ec.EllipticCurvePublicKey):
            raise InvalidSignature
        key.verify(config["signature"], _signed_bytes(config), ALGORITHM)
    except (InvalidSignature, KeyError, TypeError, ValueError):
        raise RefusalError("the instruction does not bear the server's signature") from None
