"""Keeps the certificate in a Secret for all replicas, and the API server's trust in it."""

import asyncio
import logging
import ssl
from base64 import b64decode
from datetime import UTC, datetime
from http import HTTPStatus

import msgspec

from green_api.kube import kinds
from green_api.kube.client import STRATEGIC_PATCH, ApiError, Client
from green_api.objects.meta import Part
from green_scheduler.operator.webhook.certificate import Certificate

log = logging.getLogger(__name__)

_KEYS = ("tls.crt", "tls.key", "ca.crt")
_LOOK_SECONDS = 5.0
_RETRY_SECONDS = 1.0


class _ClientConfig(Part):
    ca_bundle: bytes = b""


class _Hook(Part):
    name: str
    client_config: _ClientConfig


class _Configuration(Part):
    webhooks: tuple[_Hook, ...] = ()


class CertificateRotator:
    """Any replica may write. The Secret's version settles whose certificate all of them serve."""

    def __init__(self, client: Client, namespace: str, name: str) -> None:
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.has_tried = False
        self._client = client
        self._name = name
        self._namespace = namespace
        self._secret = f"{name}-webhook"
        self._host = f"{name}.{namespace}.svc"

    async def run(self) -> None:
        fault = None
        while True:
            try:
                certificate = await self._shared()
                try:
                    await self._publish(certificate.bundle)
                finally:
                    certificate.load_into(self.context)
                fault, self.has_tried = None, True
            except ApiError as error:
                if error.status not in (HTTPStatus.CONFLICT, fault):
                    log.warning("the webhook may miss pods: %s", error)
                fault = error.status
                self.has_tried |= error.status != HTTPStatus.CONFLICT
            await asyncio.sleep(_LOOK_SECONDS if fault is None else _RETRY_SECONDS)

    async def _shared(self) -> Certificate:
        key = f"{self._namespace}/{self._secret}"
        try:
            answer = await self._client.get(kinds.SECRETS, key)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            empty = {"metadata": {"name": self._secret}}
            answer = await self._client.create(kinds.SECRETS, self._namespace, empty)
        secret = msgspec.json.decode(answer)
        stored = Certificate(*(b64decode(secret.get("data", {}).get(each, "")) for each in _KEYS))
        if (certificate := stored.renewed(self._host, datetime.now(UTC))) is not stored:
            data = dict(zip(_KEYS, certificate, strict=True))
            version = {"resourceVersion": secret["metadata"]["resourceVersion"]}
            await self._client.patch(kinds.SECRETS, key, {"metadata": version, "data": data})
            log.info("issued a certificate for %s", self._host)
        return certificate

    async def _publish(self, bundle: bytes) -> None:
        answer = await self._client.get(kinds.MUTATING_WEBHOOKS, self._name)
        hooks = msgspec.json.decode(answer, type=_Configuration).webhooks
        if stale := [
            _Hook(each.name, _ClientConfig(bundle))
            for each in hooks
            if each.client_config.ca_bundle != bundle
        ]:
            await self._client.patch(
                kinds.MUTATING_WEBHOOKS, self._name, {"webhooks": stale}, style=STRATEGIC_PATCH
            )
