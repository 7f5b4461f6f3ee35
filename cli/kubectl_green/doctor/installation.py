"""Checks that the CRDs and the scheduler are there, and of this release."""

import re
from collections.abc import AsyncIterator, Iterator
from typing import Any

import msgspec

from green_api import names, release
from green_api.kube.kinds import Kind
from green_api.resources.generate import RESOURCES, definition
from kubectl_green.cluster import ForbiddenError, UnavailableError, explained
from kubectl_green.doctor.finding import INSTALL, Finding, Patient
from kubectl_green.formatting import first_few, sentence

_DEFINITIONS = Kind("apiextensions.k8s.io/v1", "customresourcedefinitions")
_OLDEST_KUBERNETES, _NEWEST_TESTED_KUBERNETES, _NEWEST_KNOWN_KUBERNETES = (1, 30), (1, 34), (1, 37)
_APPLY = "Run: kubectl apply --server-side -f crds/"


async def crds(patient: Patient) -> AsyncIterator[Finding]:
    cluster, outdated = patient.cluster, []
    served = await cluster.served(names.API_VERSION)
    if missing := [str(each.api) for each in RESOURCES if each.api.plural not in served]:
        yield Finding("fault", f"Not installed: {first_few(missing)}.", _APPLY)
        return
    for resource in RESOURCES:
        try:
            found = await cluster.get(_DEFINITIONS, object, str(resource.api))
        except ForbiddenError:
            yield Finding("ok", f"All {len(RESOURCES)} are installed. You may not read their schemas.")
            return
        lacking = set(_fields(definition(resource))) - set(_fields(found))
        outdated += [f"{resource.__name__}{field}" for field in sorted(lacking)]
    if outdated:
        message = f"They are older than this plugin, and lack {first_few(outdated)}."
        yield Finding("warning", message, f"helm upgrade leaves CRDs as they are. {_APPLY}")
    else:
        yield Finding("ok", f"All {len(RESOURCES)} are installed, and have every field of this release.")


def _fields(crd: Any) -> Iterator[str]:
    def within(schema: dict[str, Any], path: str) -> Iterator[str]:
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield f"{path}.{name}"
            yield from within(field, f"{path}.{name}")

    for version in crd["spec"]["versions"] if crd else ():
        if version["name"] == names.VERSION:
            yield from within(version["schema"]["openAPIV3Schema"], "")


async def scheduler(patient: Patient) -> AsyncIterator[Finding]:
    leader = patient.leader
    match leader.state:
        case "Running":
            yield Finding("ok", f"{leader.message}.")
        case "Down":
            advice = (
                f"kubectl green release -A starts its pods meanwhile. See: {patient.logs('green-scheduler')}"
            )
            yield Finding("fault", sentence(leader.message), advice)
        case "Absent":
            advice = f"If it is installed, check --scheduler-namespace and --scheduler-name. {INSTALL}"
            yield Finding("fault", sentence(leader.message), advice)
        case "Unknown":
            raise UnavailableError(leader.message)
    if patient.report and patient.report.defect:
        advice = f"Please report it, with the traceback from: {patient.logs('green-scheduler')}"
        yield Finding("warning", f"In the last hour it met a defect in {patient.report.defect}", advice)


async def versions(patient: Patient) -> AsyncIterator[Finding]:
    ours, theirs = release.version(), patient.leader.version
    if theirs is None:
        yield Finding("unchecked", f"The plugin is {ours}. The scheduler's version is unknown.")
    elif theirs != ours:
        advice = f"Install green-scheduler {theirs} here, or upgrade the cluster."
        yield Finding("warning", f"The plugin is {ours}, and the scheduler {theirs}.", advice)
    else:
        yield Finding("ok", f"The plugin and the scheduler are {ours}.")


async def kubernetes(patient: Patient) -> AsyncIterator[Finding]:
    with explained("get", Kind("v1", "version"), None):
        answer = await patient.cluster.client.request("GET", "/version")
    yield judge_kubernetes(msgspec.json.decode(answer).get("gitVersion", ""))


def judge_kubernetes(version: str) -> Finding:
    """`version` is the API server's, such as v1.33.5-gke.1200."""
    if not (parts := re.match(r"v?(\d+)\.(\d+)", version)):
        return Finding("unchecked", f"The API server gives its version as {version!r}.")
    minor = int(parts[1]), int(parts[2])
    if minor < _OLDEST_KUBERNETES:
        message = f"{version} is older than {_spelled(_OLDEST_KUBERNETES)}, which scheduling gates need."
        return Finding("fault", message, "Upgrade the cluster.")
    advice = "Upgrade green-scheduler. Meanwhile give pods that use new features to the default scheduler."
    if minor > _NEWEST_KNOWN_KUBERNETES:
        message = (
            f"{version} is newer than this release knows ({_spelled(_NEWEST_KNOWN_KUBERNETES)}), "
            "so a scheduling rule that is new in it is ignored."
        )
        return Finding("warning", message, advice)
    if minor > _NEWEST_TESTED_KUBERNETES:
        message = (
            f"{version} is newer than this release was tested on ({_spelled(_NEWEST_TESTED_KUBERNETES)}). "
            "Its new scheduling rules are known only from their source."
        )
        return Finding("warning", message, advice)
    return Finding("ok", f"{version} is supported.")


def _spelled(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"
