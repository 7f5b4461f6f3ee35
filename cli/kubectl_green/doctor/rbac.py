"""Asks the API server whether the scheduler's account may do what the scheduler needs."""

import asyncio
from collections.abc import AsyncIterator

import msgspec

from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_api.kube.kinds import Kind
from green_api.kube.refusals import is_from_admission
from green_api.objects.meta import Part
from green_scheduler.operator.leader.preflight import NEEDED
from kubectl_green.cluster import Cluster, UnavailableError, explained
from kubectl_green.doctor.finding import INSTALL, Finding, Patient
from kubectl_green.formatting import first_few

_REVIEWS = Kind("authorization.k8s.io/v1", "subjectaccessreviews")
_REVIEW_SECONDS = 8.0
_PROGRAM = "green-scheduler"
_IN_ITS_NAMESPACE = (
    *((verb, kinds.LEASES, "") for verb in ("get", "create", "update")),
    *((verb, kinds.CONFIG_MAPS, "") for verb in ("list", "create", "update")),
)
_LISTED = tuple(("list", kind, "") for verb, kind, _ in NEEDED if verb == "watch")


class _Spec(Part):
    service_account_name: str = "default"


class _Pod(Part):
    spec: _Spec


async def rbac(patient: Patient) -> AsyncIterator[Finding]:
    cluster, namespace = patient.cluster, patient.cluster.scheduler_namespace
    pods, _ = await cluster.list(kinds.PODS, _Pod, namespace, labels=f"app.kubernetes.io/name={_PROGRAM}")
    account = pods[0].spec.service_account_name if pods else _PROGRAM
    needs = [(*need, "") for need in (*_LISTED, *NEEDED)] + [(*need, namespace) for need in _IN_ITS_NAMESPACE]
    answers = await asyncio.gather(*(_may(cluster, account, *need) for need in needs))
    lacking = [
        f"{verb} {kind.plural}/{part}".rstrip("/")
        for (verb, kind, part, _), may in zip(needs, answers, strict=True)
        if not may
    ]
    who = f"The account {namespace}/{account}"
    if not lacking:
        yield Finding("ok", f"{who} has the {len(needs)} rights that the scheduler cannot do without.")
    elif patient.leader.state == "Running" and not pods and len(lacking) == len(needs):
        yield Finding(
            "unchecked", "The scheduler runs outside the cluster, under an account that is unknown."
        )
    else:
        yield Finding("fault", f"{who} may not {first_few(lacking)}.", f"Restore its roles. {INSTALL}")


async def _may(cluster: Cluster, account: str, verb: str, kind: Kind, part: str, within: str) -> bool:
    """A review is only a question: nothing is stored."""
    home = cluster.scheduler_namespace
    asked = {"verb": verb, "group": kind.group, "resource": kind.plural, "subresource": part}
    spec = {
        "user": f"system:serviceaccount:{home}:{account}",
        "groups": ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{home}"],
        "resourceAttributes": asked | {"namespace": within},
    }
    with explained("create", _REVIEWS, None):
        try:
            async with asyncio.timeout(_REVIEW_SECONDS):
                review = await cluster.client.create(_REVIEWS, "", {"spec": spec})
        # A review is in no namespace, so any tenant's webhook on `*` gets it. The other checks must go on.
        except TimeoutError:
            raise UnavailableError(
                "the API server does not answer access reviews; a webhook may hang"
            ) from None
        except ApiError as error:
            if is_from_admission(error):
                raise UnavailableError(f"access reviews are refused: {error}") from None
            raise
    return bool(msgspec.json.decode(review)["status"]["allowed"])
