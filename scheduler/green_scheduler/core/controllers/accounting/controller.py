"""Accounts for the energy and carbon of every node, and of the pods of every scheduler.

Each node has an account that is settled up to some moment. A reading from its agent settles the time since
then as measured. For a node with no agent, a round of estimates does. Either way the energy is shared out
among the node's pods, and added to the totals. Once a node is settled past a pod's end, the pod's account is
closed, and its final figures go out as a `Settled` decision. While consolidation has a node switched off, its
time is settled at its standby power.

`recovery.py` takes over from an earlier process, and `restating.py` corrects the past.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice

from green_api import names
from green_api.money import Money
from green_api.objects.meta import OwnerReference
from green_api.objects.others import EndedPod, Namespace
from green_api.readings import Reading
from green_api.stored.checkpoint import MAX_NODES, MAX_RECEIPTS, Checkpoint, Spent
from green_api.stored.totals import Details, Figures, Row
from green_api.times import moment
from green_scheduler.core.controllers.accounting import pod_account
from green_scheduler.core.controllers.accounting.accounts import OpenAccounts
from green_scheduler.core.controllers.accounting.node_account import NodeAccount, counters_in
from green_scheduler.core.controllers.accounting.node_power import NodePowerInfo
from green_scheduler.core.controllers.accounting.pod_account import PodAccount, held_gpus
from green_scheduler.core.controllers.accounting.recovery import Recovery, can_bridge
from green_scheduler.core.controllers.accounting.restating import Restating
from green_scheduler.core.controllers.accounting.totals import Totals
from green_scheduler.core.controllers.accounting.trial import TrialAccounts
from green_scheduler.core.energy.copies import Copy, share_of_one_pod
from green_scheduler.core.framework.kueue import KueueRuns
from green_scheduler.core.framework.plugin import ActiveUse, Controller, PodEnergy, PodMeter
from green_scheduler.core.framework.savings import Savings
from green_scheduler.core.framework.slowdowns import Slowdowns
from green_scheduler.core.model import events
from green_scheduler.core.model.decisions import Basis, Bind, FoundEnded, ReadSoon, Settled, Statement
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.prices import Cost

# An agent samples every second, so a reading this long after a pod's end holds all of the pod's work.
_FINAL_SECONDS = 1.2
# A sample that seems older than this when it arrives comes from an agent whose clock is behind.
_MAX_SAMPLE_AGE_SECONDS = 10.0
# A silent agent is waited for this long, since its counters will cover the time once it answers.
_PATIENCE_SECONDS = 45.0
_AGENTS_READ_PER_SECOND = 100
_NODES_PER_STEP = 8
_INSTANT = 0.001


class AccountingController(Controller, PodMeter):
    name = "accounting"

    def setup(self) -> None:
        self.totals = totals = Totals()
        self._accounts = accounts = OpenAccounts()
        self.nodes, self._node_of, self._account = accounts.nodes, accounts.node_of, accounts.pod
        self._recovery = Recovery(self.cache, accounts, totals)
        self.restating = Restating(self.framework, totals)
        self._trial, self._savings = self.framework.get(TrialAccounts), self.framework.get(Savings)
        self._slowdowns = self.framework.get(Slowdowns)
        self._savings.record = totals.add_saving
        self.cluster_uid: str | None = None
        # A dirty counter. It rises with each change that a successor could not work out for itself, which
        # makes the operator write a checkpoint.
        self.changes = 0
        self._last_read: dict[str, float] = {}  # when each agent last answered, unless it has been given up
        self._covered = math.inf  # The totals count the time until this as accounted for.
        self._undated: list[Callable[[float], None]] = []  # Events carry no time, so the next step gives it.
        self._due: list[tuple[float, str]] = []  # a heap of when to look at which node
        self._round: list[str] = []  # the nodes that this round of estimates has yet to reach
        self._deleted: dict[str, NodePowerInfo | None] = {}  # deleted nodes that still have an account
        self._leaving: set[str] = set()  # those of them whose last moments are yet to be settled

        self.framework.watch(EndedPod, self._recovery.from_ended_pod)
        self.framework.watch(Namespace, self._namespace_seen)
        self.framework.on(events.ReadingTaken, lambda event: self._read(*event))
        self.framework.on(events.UsageKnown, self._usage_known)
        self.framework.on(events.EstimatesDue, self._begin_round)
        self.framework.on(events.ClockSet, lambda event: self._shift(event.seconds))
        self.framework.on(events.CheckpointRestored, self._restore)
        self.framework.on(events.ReceiptsRead, lambda event: self._recovery.from_receipts(event.receipts))
        self.framework.on(events.CheckpointDue, lambda event: self._cover(event.at))
        self.framework.on(events.WeekRead, self.restating.complete)
        self.framework.on(events.TotalsStored, self.restating.retire)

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

    def active_use_of(self, pod: Pod) -> ActiveUse | None:
        account, energy = self._account(pod.uid), self.energy_of(pod)
        if account is None or energy is None or not math.isfinite(energy.seconds):
            return None
        return ActiveUse(account.group, account.active_joules, energy.seconds)

    def figures_by_pod(self, most: int) -> dict[str, Figures]:
        every = (pod for node in self.nodes.values() for pod in node.pods.values() if pod.figures.joules)
        return {pod.key: pod.figures for pod in islice(every, most)}

    def costs_by_namespace(self) -> dict[str, Cost]:
        return {name: _cost(*parts) for name, parts in self.totals.spent_by_namespace().items()}

    def namespaces(self) -> frozenset[str]:
        return frozenset(self._accounts.namespaces)

    def unmeasured_namespaces(self) -> frozenset[str]:
        unread = (node for name, node in self.nodes.items() if name not in self._last_read)
        return frozenset(() if all(node.is_off for node in unread) else self._accounts.namespaces)

    def checkpoint(self, with_receipts: Iterable[str]) -> Checkpoint:
        uids = self._node_of if len(self._node_of) <= MAX_RECEIPTS else with_receipts
        by_node = defaultdict(list)
        for uid in uids:
            by_node[self._node_of.get(uid)].append(uid)
        nodes = {name: node.to_stored(by_node[name]) for name, node in islice(self.nodes.items(), MAX_NODES)}
        return Checkpoint(
            self._covered,
            self.totals.days(),
            nodes,
            [],
            sorted(self.totals.partial_weeks()),
            savings=self._trial.to_stored(nodes),
            slowdowns=self._slowdowns.to_stored(self._node_of),
        )

    # Following nodes and pods.

    def node_changing(self, name: str, created: float | None, node: Node | None) -> None:
        if node is None:
            self._deleted[name] = self._power_info(name)
            self._leaving.add(name)
            self._last_read.pop(name, None)
            heapq.heappush(self._due, (-math.inf, name))
        else:
            self.restating.node_changing(node, created)
            self._follow_power(self.nodes.get(name) or self._open_node(name, created), node)
            self._follow_gpus(node)

    def _follow_gpus(self, node: Node) -> None:
        """A pod may be seen before its node's GPUs, as those of ResourceSlices have their own watch."""
        row = self.cluster.row_of.get(node.name)
        if row is not None and not ((before := self.cluster.nodes[row]) and before.gpus == node.gpus):
            for pod in self.cluster.pods[row].values():
                if account := self._account(pod.uid):
                    _count_gpus(account, pod, node)

    def _follow_power(self, account: NodeAccount, node: Node) -> None:
        """Dates the node's time off by its record, which holds even if no scheduler saw it change.

        Only our own record counts, so a node that someone else has switched off is no saving. Nor is any time
        that cannot be dated: if the node is back with no record of its waking, its unsettled time counts
        as time on.
        """
        record = node.record
        # A Node says Ready for a while after it has lost power. But one that turned Ready later is running.
        if record and record.state == "Off" and not (node.is_ready and node.ready_since > record.since):
            if not account.is_off or not self._recovery.has_taken_over:
                account.off_from, account.off_until = record.since, math.inf
                self.changes += 1
        elif account.is_off:
            account.off_until = record.since if record and record.state == "Waking" else -math.inf
            self.changes += 1

    def pod_bound(self, pod: Pod, node: str, bind: Bind | None) -> None:
        self._recovery.pod_seen(pod.uid)
        if pod.shape.runs_to_completion:
            self._undated.append(partial(self._note_copy, pod))
        if known := self._account(pod.uid):
            known.resize(pod.shape.requests)
            return
        account, planned = pod_account.from_pod(self.cache, pod, self._node(node)), pod.planned_start
        if bind:
            account.mean_over_own = bind.ranking.mean_over_own
            account.placed_grams_per_kwh = bind.ranking.cost
            planned = bind.timing.start if bind.timing and not bind.timing.observed else None
            if bind.timing and bind.timing.observed:
                self._savings.observe(pod, bind.timing.start)
        if not self._recovery.has_taken_over:  # It was running before we were.
            account.since = moment(pod.started) or pod.created or math.inf
        opened = self.nodes.get(node) or self._open_node(node)
        self._accounts.open(node, account)
        self._undated.append(partial(_date_start, opened, account, pod.created, planned))
        self._undated.append(partial(self._credit_kueue_wait, account, pod.owner, pod.kueue_workload))

    def _note_copy(self, pod: Pod, now: float) -> None:
        """At start-up the pod's Job may be seen after the pod."""
        chain = self.cache.owners.chain(pod, now, fetch_missing=False)
        layers = pod.annotations, *(owner.annotations for _, owner in chain.owners)
        is_copy = any(names.COPY_TO_ZONE in each for each in layers)
        if is_copy and (account := self._account(pod.uid)):
            data = self.cache.policies.settings(pod, chain).data
            account.copy = Copy.of(data, self.energy.zones, share_of_one_pod(chain))

    def _credit_kueue_wait(
        self, account: PodAccount, owner: OwnerReference | None, workload: str, now: float
    ) -> None:
        """Kueue's work waits before it has pods. At start-up its KueueWorkload may be seen after the pod."""
        for each in self.framework.all(KueueRuns):
            if wait := each.wait_of(account.key.partition("/")[0], account.uid, owner, workload):
                account.delay = wait.seconds

    def pod_changed(self, pod: Pod, before: Pod | None) -> None:
        """The pod may have been resized, or more may be known of its GPUs."""
        if account := self._account(pod.uid):
            account.resize(pod.shape.requests)
            _count_gpus(account, pod, self._node(self._node_of[pod.uid]))

    def pod_gone(self, pod: Pod) -> None:
        if account := self._account(pod.uid):
            self._undated.append(partial(self._date_end, self._node_of[pod.uid], account))

    def _open_node(self, name: str, created: float | None = None) -> NodeAccount:
        node = self.nodes[name] = NodeAccount(until=math.inf)
        if created and not self._recovery.has_taken_over:
            # The checkpoint lacks this node, so it came later, and none of its time has been counted.
            node.until = max(created, self._covered)
        self._undated.append(lambda now: setattr(node, "until", min(node.until, now)))
        return node

    def _date_events(self, now: float) -> None:
        for date in self._undated:
            date(now)
        self.changes += len(self._undated)
        self._undated.clear()

    def _date_end(self, name: str, account: PodAccount, now: float) -> None:
        account.ended = now
        heapq.heappush(self._due, (now + _FINAL_SECONDS, name))

    def _namespace_seen(self, name: str, namespace: Namespace | None) -> None:
        if namespace and name == "kube-system":
            self.cluster_uid = namespace.metadata.uid

    def _usage_known(self, event: events.UsageKnown) -> None:
        for key, cpus in event.cpus.items():
            account = (pod := self.cache.pods.get(key)) and self._account(pod.uid)
            if account and self._node_of[account.uid] not in self._last_read:
                account.busy_cpus, account.usage_origin = cpus, "the metrics API"

    def _shift(self, seconds: float) -> None:
        """Moves every time that is kept, because our clock was set by this much."""
        self._covered += seconds
        self._recovery.took_over += seconds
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
        if self._undated or self._round or self.restating.due_days:
            return -math.inf
        return self._due[0][0] if self._due else math.inf

    def step(self, now: float) -> None:
        if not self._recovery.has_taken_over:
            self._take_over(now)
        if self._undated:
            self._date_events(now)
        self._trial.correct(now)
        for _ in range(_NODES_PER_STEP):
            if self._due and self._due[0][0] <= now:
                self._estimate(heapq.heappop(self._due)[1], now, is_routine=False)
            elif self._round:
                self._estimate(self._round.pop(), now, is_routine=True)
            else:
                break
        if self.restating.due_days:
            self.changes += self.restating.step(now)

    def _begin_round(self, _: events.EstimatesDue) -> None:
        self._round = self._round or list(self.nodes)

    def _read(self, name: str, reading: Reading | None, now: float) -> None:
        # Before the first step, not all of the node's pods are known.
        if not self._recovery.has_taken_over or (row := self.cluster.present_row(name)) is None:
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
            if node.until < self._recovery.took_over:
                self._recovery.from_reading(name, reading, sampled)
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
        zone = info.rates.grid.zone
        has_zone = zone is None or self.energy.zones.has_answered(zone)
        lacks_zone = not has_zone and now < node.until + 3 * _PATIENCE_SECONDS
        lacks_receipts = self._recovery.awaits_receipts and now < self._recovery.took_over + _PATIENCE_SECONDS
        return now > node.until + _INSTANT and not (lacks_zone or lacks_receipts)

    def _close_ended(self, name: str, until: float) -> None:
        self._trial.settle(name, self.nodes[name])
        ended = [each for each in self.nodes[name].pods.values() if each.ended <= until]
        info = self._power_info(name) if ended else None
        for account in ended:
            if self._recovery.pod_closed(account.uid):
                self.framework.decide(FoundEnded(account.key, account.uid, name))
            self.framework.decide(Settled(self._statement(name, account)))
            row = Row(pods=1, details=Details(node_bits=info.bit if info else 0))
            self.totals.add(account.ended, account.group, row, info.rates.site if info else None)
            self._accounts.close(account)
            self._trial.close(account.uid)
            self._slowdowns.close(account.uid)
            self.changes += 1

    # Taking over from an earlier process.

    def _restore(self, event: events.CheckpointRestored) -> None:
        self._recovery.restore(event.checkpoint)
        self._trial.restore(event.checkpoint.savings)
        self._slowdowns.restore(event.checkpoint.slowdowns)
        self._covered = event.checkpoint.watermark

    def _take_over(self, now: float) -> None:
        if not can_bridge(self._covered, now):
            self._covered = now
        for name in self._recovery.take_over(now):
            heapq.heappush(self._due, (now + _FINAL_SECONDS, name))
        self._last_read |= {name: now for name, node in self.nodes.items() if node.counters}

    # Looking things up.

    def _node(self, name: str) -> Node | None:
        row = self.cluster.row_of.get(name)
        return None if row is None else self.cluster.nodes[row]

    def _power_info(self, name: str) -> NodePowerInfo | None:
        if (node := self._node(name)) is None:
            return self._deleted.get(name)
        return NodePowerInfo.of(node, self.cluster.row_of[name], self.energy, self.cache.pools)

    def _statement(self, name: str, account: PodAccount) -> Statement:
        basis, transfer, figures = None, None, account.figures
        if (figures.joules or figures.cpu_seconds) and (info := self._power_info(name)):
            rates, price = info.rates, info.pricing.price
            transfer = account.transfer(self.energy.zones, rates.grid)
            basis = Basis(
                meter=self.nodes[name].meter,
                curve=info.model.basis,
                usage=account.usage_origin,
                intensity=rates.origin,
                pue=rates.grid.pue,
                has_market_factor=rates.grid.market is not None and not account.lacks_market_factor,
                price_origins=tuple(each.origin for each in (price, rates.price) if each),
                price_marks=account.spent.marks,
            )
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
            cost=_cost(account.spent),
            would_save=self._trial.would_save(account.uid),
            slowed=self._slowdowns.account_of(account.uid, min(account.ended, self.nodes[name].until)),
            transfer=transfer,
        )


def _cost(*parts: Spent) -> Cost:
    return Cost(
        Money.total(each.node_cost for each in parts),
        Money.total(each.electricity_cost for each in parts),
        any(each.lacks_node_price for each in parts),
        any(each.lacks_electricity_price for each in parts),
    )


def _count_gpus(account: PodAccount, pod: Pod, node: Node | None) -> None:
    """A pod keeps its cards while its node offers none, as during a restart of their plugin or driver."""
    if pod.shape.uses_gpu and (held := held_gpus(pod.shape.requests, pod.shape.claimed_gpus, node)):
        account.gpus = held


def _date_start(
    node: NodeAccount, account: PodAccount, created: float, planned: float | None, now: float
) -> None:
    account.since = min(account.since, now)
    if planned:
        account.note_wait(created, planned)
    if account.since < node.until - 1:
        account.skip(account.since, node.until)  # It ran before the node's account began.
