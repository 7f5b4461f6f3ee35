"""One stretch of a node's time: what was not measured is filled in, and all is shared out and priced."""

from collections.abc import Callable
from dataclasses import dataclass

from green_api.readings import RAPL
from green_scheduler.core.controllers.accounting.account import Account, Usage
from green_scheduler.core.controllers.accounting.counters import Measured
from green_scheduler.core.controllers.accounting.figures import Figures
from green_scheduler.core.controllers.accounting.plant import NodePowerInfo
from green_scheduler.core.controllers.accounting.shares import Share, Spent, Use, share_out
from green_scheduler.core.controllers.accounting.tariff import GramsPerJoule
from green_scheduler.core.controllers.accounting.totals import IDLE, SYSTEM, UNMETERED, Totals

# Where GPUs are not measured, one that a pod holds is taken to be this busy.
_HELD_GPU_LOAD = 0.7
_NEGLIGIBLE_WATTS = 0.001


@dataclass(slots=True)
class Interval:
    start: float
    end: float
    measured: Measured
    usages: list[Usage]
    plant: NodePowerInfo
    meter: str | None  # that was last seen to work
    estimated_watts: Callable[[float], float]  # by load
    system_cpus: float
    includes_gpus: bool  # whether the node's joules have the GPUs' in them

    def settle(self, totals: Totals) -> None:
        spent, uses = self._filled_in()
        shares, middle = share_out(spent, uses), (self.start + self.end) / 2
        price = self.plant.tariff.price(self.start, self.end)
        basis = f"{self.meter} meter" if self.measured.joules else f"power curve ({self.plant.model.origin})"
        factors = frozenset((basis, price.origin))
        totals.add(middle, IDLE, self._figures(shares.unclaimed, price, self.end - self.start), factors)
        totals.add(middle, SYSTEM, self._figures(shares.system, price, 0), factors)
        if self.meter == RAPL:
            self._add_unmetered(totals, spent, price)
        for usage, use, share in zip(self.usages, uses, shares.pods, strict=True):
            account, start, end = usage.account, usage.start, usage.end
            is_part = start < end and (start, end) != (self.start, self.end)
            span = (start, end) if is_part else (self.start, self.end)
            own = self.plant.tariff.price(*span) if is_part else price
            cost = self._figures(share, own, end - start, usage.is_measured, usage.gpu_joules is not None)
            cost.cpu_seconds = use.cpu_seconds
            if account.delay:
                self._add_saving_by_time(cost, account, *span)
            if account.mean_over_own and own.location is not None:
                cost.saved_by_place = (share.active + share.gpu) * account.saving_by_place(own.location)
            account.figures.add(cost)
            totals.add(middle, account.group, cost, factors)

    def _add_unmetered(self, totals: Totals, spent: Spent, price: GramsPerJoule) -> None:
        """RAPL misses the board, disks, fans and supply. They get a row of their own, always an estimate."""
        seconds, unmetered = self.measured.seconds, self.plant.unmetered
        watts = unmetered.watts(spent.joules / seconds, load=spent.busy_seconds / spent.capacity_seconds)
        if watts > _NEGLIGIBLE_WATTS:
            figures = self._figures(Share(watts * seconds, 0, 0, 0), price, 0, knows_cpu=False)
            factors = frozenset((f"unmetered parts ({unmetered.origin})", price.origin))
            totals.add((self.start + self.end) / 2, UNMETERED, figures, factors)

    def _filled_in(self) -> tuple[Spent, list[Use]]:
        measured, plant, seconds = self.measured, self.plant, self.measured.seconds
        cpu, busy = self._cpu_seconds()
        capacity = plant.cpus * seconds
        joules = measured.joules or self.estimated_watts(busy / capacity) * seconds
        idle = (plant.metered_idle_watts if self.meter else plant.model.idle_watts) * seconds
        drawn, gpu = self._gpu_joules()
        if self.includes_gpus:
            gpu = min(sum(drawn), max(joules - idle, 0))  # the whole node's meter has counted them already
            joules -= gpu
        scale = seconds / (self.end - self.start)
        # A pod that names its node can request more than the node has.
        requested = (
            min(each.account.requested_cpus, plant.cpus) * (each.end - each.start) * scale
            for each in self.usages
        )
        return Spent(joules, idle, gpu, busy, capacity), list(map(Use, cpu, requested, drawn))

    def _cpu_seconds(self) -> tuple[list[float], float]:
        """Each pod's, and the node's. A guess gets no time that was measured to be another pod's."""
        seconds, usages = self.measured.seconds, self.usages
        known = sum(each.cpu_seconds for each in usages if each.is_measured)
        capacity = self.plant.cpus * seconds
        guessed = sum(min(each.cpu_seconds, capacity) for each in usages if not each.is_measured)
        if (busy := self.measured.busy_seconds) is None:
            busy = min(known + guessed + self.system_cpus * seconds, capacity)
        scale = min(max(busy - known, 0) / guessed, 1) if guessed else 1
        used = (u.cpu_seconds if u.is_measured else min(u.cpu_seconds, capacity) * scale for u in usages)
        return list(used), busy

    def _gpu_joules(self) -> tuple[list[float], float]:
        """Each pod's, and the node's. A pod's that is not measured goes by the GPUs that it holds."""
        plant, model, total = self.plant, self.plant.model, self.measured.gpu_joules
        if not plant.gpus:
            return [each.gpu_joules or 0 for each in self.usages], total or 0
        held = [min(each.account.gpus, plant.gpus) * (each.end - each.start) for each in self.usages]
        there = plant.gpus * self.measured.seconds
        scale = there / max(sum(held), there)  # a pod may name a node and ask for more than it has
        if total is None:
            watts = model.gpu_idle_watts + (model.gpu_peak_watts - model.gpu_idle_watts) * _HELD_GPU_LOAD
            drawn = [seconds * scale * watts for seconds in held]
            return drawn, sum(drawn) + (there - sum(held) * scale) * model.gpu_idle_watts
        drawn = [
            total * seconds * scale / there if usage.gpu_joules is None else usage.gpu_joules
            for usage, seconds in zip(self.usages, held, strict=True)
        ]
        return drawn, total

    def _figures(
        self,
        share: Share,
        price: GramsPerJoule,
        seconds: float,
        knows_cpu: bool = True,
        knows_gpu: bool = True,
    ) -> Figures:
        measured, joules = self.measured, share.active + share.idle + share.gpu
        known = share.active + share.idle if knows_cpu and measured.joules else 0
        embodied = (self.plant.model.embodied_grams_per_second or 0) * measured.seconds
        return Figures(
            joules=joules,
            measured_joules=known + (share.gpu if knows_gpu and measured.gpu_joules is not None else 0),
            unpriced_joules=joules if price.location is None else 0,
            grams=joules * (price.location or 0),
            market_grams=joules * (price.market or 0),
            embodied_grams=embodied * share.reserved,
            missing_seconds=price.missing * seconds,
        )

    def _add_saving_by_time(self, cost: Figures, account: Account, start: float, end: float) -> None:
        per_joule = self.plant.tariff.saving(start, end, account.delay)
        account.has_baseline &= per_joule is not None
        cost.saved_by_time = cost.joules * (per_joule or 0)
