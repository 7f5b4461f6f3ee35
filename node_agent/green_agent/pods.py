"""Keeps the pods of this node, each cut down to the fields that the agent needs."""

import asyncio
import time
from collections.abc import Callable, Container
from typing import Generic, NamedTuple, TypeVar

import msgspec
from msgspec import field

from green_api import names, quantities
from green_api.gpus import uses_gpu
from green_api.objects import pod as api
from green_api.objects.meta import Metadata, Part
from green_api.readings import Ended
from green_api.times import moment

T = TypeVar("T")

_MIRROR = "kubernetes.io/config.mirror"
_ANNOTATIONS_READ = (
    names.CPUS,
    names.PIN_MODE,
    names.PINNING,
    names.PIN_ROTATION,
    names.SLOW_ORDER,
    names.LATENCY_SENSITIVE,
    *names.POD_LIMITS,
    _MIRROR,
)
# The scheduler needs these fields to sum the CPUs and GPUs of a pod that has ended.
_SPEC_DESCRIBED = ("containers", "init_containers", "resources", "overhead", "resource_claims")

# An ended pod stays in the readings for this long, so that the scheduler can collect its final figures.
KEPT_SECONDS = 600.0
MAX_ENDED = 2000
# The scheduler finds a pod's team in a label whose key the agent does not know. So the agent keeps as many of
# the shortest labels as fit in this size.
_MAX_LABEL_CHARACTERS = 256
# Tenants choose their pods' names and sizes. This limit on the descriptions of ended pods keeps them from
# making a reading too large for the scheduler to accept.
_MAX_DESCRIBED_BYTES = 64 * 1024


class _Spec(Part):
    scheduler_name: str = ""
    restart_policy: str = "Always"
    containers: tuple[api.Container, ...] = ()
    init_containers: tuple[api.Container, ...] = ()
    resources: api.Resources | None = None
    overhead: dict[str, str] = field(default_factory=dict)
    resource_claims: tuple[api.PodResourceClaim, ...] = ()

    def __post_init__(self) -> None:
        self.containers = tuple(map(_requests_only, self.containers))
        self.init_containers = tuple(map(_requests_only, self.init_containers))


def _requests_only(container: api.Container) -> api.Container:
    asked = container.resources.requests
    kept = {name: amount for name, amount in asked.items() if name == "cpu" or uses_gpu({name: 1})}
    return api.Container(resources=api.Resources(kept), restart_policy=container.restart_policy)


def _shortest_labels(labels: dict[str, str]) -> dict[str, str]:
    kept, room = {}, _MAX_LABEL_CHARACTERS
    for key, value in sorted(labels.items(), key=lambda label: len(label[0] + label[1])):
        if (room := room - len(key + value)) >= 0:
            kept[key] = value
    return kept


class _Status(Part):
    phase: str = "Pending"
    start_time: str | None = None
    resource_claim_statuses: tuple[api.PodResourceClaim, ...] = ()


class Pod(Part):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    def __post_init__(self) -> None:
        """Drops the metadata that the agent does not read. Annotations alone can take 256 KiB."""
        given = self.metadata.annotations
        self.metadata.annotations = {name: given[name] for name in _ANNOTATIONS_READ if name in given}
        self.metadata.labels = _shortest_labels(self.metadata.labels)

    @property
    def cgroup_uid(self) -> str:
        """The UID in the cgroup's name. For a static pod, that is the hash in its mirror's annotation.

        Any tenant can set that annotation, so it must never select a cgroup to write to.
        """
        return self.metadata.annotations.get(_MIRROR) or self.metadata.uid

    @property
    def cpus(self) -> str:
        return self.metadata.annotations.get(names.CPUS, "")

    @property
    def cpu_request(self) -> float:
        """The CPUs that the pod requests while it runs."""
        spec = self.spec
        parts = [each.resources for each in spec.containers]
        parts += [each.resources for each in spec.init_containers if each.is_sidecar]
        if spec.resources and "cpu" in spec.resources.requests:
            parts = [spec.resources]
        return sum(quantities.nanos(each.requests.get("cpu", "0")) for each in parts) / quantities.NANO

    @property
    def claim_names(self) -> list[str] | None:
        """The names of its ResourceClaims, or None while one has yet to be made from its template."""
        made = {each.name: each.resource_claim_name for each in self.status.resource_claim_statuses}
        found = [each.resource_claim_name or made.get(each.name) for each in self.spec.resource_claims]
        return None if None in found else list(filter(None, found))

    @property
    def gpu_power_limit(self) -> str:
        return self.metadata.annotations.get(names.GPU_POWER_LIMIT, "").strip()

    @property
    def cpu_clock_limit(self) -> str:
        return self.metadata.annotations.get(names.CPU_CLOCK_LIMIT, "").strip()

    @property
    def slow_order(self) -> str:
        """`first` or `last` if the scheduler has said when to slow the pod. A tenant may write anything."""
        return self.metadata.annotations.get(names.SLOW_ORDER, "")

    @property
    def is_latency_sensitive(self) -> bool:
        return self.metadata.annotations.get(names.LATENCY_SENSITIVE, "").strip().lower() == "true"

    @property
    def pinned_always(self) -> bool:
        annotations = self.metadata.annotations
        mode = annotations.get(names.PIN_MODE, "").strip() or annotations.get(names.PINNING, "").strip()
        return mode.lower() == "always"


class EndedPod(NamedTuple):
    """What a reading needs of a pod that has ended. A busy node has thousands of these."""

    ended_at: float  # by the clock of `NodePods`
    cgroup_uid: str
    description: bytes  # an `Ended` as JSON, which takes a sixth of the memory


def _describe(pod: Pod) -> bytes:
    metadata, started = pod.metadata, moment(pod.status.start_time)
    # The start is cut to whole seconds, so on average the pod began half a second later.
    ran_seconds = max(time.time() - started - 0.5, 0) if started else 0
    ended = Ended(
        namespace=metadata.namespace,
        name=metadata.name,
        seconds_ago=0,
        ran_seconds=round(ran_seconds, 3),
        generate_name=metadata.generate_name,
        owner=metadata.controller,
        labels=metadata.labels,
        spec=api.PodSpec(**{name: getattr(pod.spec, name) for name in _SPEC_DESCRIBED}),
    )
    return msgspec.json.encode(ended)


class View(Generic[T]):
    """Something that is derived from the pods, and is worked out again only after one of them has changed."""

    def __init__(self, pods: "NodePods", derive: Callable[[], T]) -> None:
        self._pods = pods
        self._derive = derive
        self._listed: object = None

    def get(self) -> T:
        if (listed := self._pods.listed) is not self._listed:
            self._value, self._listed = self._derive(), listed
        return self._value


class NodePods:
    """The pods that the watch has reported. `listed` is replaced whole, so other threads may read it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.listed: dict[str, Pod | EndedPod] = {}  # by UID, including recently ended pods
        self._subscribers: list[asyncio.Event] = []
        self._clock = clock
        self._uids: dict[str, str] = {}  # by namespace/name, for as long as the API server has the pod
        self._ended: dict[str, EndedPod] = {}  # the oldest first

    def subscribe(self) -> asyncio.Event:
        """Returns a new event that is set whenever a pod changes. The subscriber clears it."""
        self._subscribers.append(event := asyncio.Event())
        return event

    def live(self) -> dict[str, Pod]:
        return {uid: pod for uid, pod in self.listed.items() if isinstance(pod, Pod)}

    def cgroups(self, known: Container[str]) -> dict[str, str]:
        """Maps each pod's UID to the UID in its cgroup's name, for the cgroups that are `known`.

        The two differ only for a mirror pod. A cgroup goes to one pod only: the pod with its UID, or else the
        last mirror pod that names it.
        """
        listed = self.listed
        own = {uid: uid for uid in listed if uid in known}
        mirrors = {pod.cgroup_uid: uid for uid, pod in listed.items() if uid not in own}
        return own | {uid: cgroup for cgroup, uid in mirrors.items() if cgroup in known and cgroup not in own}

    def describe_ended(self, measured: Container[str]) -> dict[str, Ended]:
        """Describes the most recently ended pods, by UID, so that a scheduler that was down can count them.

        A pod that is not among the `measured` ended before the agent started, and is left out.
        """
        described, size, now = {}, 0, self._clock()
        for uid, pod in reversed(self._ended.items()):
            if uid in measured and size + len(pod.description) <= _MAX_DESCRIBED_BYTES:
                ended = msgspec.json.decode(pod.description, type=Ended)
                described[uid] = msgspec.structs.replace(ended, seconds_ago=round(now - pod.ended_at, 3))
                size += len(pod.description)
        return described

    def changed(self, pod: Pod) -> None:
        key, uid = pod.metadata.key, pod.metadata.uid
        if self._uids.get(key) != uid:
            self.deleted(key)  # An earlier pod of this name may have ended unseen.
            self._uids[key] = uid
        elif not isinstance(self.listed.get(uid), Pod):
            return  # It has ended.
        if pod.status.phase in ("Succeeded", "Failed"):
            self._end(pod)
        else:
            self.listed = self.listed | {uid: pod}
        self._notify()

    def deleted(self, key: str) -> None:
        if isinstance(pod := self.listed.get(self._uids.pop(key, "")), Pod):
            self._end(pod)
            self._notify()

    def forget_old(self) -> None:
        too_old = self._clock() - KEPT_SECONDS
        while self._ended:
            oldest, pod = next(iter(self._ended.items()))
            if pod.ended_at > too_old and len(self._ended) <= MAX_ENDED:
                return
            listed = dict(self.listed)
            del listed[oldest], self._ended[oldest]
            self.listed = listed

    def _end(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        self._ended[uid] = ended = EndedPod(self._clock(), pod.cgroup_uid, _describe(pod))
        self.listed = self.listed | {uid: ended}
        self.forget_old()

    def _notify(self) -> None:
        for event in self._subscribers:
            event.set()
