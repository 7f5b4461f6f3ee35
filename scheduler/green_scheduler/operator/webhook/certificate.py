"""The webhook's certificate: how it is issued, shared among the replicas, and made known to the API server.

The certificate is its own authority, which signs nothing else. So no other key has to be kept safe.
"""

import asyncio
import logging
import ssl
from base64 import b64decode
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import NamedTuple, Self

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from green_api.kube import kinds
from green_api.kube.backoff import retry
from green_api.kube.client import STRATEGIC_PATCH, ApiError, Client
from green_api.kube.credentials import as_file
from green_api.objects.others import Webhook, WebhookClientConfig, WebhookConfiguration

log = logging.getLogger(__name__)

_LIFETIME = timedelta(days=365)
_RENEWAL = timedelta(days=90)  # It is renewed this long before it expires.
_CLOCK_SKEW = timedelta(days=1)
_SECRET_KEYS = ("tls.crt", "tls.key", "ca.crt")
_CHECK_SECONDS = 5.0


class Certificate(NamedTuple):
    """The three values of the Secret, each in PEM."""

    served: bytes
    key: bytes
    bundle: bytes  # this certificate and the one before it, which another replica may still serve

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
        """When it expires, or None if it is damaged or cannot serve this host."""
        try:
            certificate = x509.load_pem_x509_certificate(self.served)
            hosts = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            self.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        except (ValueError, OSError, x509.ExtensionNotFound):
            return None
        is_fit = x509.DNSName(host) in hosts and self.served in self.bundle
        return certificate.not_valid_after_utc if is_fit else None

    def renewed(self, host: str, now: datetime) -> Self:
        """Returns this certificate while it is good, and otherwise a new one."""
        if (expiry := self.expiry(host)) and now < expiry - _RENEWAL:
            return self
        return self.issue(host, now, self.served if expiry else b"")

    def load_into(self, context: ssl.SSLContext) -> None:
        with as_file(self.served) as served, as_file(self.key) as key:
            context.load_cert_chain(served, key, password="")


class CertificateRotator:
    """Every replica runs one. If several issue at once, the Secret's resourceVersion settles which wins."""

    def __init__(self, client: Client, namespace: str, name: str) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.has_tried = False
        self._last_status: int | None = None  # of the failure before this try
        self._client = client
        self._name = name
        self._namespace = namespace
        self._secret = f"{name}-webhook"
        self._host = f"{name}.{namespace}.svc"

    async def run(self) -> None:
        while True:
            await retry(self._sync, when=lambda _: True, on_failure=self._failed, first=0.5, longest=0.8)
            self._last_status, self.has_tried = None, True
            await asyncio.sleep(_CHECK_SECONDS)

    async def _sync(self) -> None:
        """The API server is told to trust a new certificate before we serve it."""
        certificate = await self._shared()
        try:
            await self._publish(certificate.bundle)
        finally:
            certificate.load_into(self.context)

    def _failed(self, error: ApiError) -> None:
        """A conflict only means that another replica was faster. Any other failure is logged once."""
        if error.status not in (HTTPStatus.CONFLICT, self._last_status):
            log.warning("the webhook may miss pods: %s", error)
        self._last_status = error.status
        self.has_tried |= error.status != HTTPStatus.CONFLICT

    async def _shared(self) -> Certificate:
        """Returns the certificate in the Secret, after renewing it there if that is due."""
        key = f"{self._namespace}/{self._secret}"
        try:
            answer = await self._client.get(kinds.SECRETS, key)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            empty = {"metadata": {"name": self._secret}}
            answer = await self._client.create(kinds.SECRETS, self._namespace, empty)
        secret = msgspec.json.decode(answer)
        stored = Certificate(*(b64decode(secret.get("data", {}).get(each, "")) for each in _SECRET_KEYS))
        if (certificate := stored.renewed(self._host, datetime.now(UTC))) is not stored:
            data = dict(zip(_SECRET_KEYS, certificate, strict=True))
            version = {"resourceVersion": secret["metadata"]["resourceVersion"]}
            await self._client.patch(kinds.SECRETS, key, {"metadata": version, "data": data})
            log.info("issued a certificate for %s", self._host)
        return certificate

    async def _publish(self, bundle: bytes) -> None:
        answer = await self._client.get(kinds.MUTATING_WEBHOOKS, self._name)
        hooks = msgspec.json.decode(answer, type=WebhookConfiguration).webhooks
        if stale := [
            Webhook(each.name, WebhookClientConfig(bundle))
            for each in hooks
            if each.client_config.ca_bundle != bundle
        ]:
            await self._client.patch(
                kinds.MUTATING_WEBHOOKS, self._name, {"webhooks": stale}, style=STRATEGIC_PATCH
            )
