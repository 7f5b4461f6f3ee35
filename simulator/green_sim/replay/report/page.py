"""One HTML page that needs no network and no script."""

from collections.abc import Iterator
from importlib.resources import files

from green_sim.replay.report import remarks, sections, words
from green_sim.replay.report.delays import Sweep
from green_sim.replay.report.markup import Html, bullets, tag
from green_sim.replay.report.study import Study
from green_sim.replay.report.timeline import timeline

_META = Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">')


def page(study: Study, sweep: Sweep) -> str:
    parts = {
        "The policies side by side": sections.policies(study),
        "Where the saving comes from": sections.causes(study),
        "When the work ran": timeline(study),
        "What more patience would save": sections.patience(study, sweep),
        "Waits and deadlines": sections.waiting(study),
        "Inputs and assumptions": _basis(study),
    }
    style = Html(files(__package__).joinpath("style.css").read_text(encoding="utf-8"))
    head = tag("head", _META, tag("title", "Simulated carbon savings"), tag("style", style))
    content = (tag("section", tag("h2", title), *inner) for title, inner in parts.items())
    body = tag("body", tag("header", *_summary(study)), tag("main", *content))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _summary(study: Study) -> Iterator[Html]:
    own, base = study.featured.figures, study.baseline
    label = "Simulated, on synthetic data" if study.origin.is_synthetic else "Simulated"
    yield tag("p.brand", "green-scheduler", tag("span", label))
    yield tag("h1", remarks.headline(study))
    yield tag("p", f"A replay of {remarks.inputs(study)['Workload']}.")
    tiles = (
        _tile("Carbon (CO2e)", words.mass(own.total_carbon_grams), words.mass(base.total_carbon_grams)),
        _tile("Energy", words.energy(own.energy_kwh), words.energy(base.energy_kwh)),
        _tile("Mean wait", words.duration(own.mean_delay_seconds), words.duration(base.mean_delay_seconds)),
        _tile("Missed deadlines", f"{own.missed_deadlines:,}", f"{base.missed_deadlines:,}"),
    )
    yield tag("div.tiles", *tiles)
    if notes := remarks.notes(study):
        yield bullets("ul.notes", notes)


def _tile(label: str, own: str, before: str) -> Html:
    return tag("div.card", label, tag("strong", own), tag("small", f"Baseline: {before}"))


def _basis(study: Study) -> Iterator[Html]:
    facts = remarks.inputs(study).items()
    yield tag("dl", *(part for label, text in facts for part in (tag("dt", label), tag("dd", text))))
    yield bullets("ul", remarks.assumptions(study))
