"""Draws `explain` as a page for people."""

from rich.text import Text

from green_api import names
from green_api.resources.pod_carbon import PodCarbonStatus
from green_api.times import parse_time
from kubectl_green.explain.gather import Explanation
from kubectl_green.formatting import energy, figure, grams, moment, relative, savings
from kubectl_green.terminal import Page

_GOOD = ("Running", "Succeeded", names.DEFERRED)
_INDENT = 11


def draw(page: Page, found: Explanation) -> None:
    now, reasons = parse_time(found.time), found.reasons
    record = PodCarbonStatus.model_validate(found.pod_carbon) if found.pod_carbon else None
    page.field("Pod", f"{found.namespace}/{found.name}")
    page.field("State", _state(found, record, now))
    answers = {"When": reasons.when, "Where": reasons.where, "Cores": reasons.cores, "Why": reasons.why}
    for label, text in answers.items():
        if text:
            page.field(label, text)
    if record and found.planned_start and record.expected_saving_grams is not None:
        page.field("Expected", f"An estimated {grams(record.expected_saving_grams, '+')} saved by waiting.")
    if reasons.release:
        page.field("Start now", reasons.release, may_wrap=False)
    if record and found.node:
        _cost(page, record)
    for warning in found.warnings:
        page.field("Warning", Text(warning, "yellow"))
    if record and record.candidates:
        _candidates(page, record)


def _state(found: Explanation, record: PodCarbonStatus | None, now: float) -> Text:
    state = Text.assemble((found.state, "green" if found.state in _GOOD else "yellow"))
    if found.planned_start:
        state += f" until {moment(found.planned_start, now)}"
    if found.node:
        state += f"{'; it ran' * (found.state == 'Gone')} on {found.node}"
    if record and record.finished_at:
        state += f", and ended {relative(record.finished_at, now)}"
    return state


def _cost(page: Page, record: PodCarbonStatus) -> None:
    if record.energy_joules is None:
        is_over = record.phase == "Finished"
        page.field(
            "Cost",
            "Unknown." if is_over else "Not yet known: it is written every five minutes, and at the end.",
        )
        return
    carbon = "Unknown carbon" if record.carbon_grams is None else f"{grams(record.carbon_grams)} CO2e"
    so_far = "" if record.phase == "Finished" else " so far"
    page.field(
        "Cost",
        f"{carbon} from {energy(record.energy_joules)}{so_far}, {(record.source or 'Estimated').lower()}.",
    )
    if record.basis:
        page.field("", Text(record.basis, "dim"))
    if saved := savings(record.saved_by_time_grams, record.saved_by_place_grams):
        page.field("Saved", saved)


def _candidates(page: Page, record: PodCarbonStatus) -> None:
    # The scheduler binds its own pods even under Observe, and only their records have `cpus`.
    first = "would be chosen" if record.observed and record.cpus is None else "chosen"
    rows = [
        (
            each.node,
            figure(each.score, decimals=1),
            grams(each.estimated_grams_per_hour),
            "runner-up" if rank else first,
        )
        for rank, each in enumerate(record.candidates or ())
    ]
    page.gap()
    page.table(("NODE", "SCORE", "EST. CO2e AN HOUR", "RESULT"), rows, _INDENT)
    if len(rows) > 1:
        page.note(
            "The highest score wins. Besides carbon it counts heat, headroom and the pod's preferences."
        )
