"""The manager's receipts: where each Workload went, and what that saved.

Kueue's default offers a Workload to every cluster at once, and any of them may win. So the baseline is the
mean over the clusters among which we chose, for a run that was not held back for a cleaner hour:

    saved by place = mean grams at its real start - grams in its own cluster
    saved by time  = mean grams at that start less its wait - mean grams at its real start

The workers count the run's footprint, and neither of these savings. The manager counts the savings, and no
footprint. So their totals can be added.

Every figure follows from the Workload and the zones' data, so a successor works out the same ones.
"""

import math
from dataclasses import dataclass
from itertools import islice
from statistics import fmean

from green_api import names
from green_api.objects.kueue import MAX_NOMINATED, KueueWorkload
from green_api.stored.savings import DISPATCH, Saving, SavingKey
from green_scheduler.core.controllers.dispatch import workers
from green_scheduler.core.framework.kueue import KueueRun, KueueRuns
from green_scheduler.core.framework.kueue_index import KueueIndex
from green_scheduler.core.framework.plugin import Controller
from green_scheduler.core.framework.savings import Savings
from green_scheduler.core.model import events, explain
from green_scheduler.core.model.deferral import Destinations
from green_scheduler.core.model.dispatch import ClusterGrams, Dispatched, DispatchSaving
from green_scheduler.core.model.kueue import WorkloadEvent

_WORKLOADS_PER_STEP = 4
# Just after a start, a receipt waits this long for its zones' data, so that no saving is lost.
_UNINFORMED_SECONDS = 60.0
_POLL_SECONDS = 1.0
_MAX_NAME = 253


def is_running_elsewhere(workload: KueueWorkload) -> bool:
    """Whether it takes room in a worker cluster."""
    return bool(
        workload.status.cluster_name and workload.reserved_at is not None and not workload.is_finished
    )


@dataclass(slots=True)
class _Change:
    """A Workload whose receipt is out of date."""

    workload: KueueWorkload
    is_deleted: bool = False
    is_found: bool = False  # whether its admission is no news: it was reported, or came before this process
    is_counted: bool = False  # whether the totals have its saving already
    since: float = math.inf  # when we first tried to work out its figures


class DispatchReceipts(Controller):
    name = "dispatch"

    def setup(self) -> None:
        self._index, self._runs = self.framework.get(KueueIndex), self.framework.all(KueueRuns)
        self._workers, self._savings = self.framework.get(workers.Workers), self.framework.get(Savings)
        # These four are by the Workload's UID. An open receipt keeps its run, as the Job may go first.
        self._open: dict[str, tuple[Dispatched, KueueRun | None]] = {}
        self._changes: dict[str, _Change] = {}
        self._put_off: dict[str, _Change] = {}  # until its owners are read and its zones have answered
        self._unlisted: dict[str, str] = {}  # the message of a stored receipt whose Workload has yet to come
        self._retry_at = math.inf
        self._counted_until = math.inf  # The totals that we took over have every run that ended by then.
        self.counted_runs = 0  # Each is worth a checkpoint, since a finished Job may be deleted at once.
        self._index.on_workload(self._workload_changed)
        self.framework.on(events.CheckpointRestored, self._restore)
        self.framework.on(events.ReceiptsRead, self._take_over)

    def is_open(self, uid: str) -> bool:
        """Whether the Workload has a receipt that is not final yet."""
        return uid in self._open or uid in self._changes or uid in self._put_off

    def nominated(
        self,
        workload: KueueWorkload,
        run: KueueRun | None,
        clusters: tuple[str, ...],
        note: str,
        grams: tuple[ClusterGrams, ...],
    ) -> None:
        receipt = Dispatched(workload, "Pending", note, nominated=clusters, grams=grams)
        self._issue(_with_timing(receipt, run) if run else receipt, run)

    # Following the Workloads.

    def _workload_changed(self, key: str, before: KueueWorkload | None, after: KueueWorkload | None) -> None:
        if before and not (after and after.metadata.uid == before.metadata.uid):
            if self.is_open(before.metadata.uid):
                self._change_of(before).is_deleted = True
            before = None
        if after is None or (before and _stage(before) == _stage(after)):
            return
        is_recent = not after.is_finished or (_ended(after) or 0) > self._counted_until
        if self.is_open(after.metadata.uid) or (after.status.cluster_name and is_recent):
            self._change_of(after).is_found |= before is None
        if (message := self._unlisted.pop(after.metadata.uid, None)) is not None:
            self._inherit(after, message)

    def _change_of(self, workload: KueueWorkload) -> _Change:
        uid = workload.metadata.uid
        change = self._changes.setdefault(uid, self._put_off.pop(uid, _Change(workload)))
        change.workload = workload
        return change

    def _restore(self, event: events.CheckpointRestored) -> None:
        self._counted_until = event.checkpoint.watermark

    def _take_over(self, event: events.ReceiptsRead) -> None:
        """Goes on with the receipts that an earlier process left open. Their Workloads may come later."""
        for stored in event.receipts:
            if stored.finished is None and not stored.status.node:
                workload = self._index.workload(stored.key)
                if workload and workload.metadata.uid == stored.uid:
                    self._inherit(workload, stored.status.message or "")
                else:
                    self._unlisted[stored.uid] = stored.status.message or ""

    def _inherit(self, workload: KueueWorkload, message: str) -> None:
        """A run that is not among the changes by now had ended before the totals were last stored."""
        if not self.is_open(uid := workload.metadata.uid):
            nominated = workload.status.nominated_cluster_names
            receipt = Dispatched(workload, "Pending", message, nominated=nominated)
            if workload.is_finished:
                self._open[uid] = receipt, None
                self._changes[uid] = _Change(workload, is_found=True, is_counted=True)
            else:
                self._issue(receipt, None)

    def next_wakeup(self) -> float:
        return -math.inf if self._changes else self._retry_at

    def step(self, now: float) -> None:
        if now >= self._retry_at:
            self._changes, self._put_off, self._retry_at = self._changes | self._put_off, {}, math.inf
        for uid in list(islice(self._changes, _WORKLOADS_PER_STEP)):
            change = self._changes.pop(uid)
            with self.framework.faults.contained(self.name, change.workload.metadata.key):
                self._review(change, now)

    def _review(self, change: _Change, now: float) -> None:
        workload = change.workload
        before, run = self._open.pop(workload.metadata.uid, (None, None))
        ended = _ended(workload) or (now if change.is_deleted else None)
        if workload.status.cluster_name:
            if before or change.since < math.inf or self._workers.is_dispatching:
                change.is_found |= bool(before and before.cluster)
                self._admitted(change, run, ended, now)
        elif before and ended:
            self._issue(Dispatched(workload, "Finished", "It ended in no cluster.", ended=ended), run)
        elif before and before.phase == "Pending" and workload.reserved_at is not None:
            self._open[workload.metadata.uid] = before, run
        elif before:
            self._issue(Dispatched(workload, "Pending", "Kueue has evicted it, so it waits for quota."), run)

    def _admitted(self, change: _Change, run: KueueRun | None, ended: float | None, now: float) -> None:
        workload, cluster = change.workload, change.workload.status.cluster_name
        run, change.since = run or self._runs[0].run_of(workload, now), min(change.since, now)
        is_informed = self._workers.is_informed(run, (*_compared(workload), cluster))
        if not is_informed and now < change.since + _UNINFORMED_SECONDS:
            self._put_off[workload.metadata.uid] = change
            self._retry_at = min(self._retry_at, now + _POLL_SECONDS)
            return
        started = _started(workload) or ended or now
        receipt = Dispatched(
            workload,
            "Finished" if ended else "Running",
            f"Admitted by {cluster}.",
            cluster=cluster,
            started=started,
            ended=ended,
            is_news=not change.is_found,
        )
        if run:
            receipt = self._with_figures(_with_timing(receipt, run), run, started)
        if receipt.is_news:
            self.framework.decide(WorkloadEvent(workload, "Dispatched", receipt.where))
        if ended and run and not change.is_counted:
            self._count(receipt, run, started, ended, now)
        self._issue(receipt, run)

    def _issue(self, receipt: Dispatched, run: KueueRun | None) -> None:
        if receipt.phase != "Finished":
            self._open[receipt.workload.metadata.uid] = receipt, run
        self.framework.decide(receipt)

    # The figures.

    def _with_figures(self, receipt: Dispatched, run: KueueRun, started: float) -> Dispatched:
        workload, cluster = receipt.workload, receipt.cluster
        seconds = max(receipt.ended - started, 0) if receipt.ended else workers.expected_seconds(run)
        compared = _compared(workload)
        was_chosen = bool(compared)
        if not was_chosen:
            open_to_it = self._workers.destinations(workload, run.request)
            compared = [each.cluster for each in open_to_it.clusters] if open_to_it else []
        places = self._workers.describe(dict.fromkeys((*compared, cluster)), run.request)
        grams = self._workers.grams(places, started, seconds)
        own = next((each for each in grams if each.cluster == cluster), None)
        receipt = receipt._replace(grams=grams, where=_where(cluster, own, grams, was_chosen))
        if own is None:
            return receipt
        if was_chosen:
            receipt = receipt._replace(saving=self._saving(own, grams, places, run, started, seconds))
        elif any(each.settings.observe and not each.settings.paused for each in run.request.pod_sets):
            # The dispatcher would have chosen by the expected run time, and not by the real one.
            choice = self._workers.grams(places, started, workers.expected_seconds(run))[0].cluster
            there = next(each for each in grams if each.cluster == choice)
            receipt = receipt._replace(would_save=own.total - there.total)
        return receipt._replace(basis=_basis(places, seconds, has_ended=bool(receipt.ended)))

    def _saving(
        self,
        own: ClusterGrams,
        grams: tuple[ClusterGrams, ...],
        places: Destinations,
        run: KueueRun,
        started: float,
        seconds: float,
    ) -> DispatchSaving | None:
        baseline = mean = fmean(each.total for each in grams)
        by_place, by_time = mean - own.total if len(grams) > 1 else None, None
        # Its time in Kueue's queues is no doing of ours, so the baseline has that too.
        if (wait := min(run.waited, started - run.submitted)) > 0:
            unheld = self._workers.grams(places, started - wait, seconds)
            earlier = {each.cluster: each.total for each in unheld}
            if all(each.cluster in earlier for each in grams):
                baseline = fmean(earlier[each.cluster] for each in grams)
                by_time = baseline - mean
        return None if by_place is None and by_time is None else DispatchSaving(by_place, by_time, baseline)

    def _count(self, receipt: Dispatched, run: KueueRun, started: float, ended: float, now: float) -> None:
        """Adds a finished run's saving to the totals, under its top owner and the zone in which it ran."""
        own = next((each for each in receipt.grams if each.cluster == receipt.cluster), None)
        grams = receipt.saving.total if receipt.saving else receipt.would_save
        if own is None or grams is None:
            return
        metadata, request, label = receipt.workload.metadata, run.request, self.cache.policies.team_label
        top = next(reversed(request.owners.references), None)
        name = f"{top.kind}/{top.name}" if top else f"Workload/{metadata.name}"
        if top and top.kind == "Job" and request.owners.job:
            name = request.family.partition("/")[2]
        namespace_labels = self.cache.pod_counts.namespace_labels.get(metadata.namespace, {})
        layers = *(each.labels for each in request.pod_sets), namespace_labels
        team = next((each[label] for each in layers if each.get(label)), "")
        key = SavingKey(
            DISPATCH, receipt.saving is None, metadata.namespace, name[:_MAX_NAME], team, own.zone
        )
        baseline = receipt.saving.baseline if receipt.saving else own.total
        saving = Saving(grams, baseline_grams=baseline, seconds=ended - started, first=started, last=ended)
        self._savings.record(now, key, saving)
        self.counted_runs += 1


def _stage(workload: KueueWorkload) -> object:
    """All that a receipt follows. A running Workload changes often in other ways."""
    return workload.status.cluster_name, workload.reserved_at, _started(workload), workload.is_finished


def _compared(workload: KueueWorkload) -> list[str]:
    """The clusters among which the dispatcher chose. There are none if it nominated all without a look."""
    listed = workload.metadata.annotations.get(names.COMPARED_CLUSTERS, "")
    return list(filter(None, listed.split(",")))[:MAX_NOMINATED]


def _started(workload: KueueWorkload) -> float | None:
    return workload.status.true_since("Admitted")


def _ended(workload: KueueWorkload) -> float | None:
    return workload.status.true_since("Finished")


def _with_timing(receipt: Dispatched, run: KueueRun) -> Dispatched:
    if run.timing is None:
        return receipt
    return receipt._replace(when=explain.started(run.timing), planned=run.timing.start)


def _where(cluster: str, own: ClusterGrams | None, grams: tuple[ClusterGrams, ...], was_chosen: bool) -> str:
    if own is None:
        return f"Admitted by {cluster}, for which no GridZone has data."
    admitted = f"Admitted by {cluster}, in zone {own.zone}"
    if not was_chosen:
        return f"{admitted}. Every cluster was nominated at once, and it was the first."
    if cleaner := [each.cluster for each in grams if each.total < own.total]:
        return f"{admitted}. It would emit less in {', '.join(cleaner)}."
    if len(grams) == 1:
        return f"{admitted}, the only cluster with grid data that could take it."
    return f"{admitted}, where it emits least of {len(grams)} clusters."


def _basis(places: Destinations, seconds: float, *, has_ended: bool) -> str:
    watts, data = places.watts, places.data
    typical = f"{workers.WATTS_PER_CPU:.3g} W a CPU and {workers.WATTS_PER_GPU:.0f} W a GPU"
    time = "from its admission to its end" if has_ended else "that it is expected to run"
    moving = f", and {data.kwh:g} kWh for each move of its {data.gigabytes:g} GB" if data.kwh else ""
    if data.copy_to_zone and not data.gigabytes:
        moving = ", and as much again at each far end of its copy"
    return (
        f"Energy: {watts:.0f} W above idle, by its requests at a typical {typical}, for the {seconds:.0f} s "
        f"{time}{moving}. Carbon: by each zone's intensity and PUE. The worker's totals count its footprint."
    )
