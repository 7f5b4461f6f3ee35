"""Checks the zones, policies and scalers, by what the scheduler has said of each."""

from collections.abc import AsyncIterator, Iterator, Sequence

from green_api.kube import kinds
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.carbon_policy import CarbonPolicy
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from kubectl_green.doctor.finding import Finding, Level, Patient
from kubectl_green.formatting import first_few
from kubectl_green.installation import Configuration, describe_pause, find_mode, find_pause, readiness


async def mode(patient: Patient) -> AsyncIterator[Finding]:
    if pause := await find_pause(patient.cluster, patient.now):
        advice = "Nothing is delayed, pinned or scaled meanwhile. To end it, run: kubectl green resume"
        yield Finding("warning", describe_pause(pause, patient.now), advice)
    else:
        yield Finding("ok", str(await find_mode(patient.cluster)))


async def zones(patient: Patient) -> AsyncIterator[Finding]:
    found, _ = await patient.cluster.list(kinds.GRID_ZONES, GridZone)
    if not found:
        advice = "Create one, as in examples/zone.yaml."
        yield Finding("warning", "There is no GridZone, so no pod waits for a cleaner hour.", advice)
        return
    for finding in _judged(patient, found, "GridZones"):
        yield finding
    ready = [zone for zone in found if readiness(zone).ready]
    if empty := [zone.metadata.name for zone in ready if zone.status.nodes == 0]:
        advice = "Compare spec.nodeSelector with: kubectl get nodes --show-labels"
        yield Finding("warning", f"No node draws from {first_few(empty)}.", advice)
    blind = [
        zone.metadata.name for zone in ready if not (zone.spec.source.fixed or zone.status.forecast_until)
    ]
    if blind:
        advice = "One is learned as history grows. A source with a forecast of its own serves at once."
        yield Finding(
            "warning", f"There is no forecast for {first_few(blind)}, so no start is planned there.", advice
        )


async def policies(patient: Patient) -> AsyncIterator[Finding]:
    found, _ = await patient.cluster.list(kinds.CARBON_POLICIES, CarbonPolicy, patient.namespace)
    for finding in _judged(patient, found, "CarbonPolicies"):
        yield finding


async def profiles(patient: Patient) -> AsyncIterator[Finding]:
    found, _ = await patient.cluster.list(kinds.POWER_PROFILES, PowerProfile)
    for finding in _judged(patient, found, "PowerProfiles"):
        yield finding


async def scalers(patient: Patient) -> AsyncIterator[Finding]:
    found, _ = await patient.cluster.list(kinds.SCALERS, CarbonAwareScaler, patient.namespace)
    for finding in _judged(patient, found, "CarbonAwareScalers"):
        yield finding


def _judged(patient: Patient, resources: Sequence[Configuration], plural: str) -> Iterator[Finding]:
    unseen, good = [], 0
    for resource in resources:
        said, metadata = readiness(resource), resource.metadata
        edit = f"kubectl edit {type(resource).__name__.lower()} {metadata.name}"
        edit += f" -n {metadata.namespace}" * bool(metadata.namespace)
        if said.ready is None:
            unseen.append(metadata.key)
        elif not said.ready or said.reason == "PartlyInForce":
            level: Level = "warning" if said.ready else "fault"
            yield Finding(level, f"{metadata.key}: {said.message}", f"Mend what that names, or run: {edit}")
        else:
            good += 1
    if unseen:
        advice = f"If this lasts, see: {patient.logs('green-scheduler')}"
        yield Finding(
            "warning", f"The scheduler has not seen the present spec of {first_few(unseen)}.", advice
        )
    if good:
        yield Finding(
            "ok", f"{good:,} of {len(resources):,} {plural} {'is' if good == 1 else 'are'} in force."
        )
    elif not resources:
        yield Finding("ok", f"There are no {plural}, and none is needed.")
