"""Says what the figures of the batch work rest on."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from green_api import names
from green_api.objects.kueue import QUEUE_NAME
from green_api.times import format_time
from green_scheduler.core.model.power import WORLD_ORIGIN
from green_scheduler.core.model.requests import CPU
from green_scheduler.core.model.series import DAY
from green_sim.replay.fleet import WATTS_PER_CPU
from kubectl_green.estimate.batch.answer import Row
from kubectl_green.estimate.batch.inventory import Inventory
from kubectl_green.estimate.batch.nodes import FreeNodes
from kubectl_green.estimate.batch.query import Query
from kubectl_green.estimate.batch.rhythm import YEAR
from kubectl_green.estimate.batch.year import WorkloadYear

_TYPICAL = (
    "Without hourly grid data, a saving is the median of our replays on seven grids. Yours may save twice "
    "that, or next to nothing. To find out, pass --source energy-charts:COUNTRY in Europe, --source neso in "
    "Great Britain, or --grid FILE with an hourly CSV such as those of electricitymaps.com."
)
_FIXED = "Waiting saves nothing in a GridZone whose intensity is fixed"


def on_kueue(inventory: Inventory) -> Iterator[str]:
    jobs = (*inventory.jobs, *(each.job_at(0) for each in inventory.cron_jobs))
    if any(QUEUE_NAME in each.workload.metadata.labels and not each.is_suspended for each in jobs):
        yield (
            f"Work that Kueue queues waits only in a namespace with the label {names.DEFER_GATE}=enabled. "
            "Its quota is not replayed, so where that is tight it saves less."
        )


def on_no_work(query: Query) -> Iterator[str]:
    yield (
        f"Found no CronJob, Job or finished pod in {query.namespace or 'any namespace'}, and only work that "
        "ends can wait for a cleaner hour. `kubectl green simulate` replays an example, or a file of your "
        "own jobs."
    )
    if query.outputs:
        yield "No file was written."


class Findings(NamedTuple):
    inventory: Inventory
    nodes: FreeNodes
    used: set[int]  # the rows of the nodes that some work could use
    years: Sequence[WorkloadYear]
    rows: Sequence[Row]
    trouble: str  # why the replay failed

    def assumptions(self) -> Iterator[str]:
        """The few that whoever reads only the lever must know."""
        bases = self._bases()
        if self.years:
            delay = self.inventory.query.max_delay
            yield f"Work that states no delay gets `max-delay: {delay}`. A pod uses what it requests."
        if bases["typical"]:
            yield _TYPICAL
        elif bases["fixed"]:
            yield f"{_FIXED}."
        if bases["replay"] or bases["sample"] or bases["model"]:
            yield "It is simulated on past grid data, and includes what a more efficient node saves."

    def notes(self) -> Iterator[str]:
        yield from self._on_the_grid()
        yield from self._on_the_nodes()
        yield "A pod is taken to use what it requests. Idle power and work that may not wait are left out."
        is_hurried = any(
            row.recurs_by == "schedule" and row.because.endswith("allows no more waiting")
            for row in self.rows
        )
        if self.inventory.query.max_delay.lower() == "auto" and is_hurried:
            yield "`auto` gives no delay to a run with under an hour to spare. Try --max-delay 30m for those."
        if self.trouble:
            yield f"The replay failed, so the figures assume unlimited room: {self.trouble}."
        bases, works = self._bases(), [year.work for year in self.years]
        counts = {
            "Workloads that request no CPU, and are counted at 0.1 a container": sum(
                CPU not in year.run.pod_set.shape.requests for year in self.years
            ),
            "Workloads of which a sample of runs was replayed, and scaled up by a model of the year": bases[
                "sample"
            ],
            "Workloads that were not replayed, and have only that model's figures": bases["model"],
            "Workloads with no schedule to read, whose runs are taken to keep their rhythm": sum(
                work.recurs_by == "rhythm" for work in works
            ),
            "Workloads that are not seen to recur, and count only the runs still in the cluster": sum(
                not work.recurs_by for work in works
            ),
            "Spark applications whose executors have gone, so that only the driver counts": sum(
                work.lacks_executors for work in works
            ),
            "Workloads that fit on no present node, and count on one that an autoscaler would add": sum(
                row.needs_new_node for row in self.rows
            ),
            "Workloads whose saving in money is unknown, as their start or its price of electricity is": sum(
                bool(row.saving and row.saving.saved_cost is None) for row in self.rows
            ),
        }
        yield from (f"{caveat}: {count:,}." for caveat, count in counts.items() if count)

    def _bases(self) -> Counter[str]:
        return Counter(row.saving.basis for row in self.rows if row.saving)

    def _on_the_grid(self) -> Iterator[str]:
        if grids := self.inventory.grids:
            (known_from, start, end), origins = grids.period, ", ".join(grids.origins)
            first, last = (format_time(moment).partition("T")[0] for moment in (start, end - 1))
            yield f"Grid: {origins}, replayed from {first} to {last} with a learned forecast."
            if end - known_from < YEAR - DAY:
                yield (
                    f"That is only {(end - start) / DAY:.0f} days, so the figures of recurring work are "
                    "scaled up to a year. Other seasons may differ."
                )
            if any(signal.marginal for signal in grids.signals.values()):
                yield "The intensities are marginal, so the kilograms are no footprint."
        sites = [self.nodes.all[row].site for row in self.used]
        if self._bases()["typical"]:
            yearly = {site.origin for site in sites if site.zone not in self.nodes.has_hourly_data}
            yield f"Carbon is at a yearly intensity ({', '.join(sorted(yearly)) or WORLD_ORIGIN}). {_TYPICAL}"
        if fixed := sorted(self.nodes.is_fixed.intersection(site.zone for site in sites)):
            yield f"{_FIXED}: {', '.join(fixed)}."

    def _on_the_nodes(self) -> Iterator[str]:
        used = [node for row in self.used if not (node := self.nodes.all[row]).is_added]
        if not self.inventory.nodes:
            yield f"No node is known, so a CPU is taken to draw {WATTS_PER_CPU:g} W."
        elif used:
            cpus, others = sum(node.free.millicores for node in used) / 1000, self.nodes.left_out(self.used)
            room = "CPUs, all free since an autoscaler is seen" if self.nodes.has_autoscaler else "CPUs free"
            watts = _tally(Counter(node.watts_from for node in used))
            left_out = f" Left out: {_tally(others)}." if others else ""
            yield f"Nodes: {len(used):,}, with {cpus:,.0f} {room}. Watts: {watts}.{left_out}"


def _tally(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {what}" for what, count in counts.most_common())
