"""A federation's certificates and node keys."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as codec
from cryptography.hazmat.primitives.asymmetric import ec

VALID_DAYS = 825


def _new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP384R1())


def _private(key: ec.EllipticCurvePrivateKey, form: codec.PrivateFormat) -> str:
    return key.private_bytes(codec.Encoding.PEM, form, codec.NoEncryption()).decode()


def node_key() -> tuple[str, str]:
    """A private and a public key in OpenSSH's format, which Flower reads."""
    key = _new_key()
    public = key.public_key().public_bytes(codec.Encoding.OpenSSH, codec.PublicFormat.OpenSSH)
    return _private(key, codec.PrivateFormat.OpenSSH), public.decode()


def certificates(host: str) -> tuple[str, str, str]:
    """A new authority's certificate, and the server's certificate and key.

    The authority's key is thrown away, so it can never sign anything else.
    """
    authority, server, now = _new_key(), _new_key(), datetime.now(UTC)

    def signed(name: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> str:
        is_authority = key is authority
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN=FLRSP {name}"))
            .issuer_name(x509.Name.from_rfc4514_string("CN=FLRSP authority"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=VALID_DAYS))
            .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(
                x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()), False
            )
            .add_extension(extension, critical=is_authority)
            .sign(authority, hashes.SHA384())
        )
        return certificate.public_bytes(codec.Encoding.PEM).decode()

    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    names = x509.SubjectAlternativeName(
        [_name(name) for name in dict.fromkeys([host, "127.0.0.1"])]
    )
    return (
        signed("authority", authority, signs_certificates),
        signed("server", server, names),
        _private(server, codec.PrivateFormat.PKCS8),
    )


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
