"""Accounts for the energy and carbon of every node, and of the pods of every scheduler.

Each node has an account that is settled up to some moment. A reading from its agent settles the time since
then as measured. For a node with no agent, a round of estimates does. Either way the energy is shared out
among the node's pods, and added to the totals. Once a node is settled past a pod's end, the pod's account is
closed, and its final figures go out as a `Settled` decision. While consolidation has a node switched off, its
time is settled at its standby power.

After a restart, accounting goes on from the last checkpoint. That lacks any pod that came and went since, so
such pods are looked for in three places before a node's time is settled: among the ended pods that the API
server still has, among the PodCarbons, and in the first reading of the node's agent. The first of these that
knows a pod opens its account. Its energy is then shared out of the node's like that of any other pod, so the
node's total is the same whether or not the pod is found.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice

from green_api.objects.others import EndedPod
from green_api.readings import Reading
from green_api.stored.checkpoint import MAX_NODES, MAX_RECEIPTS, Checkpoint, StoredReceipt
from green_api.stored.totals import Figures, Row
from green_api.times import moment
from green_scheduler.core.cache.columns import adjust
from green_scheduler.core.controllers.accounting import pod_account
from green_scheduler.core.controllers.accounting.node_account import NodeAccount, counters_in
from green_scheduler.core.controllers.accounting.node_power import NodePowerInfo
from green_scheduler.core.controllers.accounting.pod_account import PodAccount, held_gpus
from green_scheduler.core.controllers.accounting.totals import Totals
from green_scheduler.core.framework.plugin import Controller, PodEnergy, PodMeter
from green_scheduler.core.model import events
from green_scheduler.core.model.decisions import Basis, Bind, FoundEnded, ReadSoon, Settled, Statement
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import CPU

# An agent samples every second, so a reading this long after a pod's end holds all of the pod's work.
_FINAL_SECONDS = 1.2
# A sample that seems older than this when it arrives comes from an agent whose clock is behind.
_MAX_SAMPLE_AGE_SECONDS = 10.0
# A silent agent is waited for this long, since its counters will cover the time once it answers.
_PATIENCE_SECONDS = 45.0
_AGENTS_READ_PER_SECOND = 100
# After a longer outage of the scheduler nothing is estimated, and the time counts as unaccounted for.
_MAX_GAP_SECONDS = 6 * 3600.0
_NODES_PER_STEP = 8
_INSTANT = 0.001
_BY_RECEIPT = frozenset(["the receipt of a pod whose node's time is unaccounted for"])


class AccountingController(Controller, PodMeter):
    name = "accounting"

    def setup(self) -> None:
        self.totals = totals = Totals()
        self.nodes: dict[str, NodeAccount] = {}
        # A dirty counter. It rises with each change that a successor could not work out for itself, which
        # makes the operator write a checkpoint.
        self.changes = 0
        self._node_of: dict[str, str] = {}  # for each open account, by the pod's UID
        self._namespaces: dict[str, int] = {}  # how many open accounts each has
        self._last_read: dict[str, float] = {}  # when each agent last answered, unless it has been given up
        self._covered = math.inf  # The totals count the time until this as accounted for.
        self._undated: list[Callable[[float], None]] = []  # Events carry no time, so the next step gives it.
        self._due: list[tuple[float, str]] = []  # a heap of when to look at which node
        self._round: list[str] = []  # the nodes that this round of estimates has yet to reach
        self._deleted: dict[str, NodePowerInfo | None] = {}  # deleted nodes that still have an account
        self._leaving: set[str] = set()  # those of them whose last moments are yet to be settled

        # The rest serves to take over from an earlier process.
        self._restored_until = math.inf  # the time of its checkpoint
        self._took_over = math.inf  # the time of our first step
        self._awaits_receipts = False
        self._unseen: dict[str, PodAccount] = {}  # accounts whose pods have not been seen running
        self._skipped: set[str] = set()  # the nodes whose time since the checkpoint was too long to settle
        self._guessed_ends: set[str] = set()  # the UIDs of pods that went at an unknown moment
        self._found_ended: set[str] = set()  # the UIDs of our own pods that ended while no scheduler ran

        self.framework.watch(EndedPod, self._recover_ended_pod)
        self.framework.on(events.ReadingTaken, lambda event: self._read(*event))
        self.framework.on(events.UsageKnown, self._usage_known)
        self.framework.on(events.EstimatesDue, self._begin_round)
        self.framework.on(events.ClockSet, lambda event: self._shift(event.seconds))
        self.framework.on(events.CheckpointRestored, lambda event: self._restore(event.checkpoint))
        self.framework.on(events.ReceiptsRead, lambda event: self._recover_receipts(event.receipts))
        self.framework.on(events.CheckpointDue, lambda event: self._cover(event.at))
        self.framework.on(events.WeekRead, lambda event: totals.complete(event.monday, event.days))
        self.framework.on(events.TotalsStored, lambda event: totals.retire(event.at, event.unstored_weeks))

    # Queries, which the engine describes.

    def node_of(self, uid: str) -> str | None:
        return self._node_of.get(uid)

    def statement(self, uid: str) -> Statement | None:
        return self._statement(self._node_of[uid], account) if (account := self._account(uid)) else None

    def energy_of(self, pod: Pod) -> PodEnergy | None:
        if (account := self._account(pod.uid)) is None:
            return None
        seconds = self.nodes[self._node_of[pod.uid]].until - account.since - account.unaccounted_seconds
        return PodEnergy(account.figures.joules, account.figures.measured_joules, seconds)

    def figures_by_pod(self, most: int) -> dict[str, Figures]:
        every = (pod for node in self.nodes.values() for pod in node.pods.values() if pod.figures.joules)
        return {pod.key: pod.figures for pod in islice(every, most)}

    def namespaces(self) -> frozenset[str]:
        return frozenset(self._namespaces)

    def unmeasured_namespaces(self) -> frozenset[str]:
        unread = (node for name, node in self.nodes.items() if name not in self._last_read)
        return frozenset(() if all(node.is_off for node in unread) else self._namespaces)

    def checkpoint(self, with_receipts: Iterable[str]) -> Checkpoint:
        uids = self._node_of if len(self._node_of) <= MAX_RECEIPTS else with_receipts
        by_node = defaultdict(list)
        for uid in uids:
            by_node[self._node_of.get(uid)].append(uid)
        nodes = {name: node.to_stored(by_node[name]) for name, node in islice(self.nodes.items(), MAX_NODES)}
        return Checkpoint(self._covered, self.totals.days(), nodes, [], sorted(self.totals.partial_weeks()))

    # Following nodes and pods.

    def node_changing(self, name: str, created: float | None, node: Node | None) -> None:
        if node is None:
            self._deleted[name] = self._power_info(name)
            self._leaving.add(name)
            self._last_read.pop(name, None)
            heapq.heappush(self._due, (-math.inf, name))
        else:
            self._follow_power(self.nodes.get(name) or self._open_node(name, created), node)

    def _follow_power(self, account: NodeAccount, node: Node) -> None:
        """Dates the node's time off by its record, which holds even if no scheduler saw it change.

        Only our own record counts, so a node that someone else has switched off is no saving. Nor is any time
        that cannot be dated: if the node is back with no record of its waking, its unsettled time counts
        as time on.
        """
        record = node.record
        # A Node says Ready for a while after it has lost power. But one that turned Ready later is running.
        if record and record.state == "Off" and not (node.is_ready and node.ready_since > record.since):
            if not account.is_off or self._took_over == math.inf:
                account.off_from, account.off_until = record.since, math.inf
                self.changes += 1
        elif account.is_off:
            account.off_until = record.since if record and record.state == "Waking" else -math.inf
            self.changes += 1

    def pod_bound(self, pod: Pod, node: str, bind: Bind | None) -> None:
        self._unseen.pop(pod.uid, None)
        if pod.uid in self._node_of:
            return
        account, planned = pod_account.from_pod(self.cache, pod, self._node(node)), pod.planned_start
        if bind:
            account.mean_over_own, account.placed_cost = bind.ranking.mean_over_own, bind.ranking.cost
            planned = bind.timing.start if bind.timing and not bind.timing.observed else None
        if self._took_over == math.inf:  # It was running before we were.
            account.since = moment(pod.started) or pod.created or math.inf
        self._undated.append(partial(_date_start, self._open(node, account), account, pod.created, planned))

    def pod_changed(self, pod: Pod, before: Pod | None) -> None:
        """The pod may have been resized, or its node may have told more about its GPUs."""
        if account := self._account(pod.uid):
            shape = pod.shape
            account.requested_cpus = shape.requests.get(CPU, 0) / 1000
            if shape.uses_gpu and (held := held_gpus(shape.requests, self._node(self._node_of[pod.uid]))):
                account.gpus = held

    def pod_gone(self, pod: Pod) -> None:
        if account := self._account(pod.uid):
            self._undated.append(partial(self._date_end, self._node_of[pod.uid], account))

    def _open_node(self, name: str, created: float | None = None) -> NodeAccount:
        node = self.nodes[name] = NodeAccount(until=math.inf)
        if created and self._took_over == math.inf:
            # The checkpoint lacks this node, so it came later, and none of its time has been counted.
            node.until = max(created, self._covered)
        self._undated.append(lambda now: setattr(node, "until", min(node.until, now)))
        return node

    def _open(self, name: str, account: PodAccount) -> NodeAccount:
        node = self.nodes.get(name) or self._open_node(name)
        node.pods[account.uid] = account
        self._node_of[account.uid] = name
        adjust(self._namespaces, account.group.namespace, 1)
        return node

    def _date_events(self, now: float) -> None:
        for date in self._undated:
            date(now)
        self.changes += len(self._undated)
        self._undated.clear()

    def _date_end(self, name: str, account: PodAccount, now: float) -> None:
        account.ended = now
        heapq.heappush(self._due, (now + _FINAL_SECONDS, name))

    def _usage_known(self, event: events.UsageKnown) -> None:
        for key, cpus in event.cpus.items():
            account = (pod := self.cache.pods.get(key)) and self._account(pod.uid)
            if account and self._node_of[account.uid] not in self._last_read:
                account.busy_cpus, account.usage_origin = cpus, "the metrics API"

    def _shift(self, seconds: float) -> None:
        """Moves every time that is kept, because our clock was set by this much."""
        self._covered += seconds
        self._took_over += seconds
        self._last_read = {name: at + seconds for name, at in self._last_read.items()}
        self._due = [(due + seconds, name) for due, name in self._due]
        for node in self.nodes.values():
            node.until += seconds
            node.off_from, node.off_until = node.off_from + seconds, node.off_until + seconds
            for account in node.pods.values():
                account.since, account.ended = account.since + seconds, account.ended + seconds

    def _cover(self, now: float) -> None:
        self._date_events(now)
        self.totals.cover(self._covered, now)
        self._covered = now

    # Settling a node's time.

    def next_wakeup(self) -> float:
        if self._undated or self._round:
            return -math.inf
        return self._due[0][0] if self._due else math.inf

    def step(self, now: float) -> None:
        if self._took_over == math.inf:
            self._take_over(now)
        if self._undated:
            self._date_events(now)
        for _ in range(_NODES_PER_STEP):
            if self._due and self._due[0][0] <= now:
                self._estimate(heapq.heappop(self._due)[1], now, is_routine=False)
            elif self._round:
                self._estimate(self._round.pop(), now, is_routine=True)
            else:
                break

    def _begin_round(self, _: events.EstimatesDue) -> None:
        self._round = self._round or list(self.nodes)

    def _read(self, name: str, reading: Reading | None, now: float) -> None:
        # Before the first step, not all of the node's pods are known.
        if self._took_over == math.inf or (row := self.cluster.present_row(name)) is None:
            return
        self._date_events(now)
        if reading is None or (node := self.nodes.get(name)) is None or node.is_off:
            if self._last_read.pop(name, None):
                heapq.heappush(self._due, (now, name))
            return
        counters, info = counters_in(reading), self._power_info(name)
        # The agent's date for its sample is believed only as far as it can be right.
        dated = moment(reading.time) or now
        sampled = min(max(dated, now - _FINAL_SECONDS), now)
        if info and node.is_behind(counters) and self._can_settle(node, info, sampled):
            if node.until < self._took_over:
                self._recover_reported(name, reading, sampled)
            self.changes += node.counters is None or node.counters.epoch != counters.epoch
            if sample := node.read(reading, counters, sampled, info, self.totals):
                self.energy.curves.observe(row, *sample)
            self._last_read[name] = now
            # A sample from before a pod's end lacks its last work, however late that sample reaches us.
            is_late = now - _MAX_SAMPLE_AGE_SECONDS < dated < now - _FINAL_SECONDS
            self._close_ended(name, dated if is_late else now - _FINAL_SECONDS)
        elif node.counters is None and now <= node.until + _INSTANT:
            node.counters, self._last_read[name] = counters, now

    def _estimate(self, name: str, now: float, is_routine: bool) -> None:
        """Settles the node by an estimate, unless a reading from its agent can still be expected."""
        if (node := self.nodes.get(name)) is None:
            return
        has_ended = any(account.ended <= now for account in node.pods.values())
        patience = _PATIENCE_SECONDS + len(self._last_read) / _AGENTS_READ_PER_SECOND
        if now < self._last_read.get(name, -math.inf) + patience:
            if has_ended and not is_routine:
                self.framework.decide(ReadSoon(name))
                heapq.heappush(self._due, (now + _PATIENCE_SECONDS / 8, name))
            return
        self._last_read.pop(name, None)
        info, is_present = self._power_info(name), self._node(name) is not None
        if info is None or not (is_present or name in self._leaving):
            node.skip(now)
        elif (is_routine or has_ended or name in self._leaving) and self._can_settle(node, info, now):
            node.estimate(now, info, self.totals)
        self._leaving.discard(name)
        self._close_ended(name, node.until + _INSTANT)
        if not (is_present or node.pods):
            del self.nodes[name]
            self._deleted.pop(name, None)
            self.changes += 1

    def _can_settle(self, node: NodeAccount, info: NodePowerInfo, now: float) -> bool:
        """Just after a start, the zone's data and the receipts are worth a short wait."""
        zone = info.factors.grid.zone
        has_zone = zone is None or self.energy.zones.has_answered(zone)
        lacks_zone = not has_zone and now < node.until + 3 * _PATIENCE_SECONDS
        lacks_receipts = self._awaits_receipts and now < self._took_over + _PATIENCE_SECONDS
        return now > node.until + _INSTANT and not (lacks_zone or lacks_receipts)

    def _close_ended(self, name: str, until: float) -> None:
        node = self.nodes[name]
        for account in [each for each in node.pods.values() if each.ended <= until]:
            if account.uid in self._found_ended:
                self._found_ended.remove(account.uid)
                self.framework.decide(FoundEnded(account.key, account.uid, name))
            self.framework.decide(Settled(self._statement(name, account)))
            self.totals.add(account.ended, account.group, Row(pods=1))
            node.close(account)
            del self._node_of[account.uid]
            self._guessed_ends.discard(account.uid)
            adjust(self._namespaces, account.group.namespace, -1)
            self.changes += 1

    # Taking over from an earlier process.

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.totals.restore(checkpoint.days, checkpoint.partial_weeks)
        self._covered = self._restored_until = checkpoint.watermark
        self._awaits_receipts = True
        for name, stored in checkpoint.nodes.items():
            node = self.nodes[name] = NodeAccount.from_stored(stored)
            self._node_of |= dict.fromkeys(node.pods, name)
            self._unseen |= node.pods
        self._namespaces = Counter(account.group.namespace for account in self._unseen.values())

    def _take_over(self, now: float) -> None:
        """At the first step every running pod has been seen, so any other account is of one that has gone."""
        self._took_over = now
        if not now - _MAX_GAP_SECONDS <= self._covered <= now:
            self._covered = now
        for name, node in self.nodes.items():
            if math.isfinite(node.until) and not now - _MAX_GAP_SECONDS <= node.until <= now:
                node.skip(now)
                self._skipped.add(name)
            if node.counters:
                self._last_read[name] = now
        for uid, account in self._unseen.items():
            name = self._node_of[uid]
            if account.ended < math.inf:
                account.ended = min(account.ended, now)
            else:  # It was deleted meanwhile, and may have gone at any moment.
                account.ended = (self.nodes[name].until + now) / 2
                self._guessed_ends.add(uid)
            heapq.heappush(self._due, (now + _FINAL_SECONDS, name))
        self._unseen.clear()

    def _recover_ended_pod(self, key: str, pod: EndedPod | None) -> None:
        if self._took_over < math.inf or pod is None or (ended := moment(pod.status.finished_at)) is None:
            return
        name, uid = pod.spec.node_name, pod.metadata.uid
        if (node := self.nodes.get(name)) is None:
            return
        if account := self._unseen.get(uid):
            account.ended = max(ended, node.until)
        elif ended + 1 > node.until and (present := self._node(name)):  # The time is cut to whole seconds.
            account = pod_account.from_ended_pod(self.cache, pod, ended, present)
            if self._recover(name, account):
                self._unseen[uid] = account
        if uid in self._unseen and pod.spec.scheduler_name == self.cache.installations.name:
            self._found_ended.add(uid)

    def _recover_receipts(self, receipts: Iterable[StoredReceipt]) -> None:
        self._awaits_receipts = False
        for receipt in receipts:
            # A receipt's start is by our own clock, so it tells exactly whether the checkpoint has the pod.
            if (account := pod_account.from_receipt(receipt)) is None or account.since > self._took_over:
                continue
            status, name, is_final = receipt.status, receipt.status.node or "", receipt.finished is not None
            is_open, node = account.uid in self._node_of, self.nodes.get(name)
            if name in self._skipped or not (is_open or self._node(name)):
                # The node's time cannot be settled, or the node has gone, so the receipt's figures stand.
                if is_final and account.since > self._restored_until:
                    # If the API server still had the pod, its account counts it, though with no energy.
                    is_counted = name in self._skipped and (
                        is_open or (node and node.has_closed(account.uid))
                    )
                    row = Row(status.cost() + status.savings(), int(not is_counted), _BY_RECEIPT)
                    self.totals.add(account.ended, account.group, row)
            elif is_open:
                self._correct_end(account)
            elif account.since > self.nodes[name].until and self._recover(name, account) and is_final:
                self.totals.add(account.ended, account.group, Row(status.savings()))

    def _recover_reported(self, name: str, reading: Reading, sampled: float) -> None:
        """A pod that ended by `until` is in the checkpoint, and we saw any that ended after we took over."""
        node = self._node(name)
        for report in reading.pods:
            if report.ended:
                account = pod_account.from_agent(self.cache, report.uid, report.ended, sampled, node)
                if self.nodes[name].until < account.ended <= self._took_over:
                    self._recover(name, account)

    def _recover(self, name: str, account: PodAccount) -> bool:
        """Opens the account of a pod that has gone. Returns False if the pod has one, or has had one."""
        node = self.nodes[name]
        if account.uid in self._node_of or node.has_closed(account.uid):
            self._correct_end(account)
            return False
        if account.ended == math.inf:  # It may have gone at any moment.
            account.ended = (max(account.since, node.until) + self._took_over) / 2
            self._guessed_ends.add(account.uid)
        account.ended = max(min(account.ended, self._took_over), node.until)
        if account.since < node.until - 1:
            account.skip(account.since, node.until)
        self._open(name, account)
        return True

    def _correct_end(self, described: PodAccount) -> None:
        """Replaces a pod's end that was only guessed with the one that a source knows."""
        if described.uid in self._guessed_ends and described.ended < math.inf:
            node = self.nodes[self._node_of[described.uid]]
            node.pods[described.uid].ended = max(min(described.ended, self._took_over), node.until)
            self._guessed_ends.remove(described.uid)

    # Looking things up.

    def _account(self, uid: str) -> PodAccount | None:
        return self.nodes[self._node_of[uid]].pods[uid] if uid in self._node_of else None

    def _node(self, name: str) -> Node | None:
        row = self.cluster.row_of.get(name)
        return None if row is None else self.cluster.nodes[row]

    def _power_info(self, name: str) -> NodePowerInfo | None:
        if (node := self._node(name)) is None:
            return self._deleted.get(name)
        return NodePowerInfo.of(node, self.cluster.row_of[name], self.energy, self.cache.pools)

    def _statement(self, name: str, account: PodAccount) -> Statement:
        basis, figures = None, account.figures
        if (figures.joules or figures.cpu_seconds) and (info := self._power_info(name)):
            origins, grid = (info.model.origin, account.usage_origin, info.factors.origin), info.factors.grid
            basis = Basis(self.nodes[name].meter, *origins, grid.pue, grid.market is not None)
        return Statement(
            key=account.key,
            uid=account.uid,
            group=account.group,
            requested_cpus=account.requested_cpus,
            gpus=account.gpus,
            started=account.since,
            ended=account.ended,
            unaccounted_seconds=account.unaccounted_seconds,
            figures=figures,
            knows_saving_by_time=figures.has_grams and account.has_baseline,
            knows_saving_by_place=figures.has_grams and bool(account.mean_over_own),
            basis=basis,
        )


def _date_start(
    node: NodeAccount, account: PodAccount, created: float, planned: float | None, now: float
) -> None:
    account.since = min(account.since, now)
    if planned:
        account.note_wait(created, planned)
    if account.since < node.until - 1:
        account.skip(account.since, node.until)  # It ran before the node's account began.
