"""The check of `kubectl green doctor` that covers Kueue: its version, and the Workloads that wait in vain."""

from collections.abc import AsyncIterator, Iterator, Sequence

from green_api.kube import kinds
from green_api.kube.kinds import Kind
from green_api.objects import kueue
from green_api.objects.workload import Workload
from green_api.resources.grid_zone import GridZone
from green_scheduler.core.model.kueue import HeldBy, WorkloadHold
from green_scheduler.operator.inputs.owners import served_versions
from kubectl_green import installation
from kubectl_green.cluster import explained
from kubectl_green.doctor.checks import Checkup, Finding
from kubectl_green.formatting import first_few
from kubectl_green.kueue import KueueSnapshot, owner_name, read_kueue, tally, waiting_workloads


async def check_kueue(checkup: Checkup) -> AsyncIterator[Finding]:
    cluster = checkup.cluster
    with explained("discover", Kind(kueue.API_VERSION, ""), None):
        versions = await served_versions(cluster.client, kueue.GROUP)
    if versions and kueue.API_VERSION not in versions:
        message = f"It serves {first_few(versions)}, and this release reads only {kueue.API_VERSION}."
        advice = "Its work neither waits nor is dispatched by us. Use Kueue 0.19, or a newer green-scheduler."
        yield Finding("warning", message, advice)
    elif (state := await read_kueue(cluster, checkup.namespace)) is None:
        yield Finding("ok", "It is not installed, and is not needed.")
    elif checkup.reporting_only or not await installation.is_main(cluster):
        yield Finding("ok", "This installation holds none of its Workloads.")
    else:
        findings = [*_setup_findings(checkup, state), *_overdue_findings(checkup, state)]
        findings += _zone_findings(state, await checkup.visible_zones())
        for finding in findings or [Finding("ok", tally(waiting_workloads(state)))]:
            yield finding
        if ignored := await _jobs_whose_gate_is_ignored(checkup, state):
            message = f"It ignores the admission gate of {first_few(ignored)}, so such work does not wait."
            advice = "Use Kueue 0.19 or later, with its feature gate AdmissionGatedBy on."
            yield Finding("warning", message, advice)


def _setup_findings(checkup: Checkup, state: KueueSnapshot) -> Iterator[Finding]:
    inactive = [
        each.metadata.name for each in state.checks if each.is_ours and not each.status.is_true("Active")
    ]
    if inactive:
        message = f"Our AdmissionCheck {first_few(inactive)} is not Active, so its queues admit nothing."
        yield Finding("fault", message, f"Leave the chart's kueue.enabled on, and see: {checkup.logs()}")
    lost = [each.metadata.name for each in state.clusters if not each.is_active]
    if lost and state.is_dispatcher:
        message = f"The manager is not connected to {first_few(lost)}, so nothing is sent there."
        yield Finding("warning", message, f"See: kubectl describe multikueuecluster {lost[0]}")


def _zone_findings(state: KueueSnapshot, zones: Sequence[GridZone]) -> Iterator[Finding]:
    """A name that a GridZone lists in vain shows in that zone's own Ready condition."""
    workers = {each.metadata.name for each in state.clusters}
    listed = {each.name for zone in zones for each in zone.spec.clusters}
    if not (workers and zones):  # The check of the zones says if there are none, or if they cannot be read.
        return
    if state.is_dispatcher and (zoneless := sorted(workers - listed)):
        message = f"No GridZone lists {first_few(zoneless)}, so work goes there only as a last resort."
        yield Finding("warning", message, "Add it to the spec.clusters of the zone that supplies it.")
    if listed and not state.is_dispatcher:
        message = "GridZones list worker clusters, but the cluster's CarbonPolicy has no `dispatch`."
        yield Finding("warning", message, "Kueue's own dispatcher ignores carbon. Add `dispatch: {}`.")


def _overdue_findings(checkup: Checkup, state: KueueSnapshot) -> Iterator[Finding]:
    def overdue(by: HeldBy) -> list[WorkloadHold]:
        return [each for each in state.holds if each.by == by and each.is_overdue(checkup.now)]

    def named(holds: list[WorkloadHold]) -> str:
        return first_few([f"{owner_name(h.workload)} in {h.workload.metadata.namespace}" for h in holds])

    release = f"{checkup.command('release -A')} frees all that wait. See: {checkup.logs()}"
    if gated := overdue("Gate"):
        yield Finding("fault", f"Still gated past the planned start: {named(gated)}.", release)
    if unanswered := overdue("Check"):
        yield Finding(
            "fault", f"Holding quota while our check is not answered: {named(unanswered)}.", release
        )
    if missed := overdue("Dispatch"):
        if not state.is_dispatcher:
            advice = (
                f"If Kueue's multiKueue.dispatcherName is {kueue.DISPATCHER}, add `dispatch: {{}}` to the "
                "cluster's CarbonPolicy. Otherwise look at the dispatcher that it names."
            )
        elif any(each.release for each in missed):
            advice = release
        else:
            advice = "None of their worker clusters is connected. See: kubectl get multikueueclusters"
        yield Finding("fault", f"Holding quota while nobody nominates a cluster: {named(missed)}.", advice)


async def _jobs_whose_gate_is_ignored(checkup: Checkup, state: KueueSnapshot) -> list[str]:
    """No version of Kueue is in its API. But one that knows the gate gives a gated Job no quota."""
    started = {
        each.owner.uid
        for each in state.workloads
        if each.owner and each.status.admission and not each.is_worker_copy
    }
    if not started:
        return []
    jobs = await checkup.cluster.list(kinds.JOBS, Workload, checkup.namespace, labels=kueue.QUEUE_NAME)
    return [
        job.metadata.key
        for job in jobs.items
        if job.metadata.uid in started and kueue.GATE in kueue.gates_in(job.metadata.annotations)
    ]
