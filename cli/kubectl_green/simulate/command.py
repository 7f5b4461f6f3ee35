"""`kubectl green simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from green_api.errors import SetupError
from kubectl_green.options import option

GridColumnsFlag = Annotated[
    str | None,
    option("--grid-columns", "For any other table: time=HEADING,intensity=HEADING.", "NAME=HEADING,..."),
]


def simulate(
    grid: Annotated[
        list[Path] | None, option("--grid", "A zone's carbon intensity; repeat for more.", "[ZONE=]FILE")
    ] = None,
    price: Annotated[
        list[Path] | None, option("--price", "A zone's price of electricity; repeat for more.", "[ZONE=]FILE")
    ] = None,
    workload: Annotated[Path | None, option("--workload", "The jobs to replay.", "FILE")] = None,
    usage: Annotated[
        list[Path] | None,
        option("--usage", "Services' requests and use, in place of jobs; repeat for more.", "FILE"),
    ] = None,
    copies: Annotated[int | None, option("--copies", "Replay each service N times over.", "N")] = None,
    teach: Annotated[
        str | None,
        option("--teach", "The first part of the usage, which is not counted; else up to 7d.", "DURATION"),
    ] = None,
    rightsize_every: Annotated[
        str | None, option("--rightsize-every", "How often proposals are applied; else 7d.", "DURATION")
    ] = None,
    grid_columns: GridColumnsFlag = None,
    workload_columns: Annotated[
        str | None,
        option("--workload-columns", "Likewise for name, submit, duration, cpus.", "NAME=HEADING,..."),
    ] = None,
    fleet: Annotated[
        Path | None,
        option("--fleet", "The nodes; else unlimited room, or an assumed fleet for --usage.", "FILE"),
    ] = None,
    clusters: Annotated[
        Path | None,
        option("--clusters", "GridZones with MultiKueue's worker clusters, in place of a fleet.", "FILE"),
    ] = None,
    max_delay: Annotated[
        str | None, option("--max-delay", "For jobs that state none, such as 24h.", "DURATION")
    ] = None,
    forecast: Annotated[str, option("--forecast", "learned, perfect or noisy:5%.", "KIND")] = "learned",
    seed: Annotated[int, option("--seed", "For a noisy forecast, and for races among clusters.", "N")] = 0,
    compare: Annotated[
        str | None,
        option(
            "--compare",
            "Names, and CarbonPolicy, ConsolidationPolicy or CarbonAwareScaler files; else "
            "default,threshold,cask,green,oracle, or with --usage default,consolidate,rightsize. "
            "Add +rightsize to any to right-size its services. There is also binpack, "
            "firstfit and each queue order: fcfs, backfill, sjf, ljf, minmin, drf. "
            "With --clusters: default,incremental,in-order,dispatch,green,oracle, and also no-capacity "
            "and rough-times.",
            "POLICY,...",
        ),
    ] = None,
    time_unit: Annotated[str | None, option("--time-unit", "For a trace that states none.", "s|m|h")] = None,
    start: Annotated[
        str | None, option("--start", "A relative trace's zero; else four weeks into the grid data.", "TIME")
    ] = None,
    resize_time: Annotated[
        str,
        option("--resize-time", "The work that a job loses when a scaler resizes or resumes it.", "DURATION"),
    ] = "60s",
    as_json: Annotated[bool, option("--json", "Print JSON in place of the table.")] = False,
    schedule_out: Annotated[Path | None, option("--schedule-out", "Write POLICY.csv here.", "DIR")] = None,
    report: Annotated[Path | None, option("--report", "Write a page with charts.", "FILE.html")] = None,
) -> None:
    """See what a workload would save, on past grid data.

    It replays jobs, or services, through the scheduler's own engine under several policies, and needs no
    cluster. With no files it runs a small synthetic example.
    """
    # These imports take about a second, which `--help` and the other commands must not pay.
    from green_sim.replay.compare import compare as replay
    from green_sim.replay.policies import USUAL_FOR_SERVICES
    from green_sim.replay.report.study import Study
    from green_sim.replay.services.results import compare_services
    from kubectl_green.simulate import inputs, output, services
    from kubectl_green.terminal import progress

    if seed < 0:
        raise SetupError(f"--seed {seed} is negative")
    grids, prices = grid or [], price or []
    options = inputs.Options(
        grids,
        grid_columns,
        workload,
        workload_columns,
        time_unit,
        start,
        fleet,
        max_delay,
        forecast,
        seed,
        prices,
    )
    if usage:
        _refuse(
            "is for jobs, and cannot go with --usage",
            workload=workload,
            clusters=clusters,
            workload_columns=workload_columns,
            max_delay=max_delay,
            time_unit=time_unit,
            schedule_out=schedule_out,
            report=report,
        )
        policies = inputs.policies_of(compare, resize_time, USUAL_FOR_SERVICES)
        with progress("Reading"):
            given, origin = services.scenario_of(
                options, services.ServiceOptions(usage, copies, teach, rightsize_every)
            )
        with progress("Replaying") as advanced:
            found = services.ServiceStudy(compare_services(given, policies, advanced), origin)
        typer.echo(found.as_json() if as_json else found.as_table())
        return

    _refuse("is for services; add --usage FILE", copies=copies, teach=teach, rightsize_every=rightsize_every)
    if clusters:
        from kubectl_green.simulate.clusters import replay_across

        _refuse("cannot go with --clusters", fleet=fleet, price=price or None, report=report)
        study_across, written = replay_across(clusters, options, compare, schedule_out)
        typer.echo(study_across.as_json() if as_json else study_across.as_table(written))
        return

    policies = inputs.policies_of(compare, resize_time)
    schedules = {each.name: schedule_out / f"{each.name}.csv" for each in policies} if schedule_out else {}
    written = [*schedules.values(), *filter(None, [report])]
    read = [workload, fleet, *(inputs.zone_and_file(each)[1] for each in (*grids, *prices))]
    output.check_writable(written, list(filter(None, read)))

    with progress("Reading"):
        scenario, origin = inputs.scenario_of(options)
    with progress("Replaying") as advanced:
        study = Study(replay(scenario, policies, advanced), origin)
    # This comes first, since prices of another period are refused, and then nothing must be written.
    has_costs = study.costs.is_known

    for result in study.comparison.results if schedules else ():
        with output.writing(schedules[result.policy.name]) as file:
            output.write_schedule(study.comparison, result.outcome, file, with_costs=has_costs)
    if report:
        from green_sim.replay.report.page import page  # Only a report needs Jinja2 and pygal.

        with progress("Trying other delays for the report") as advanced:
            html = page(study, advanced)
        with output.writing(report) as file:
            file.write(html)
    typer.echo(output.as_json(study) if as_json else output.as_table(study, written))


def _refuse(cause: str, **flags: object) -> None:
    if given := [name for name, value in flags.items() if value is not None]:
        raise SetupError(f"--{given[0].replace('_', '-')} {cause}")
