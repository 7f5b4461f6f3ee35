"""A throwaway certificate authority."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_LIFETIME = timedelta(days=365)


class KeyPair(NamedTuple):
    certificate: Path
    key: Path


class Authority:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _subject("green-sandbox")
        draft = self._draft(self._name, self._key).add_extension(x509.BasicConstraints(True, 0), True)
        self.certificate = self._sign(draft, "authority")

    def issue(self, name: str, group: str = "", addresses: Iterable[str] = ()) -> KeyPair:
        """Issues a client certificate for the user `name` in `group`, which can also serve at `addresses`."""
        key = ec.generate_private_key(ec.SECP256R1())
        uses = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH, ExtendedKeyUsageOID.SERVER_AUTH])
        draft = self._draft(_subject(name, group), key).add_extension(uses, False)
        if alternatives := [_alternative_name(address) for address in addresses]:
            draft = draft.add_extension(x509.SubjectAlternativeName(alternatives), False)
        stem = name.replace(":", "-")
        key_file = self._folder / f"{stem}.key"
        key_file.write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.TraditionalOpenSSL,
                serialization.NoEncryption(),
            )
        )
        return KeyPair(self._sign(draft, stem), key_file)

    def _draft(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        return x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(hours=1),
            not_valid_after=now + _LIFETIME,
        )

    def _sign(self, draft: x509.CertificateBuilder, stem: str) -> Path:
        path = self._folder / f"{stem}.crt"
        path.write_bytes(draft.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
        return path


def _subject(name: str, group: str = "") -> x509.Name:
    parts = {NameOID.ORGANIZATION_NAME: group, NameOID.COMMON_NAME: name}
    return x509.Name(x509.NameAttribute(oid, value) for oid, value in parts.items() if value)


def _alternative_name(address: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(address))
    except ValueError:
        return x509.DNSName(address)
