"""`kubectl green simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from kubectl_green.options import option

GridColumnsFlag = Annotated[
    str | None,
    option("--grid-columns", "For any other table: time=HEADING,intensity=HEADING.", "NAME=HEADING,..."),
]


def simulate(
    grid: Annotated[
        list[Path] | None, option("--grid", "A zone's carbon intensity; repeat for more.", "[ZONE=]FILE")
    ] = None,
    workload: Annotated[Path | None, option("--workload", "The jobs to replay.", "FILE")] = None,
    grid_columns: GridColumnsFlag = None,
    workload_columns: Annotated[
        str | None,
        option("--workload-columns", "Likewise for name, submit, duration, cpus.", "NAME=HEADING,..."),
    ] = None,
    fleet: Annotated[Path | None, option("--fleet", "The nodes; else unlimited room.", "FILE")] = None,
    max_delay: Annotated[
        str | None, option("--max-delay", "For jobs that state none, such as 24h.", "DURATION")
    ] = None,
    forecast: Annotated[str, option("--forecast", "learned, perfect or noisy:5%.", "KIND")] = "learned",
    seed: Annotated[int, option("--seed", "For a noisy forecast.", "N")] = 0,
    compare: Annotated[
        str | None,
        option(
            "--compare",
            "Names, and CarbonPolicy, ConsolidationPolicy or CarbonAwareScaler files; else "
            "default,threshold,cask,green,oracle. There is also consolidate, binpack, "
            "firstfit and each queue order: fcfs, backfill, sjf, ljf, minmin, drf.",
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

    It replays the jobs through the scheduler's own engine under several policies, and needs no cluster. With
    no files it runs a small synthetic example.
    """
    # These imports take about a second, which `--help` and the other commands must not pay.
    from green_sim.replay.compare import compare as replay
    from green_sim.replay.report.study import Study
    from kubectl_green.simulate import inputs, output
    from kubectl_green.terminal import progress

    policies, grids = inputs.policies_of(compare, resize_time), grid or []
    schedules = {each.name: schedule_out / f"{each.name}.csv" for each in policies} if schedule_out else {}
    written = [*schedules.values(), *filter(None, [report])]
    read = [workload, fleet, *(inputs.zone_and_file(each)[1] for each in grids)]
    output.check_writable(written, list(filter(None, read)))

    options = inputs.Options(
        grids, grid_columns, workload, workload_columns, time_unit, start, fleet, max_delay, forecast, seed
    )
    with progress("Reading"):
        scenario, origin = inputs.scenario_of(options)
    with progress("Replaying") as advanced:
        study = Study(replay(scenario, policies, advanced), origin)

    for result in study.comparison.results if schedules else ():
        with output.writing(schedules[result.policy.name]) as file:
            output.write_schedule(study.comparison, result.outcome, file)
    if report:
        from green_sim.replay.report.page import page  # Only a report needs Jinja2 and pygal.

        with progress("Trying other delays for the report") as advanced:
            html = page(study, advanced)
        with output.writing(report) as file:
            file.write(html)
    typer.echo(output.as_json(study) if as_json else output.as_table(study, written))
