"""What an estimate rests on, in sentences."""

from collections.abc import Iterator

from green_api.times import format_time
from green_scheduler.core.model.requests import CPU
from green_scheduler.core.model.series import DAY
from green_sim.replay.fleet import WATTS_PER_CPU
from kubectl_green.estimate.fleet import tally
from kubectl_green.estimate.grids import Grids
from kubectl_green.estimate.plan import Plan
from kubectl_green.estimate.schedule import YEAR


def notes_on(plan: Plan, grids: Grids, max_delay: str) -> Iterator[str]:
    yield from _on_the_grid(plan, grids)
    if rooms := plan.rooms:
        left_out = f" Left out: {tally(rooms.left_out)}." if rooms.left_out else ""
        cpus = sum(free[CPU] for free in rooms.free.values()) / 1000
        yield f"Nodes: {len(rooms.free):,}, with {cpus:,g} CPUs free. Watts: {tally(rooms.curves)}.{left_out}"
    else:
        yield f"No node is known, so a CPU is taken to draw {WATTS_PER_CPU:g} W."
    yield "A pod is taken to use what it requests. Idle power, and work that may not wait, are in no figure."
    has_undelayed_cron_job = any(each.work.is_recurring and not each.verdict.delay for each in plan.samples)
    if max_delay.lower() == "auto" and has_undelayed_cron_job:
        yield "`auto` gives no delay to a CronJob with under an hour to spare. Try --max-delay 30m for those."
    replayed = [each for each in plan.samples if each.runs]
    caveats = {
        "Workloads that request no CPU, and are counted at 0.1 a container": [
            CPU not in each.verdict.shape.requests for each in replayed
        ],
        "Workloads with so many runs that a sample was replayed and scaled up": [
            each.is_thinned for each in replayed
        ],
        "Workloads that are not CronJobs, and count only the runs that are still in the cluster": [
            not each.work.is_recurring for each in replayed
        ],
    }
    yield from (f"{caveat}: {sum(applies):,}." for caveat, applies in caveats.items() if any(applies))


def _on_the_grid(plan: Plan, grids: Grids) -> Iterator[str]:
    known_from, start, end = plan.span
    first, last = (format_time(moment).partition("T")[0] for moment in (start, end - 1))
    yield f"Grid: {', '.join(grids.origins)}, replayed from {first} to {last} with a learned forecast."
    if end - known_from < YEAR - DAY:
        yield (
            f"That is only {(end - start) / DAY:.0f} days, so the CronJobs' figures are scaled up to a year. "
            "Other seasons may differ."
        )
    if any(signal.marginal for signal in grids.signals.values()):
        yield "The intensities are marginal, so the kilograms are no footprint."
