"""The pods of this node, as much of each as the agent needs."""

import asyncio
import time
from collections.abc import Callable, Container
from typing import NamedTuple

import msgspec
from msgspec import field

from green_api import names
from green_api.gpus import uses_gpu
from green_api.objects import pod as api
from green_api.objects.meta import Metadata, Part
from green_api.readings import Ended
from green_api.times import moment

_MIRROR = "kubernetes.io/config.mirror"
_ANNOTATIONS_READ = (names.CPUS, names.PIN_MODE, names.PINNING, _MIRROR)

# The scheduler can still collect an ended pod's figures for this long.
KEPT_SECONDS = 600.0
MAX_ENDED = 2000
# The scheduler looks for a pod's team among its labels, under a key that the agent does not know.
_LABEL_CHARACTERS = 256
# Tenants choose their pods' names and sizes, and must not be able to swell the reply past what is accepted.
_MAX_DESCRIBED_BYTES = 64 * 1024


class _Spec(Part):
    scheduler_name: str = ""
    containers: tuple[api.Container, ...] = ()
    init_containers: tuple[api.Container, ...] = ()
    resources: api.Resources | None = None
    overhead: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.containers = tuple(map(_requests_only, self.containers))
        self.init_containers = tuple(map(_requests_only, self.init_containers))

    def requests(self) -> api.PodSpec:
        """As much of the spec as the scheduler needs to sum the pod's CPUs and GPUs."""
        return api.PodSpec(
            containers=self.containers,
            init_containers=self.init_containers,
            resources=self.resources,
            overhead=self.overhead,
        )


def _requests_only(container: api.Container) -> api.Container:
    asked = container.resources.requests
    kept = {name: amount for name, amount in asked.items() if name == "cpu" or uses_gpu({name: 1})}
    return api.Container(resources=api.Resources(kept), restart_policy=container.restart_policy)


def _shortest(labels: dict[str, str]) -> dict[str, str]:
    kept, room = {}, _LABEL_CHARACTERS
    for key, value in sorted(labels.items(), key=lambda label: len(label[0] + label[1])):
        if (room := room - len(key + value)) >= 0:
            kept[key] = value
    return kept


class _Status(Part):
    phase: str = "Pending"
    start_time: str | None = None


class Pod(Part):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    def __post_init__(self) -> None:
        """A pod may carry 256 KiB of annotations."""
        annotations = self.metadata.annotations
        self.metadata.annotations = {
            name: annotations[name] for name in _ANNOTATIONS_READ if name in annotations
        }
        self.metadata.labels = _shortest(self.metadata.labels)

    @property
    def cgroup_uid(self) -> str:
        """A static pod's cgroup is named after its hash. Anyone can set this, so it never guides a write."""
        return self.metadata.annotations.get(_MIRROR) or self.metadata.uid

    @property
    def cpus(self) -> str:
        return self.metadata.annotations.get(names.CPUS, "")

    @property
    def pinned_always(self) -> bool:
        annotations = self.metadata.annotations
        mode = annotations.get(names.PIN_MODE, "").strip() or annotations.get(names.PINNING, "").strip()
        return mode.lower() == "always"


class EndedPod(NamedTuple):
    """A busy node has thousands of these, so each keeps only what a reading needs."""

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
        spec=pod.spec.requests(),
    )
    return msgspec.json.encode(ended)


class NodePods:
    """Fed by the watch. `listed` is replaced, never changed, so other threads may read it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.listed: dict[str, Pod | EndedPod] = {}  # by UID, with those that ended lately
        self.news = asyncio.Event()
        self._clock = clock
        self._uids: dict[str, str] = {}  # by key, for as long as the API server has the pod
        self._ended: dict[str, EndedPod] = {}  # the oldest first

    def live(self) -> dict[str, Pod]:
        return {uid: pod for uid, pod in self.listed.items() if isinstance(pod, Pod)}

    def cgroups(self, known: Container[str]) -> dict[str, str]:
        """The UID in each pod's cgroup, by the pod's own. They differ only for a static pod's mirror.

        No cgroup goes to two pods: it belongs to the pod with its UID, or else to its last mirror.
        """
        listed = self.listed
        own = {uid: uid for uid in listed if uid in known}
        mirrors = {pod.cgroup_uid: uid for uid, pod in listed.items() if uid not in own}
        return own | {uid: cgroup for cgroup, uid in mirrors.items() if cgroup in known and cgroup not in own}

    def describe_ended(self, measured: Container[str]) -> dict[str, Ended]:
        """The latest few by UID, so that a scheduler which was down can still count them.

        A pod that is not among the `measured` ended before the agent started.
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
            self.deleted(key)  # a namesake, whose end we missed
            self._uids[key] = uid
        elif not isinstance(self.listed.get(uid), Pod):
            return  # It has ended.
        if pod.status.phase in ("Succeeded", "Failed"):
            self._end(pod)
        else:
            self.listed = self.listed | {uid: pod}
        self.news.set()

    def deleted(self, key: str) -> None:
        if isinstance(pod := self.listed.get(self._uids.pop(key, "")), Pod):
            self._end(pod)
            self.news.set()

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
