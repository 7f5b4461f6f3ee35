"""The webhook's certificate. It is its own authority, which signs nothing else."""

import contextlib
import os
import ssl
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_LIFETIME = timedelta(days=365)
_RENEWAL = timedelta(days=90)  # before its end
_CLOCK_SKEW = timedelta(days=1)
_LARGEST_BYTES = 8192  # less than a pipe holds


class Certificate(NamedTuple):
    """All in PEM."""

    served: bytes
    key: bytes
    bundle: bytes  # it and its predecessor, which another replica may still serve

    @classmethod
    def issue(cls, host: str, now: datetime, predecessor: bytes = b"") -> Self:
        key, serial = ec.generate_private_key(ec.SECP256R1()), x509.random_serial_number()
        name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"green-scheduler {serial:x}")])
        draft = (
            x509.CertificateBuilder(name, name, key.public_key(), serial, now - _CLOCK_SKEW, now + _LIFETIME)
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )
        served = draft.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
        private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        return cls(served, private, served + predecessor)

    def expiry(self, host: str) -> datetime | None:
        """None if it cannot serve this host."""
        try:
            certificate = x509.load_pem_x509_certificate(self.served)
            hosts = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            self.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        except (ValueError, OSError, x509.ExtensionNotFound):
            return None
        is_fit = x509.DNSName(host) in hosts and self.served in self.bundle
        return certificate.not_valid_after_utc if is_fit else None

    def renewed(self, host: str, now: datetime) -> Self:
        """Itself, while it is good."""
        if (expiry := self.expiry(host)) and now < expiry - _RENEWAL:
            return self
        return self.issue(host, now, self.served if expiry else b"")

    def load_into(self, context: ssl.SSLContext) -> None:
        with _as_file(self.served) as served, _as_file(self.key) as key:
            context.load_cert_chain(served, key, password="")


@contextlib.contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """The ssl module reads only files, and our file system is read-only."""
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as pipe:
            pipe.write(content[:_LARGEST_BYTES])
        yield f"/dev/fd/{reading}"
