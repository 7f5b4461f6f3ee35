"""Checks where the results go, replays, and writes them."""

from collections.abc import Sequence
from pathlib import Path

from green_sim.replay.compare import compare
from green_sim.replay.policies import Policy
from green_sim.replay.report.study import Study
from kubectl_green.formatting import printable
from kubectl_green.simulate.destinations import check_writable, writing
from kubectl_green.simulate.exports import as_json, write_schedule
from kubectl_green.simulate.inputs import policies_of, scenario_of, zone_and_file
from kubectl_green.simulate.options import Options
from kubectl_green.simulate.table import as_table
from kubectl_green.terminal import progress


def run(options: Options) -> str:
    """What to print."""
    policies = policies_of(options.compare, options.resize_time)
    schedules = _schedule_files(options.schedule_out, policies)
    written = [*schedules.values(), *filter(None, [options.report])]
    read = [options.workload, options.fleet, *(zone_and_file(grid)[1] for grid in options.grids)]
    check_writable(written, list(filter(None, read)))
    with progress("Reading"):
        scenario, origin = scenario_of(options)
    with progress("Replaying") as advanced:
        study = Study(compare(scenario, policies, advanced), origin)
    for result in study.comparison.results if schedules else ():
        with writing(schedules[result.policy.name]) as file:
            write_schedule(study.comparison, result.outcome, file)
    if options.report:
        from green_sim.replay.report.page import page  # Only a report needs Jinja2 and pygal.

        with progress("Trying other delays for the report") as advanced:
            html = page(study, advanced)
        with writing(options.report) as file:
            file.write(html)
    if options.as_json:
        return as_json(study)
    return "\n".join([as_table(study), *(printable(f"Wrote {path}") for path in written)])


def _schedule_files(folder: Path | None, policies: Sequence[Policy]) -> dict[str, Path]:
    return {policy.name: folder / f"{policy.name}.csv" for policy in policies} if folder else {}
