"""Keeps the books of every node, for the pods of every scheduler.

After a restart the books go on from the last checkpoint. A pod that came and went since then is in no book,
so it is looked for in three places before a node's time is settled: among the ended pods that the API server
still has, among the receipts, and in the first reading of the node's agent. The first of these that knows the
pod opens its account. Its energy is then shared out of the node's like that of any other pod, so the node's
total is the same whether or not the pod is found.
"""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from green_api.objects.others import EndedPod, Namespace
from green_api.readings import Reading
from green_api.times import moment
from green_scheduler.core.cache.columns import adjust
from green_scheduler.core.controllers.accounting.account import Account
from green_scheduler.core.controllers.accounting.book import NodeEnergyAccount
from green_scheduler.core.controllers.accounting.checkpoint import Checkpoint, bounded
from green_scheduler.core.controllers.accounting.counters import Counters
from green_scheduler.core.controllers.accounting.figures import Figures
from green_scheduler.core.controllers.accounting.ledger import PodCarbonQueue
from green_scheduler.core.controllers.accounting.openings import Openings, by_receipt, carbon_wait
from green_scheduler.core.controllers.accounting.plant import NodePowerInfo
from green_scheduler.core.controllers.accounting.plants import Plants
from green_scheduler.core.controllers.accounting.stored_receipt import Run, Stored
from green_scheduler.core.controllers.accounting.totals import Totals
from green_scheduler.core.framework.framework import Framework
from green_scheduler.core.framework.plugin import Controller, PodEnergy, PodMeter
from green_scheduler.core.model import events
from green_scheduler.core.model.decisions import Bind, FoundEnded, ReadSoon, Settled
from green_scheduler.core.model.node import Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.requests import CPU

# An agent samples every second, so a reading this long after a pod's end holds all of it.
_FINAL_SECONDS = 1.2
# A sample that seems older than this when it arrives comes from an agent whose clock is behind.
_STALEST_SECONDS = 10.0
# An agent that has not been given up is waited for this long, and its counters then cover the time.
_PATIENCE_SECONDS = 45.0
# After a longer absence nothing is made up: the time counts as unaccounted for.
_MAX_GAP_SECONDS = 6 * 3600.0
_BOOKS_PER_TURN = 8
_INSTANT = 0.001
_BY_RECEIPT = frozenset(["the receipt of a pod whose node's time is unaccounted for"])


class Accountant(Controller, PodMeter):
    name = "accounting"

    def __init__(self, framework: Framework) -> None:
        super().__init__(framework)
        self._plants = Plants(self.cluster, self.energy.curves, self.energy.zones)
        self._openings = Openings(self.cache.owners, self.cache.policies)
        self._decide = framework.decide
        framework.on(events.BooksRestored, lambda event: self.restore(event.checkpoint))
        framework.on(events.ReadingTaken, self._reading_taken)
        framework.on(events.UsageKnown, self._usage_known)
        framework.on(events.EstimatesDue, lambda _: self.begin_round())
        framework.on(events.ClockSet, lambda event: self.shift(event.seconds))
        framework.watch(Namespace, self._openings.set_namespace)
        framework.watch(EndedPod, self.pod_ended)
        self.totals = Totals()
        self.books: dict[str, NodeEnergyAccount] = {}
        self.news = 0  # how often something has happened that a successor could not work out
        self._book_of: dict[str, str] = {}  # by the pod's UID
        self._heard: dict[str, float] = {}  # when each agent last answered, unless it has been given up
        self._namespaces: dict[str, int] = {}  # how many accounts each has
        self._covered = math.inf  # the totals count the time until this as accounted for
        self._undated: list[Callable[[float], None]] = []  # events carry no time, so the next step gives it
        self._unclaimed: dict[str, Account] = {}  # restored, and not yet seen in the cluster
        self._due: list[tuple[float, str]] = []  # a heap of when to attend to which node
        self._round: list[str] = []  # the nodes that this round of estimates has yet to reach
        self._leaving: set[str] = set()  # deleted nodes whose last moments are still to be settled
        self._has_stepped = False
        self._restored_until = math.inf  # the time of the checkpoint that the books go on from
        self._took_over = math.inf  # the time of the first step
        self._awaits_receipts = False
        self._skipped: set[str] = set()  # the nodes whose time since the checkpoint was too long to settle
        self._guessed_ends: set[str] = set()  # the UIDs of restored pods that went at an unknown moment
        self._found_ended: set[str] = set()  # the UIDs of our own pods that ended while no scheduler ran

    def restore(self, checkpoint: Checkpoint) -> None:
        """Before any node or pod is seen."""
        self.totals.restore(checkpoint.days, checkpoint.partial_weeks)
        self.books, self._covered = checkpoint.books, checkpoint.watermark
        self._restored_until = checkpoint.watermark
        for name, book in self.books.items():
            self._book_of |= dict.fromkeys(book.accounts, name)
            self._unclaimed |= book.accounts
        self._namespaces = Counter(account.group.namespace for account in self._unclaimed.values())

    def await_receipts(self) -> None:
        """Settle nothing until `recover` is called, or until waiting for that has taken too long."""
        self._awaits_receipts = True

    def recover(self, receipts: Iterable[Stored]) -> None:
        """Opens accounts for the pods that only their receipts still know. Call it after the first step."""
        self._awaits_receipts = False
        for receipt in receipts:
            # A receipt's start is by our own clock, so it tells exactly whether the checkpoint has the pod.
            if (account := by_receipt(receipt)) is None or account.since > self._took_over:
                continue
            node, run, is_final = receipt.run.node or "", receipt.run, receipt.finished is not None
            if node in self._skipped:
                if is_final and account.since > self._restored_until:
                    # If the API server still has the pod, its account counts it, though with no energy.
                    book = self.books.get(node)
                    has_account = account.uid in self._book_of or bool(book and book.has_closed(account.uid))
                    self._add_receipt(account, run, pods=int(not has_account))
            elif account.uid in self._book_of:
                self._correct_end(account)
            elif self._plants.is_present(node):
                if account.since > self.books[node].until and self._recover(node, account) and is_final:
                    self.totals.add(account.ended, account.group, run.savings(), frozenset())
            elif is_final and account.since > self._restored_until:
                self._add_receipt(account, run, pods=1)  # the node has gone too

    def cover(self, now: float) -> None:
        """Count the time until now as accounted for. Call it before a checkpoint."""
        self._date_news(now)
        self.totals.cover(self._covered, now)
        self._covered = now

    def checkpoint(self, ledger: PodCarbonQueue) -> Checkpoint:
        """It shares its parts with the books, so encode it at once."""
        days, books = list(self.totals.days.values()), bounded(self.books, ledger.unfinished())
        partial_weeks = sorted(self.totals.partial_weeks())
        return Checkpoint(self._covered, days, books, ledger.unwritten_finals(), partial_weeks)

    def account(self, uid: str) -> Account | None:
        return self.books[self._book_of[uid]].accounts[uid] if uid in self._book_of else None

    def node_of(self, uid: str) -> str | None:
        return self._book_of.get(uid)

    def statement(self, uid: str) -> Settled | None:
        """Its figures so far."""
        account = self.account(uid)
        return self._statement(self._book_of[uid], account) if account else None

    def energy_of(self, pod: Pod) -> PodEnergy | None:
        if (account := self.account(pod.uid)) is None:
            return None
        seconds = self.books[self._book_of[pod.uid]].until - account.since - account.unaccounted_seconds
        return PodEnergy(account.figures.joules, account.figures.measured_joules, seconds)

    def node_changing(self, name: str, created: float | None, node: Node | None) -> None:
        if node:
            self.node_seen(name, created)
        else:
            self.node_leaving(name)

    def _reading_taken(self, event: events.ReadingTaken) -> None:
        if self.cluster.present_row(event.node) is not None:
            self.read(*event)

    def _usage_known(self, event: events.UsageKnown) -> None:
        for key, cpus in event.cpus.items():
            self.set_usage(self.cache.pods.get(key), cpus)

    def node_seen(self, name: str, created: float | None = None) -> None:
        if name in self.books:
            return
        book = self.books[name] = NodeEnergyAccount(until=math.inf)
        if created and not self._has_stepped:
            # The checkpoint lacks this node, so it came later, and none of its time has been counted.
            book.until = max(created, self._covered)
        self._undated.append(lambda now: setattr(book, "until", min(book.until, now)))

    def node_leaving(self, name: str) -> None:
        """Call it while the node is still in the cluster."""
        self._plants.keep(name)
        self._leaving.add(name)
        self._heard.pop(name, None)
        heapq.heappush(self._due, (-math.inf, name))

    def pod_bound(self, pod: Pod, node: str, bind: Bind | None) -> None:
        self._unclaimed.pop(pod.uid, None)
        if pod.uid in self._book_of:
            return
        account = self._open(node, self._openings.living(pod, self._plants.gpus(node)))
        planned = pod.planned_start
        if bind:
            account.mean_over_own, account.placed_cost = bind.ranking.mean_over_own, bind.ranking.cost
            planned = bind.timing.start if bind.timing and not bind.timing.observed else None
        started = None if self._has_stepped else moment(pod.started) or pod.created
        self._undated.append(
            partial(self._date_start, self.books[node], account, pod.created, planned, started)
        )

    def pod_changed(self, pod: Pod, before: Pod | None) -> None:
        """It may have been resized, or its node may have told more about its GPUs."""
        if account := self.account(pod.uid):
            account.requested_cpus = pod.shape.requests.get(CPU, 0) / 1000
            if pod.shape.uses_gpu and (held := self._held_gpus(pod)):
                account.gpus = held

    def pod_gone(self, pod: Pod) -> None:
        if account := self.account(pod.uid):
            self._undated.append(partial(self._date_end, self._book_of[pod.uid], account))

    def pod_ended(self, key: str, pod: EndedPod | None) -> None:
        """Only of use for the time before the first step."""
        if self._has_stepped or pod is None or (ended := moment(pod.status.finished_at)) is None:
            return
        if (book := self.books.get(node := pod.spec.node_name)) is None:
            return
        if account := self._unclaimed.get(pod.metadata.uid):
            account.ended = max(ended, book.until)
        elif ended + 1 > book.until and self._plants.is_present(node):  # the time is cut to whole seconds
            account = self._openings.ended(pod, ended, self._plants.gpus(node))
            if self._recover(node, account):
                self._unclaimed[account.uid] = account
        if pod.metadata.uid in self._unclaimed and pod.spec.scheduler_name == self.cache.installations.name:
            self._found_ended.add(pod.metadata.uid)

    def read(self, name: str, reading: Reading | None, now: float) -> None:
        book = self.books.get(name)
        if not self._has_stepped:
            return  # not all of the node's pods are known yet
        self._date_news(now)
        if reading is None or book is None:
            if self._heard.pop(name, None):
                heapq.heappush(self._due, (now, name))
            return
        counters, plant = Counters.of(reading), self._plants.of(name)
        # The agent's date for its sample is believed only as far as it can be right.
        dated = moment(reading.time) or now
        sampled = min(max(dated, now - _FINAL_SECONDS), now)
        if plant and book.is_news(counters) and self._can_settle(book, plant, sampled):
            if book.until < self._took_over:
                self._recover_reported(name, reading, sampled)
            self.news += book.counters is None or book.counters.epoch != counters.epoch
            if sample := book.read(reading, counters, sampled, plant, self.totals):
                self._plants.learn(name, sample)
            self._heard[name] = now
            # A sample from before a pod's end lacks its last work, however late that sample reaches us.
            is_late = now - _STALEST_SECONDS < dated < now - _FINAL_SECONDS
            self._close_ended(name, book, dated if is_late else now - _FINAL_SECONDS)
        elif book.counters is None and now <= book.until + _INSTANT:
            book.counters, self._heard[name] = counters, now

    def set_usage(self, pod: Pod | None, cpus: float) -> None:
        if pod and (account := self.account(pod.uid)) and self._book_of[pod.uid] not in self._heard:
            account.busy_cpus, account.usage_origin = cpus, "the metrics API"

    def unmeasured_namespaces(self) -> set[str]:
        """All that have a pod, unless every node has an agent."""
        return set(self._namespaces) if len(self._heard) < len(self.books) else set()

    def begin_round(self) -> None:
        """Estimate every node that has no agent."""
        self._round = self._round or list(self.books)

    def shift(self, seconds: float) -> None:
        """Our clock was set by this much."""
        self._covered += seconds
        self._took_over += seconds
        self._heard = {name: heard + seconds for name, heard in self._heard.items()}
        self._due = [(due + seconds, name) for due, name in self._due]
        for book in self.books.values():
            book.until += seconds
            for account in book.accounts.values():
                account.since, account.ended = account.since + seconds, account.ended + seconds

    def next_wakeup(self) -> float:
        if self._undated or self._round:
            return -math.inf
        return self._due[0][0] if self._due else math.inf

    def step(self, now: float) -> None:
        if not self._has_stepped:
            self._take_over(now)
        self._date_news(now)
        for _ in range(_BOOKS_PER_TURN):
            if self._due and self._due[0][0] <= now:
                self._attend(heapq.heappop(self._due)[1], now, is_routine=False)
            elif self._round:
                self._attend(self._round.pop(), now, is_routine=True)
            else:
                break

    def _take_over(self, now: float) -> None:
        self._has_stepped, self._took_over = True, now
        if not now - _MAX_GAP_SECONDS <= self._covered <= now:
            self._covered = now
        for name, book in self.books.items():
            if math.isfinite(book.until) and not now - _MAX_GAP_SECONDS <= book.until <= now:
                book.skip(now)
                self._skipped.add(name)
            if book.counters:
                self._heard[name] = now
        for uid, account in self._unclaimed.items():
            name = self._book_of[uid]
            if account.ended < math.inf:
                account.ended = min(account.ended, now)
            else:  # it was deleted meanwhile, and may have gone at any moment
                account.ended = (self.books[name].until + now) / 2
                self._guessed_ends.add(uid)
            heapq.heappush(self._due, (now + _FINAL_SECONDS, name))
        self._unclaimed.clear()

    def _recover(self, node: str, account: Account) -> bool:
        """Opens the account of a pod that has gone, unless it has one or has had one."""
        book = self.books[node]
        if account.uid in self._book_of or book.has_closed(account.uid):
            self._correct_end(account)
            return False
        if account.ended == math.inf:  # it may have gone at any moment
            account.ended = (max(account.since, book.until) + self._took_over) / 2
            self._guessed_ends.add(account.uid)
        account.ended = max(min(account.ended, self._took_over), book.until)
        if account.since < book.until - 1:
            account.miss(account.since, book.until)
        self._open(node, account)
        return True

    def _add_receipt(self, account: Account, run: Run, pods: int) -> None:
        """Where none of the node's time can be settled, the receipt's own figures stand."""
        (figures := run.cost()).add(run.savings())
        self.totals.add(account.ended, account.group, figures, _BY_RECEIPT, pods=pods)

    def _recover_reported(self, node: str, reading: Reading, sampled: float) -> None:
        """A pod that ended by `until` is in the checkpoint, and we saw any that ended after our start."""
        for report in reading.pods:
            if report.ended:
                account = self._openings.reported(report.uid, report.ended, sampled, self._plants.gpus(node))
                if self.books[node].until < account.ended <= self._took_over:
                    self._recover(node, account)

    def _correct_end(self, described: Account) -> None:
        """Where a pod's end was only guessed, a source that knows it has the last word."""
        if described.uid in self._guessed_ends and described.ended < math.inf:
            book = self.books[self._book_of[described.uid]]
            book.accounts[described.uid].ended = max(min(described.ended, self._took_over), book.until)
            self._guessed_ends.remove(described.uid)

    def _held_gpus(self, pod: Pod) -> float:
        return self._plants.gpus(self._book_of[pod.uid]).held_by(pod.shape.requests)

    def _date_news(self, now: float) -> None:
        for date in self._undated:
            date(now)
        self.news += len(self._undated)
        self._undated.clear()

    def _date_start(
        self,
        book: NodeEnergyAccount,
        account: Account,
        created: float,
        planned: float | None,
        started: float | None,
        now: float,
    ) -> None:
        account.since = min(started or now, now)
        account.delay = carbon_wait(created, planned, account.since)
        if account.since < book.until - 1:
            account.miss(account.since, book.until)  # it ran before our books began

    def _date_end(self, name: str, account: Account, now: float) -> None:
        account.ended = now
        heapq.heappush(self._due, (now + _FINAL_SECONDS, name))

    def _attend(self, name: str, now: float, is_routine: bool) -> None:
        if (book := self.books.get(name)) is None:
            return
        has_ended = any(account.ended <= now for account in book.accounts.values())
        if now < self._heard.get(name, -math.inf) + _PATIENCE_SECONDS + _round_trip(len(self._heard)):
            if has_ended and not is_routine:
                self._decide(ReadSoon(name))
                heapq.heappush(self._due, (now + _PATIENCE_SECONDS / 8, name))
            return
        self._heard.pop(name, None)
        plant, is_present = self._plants.of(name), self._plants.is_present(name)
        if plant is None or not (is_present or name in self._leaving):
            book.skip(now)
        elif (is_routine or has_ended or name in self._leaving) and self._can_settle(book, plant, now):
            book.estimate(now, plant, self.totals)
        self._leaving.discard(name)
        self._close_ended(name, book, book.until + _INSTANT)
        if not (is_present or book.accounts):
            del self.books[name]
            self.news += 1
            self._plants.forget(name)

    def _can_settle(self, book: NodeEnergyAccount, plant: NodePowerInfo, now: float) -> bool:
        """Just after a start, a zone's data and the receipts are worth a short wait."""
        lacks_zone = not self._plants.has_answered(plant) and now < book.until + 3 * _PATIENCE_SECONDS
        lacks_receipts = self._awaits_receipts and now < self._took_over + _PATIENCE_SECONDS
        return now > book.until + _INSTANT and not (lacks_zone or lacks_receipts)

    def _open(self, node: str, account: Account) -> Account:
        self.node_seen(node)
        self.books[node].accounts[account.uid] = account
        self._book_of[account.uid] = node
        adjust(self._namespaces, account.group.namespace, 1)
        return account

    def _close_ended(self, name: str, book: NodeEnergyAccount, until: float) -> None:
        for account in [each for each in book.accounts.values() if each.ended <= until]:
            if account.uid in self._found_ended:
                self._found_ended.remove(account.uid)
                self._decide(FoundEnded(account.key, account.uid, name))
            self._decide(self._statement(name, account))
            self.totals.add(account.ended, account.group, Figures(), frozenset(), pods=1)
            book.close(account)
            del self._book_of[account.uid]
            self._guessed_ends.discard(account.uid)
            adjust(self._namespaces, account.group.namespace, -1)
            self.news += 1

    def _statement(self, name: str, account: Account) -> Settled:
        return Settled(account, self.books[name], self._plants.of(name))


def _round_trip(agents: int) -> float:
    """Polling many agents takes a while."""
    return agents / 100
