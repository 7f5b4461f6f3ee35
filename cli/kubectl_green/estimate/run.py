"""From a question to its answer."""

import asyncio
from collections.abc import Callable, Mapping

import yaml

from green_api.errors import SetupError
from green_api.kube.client import Client
from green_api.kube.credentials import Credentials
from green_scheduler.core.model.series import Signal
from green_sim.replay.inputs.jobs_csv import write_workload
from kubectl_green.estimate.answer import Answer, as_json
from kubectl_green.estimate.grids import Grids, find_grids, read_files
from kubectl_green.estimate.notes import notes_on
from kubectl_green.estimate.plan import Plan, plan_of
from kubectl_green.estimate.query import Format, Question
from kubectl_green.estimate.savings import rows_of
from kubectl_green.estimate.snapshot import Snapshot, take_snapshot
from kubectl_green.estimate.table import as_table
from kubectl_green.estimate.work import has_work
from kubectl_green.simulate.destinations import check_writable, writing
from kubectl_green.simulate.inputs import zone_and_file
from kubectl_green.terminal import progress


def run(credentials: Credentials, question: Question, output: Format) -> str:
    check_writable(question.outputs, [zone_and_file(grid)[1] for grid in question.grids])
    snapshot, grids = asyncio.run(_read(credentials, question, read_files(question)))
    with progress("Replaying") as advanced:
        answer = estimate(snapshot, grids, question, advanced)
    return as_json(answer) if output is Format.JSON else as_table(answer)


def estimate(
    snapshot: Snapshot, grids: Grids | None, question: Question, advanced: Callable[[float], None]
) -> Answer:
    """There are no grids if there is no work."""
    suspended = sum(each.is_suspended for each in (*snapshot.cron_jobs, *snapshot.jobs))
    notes = [f"Suspended CronJobs and Jobs, which are left out: {suspended:,}."] if suspended else []
    notes += snapshot.notes
    if grids is None:
        notes += ["No file was written."] if question.outputs else []
        nothing = (
            f"Found no CronJob, Job or finished pod in {question.namespace or 'any namespace'}, and only "
            "work that ends can wait for a cleaner hour. `kubectl green simulate` replays an example, or a "
            "file of your own jobs."
        )
        return Answer([], question.max_delay, suspended, [nothing, *notes])
    plan = plan_of(snapshot, grids, question)
    _write(plan, question)
    notes = [*notes_on(plan, grids, question.max_delay), *notes]
    return Answer(rows_of(plan, advanced), question.max_delay, suspended, notes)


async def _read(
    credentials: Credentials, question: Question, files: Mapping[str, Signal]
) -> tuple[Snapshot, Grids | None]:
    async with Client(credentials, "kubectl-green") as client:
        snapshot = await take_snapshot(client, question.namespace)
        return snapshot, await find_grids(client, question, files, snapshot) if has_work(snapshot) else None


def _write(plan: Plan, question: Question) -> None:
    if question.fleet_out:
        if plan.rooms is None:
            raise SetupError("no node is known, so there is no fleet to write; leave out --fleet-out")
        with writing(question.fleet_out) as file:
            yaml.safe_dump_all(plan.rooms.manifests, file, sort_keys=False)
    if question.workload_out:
        with writing(question.workload_out) as file:
            write_workload(plan.scenario.jobs, file)
