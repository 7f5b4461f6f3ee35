"""The checks of `kubectl green doctor` that ask only the API server. `nodes.py` also reads the agents.

A check is an async generator of findings. To add one, write it here and list it in `diagnosis.CHECKS`.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import msgspec

from green_api import names, release
from green_api.kube import kinds
from green_api.kube.client import ApiError
from green_api.kube.kinds import Kind
from green_api.leader_report import FailingWrites, LeaderReport
from green_api.objects.meta import Part
from green_api.objects.others import Namespace, ServiceReference, WebhookConfiguration
from green_api.resources.carbon_aware_scaler import CarbonAwareScaler
from green_api.resources.definitions import RESOURCES, definition
from green_api.resources.grid_zone import GridZone
from green_api.resources.power_profile import PowerProfile
from green_api.times import parse_time
from green_scheduler.operator.leader.preflight import needed_rights
from kubectl_green import installation
from kubectl_green.cluster import Cluster, ForbiddenError, UnavailableError, explained
from kubectl_green.formatting import counted, first_few, sentence

Level = Literal["ok", "unchecked", "warning", "fault"]

_INSTALL = "Install or upgrade with helm, or with: kubectl apply --server-side -k manifests/"
_PROGRAM = "green-scheduler"


class Finding(NamedTuple):
    level: Level
    message: str
    advice: str | None = None


@dataclass(frozen=True)
class Checkup:
    """What every check is given."""

    cluster: Cluster
    namespace: str | None
    now: float
    leader: installation.Leader
    report: LeaderReport | None

    @property
    def reporting_only(self) -> bool:
        return bool(self.report and self.report.reporting_only)

    def command(self, words: str) -> str:
        """Returns a command of the plugin that acts on the installation that is being checked."""
        return f"kubectl green {words}{self.cluster.flags}"

    async def visible_zones(self) -> list[GridZone]:
        try:
            return (await self.cluster.list(kinds.GRID_ZONES, GridZone)).items
        except UnavailableError:
            return []  # The check of the zones reports why.

    def logs(self, program: str = _PROGRAM) -> str:
        """Returns the command that shows a program's logs."""
        return f"kubectl logs -n {self.cluster.scheduler_namespace} -l app.kubernetes.io/name={program}"


_DEFINITIONS = Kind("apiextensions.k8s.io/v1", "customresourcedefinitions")
_APPLY_CRDS = "Run: kubectl apply --server-side -f crds/"


async def check_crds(checkup: Checkup) -> AsyncIterator[Finding]:
    """Checks that the CRDs are installed, and have every field that this release defines."""
    cluster, outdated = checkup.cluster, []
    served = await cluster.served(names.API_VERSION)
    missing = [str(each.api) for each in RESOURCES if each.api.plural not in served]
    if missing == [str(kinds.NAMESPACE_CARBONS)]:
        message = f"Not installed: {missing[0]}. All else works, but tenants get no report."
        yield Finding("warning", message, f"helm upgrade leaves CRDs as they are. {_APPLY_CRDS}")
        return
    if missing:
        yield Finding("fault", f"Not installed: {first_few(missing)}.", _APPLY_CRDS)
        return
    for resource in RESOURCES:
        try:
            found = await cluster.get(_DEFINITIONS, object, str(resource.api))
        except ForbiddenError:
            yield Finding("ok", f"All {len(RESOURCES)} are installed. You may not read their schemas.")
            return
        lacking = set(_schema_fields(definition(resource))) - set(_schema_fields(found))
        outdated += [f"{resource.__name__}{field}" for field in sorted(lacking)]
    if outdated:
        message = f"They are older than this plugin, and lack {first_few(outdated)}."
        yield Finding("warning", message, f"helm upgrade leaves CRDs as they are. {_APPLY_CRDS}")
    else:
        yield Finding("ok", f"All {len(RESOURCES)} are installed, and have every field of this release.")


def _schema_fields(crd: Any) -> Iterator[str]:
    """Yields the path of every field in a CRD, such as `.spec.source.fixed`."""

    def within(schema: dict[str, Any], path: str) -> Iterator[str]:
        for name, field in schema.get("items", schema).get("properties", {}).items():
            yield f"{path}.{name}"
            yield from within(field, f"{path}.{name}")

    for version in crd["spec"]["versions"] if crd else ():
        if version["name"] == names.VERSION:
            yield from within(version["schema"]["openAPIV3Schema"], "")


async def check_scheduler(checkup: Checkup) -> AsyncIterator[Finding]:
    leader = checkup.leader
    match leader.state:
        case "Running":
            yield Finding("ok", f"{leader.message}.")
        case "Down":
            advice = f"{checkup.command('release -A')} starts its pods meanwhile. See: {checkup.logs()}"
            yield Finding("fault", sentence(leader.message), advice)
        case "Absent":
            advice = f"If it is installed, check --scheduler-namespace and --scheduler-name. {_INSTALL}"
            yield Finding("fault", sentence(leader.message), advice)
        case "Unknown":
            raise UnavailableError(leader.message)
    if checkup.report and checkup.report.defect:
        advice = f"Please report it, with the traceback from: {checkup.logs()}"
        yield Finding("warning", f"In the last hour it met a defect in {checkup.report.defect}", advice)


async def check_versions(checkup: Checkup) -> AsyncIterator[Finding]:
    plugin, scheduler = release.version(), checkup.leader.version
    if scheduler is None:
        yield Finding("unchecked", f"The plugin is {plugin}. The scheduler's version is unknown.")
    elif scheduler != plugin:
        advice = f"Install green-scheduler {scheduler} here, or upgrade the cluster."
        yield Finding("warning", f"The plugin is {plugin}, and the scheduler {scheduler}.", advice)
    else:
        yield Finding("ok", f"The plugin and the scheduler are {plugin}.")


_OLDEST, _NEWEST_TESTED, _NEWEST_KNOWN = (1, 30), (1, 34), (1, 37)  # Versions of Kubernetes.


async def check_kubernetes(checkup: Checkup) -> AsyncIterator[Finding]:
    with explained("get", Kind("v1", "version"), None):
        answer = await checkup.cluster.client.request("GET", "/version")
    yield judge_kubernetes(msgspec.json.decode(answer).get("gitVersion", ""))


def judge_kubernetes(version: str) -> Finding:
    """Says whether this release supports an API server's version, such as v1.33.5-gke.1200."""
    if not (parts := re.match(r"v?(\d+)\.(\d+)", version)):
        return Finding("unchecked", f"The API server gives its version as {version!r}.")
    minor = int(parts[1]), int(parts[2])
    if minor < _OLDEST:
        message = f"{version} is older than {_dotted(_OLDEST)}, which scheduling gates need."
        return Finding("fault", message, "Upgrade the cluster.")
    advice = "Upgrade green-scheduler. Meanwhile give pods that use new features to the default scheduler."
    if minor > _NEWEST_KNOWN:
        message = (
            f"{version} is newer than this release knows ({_dotted(_NEWEST_KNOWN)}), "
            "so a scheduling rule that is new in it is ignored."
        )
        return Finding("warning", message, advice)
    if minor > _NEWEST_TESTED:
        message = (
            f"{version} is newer than this release was tested on ({_dotted(_NEWEST_TESTED)}). "
            "Its new scheduling rules are known only from their source."
        )
        return Finding("warning", message, advice)
    return Finding("ok", f"{version} is supported.")


def _dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"


_REVIEWS = Kind("authorization.k8s.io/v1", "subjectaccessreviews")
_REVIEW_SECONDS = 8.0
# Besides its rights across the cluster, the scheduler needs these in its namespace.
_IN_ITS_NAMESPACE = (
    *((verb, kinds.LEASES, "") for verb in ("get", "create", "update")),
    *((verb, kinds.CONFIG_MAPS, "") for verb in ("list", "create", "update")),
)


class _PodSpec(Part):
    service_account_name: str = "default"


class _AccountPod(Part):
    spec: _PodSpec


async def check_rbac(checkup: Checkup) -> AsyncIterator[Finding]:
    """Asks the API server whether the scheduler's ServiceAccount has the rights that it needs."""
    cluster, namespace = checkup.cluster, checkup.cluster.scheduler_namespace
    pods, _ = await cluster.list(
        kinds.PODS, _AccountPod, namespace, labels=f"app.kubernetes.io/name={_PROGRAM}"
    )
    account = pods[0].spec.service_account_name if pods else _PROGRAM
    rights = needed_rights(reporting_only=checkup.reporting_only)
    listed = [("list", kind, "") for verb, kind, _ in rights if verb == "watch"]
    needs = [(*need, "") for need in (*listed, *rights)] + [(*need, namespace) for need in _IN_ITS_NAMESPACE]
    answers = await asyncio.gather(*(_is_allowed(cluster, account, *need) for need in needs))
    lacking = [
        f"{verb} {kind.plural}/{part}".rstrip("/")
        for (verb, kind, part, _), may in zip(needs, answers, strict=True)
        if not may
    ]
    who = f"The account {namespace}/{account}"
    if not lacking:
        yield Finding("ok", f"{who} has the {len(needs)} rights that the scheduler cannot do without.")
    elif checkup.leader.state == "Running" and not pods and len(lacking) == len(needs):
        yield Finding(
            "unchecked", "The scheduler runs outside the cluster, under an account that is unknown."
        )
    else:
        yield Finding("fault", f"{who} may not {first_few(lacking)}.", f"Restore its roles. {_INSTALL}")


async def _is_allowed(cluster: Cluster, account: str, verb: str, kind: Kind, part: str, within: str) -> bool:
    """Makes a SubjectAccessReview. It is sent as a create, but the API server stores nothing."""
    namespace = cluster.scheduler_namespace
    asked = {"verb": verb, "group": kind.group, "resource": kind.plural, "subresource": part}
    spec = {
        "user": f"system:serviceaccount:{namespace}:{account}",
        "groups": ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{namespace}"],
        "resourceAttributes": asked | {"namespace": within},
    }
    with explained("create", _REVIEWS, None):
        try:
            async with asyncio.timeout(_REVIEW_SECONDS):
                review = await cluster.client.create(_REVIEWS, "", {"spec": spec})
        # A review has no namespace, so any tenant's webhook that matches `*` can hang it or refuse it.
        # That leaves this check undone, and must not stop the others.
        except TimeoutError:
            raise UnavailableError(
                "the API server does not answer access reviews; a webhook may hang"
            ) from None
        except ApiError as error:
            if error.is_from_admission():
                raise UnavailableError(f"access reviews are refused: {error}") from None
            raise
    return bool(msgspec.json.decode(review)["status"]["allowed"])


async def check_mode(checkup: Checkup) -> AsyncIterator[Finding]:
    if pause := await installation.find_pause(checkup.cluster, checkup.now):
        advice = (
            f"Nothing is delayed, pinned or scaled meanwhile. To end it, run: {checkup.command('resume')}"
        )
        yield Finding("warning", installation.describe_pause(pause, checkup.now), advice)
    else:
        yield Finding("ok", str(await installation.find_mode(checkup.cluster, checkup.report)))


async def check_zones(checkup: Checkup) -> AsyncIterator[Finding]:
    found, _ = await checkup.cluster.list(kinds.GRID_ZONES, GridZone)
    if not found:
        advice = "Create one, as in examples/zone.yaml."
        yield Finding("warning", "There is no GridZone, so no pod waits for a cleaner hour.", advice)
        return
    for finding in readiness_findings(checkup, found, "GridZones"):
        yield finding
    ready = [zone for zone in found if installation.readiness(zone).ready]
    if empty := [zone.metadata.name for zone in ready if zone.status.nodes == 0 and not zone.spec.is_remote]:
        advice = "Compare spec.nodeSelector with: kubectl get nodes --show-labels"
        yield Finding("warning", f"No node draws from {first_few(empty)}.", advice)
    unforecast = [
        zone.metadata.name for zone in ready if not (zone.spec.source.fixed or zone.status.forecast_until)
    ]
    if unforecast:
        advice = "One is learned as history grows. A source with a forecast of its own serves at once."
        message = f"There is no forecast for {first_few(unforecast)}, so no start is planned there."
        yield Finding("warning", message, advice)


async def check_resources(
    kind: Kind, model: type[installation.Configuration], plural: str, checkup: Checkup
) -> AsyncIterator[Finding]:
    namespace = None if model is PowerProfile else checkup.namespace
    found, _ = await checkup.cluster.list(kind, model, namespace)
    zones = await checkup.visible_zones() if model is CarbonAwareScaler and found else []
    broken_zones = {zone.metadata.name for zone in zones if installation.readiness(zone).ready is False}
    for finding in readiness_findings(checkup, found, plural, broken_zones):
        yield finding
    asleep = set[str]()
    for scaler in found:
        if isinstance(scaler, CarbonAwareScaler) and scaler.status.sleep:
            if scaler.status.sleep.asleep:
                asleep.add(scaler.metadata.namespace)
            # A note that makes the scaler unready has been reported as a fault.
            fault = installation.readiness(scaler).reason
            for note in (each for each in scaler.status.sleep.warnings() if each.reason != fault):
                advice = "Change that workload, or leave it out of the scaler's sleep.selector."
                yield Finding("warning", f"{scaler.metadata.key}: {note.message}", advice)
    if asleep:
        yield Finding("ok", f"Workloads are asleep in {first_few(sorted(asleep))}.")


def readiness_findings(
    checkup: Checkup,
    resources: Sequence[installation.Configuration],
    plural: str,
    broken_zones: Container[str] = (),
    advice: Mapping[str, str] = {},
) -> Iterator[Finding]:
    """Reports the Ready condition that the scheduler has written on each resource. `advice` is by reason."""
    unseen, good = [], 0
    for resource in resources:
        state, metadata = installation.readiness(resource), resource.metadata
        edit = f"kubectl edit {type(resource).__name__.lower()} {metadata.name}"
        edit += f" -n {metadata.namespace}" * bool(metadata.namespace)
        zone = resource.status.grid_zone if isinstance(resource, CarbonAwareScaler) else None
        if (priced := installation.readiness(resource, "Priced")).ready is False:
            yield Finding(
                "warning", f"{metadata.key}: {priced.message}", f"Mend what that names, or run: {edit}"
            )
        if state.ready is None:
            unseen.append(metadata.key)
        elif state.reason == "NoGridData" and zone in broken_zones:  # The zone is the one fault.
            yield Finding("warning", f"{metadata.key}: {state.message}", f"Mend the GridZone {zone}.")
        elif not state.ready or state.reason == "PartlyInForce":
            level: Level = "warning" if state.ready else "fault"
            what_to_do = advice.get(state.reason, f"Mend what that names, or run: {edit}")
            yield Finding(level, f"{metadata.key}: {state.message}", what_to_do)
        else:
            good += 1
    if unseen:
        message = f"The scheduler has not seen the present spec of {first_few(unseen)}."
        yield Finding("warning", message, f"If this lasts, see: {checkup.logs()}")
    if good:
        verb = "is" if good == 1 else "are"
        yield Finding("ok", f"{good:,} of {len(resources):,} {plural} {verb} in force.")
    elif not resources:
        yield Finding("ok", f"There are no {plural}, and none is needed.")


_SLICES = Kind("discovery.k8s.io/v1", "endpointslices")


class _Endpoint(Part):
    conditions: dict[str, bool] = {}  # noqa: RUF012


class _EndpointSlice(Part):
    endpoints: tuple[_Endpoint, ...] | None = None


async def check_webhook(checkup: Checkup) -> AsyncIterator[Finding]:
    """Checks that pods in opted-in namespaces can be gated, and that the webhook never refuses a pod."""
    cluster = checkup.cluster
    configurations, _ = await cluster.list(kinds.MUTATING_WEBHOOKS, WebhookConfiguration)
    opted, _ = await cluster.list(kinds.NAMESPACES, Namespace, labels=f"{names.DEFER_GATE}=enabled")
    hook = next(
        (hook for each in configurations for hook in each.webhooks if hook.name.endswith(names.GROUP)), None
    )
    level: Level = "fault" if opted else "warning"
    logs = f"See: {checkup.logs()}"
    if hook is None and opted:
        namespaces = first_few([each.metadata.name for each in opted])
        message = f"None is installed, so opting in does nothing for {namespaces}."
        yield Finding("fault", message, f"Set the chart's webhook.enabled. {_INSTALL}")
    elif hook is None:
        yield Finding("ok", "None is installed, and no namespace has opted in.")
    elif hook.failure_policy != "Ignore":
        message = "Its failurePolicy is Fail, so pods are refused while the scheduler is down."
        yield Finding("fault", message, f"Set it to Ignore in the webhook {hook.name}.")
    elif not hook.client_config.ca_bundle:
        yield Finding(level, "The scheduler has not filled in its caBundle, so no pod is gated.", logs)
    elif (service := hook.client_config.service) and not await _has_ready_pod(cluster, service):
        yield Finding(level, f"The Service {service.name} has no ready pod, so no pod is gated.", logs)
    else:
        yield Finding("ok", f"It fails open, and serves {counted(len(opted), 'namespace')}.")


async def _has_ready_pod(cluster: Cluster, service: ServiceReference) -> bool:
    labels = f"kubernetes.io/service-name={service.name}"
    slices, _ = await cluster.list(_SLICES, _EndpointSlice, service.namespace, labels=labels)
    return any(endpoint.conditions.get("ready", True) for each in slices for endpoint in each.endpoints or ())


# If these writes fail, pods do not start or workloads do not get their size back. The rest only report.
_VITAL_WRITES = {"bindings", "gates", "evictions", "rescales", "workloads"}
_WEBHOOKS = "kubectl get validatingwebhookconfigurations,mutatingwebhookconfigurations"
_POLICIES = "kubectl get validatingadmissionpolicies"
_WRITE_ADVICE = {
    "WebhookDown": f"Mend that webhook, or narrow its rules. See: {_WEBHOOKS}",
    "WebhookDenied": f"Have that webhook let the scheduler's account pass. See: {_WEBHOOKS}",
    "PolicyDenied": f"Have that policy let the scheduler's account pass. See: {_POLICIES}",
    "NoAnswer": f"Look for a webhook that hangs: {_WEBHOOKS}",
    "Forbidden": "Restore the scheduler's roles, or raise the quota that is named.",
}


async def check_writes(checkup: Checkup) -> AsyncIterator[Finding]:
    """Reports the namespaces in which the leader's writes fail, and why."""
    if (report := checkup.report) is None:
        yield Finding("unchecked", "No leader reports on its writes.")
        return
    by_cause = defaultdict[tuple[str, str], list[FailingWrites]](list)
    for each in report.failing:
        if checkup.namespace in (None, each.namespace):
            by_cause[each.namespace, each.cause].append(each)
    for (namespace, cause), same in by_cause.items():
        writes = [each.lane for each in same]
        level: Level = "fault" if _VITAL_WRITES.intersection(writes) else "warning"
        where = f"In {namespace}" if namespace else "Outside any namespace"
        message = f"{where}, the scheduler's {first_few(writes)} fail ({cause}): {same[0].message}"
        yield Finding(level, message, _WRITE_ADVICE.get(cause, f"See: {checkup.logs()}"))
    if report.more_failing:
        advice = "The metric green_scheduler_writes_failing has them all."
        yield Finding("warning", f"{report.more_failing} more kinds of write fail than are listed.", advice)
    elif not by_cause:
        yield Finding("ok", "None is refused or unanswered.")


_STUCK_SECONDS = 60  # How late a pod may be before it counts as stuck.
_OVERDUE, _IGNORED = "Past the planned start", "Not taken up by the scheduler"


async def check_pods(checkup: Checkup) -> AsyncIterator[Finding]:
    """Finds the pods that wait for longer than they should."""
    pending = await installation.find_pending(checkup.cluster, checkup.namespace)
    stuck = defaultdict[str, list[installation.PendingPod]](list)
    for pod in pending.items:
        if trouble := _trouble_of(pod, checkup.now):
            stuck[trouble].append(pod)
    for trouble, same in stuck.items():
        message = f"{trouble}: {first_few([pod.key for pod in same])}."
        explain = "See why with: " + checkup.command(f"explain {same[0].name} -n {same[0].namespace}")
        if trouble in (_OVERDUE, _IGNORED):
            advice = f"{checkup.command('release -A')} starts all that wait. See: {checkup.logs()}"
            yield Finding("fault", message, advice)
        elif trouble == "SchedulerError":
            yield Finding("fault", f"{message} The first says: {same[0].message}", explain)
        else:
            yield Finding("warning", message, explain)
    if not stuck:
        within = f" in {checkup.namespace}" * bool(checkup.namespace)
        yield Finding("ok", f"None is stuck{within}; {counted(len(pending.items), 'pod')} waiting.")
    if pending.is_cut:
        yield Finding("unchecked", "There are more pending pods than were read.", "Narrow with -n.")


def _trouble_of(pod: installation.PendingPod, now: float) -> str | None:
    """Returns why the pod is stuck, or None if it waits as it should."""

    def is_long_past(stamp: str | None) -> bool:
        return stamp is not None and now - parse_time(stamp) > _STUCK_SECONDS

    if pod.reason == names.DEFERRED:
        return _OVERDUE if is_long_past(pod.planned_start) else None
    if set(pod.gates) - {names.DEFER_GATE}:
        return None  # Another controller's gate holds it.
    if pod.reason in (installation.GATED, installation.UNSEEN):
        return _IGNORED if is_long_past(pod.created) else None
    return None if pod.reason == "Queued" else pod.reason
