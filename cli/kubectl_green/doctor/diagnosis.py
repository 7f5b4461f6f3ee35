"""Runs the checks of `kubectl green doctor` side by side, and shows what they found."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable
from functools import partial
from itertools import groupby

from msgspec import Struct
from rich.text import Text

from green_api.kube import kinds
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.power_profile import PowerProfile
from kubectl_green.cluster import Cluster, UnavailableError
from kubectl_green.doctor import checks
from kubectl_green.doctor.checks import Checkup, Finding, Level
from kubectl_green.doctor.devices import check_devices
from kubectl_green.doctor.figures import check_figures
from kubectl_green.doctor.kueue import check_kueue
from kubectl_green.doctor.nodes import check_nodes
from kubectl_green.doctor.pools import check_pools
from kubectl_green.formatting import counted, sentence
from kubectl_green.installation import find_leader_and_report
from kubectl_green.terminal import Page

# The findings are shown in this order.
CHECKS: dict[str, Callable[[Checkup], AsyncIterator[Finding]]] = {
    "CRDs": checks.check_crds,
    "Scheduler": checks.check_scheduler,
    "Versions": checks.check_versions,
    "Kubernetes": checks.check_kubernetes,
    "RBAC": checks.check_rbac,
    "Mode": checks.check_mode,
    "Zones": checks.check_zones,
    "Policies": partial(checks.check_resources, kinds.CARBON_POLICIES, CarbonPolicy, "CarbonPolicies"),
    "Profiles": partial(checks.check_resources, kinds.POWER_PROFILES, PowerProfile, "PowerProfiles"),
    "Scalers": partial(checks.check_resources, kinds.SCALERS, CarbonAwareScaler, "CarbonAwareScalers"),
    "Pools": check_pools,
    "Nodes": check_nodes,
    "Devices": check_devices,
    "Figures": check_figures,
    "Webhook": checks.check_webhook,
    "Kueue": check_kueue,
    "Writes": checks.check_writes,
    "Pods": checks.check_pods,
}

_STYLES = {"ok": "green", "unchecked": "dim", "warning": "yellow", "fault": "bold red"}
_MAX_SHOWN_PER_CHECK = 8


class Entry(Struct):
    check: str
    level: Level
    message: str
    advice: str | None


class Diagnosis(Struct):
    healthy: bool  # No check found a fault.
    namespace: str | None
    findings: list[Entry]


async def examine(cluster: Cluster, namespace: str | None) -> Diagnosis:
    now = await cluster.now()
    checkup = Checkup(cluster, namespace, now, *await find_leader_and_report(cluster, now))
    by_check = await asyncio.gather(*(_collect(check(checkup)) for check in CHECKS.values()))
    entries = [
        Entry(name, *each) for name, findings in zip(CHECKS, by_check, strict=True) for each in findings
    ]
    return Diagnosis(all(entry.level != "fault" for entry in entries), namespace, entries)


async def _collect(check: AsyncIterator[Finding]) -> list[Finding]:
    """Runs a check. If the user may not see what it needs, it counts as unchecked, and never as passed."""
    findings = []
    try:
        async for finding in check:
            findings.append(finding)
    except UnavailableError as error:
        findings.append(Finding("unchecked", sentence(error)))
    return findings


def draw(page: Page, diagnosis: Diagnosis) -> None:
    for check, same in groupby(diagnosis.findings, lambda entry: entry.check):
        entries = sorted(same, key=lambda entry: entry.level != "fault")
        shown = entries if page.is_wide else entries[:_MAX_SHOWN_PER_CHECK]
        for entry in shown:
            lead = Text.assemble((entry.level.ljust(11), _STYLES[entry.level]), (check.ljust(11), "bold"))
            page.hanging(lead, entry.message)
            if entry.advice:
                # Advice is not wrapped, so that a command in it can be copied.
                page.line(" " * len(lead), Text(f"→ {entry.advice}", "cyan"))
        if more := len(entries) - len(shown):
            page.line(Text(f"and {more:,} more, which -o wide lists", "dim"))
    levels = Counter(entry.level for entry in diagnosis.findings)
    tally = f"{counted(levels['fault'], 'fault')}, {counted(levels['warning'], 'warning')}"
    page.gap()
    page.line(sentence(tally + f", {levels['unchecked']} unchecked" * bool(levels["unchecked"])))
