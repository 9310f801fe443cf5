"""The secret that sites share, and every key that follows from it."""

import json
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from flrsp.errors import BadInputError, SealError, require_version
from flrsp.storage.files import read_bytes, write_text

VERSION = 1
LABEL = "flrsp-secret"
KEY_BYTES = 32
FINGERPRINT_BYTES = 8
STREAM_BYTES = 1 << 19
"""Of a key stream at a time, so that it stays in the CPU's cache."""


@dataclass(frozen=True)
class Secret:
    _bytes: bytes = field(repr=False)

    @classmethod
    def new(cls) -> Self:
        return cls(secrets.token_bytes(KEY_BYTES))

    def write(self, path: Path) -> None:
        write_text(path, f"{LABEL} {VERSION} {self._bytes.hex()} {self.fingerprint}\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        """People copy this file by hand, so its fingerprint is also its checksum."""
        damaged = BadInputError(f"{path} is damaged, or not from `flrsp secret`. Copy it again.")
        try:
            label, version, digits, fingerprint = read_bytes(path).decode("utf-8-sig").split()
            secret = cls(bytes.fromhex(digits))
        except ValueError:
            raise damaged from None
        if label != LABEL:
            raise damaged
        require_version(version, VERSION, path)
        if len(secret._bytes) != KEY_BYTES or secret.fingerprint != fingerprint.lower():
            raise damaged
        return secret

    @property
    def fingerprint(self) -> str:
        """Tells whether two sites hold the same secret, and nothing else."""
        return self.derive("fingerprint")[:FINGERPRINT_BYTES].hex()

    def derive(self, purpose: str, *context: str | int) -> bytes:
        """A key that is unrelated to that of any other purpose or context."""
        info = json.dumps([LABEL, VERSION, purpose, *context]).encode()
        return HKDF(SHA256(), KEY_BYTES, salt=None, info=info).derive(self._bytes)


def key_stream(key: bytes, count: int, dtype: str) -> Iterator[tuple[slice, np.ndarray]]:
    """`count` random words from AES-CTR, a part at a time, each with its place in the whole."""
    encryptor = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    zeros, at_a_time = bytes(STREAM_BYTES), STREAM_BYTES // np.dtype(dtype).itemsize
    for start in range(0, count, at_a_time):
        words = np.frombuffer(encryptor.update(zeros), dtype)[: count - start]
        yield slice(start, start + len(words)), words


def encrypt(key: bytes, plain: bytes) -> bytes:
    """AES-GCM. A key is derived for one plaintext only, so its nonce can be fixed."""
    return AESGCM(key).encrypt(bytes(12), plain, None)


def decrypt(key: bytes, sealed: bytes, what: str) -> bytes:
    try:
        return AESGCM(key).decrypt(bytes(12), sealed, None)
    except InvalidTag:
        raise SealError(f"{what} was altered, or is from another round, job or secret") from None
