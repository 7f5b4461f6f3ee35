"""A week of jobs, replayed with no cluster."""

import asyncio

from green_sim.replay import example
from green_sim.replay.compare import compare
from green_sim.replay.policies import BASELINE, BUILT_IN
from green_sim.replay.report import words
from green_sim.replay.report.study import OURS
from kubectl_green.demo.stage import Stage, expect


async def play(stage: Stage) -> None:
    screen, scenario = stage.screen, example.scenario(max_delay=None)
    screen.heading("What would it save you?")
    screen.say(
        f"The same engine replays a synthetic week of {len(scenario.jobs)} jobs, with no cluster. "
        "[bold]kubectl green simulate[/] does so for your own."
    )
    comparison = await asyncio.to_thread(compare, scenario, [BUILT_IN[BASELINE], BUILT_IN[OURS]])
    figures = {result.policy.name: result.figures for result in comparison.results}
    expect(figures[OURS].saved_percent > 0, "the replay to save carbon")
    rows = (
        (
            name,
            words.mass(own.total_carbon_grams),
            words.percent(own.saved_percent),
            str(own.missed_deadlines),
        )
        for name, own in figures.items()
    )
    screen.table(("Policy", "Carbon", "Saved", "Missed deadlines"), rows)
