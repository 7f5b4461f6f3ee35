"""The CarbonPolicies alone, without kopf, for those who need no other resource."""

import logging
from collections.abc import Callable

import msgspec
from pydantic import ValidationError

from green_api.kube import kinds
from green_api.kube.client import Client
from green_api.kube.watch import Watch
from green_api.objects.scalable import Unparsed
from green_api.resources.carbon_policy import CarbonPolicy
from green_scheduler.core.model.events import Configured

log = logging.getLogger(__name__)


def policy_watch(client: Client, apply: Callable[[Configured], None]) -> Watch[Unparsed]:
    """There are none if their CRD is gone."""
    policies: dict[str, CarbonPolicy] = {}

    def gone(key: str) -> None:
        policies.pop(key, None)
        apply(Configured(tuple(policies.values())))

    def seen(policy: Unparsed) -> None:
        try:
            policies[policy.metadata.key] = CarbonPolicy.model_validate(msgspec.to_builtins(policy))
        except ValidationError as error:
            log.error("ignoring the policy %s (%s)", policy.metadata.key, error.errors()[0]["msg"])
            gone(policy.metadata.key)
        else:
            apply(Configured(tuple(policies.values())))

    return Watch(client, kinds.CARBON_POLICIES, Unparsed, seen, gone, optional=True)
