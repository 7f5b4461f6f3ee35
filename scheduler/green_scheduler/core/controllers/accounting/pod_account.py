"""One pod's running figures, from its Binding until its end is settled, and the ways to open them."""

import math
from collections.abc import Mapping
from functools import lru_cache
from operator import attrgetter

from msgspec import Struct

from green_api import names
from green_api.gpus import ClaimedGpus
from green_api.objects import pod as api
from green_api.objects.meta import Metadata, OwnerReference
from green_api.objects.others import EndedPod
from green_api.readings import Ended, PodReading
from green_api.stored.checkpoint import Spent, StoredPod, StoredReceipt
from green_api.stored.totals import JOULES_PER_KWH, ZERO, Figures, Group
from green_api.times import moment
from green_scheduler.core.cache.cache import Cache
from green_scheduler.core.energy.copies import Copy
from green_scheduler.core.energy.zones import Grid, Zones
from green_scheduler.core.model import requests
from green_scheduler.core.model.decisions import Transfer
from green_scheduler.core.model.devices import device_claims_of
from green_scheduler.core.model.footprint import DEFAULT_CPUS
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.owner import is_batch, stem
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import CPU, MEMORY, Amounts

# If its agent has not listed a pod after this long, the pod is estimated rather than taken to use nothing.
_UNLISTED_SECONDS = 10.0
_NEARLY_ZERO_GRAMS_PER_KWH = 10.0
_MAX_NAME = 128

_stored_fields = attrgetter(*StoredPod.__struct_fields__)
_shared_group = lru_cache(maxsize=4096)(Group)  # one copy for all the pods of a workload


class Usage(Struct, gc=False):
    """What a pod used in the part of an interval in which it was on its node."""

    account: "PodAccount"
    start: float
    end: float
    cpu_seconds: float
    is_measured: bool = False
    gpu_joules: float | None = None  # None if they were not measured


class PodAccount(Struct, gc=False):
    uid: str
    key: str
    group: Group
    requested_cpus: float
    gpus: float  # the cards that it holds; a slice, or a turn on a shared card, is a fraction
    busy_cpus: float  # as last known, from `usage_origin`
    usage_origin: str = "requests"
    unaccounted_seconds: float = 0.0  # how much of its run the figures lack
    since: float = math.inf
    ended: float = math.inf
    delay: float = 0.0  # how long it waited for a cleaner hour
    has_baseline: bool = True  # whether the intensity was known for the time at which it would have run
    mean_over_own: float | None = None  # the grams of its work on the mean node that fitted, over its own
    placed_grams_per_kwh: float = math.inf  # its node's PUE times intensity, when that ratio was taken
    cpu_counter: float | None = 0.0  # the agent's, at the last reading; None if time was estimated since
    gpu_counter: float | None = 0.0
    figures: Figures = ZERO
    active_joules: float = 0.0  # the part of its energy that is above the idle power of its node and GPUs
    requested_gib: float = 0.0
    spent: Spent = Spent()
    lacks_market_factor: bool = False  # for some of its run
    copy: Copy | None = None  # its part of the data, if it only copies some. A successor reads it off the pod

    def to_stored(self) -> StoredPod:
        return StoredPod(*_stored_fields(self))

    def resize(self, amounts: Amounts) -> None:
        self.requested_cpus, self.requested_gib = amounts.get(CPU, 0) / 1000, amounts.get(MEMORY, 0) / 2**30

    def note_wait(self, created: float, planned: float | None) -> None:
        """A tenant can write any planned start, so the delay is never more than the pod really waited."""
        self.delay = max(min(planned or created, self.since) - created, 0)

    def saving_by_place(self, grams_per_joule: float) -> float:
        """The grams that each active joule saves, while the pod's own node emits `grams_per_joule`.

        The other nodes are taken to rise and fall with its own. A grid near zero is no guide to them, as 1 g
        that becomes 50 would multiply the saving by 50. There the saving stays as it was at the Binding.
        """
        if self.placed_grams_per_kwh < _NEARLY_ZERO_GRAMS_PER_KWH:
            grams_per_joule = self.placed_grams_per_kwh / JOULES_PER_KWH
        return grams_per_joule * (self.mean_over_own - 1) if self.mean_over_own else 0.0

    def transfer(self, zones: Zones, grid: Grid) -> Transfer | None:
        """The stated size is that of the whole copy, so there is no figure until the pod has ended."""
        if not (self.copy and grid.zone and math.isfinite(seconds := self.ended - self.since)):
            return None
        own_kwh = self.figures.joules / JOULES_PER_KWH * grid.pue
        grams = self.copy.grams(zones, grid.zone, own_kwh, self.since, seconds)
        at_once = self.copy.grams(zones, grid.zone, own_kwh, self.since - self.delay, seconds)
        is_marginal = (signal := zones.signal(grid.zone)) and signal.marginal  # and so no footprint
        return Transfer(
            None if is_marginal else grams, None if grams is None or at_once is None else at_once - grams
        )

    def read(
        self, report: PodReading | None, start: float, now: float, scale: float, cpus: float, same_epoch: bool
    ) -> Usage:
        """Returns its use since `start`: by its counters where they can be believed, and else as last known.

        `scale` turns our seconds into the agent's, and `cpus` is the size of the node.
        """
        start, end = self._span(start, now)
        seconds = (end - start) * scale
        if report is None or (counter := report.cpu_seconds) is None:
            if self.cpu_counter == 0 and now < self.since + _UNLISTED_SECONDS and now < self.ended:
                return Usage(self, start, end, 0, is_measured=True, gpu_joules=0)  # A later reading has it.
            self.cpu_counter = self.gpu_counter = None
            return Usage(self, start, end, self.busy_cpus * seconds)
        before, self.cpu_counter = self.cpu_counter, counter
        drawn_before, self.gpu_counter, drawn = self.gpu_counter, report.gpu_energy_joules, None
        if same_epoch and drawn_before is not None and self.gpu_counter is not None:
            drawn = max(self.gpu_counter - drawn_before, 0)
        if before is None or not 0 <= counter - before <= cpus * (seconds + 2 * _UNLISTED_SECONDS):
            if before is None and self.usage_origin == "requests" and now > self.since + 1:
                self.busy_cpus = min(counter / (now - self.since), cpus)
            return Usage(self, start, end, self.busy_cpus * seconds, gpu_joules=drawn)
        if seconds >= 0.5:
            self.busy_cpus = min((counter - before) / seconds, cpus)
        self.usage_origin = "the agent"
        return Usage(self, start, end, counter - before, is_measured=True, gpu_joules=drawn)

    def estimate(self, start: float, now: float) -> Usage:
        start, end = self._span(start, now)
        self.cpu_counter = self.gpu_counter = None
        return Usage(self, start, end, self.busy_cpus * (end - start))

    def skip(self, start: float, now: float) -> None:
        """Leaves this stretch of its run out of its figures."""
        start, end = self._span(start, now)
        self.cpu_counter = self.gpu_counter = None
        self.unaccounted_seconds += end - start

    def _span(self, start: float, end: float) -> tuple[float, float]:
        """Cuts an interval down to the part in which the pod ran."""
        if self.since <= start <= end <= self.ended:  # as for nearly every pod at every reading
            return start, end
        first = min(max(start, self.since), end)
        return first, max(min(end, self.ended), first)


# A pod's account is opened from whichever of these four sources knows the pod.


def from_pod(cache: Cache, pod: Pod, node: Node | None) -> PodAccount:
    group = _group(cache, pod.namespace, pod.stem, pod.owner, pod.labels)
    return _account(pod.uid, pod.key, group, pod.shape.requests, pod.shape.claimed_gpus, node)


def from_ended_pod(cache: Cache, pod: EndedPod, ended: float, node: Node) -> PodAccount:
    metadata = pod.metadata
    group = _group(cache, metadata.namespace, stem(metadata), metadata.controller, metadata.labels)
    claimed = _claimed_gpus(cache, metadata, pod.spec)
    account = _account(metadata.uid, metadata.key, group, requests.requests(pod.spec), claimed, node)
    account.since, account.ended = min(moment(pod.status.start_time) or ended, ended), ended
    planned = moment(metadata.annotations.get(names.PLANNED_START))
    account.note_wait(moment(metadata.creation_timestamp) or ended, planned)
    return account


def from_agent(cache: Cache, uid: str, pod: Ended, sampled: float, node: Node | None) -> PodAccount:
    """`sampled` is when the agent took its sample, by our own clock."""
    metadata = Metadata(pod.name[:_MAX_NAME], pod.generate_name, pod.namespace[:_MAX_NAME])
    group = _group(cache, metadata.namespace, stem(metadata), pod.owner, pod.labels)
    try:
        amounts = requests.requests(pod.spec) if pod.spec else {}
    except ValueError:  # No API server has checked what an agent says.
        amounts = {}
    claimed = _claimed_gpus(cache, metadata, pod.spec) if pod.spec else None
    account = _account(uid, metadata.key, group, amounts, claimed, node)
    account.ended = sampled - pod.seconds_ago
    account.since = account.ended - pod.ran_seconds
    return account


def from_receipt(receipt: StoredReceipt) -> PodAccount | None:
    """Returns None if the receipt does not describe a run."""
    status = receipt.status
    if not status.workload or (since := moment(status.started_at)) is None:
        return None
    group = _shared_group(receipt.key.partition("/")[0], status.workload[:_MAX_NAME], status.team or "")
    cpus, gpus = max(status.requested_cpus or 0, 0), max(status.held_gpus or 0, 0)
    account = PodAccount(receipt.uid, receipt.key, group, cpus, gpus, cpus or DEFAULT_CPUS, since=since)
    if receipt.finished is not None:
        account.ended = max(receipt.finished + 0.5, since + 0.01)  # The time is cut to whole seconds.
        if status.cpu_seconds is not None:
            account.busy_cpus = max(status.cpu_seconds, 0) / (account.ended - since)
    return account


def _group(
    cache: Cache, namespace: str, own_stem: str, owner: OwnerReference | None, labels: Mapping[str, str]
) -> Group:
    """Returns the namespace, workload and team under which the totals count a pod."""
    label, workload = cache.policies.team_label, f"Pod/{own_stem}"
    if owner and (chain := [up for up in cache.owners.lineage(namespace, owner) if up.kind != "Node"]):
        top = chain[-1]
        known = cache.owners.from_watch(namespace, top) if is_batch(top, "Job") else None
        workload = known.job.family.partition("/")[2] if known and known.job else f"{top.kind}/{top.name}"
    team = labels.get(label) or cache.pod_counts.namespace_labels.get(namespace, {}).get(label, "")
    return _shared_group(namespace, workload[:_MAX_NAME], team[:_MAX_NAME])


def _claimed_gpus(cache: Cache, metadata: Metadata, spec: api.PodSpec) -> ClaimedGpus | None:
    """A pod that ended unseen has lost its own claims, so it counts by their templates."""
    return cache.gpu_claims.of(device_claims_of(api.Pod(metadata, spec)))


def held_gpus(amounts: Amounts, claimed: ClaimedGpus | None, node: Node | None) -> float:
    return node.gpus.held_by(amounts, claimed) if node and node.gpus.cards else 0


def _account(
    uid: str, key: str, group: Group, amounts: Amounts, claimed: ClaimedGpus | None, node: Node | None
) -> PodAccount:
    cpus = amounts.get(CPU, 0) / 1000
    account = PodAccount(uid, key, group, cpus, held_gpus(amounts, claimed, node), cpus or DEFAULT_CPUS)
    account.resize(amounts)
    return account
