"""Runs every check side by side. One that the user's rights do not allow is unchecked, never passed."""

import asyncio

from msgspec import Struct

from kubectl_green.cluster import Cluster, UnavailableError
from kubectl_green.doctor import configuration, installation
from kubectl_green.doctor.finding import Check, Finding, Level, Patient
from kubectl_green.doctor.nodes import nodes
from kubectl_green.doctor.pods import pods
from kubectl_green.doctor.rbac import rbac
from kubectl_green.doctor.webhook import webhook
from kubectl_green.doctor.writes import writes
from kubectl_green.formatting import sentence
from kubectl_green.installation import find_leader_and_report

CHECKS: dict[str, Check] = {
    "CRDs": installation.crds,
    "Scheduler": installation.scheduler,
    "Versions": installation.versions,
    "Kubernetes": installation.kubernetes,
    "RBAC": rbac,
    "Mode": configuration.mode,
    "Zones": configuration.zones,
    "Policies": configuration.policies,
    "Profiles": configuration.profiles,
    "Scalers": configuration.scalers,
    "Nodes": nodes,
    "Webhook": webhook,
    "Writes": writes,
    "Pods": pods,
}


class Entry(Struct):
    check: str
    level: Level
    message: str
    advice: str | None


class Diagnosis(Struct):
    healthy: bool  # no fault was found
    namespace: str | None
    findings: list[Entry]


async def examine(cluster: Cluster, namespace: str | None) -> Diagnosis:
    now = await cluster.now()
    patient = Patient(cluster, namespace, now, *await find_leader_and_report(cluster, now))
    by_check = await asyncio.gather(*(_findings(check, patient) for check in CHECKS.values()))
    entries = [
        Entry(name, *each) for name, findings in zip(CHECKS, by_check, strict=True) for each in findings
    ]
    return Diagnosis(all(entry.level != "fault" for entry in entries), namespace, entries)


async def _findings(check: Check, patient: Patient) -> list[Finding]:
    findings = []
    try:
        async for finding in check(patient):
            findings.append(finding)
    except UnavailableError as error:
        findings.append(Finding("unchecked", sentence(error)))
    return findings
