"""Answers what the batch work would save. It models each workload's year, and replays a sample."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import yaml

from green_api.errors import SetupError
from green_scheduler.core.model.node import Floats, Ints
from green_scheduler.core.model.power import WORLD_GRAMS_PER_KWH
from green_scheduler.core.model.selectors import Selector
from green_scheduler.core.model.series import DAY, Series
from green_sim.replay.compare import Comparison, compare
from green_sim.replay.documents import Document
from green_sim.replay.fleet import WATTS_PER_CPU, WATTS_PER_GPU, endless, read_fleet
from green_sim.replay.inputs.job_format import write_workload
from green_sim.replay.policies import BUILT_IN
from green_sim.replay.results import JOULES_PER_KWH, SLACK_SECONDS, Grids, Placed
from green_sim.replay.scenario import Job, Scenario
from kubectl_green.estimate.batch import notes
from kubectl_green.estimate.batch.answer import Answer, Row
from kubectl_green.estimate.batch.engines import SCHEDULES
from kubectl_green.estimate.batch.grids import Period
from kubectl_green.estimate.batch.inventory import STORAGE, Inventory
from kubectl_green.estimate.batch.model import GridModel, Means
from kubectl_green.estimate.batch.nodes import FreeNodes, Manifest, Place
from kubectl_green.estimate.batch.query import Query
from kubectl_green.estimate.batch.rhythm import YEAR
from kubectl_green.estimate.batch.scheduler import LivePods, Run, Scheduler
from kubectl_green.estimate.batch.workloads import BatchWorkload, WorkFinder
from kubectl_green.estimate.batch.year import (
    Replayed,
    Supply,
    WorkloadYear,
    choose_runs,
    most_patient,
    savings_of,
)
from kubectl_green.simulate.output import writing
from kubectl_green.terminal import progress


class Effort(NamedTuple):
    """The limits that keep an estimate quick."""

    modelled_runs: int  # in all
    modelled_runs_each: int
    replayed_pods: int  # a run's wait counts as some more
    replayed_nodes: int


QUICK = Effort(modelled_runs=40_000, modelled_runs_each=400, replayed_pods=300, replayed_nodes=200)
# Whoever asks for the replay's files wants to go on with them, and so needs all the runs and nodes.
THOROUGH = Effort(modelled_runs=400_000, modelled_runs_each=1500, replayed_pods=20_000, replayed_nodes=5000)
_FEWEST_MODELLED_RUNS = 24


def estimate_batch(inventory: Inventory) -> Answer:
    """Also writes the files that the query names."""
    query, objects = inventory.query, inventory.engine_objects.values()
    suspended = sum(each.is_suspended for each in (*inventory.cron_jobs, *inventory.jobs))
    workflows = sum(each.is_suspended for each in objects if each.kind in SCHEDULES)
    rows, said, assumptions = list[Row](), list(notes.on_no_work(query)), list[str]()
    if inventory.has_objects:
        with progress("Checking which runs may wait", after_seconds=0.5):
            study = _Study(inventory)
        if study.workloads:
            study.replay()
            rows = study.rows()
            findings = notes.Findings(inventory, study.nodes, study.used, study.years, rows, study.trouble)
            said, assumptions = list(findings.notes()), list(findings.assumptions())
    said += notes.on_kueue(inventory)
    for what, count in (("CronJobs and Jobs", suspended), ("workflows", workflows)):
        said += [f"Suspended {what}, which are left out: {count:,}."] if count else []
    return Answer(
        rows, query.max_delay, suspended + workflows, said, assumptions, inventory.snapshot.cluster.kubectl
    )


class _Study:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory, self._grids, now = inventory, inventory.grids, inventory.snapshot.now
        self._effort = THOROUGH if inventory.query.outputs else QUICK
        self._period = self._grids.period if self._grids else Period(now, now // DAY * DAY, now + YEAR + DAY)
        live = LivePods(inventory)
        scheduler = Scheduler(inventory, live)
        self.workloads = list(WorkFinder(inventory, live.steps, scheduler, self._period.start).workloads())
        self.nodes = FreeNodes(inventory, live, scheduler)
        self.years: list[WorkloadYear] = []
        self.used: set[int] = set()  # the rows of the nodes that some work could use
        self.trouble = ""  # why the replay failed
        self._places: list[Place] = []  # for each year
        self._others: list[Row] = []  # of the workloads that have no year
        self._models: dict[Series, GridModel] = {}
        self._prices: dict[str | None, Means] = {}
        runs = list(map(most_patient, self.workloads))
        waiting = [run for run in runs if run.delay]
        self._horizon = max((run.delay + run.seconds for run in waiting), default=0)
        self._most_pods = sum(map(_most_pods, self.workloads, runs))
        most = max(self._effort.modelled_runs // max(len(waiting), 1), _FEWEST_MODELLED_RUNS)
        for work, run in zip(self.workloads, runs, strict=True):
            self._add(work, run, min(most, self._effort.modelled_runs_each))

    def _add(self, work: BatchWorkload, run: Run, most: int) -> None:
        """Gives the workload a year, or else a row that says why it has none."""
        row, inventory = _row(work, run), self._inventory
        if not (run.delay and len(work.submits)):
            self._others.append(row._replace(because="it does not run in this year") if run.delay else row)
            return
        place = (
            self.nodes.place(work, run, self._most_pods)
            if inventory.nodes
            else Place(np.zeros(0, int), np.array([run.pods]))
        )
        if place.why_none:
            is_blind = bool(run.pod_set.claims and inventory.snapshot.refused & set(STORAGE))
            self._others.append(row._replace(because=place.why_none, is_unknown=is_blind))
            return
        year = WorkloadYear.of(work, run, place.pods_at_once(run), self._period, most)
        year.supplies = list(
            self._supplies(year, place.rows) if inventory.nodes else self._any_supplies(year)
        )
        if not inventory.nodes and run.is_choosy and len(year.supplies) > 1:
            why = "it cannot run just anywhere, and without the nodes its zone is unknown"
            self._others.append(row._replace(because=why, is_unknown=True))
        elif not len(year.submits):
            why = "the grid data covers none of its runs that may wait"
            self._others.append(row._replace(because=why, is_unknown=True))
        else:
            self.years.append(year)
            self._places.append(place)
            self.used.update(place.rows.tolist())

    def _supplies(self, year: WorkloadYear, rows: Ints) -> Iterator[Supply]:
        size = year.run.size
        for node, per_cpu, per_gpu in self.nodes.supplies(rows):
            site, price, electricity = node.site, node.pricing.price, node.pricing.electricity
            prices = electricity and electricity.covering(self._period.start, self._period.end)
            if prices and site.zone not in self._prices:
                self._prices[site.zone] = Means(prices)
            paid = electricity or price
            yield Supply(
                watts=year.pods * (size.millicores / 1000 * per_cpu + size.gpus * per_gpu),
                grid=self._model(site.zone),
                usual_grams_per_kwh=site.grams_per_kwh or 0,
                is_fixed=site.zone in self.nodes.is_fixed,
                prices=self._prices[site.zone] if prices else None,
                currency=paid.currency if paid else "",
                has_flat_price=not prices or len(prices.values) == 1,
            )

    def _any_supplies(self, year: WorkloadYear) -> Iterator[Supply]:
        """Where no node is known, the work is spread evenly over the zones."""
        size, zones = year.run.size, list(self._grids.signals) if self._grids else [""]
        watts = year.pods * (size.millicores / 1000 * WATTS_PER_CPU + size.gpus * WATTS_PER_GPU) / len(zones)
        for zone in zones:
            yield Supply(watts, self._model(zone), WORLD_GRAMS_PER_KWH, False, None, "")

    def _model(self, zone: str | None) -> GridModel | None:
        if not (self._grids and (signal := self._grids.signals.get(zone or ""))):
            return None
        if signal.intensity not in self._models:
            self._models[signal.intensity] = GridModel(signal.intensity, self._period, self._horizon)
        return self._models[signal.intensity]

    # The replay.

    def replay(self) -> None:
        """Without any hourly data nothing is replayed, but the files are written all the same."""
        query = self._inventory.query
        pairs = [
            (y, p) for y, p in zip(self.years, self._places, strict=True) if y.is_hourly or not self._grids
        ]
        if not (query.outputs or (pairs and self._grids)):
            return
        if pairs:
            # A large cluster takes seconds to read, so it can afford a larger sample.
            choose_runs(
                [year for year, _ in pairs], self._effort.replayed_pods + len(self._inventory.nodes) / 8
            )
        pairs = [(year, place) for year, place in pairs if len(year.chosen)]
        enough = self.nodes.enough_for(
            [(place, year.pods) for year, place in pairs], self._effort.replayed_nodes
        )
        rows = sorted(enough or self.nodes.every_row())
        manifests, selectors = self.nodes.fleet(rows, [place for _, place in pairs])
        runs = [
            (job, number)
            for number, ((year, place), selector) in enumerate(zip(pairs, selectors, strict=True))
            for job in self._jobs(year, place, selector)
        ]
        runs.sort(key=lambda run: run[0].submit)
        jobs, owners = [job for job, _ in runs], np.array([number for _, number in runs])
        _write(query, manifests if rows else None, jobs)
        if not (jobs and self._grids):
            return
        signals = dict(self._grids.signals)
        documents = (Document("the cluster", 0, each) for each in manifests)
        try:
            fleet = read_fleet(documents, list(signals)) if rows else endless(signals)
            with progress("Replaying", after_seconds=0.5) as advanced:
                found = compare(
                    Scenario(signals, jobs, fleet, source="the cluster"), [BUILT_IN["green"]], advanced
                )
        except SetupError as error:  # The work may be more than the nodes can ever do, for example.
            self.trouble = str(error)
            return
        everything = self._replayed(found, rows)
        for number, (year, _) in enumerate(pairs):
            year.replayed = everything.only(owners == number)

    def _jobs(self, year: WorkloadYear, place: Place, selector: Selector) -> Iterator[Job]:
        name, size = year.work.name, year.run.size
        # It took that long on these nodes, and a replay wants its time on a typical one.
        speed = self.nodes.mean_speed(place.rows, size.gpus > 0)
        columns = (each[year.chosen].tolist() for each in (year.submits, year.seconds, year.delays))
        for submit, seconds, delay in zip(*columns, strict=True):
            yield Job(
                str(name),
                submit,
                duration=round(min(seconds * speed, self._period.end - submit - 0.001), 3),
                cpus=size.millicores / 1000,
                memory=size.memory,
                gpus=size.gpus,
                pods=year.pods,
                namespace=name.namespace,
                max_delay=max(round(delay, 3), 0.001),
                node_selector=selector,
            )

    def _replayed(self, found: Comparison, rows: Sequence[int]) -> Replayed:
        """With an entry for each job of the scenario."""
        scenario, default, green = found.scenario, found.baseline, found.results[0].outcome
        limits = np.maximum(list(map(scenario.latest_start, scenario.jobs)), default.starts)
        saved_cost = defaultdict[str, Floats](lambda: np.zeros(len(scenario.jobs)))
        before, after = (_at_own_pace(each.placed, found) for each in (default, green))
        for sign, placed in ((1, before), (-1, after)) if rows else ():
            for at, node in enumerate(self.nodes.all[rows[each]] for each in placed.nodes.tolist()):
                if price := node.pricing.electricity:
                    per_kwh, known = price.known_mean(placed.starts.item(at), placed.ends.item(at))
                    kwh = _kwh(placed, at) * node.site.pue if known == 1 else np.nan
                    saved_cost[price.currency][placed.jobs[at]] += sign * kwh * per_kwh
        delays, is_late = (green.starts - default.starts).clip(0), green.starts > limits + SLACK_SECONDS
        grids = Grids(found.machines)
        grams = [
            np.bincount(each.jobs, each.joules * each.grams_per_joule(grids)) for each in (before, after)
        ]
        return Replayed(
            grams[0].astype(float),
            grams[1].astype(float),
            green.starts,
            delays,
            is_late.astype(float),
            saved_cost,
        )

    def rows(self) -> list[Row]:
        """A row for each workload, with the largest saving first."""
        rows = list(self._others)
        for year, place, saving in zip(self.years, self._places, savings_of(self.years), strict=True):
            is_new = any(self.nodes.all[row].is_added for row in place.rows[:1])
            rows.append(_row(year.work, year.run)._replace(saving=saving, needs_new_node=is_new))
        return sorted(rows, key=lambda row: (-row.saving.saved_kg if row.saving else np.inf, row.name))


def _most_pods(work: BatchWorkload, run: Run) -> int:
    """How many pods of this workload a replay can have at one time, since its runs may overlap."""
    if not run.delay:
        return 0
    submits = np.sort(work.submits)
    overlapping = submits.searchsorted(submits + run.delay + run.seconds) - np.arange(len(submits))
    return run.pods * int(overlapping.max(initial=0))


def _row(work: BatchWorkload, run: Run) -> Row:
    figures = len(work.submits), run.seconds, run.timed_by, run.is_annotated, run.because
    return Row(work.name, *figures, saving=None, recurs_by=work.recurs_by)


def _at_own_pace(placed: Placed, found: Comparison) -> Placed:
    """A replay takes a job's pods for a gang, which goes at the pace of the slowest. A Job's pods do not."""
    jobs, machines = found.scenario.jobs, found.machines
    durations, gpus = np.array([(job.duration, job.gpus) for job in jobs])[placed.jobs].T
    speeds = np.where(gpus > 0, machines.gpu_speed[placed.nodes], machines.speed[placed.nodes])
    return replace(placed, ends=placed.starts + durations / speeds)


def _kwh(placed: Placed, at: int) -> float:
    return float(placed.watts[at] * (placed.ends[at] - placed.starts[at])) / JOULES_PER_KWH


def _write(query: Query, fleet: list[Manifest] | None, jobs: list[Job]) -> None:
    if query.fleet_out:
        if fleet is None:
            raise SetupError("no node is known, so there is no fleet to write; leave out --fleet-out")
        with writing(query.fleet_out) as file:
            yaml.safe_dump_all(fleet, file, sort_keys=False)
    if query.workload_out:
        with writing(query.workload_out) as file:
            write_workload(jobs, file)
