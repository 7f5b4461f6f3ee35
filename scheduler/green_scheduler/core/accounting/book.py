"""One node's books: each moment of its time is settled exactly once, as measured or else as estimated."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from green_api.readings import Reading
from green_scheduler.core.accounting.account import Account
from green_scheduler.core.accounting.counters import Counters, Measured, measure
from green_scheduler.core.accounting.figures import Figures
from green_scheduler.core.accounting.shares import Share, Spent, Use, share_out
from green_scheduler.core.accounting.tariff import Price, Tariff
from green_scheduler.core.accounting.totals import IDLE, SYSTEM, Totals
from green_scheduler.core.power.model import NodeModel

# Where GPUs are not measured, one that a pod holds is taken to be this busy.
_HELD_GPU_LOAD = 0.7


class Plant(NamedTuple):
    """What is known of a node apart from its readings."""

    cpus: float
    gpus: int
    gpu_share: float  # of one, that a pod gets for each that it requests
    model: NodeModel
    metered_idle_watts: float
    tariff: Tariff


class Sample(NamedTuple):
    """For learning the node's curve."""

    utilization: float
    watts: float
    seconds: float
    meter: str


class Book(Struct, array_like=True):
    """This is stored."""

    until: float  # all before this is settled
    accounts: dict[str, Account] = {}  # by UID
    counters: Counters | None = None  # the agent's at `until`
    meter: str | None = None  # that was last seen to work
    model_error: float = 1.0  # what it last measured, over what the node's model gave
    system_cpus: float = 0.0

    def is_news(self, counters: Counters) -> bool:
        old = self.counters
        return old is None or old.epoch != counters.epoch or old.clock < counters.clock

    def read(
        self, reading: Reading, counters: Counters, now: float, plant: Plant, totals: Totals
    ) -> Sample | None:
        old, elapsed = self.counters, now - self.until
        same_epoch = bool(old and old.epoch == counters.epoch)
        counters.is_stuck = bool(old and counters.joules is not None and old.joules == counters.joules)
        measured, self.counters = measure(old, counters, reading, elapsed), counters
        reports, scale = {report.uid: report for report in reading.pods}, measured.seconds / elapsed
        spans = [account.span(self.until, now) for account in self.accounts.values()]
        usage = [
            account.read(reports.get(account.uid), (end - start) * scale, now, same_epoch)
            for account, (start, end) in zip(self.accounts.values(), spans, strict=True)
        ]
        sample, cpus = None, len(reading.cpus) or plant.cpus
        if measured.busy_seconds is not None:
            self.system_cpus = (
                max(measured.busy_seconds - sum(use.cpu_seconds for use, _ in usage), 0) / measured.seconds
            )
            if measured.joules:
                load, watts = (
                    measured.busy_seconds / cpus / measured.seconds,
                    measured.joules / measured.seconds,
                )
                self.model_error = watts / max(plant.model.watts(load), 1e-3)
                sample = Sample(load, watts, measured.seconds, counters.meter or "rapl")
        if measured.joules:
            self.meter = counters.meter or "rapl"
        self._settle(measured, usage, spans, now, plant, totals)
        return sample if same_epoch else None

    def estimate(self, now: float, plant: Plant, totals: Totals) -> None:
        """From what its pods were last known to use. The agent's counters then count this time in vain."""
        spans = [account.span(self.until, now) for account in self.accounts.values()]
        pairs = zip(self.accounts.values(), spans, strict=True)
        usage = [(account.guess(end - start), False) for account, (start, end) in pairs]
        self.counters = None
        self._settle(Measured(now - self.until, None, None, None), usage, spans, now, plant, totals)

    def skip(self, now: float) -> None:
        """Leave the time until now unaccounted for."""
        self.until, self.counters = now, None
        for account in self.accounts.values():
            account.cpu_counter = account.gpu_counter = None

    def basis(self, plant: Plant, is_measured: bool) -> str:
        return f"{self.meter} meter" if is_measured else f"power curve ({plant.model.origin})"

    def _settle(
        self,
        measured: Measured,
        usage: list[tuple[Use, bool]],
        spans: list[tuple[float, float]],
        now: float,
        plant: Plant,
        totals: Totals,
    ) -> None:
        accounts, whole, model = self.accounts.values(), (self.until, now), plant.model
        uses = [use for use, _ in usage]
        if plant.gpus and measured.gpu_joules is None:
            held = model.gpu_idle_watts + (model.gpu_peak_watts - model.gpu_idle_watts) * _HELD_GPU_LOAD
            held *= plant.gpu_share
            parts = zip(uses, accounts, spans, strict=True)
            uses = [use._replace(gpu_joules=each.gpus * held * (b - a)) for use, each, (a, b) in parts]
        shares = share_out(self._spent(measured, uses, spans, plant), uses)
        price, embodied = (
            plant.tariff.price(*whole),
            (model.embodied_grams_per_second or 0) * measured.seconds,
        )
        factors = frozenset((self.basis(plant, bool(measured.joules)), price.origin))

        def figures(share: Share, price: Price, is_measured: bool, seconds: float) -> Figures:
            return _figures(share, price, measured, is_measured, embodied, seconds)

        middle = sum(whole) / 2
        totals.add(middle, IDLE, figures(shares.unclaimed, price, True, now - self.until), factors)
        totals.add(middle, SYSTEM, figures(shares.system, price, True, 0), factors)
        for account, share, span, (use, is_measured) in zip(accounts, shares.pods, spans, usage, strict=True):
            own = price if span == whole or span[0] == span[1] else plant.tariff.price(*span)
            cost = figures(share, own, is_measured, span[1] - span[0])
            cost.cpu_seconds = use.cpu_seconds
            _add_savings(cost, account, share, own, span if span[0] < span[1] else whole, plant.tariff.saving)
            account.figures.add(cost)
            totals.add(middle, account.group, cost, factors)
        self.until = now

    def _spent(
        self, measured: Measured, uses: list[Use], spans: list[tuple[float, float]], plant: Plant
    ) -> Spent:
        seconds, model, capacity = measured.seconds, plant.model, plant.cpus * measured.seconds
        busy = measured.busy_seconds
        if busy is None:
            busy = sum(use.cpu_seconds for use in uses) + self.system_cpus * seconds
        joules = measured.joules or model.watts(busy / capacity) * self.model_error * seconds
        gpu = measured.gpu_joules
        if gpu is None and plant.gpus:
            held = sum(
                each.gpus * (b - a) for each, (a, b) in zip(self.accounts.values(), spans, strict=True)
            )
            gpu = (
                sum(use.gpu_joules for use in uses)
                + max(plant.gpus * seconds - held * plant.gpu_share, 0) * model.gpu_idle_watts
            )
        idle = plant.metered_idle_watts if self.meter else model.idle_watts
        return Spent(joules, idle * seconds, gpu or 0, busy, capacity)


def _figures(
    share: Share, price: Price, measured: Measured, is_measured: bool, embodied: float, seconds: float
) -> Figures:
    joules = share.active + share.idle + share.gpu
    known = (share.active + share.idle if is_measured and measured.joules else 0) + (
        share.gpu if measured.gpu_joules is not None else 0
    )
    unpriced = joules if price.location is None else 0
    grams, market = joules * (price.location or 0), joules * (price.market or 0)
    return Figures(
        joules, known, unpriced, grams, market, embodied * share.reserved, 0, 0, 0, price.missing * seconds
    )


def _add_savings(
    cost: Figures,
    account: Account,
    share: Share,
    price: Price,
    span: tuple[float, float],
    saving: Callable[[float, float, float], float | None],
) -> None:
    if account.delay:
        per_joule = saving(*span, account.delay)
        account.has_baseline &= per_joule is not None
        cost.saved_by_time = cost.joules * (per_joule or 0)
    if account.mean_over_own and price.location:
        cost.saved_by_place = (share.active + share.gpu) * price.location * (account.mean_over_own - 1)
