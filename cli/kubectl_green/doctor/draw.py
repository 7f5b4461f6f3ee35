"""`doctor` for people."""

from collections import Counter
from itertools import groupby

from rich.text import Text

from kubectl_green.doctor.examine import Diagnosis
from kubectl_green.formatting import counted, sentence
from kubectl_green.terminal import Page

_STYLES = {"ok": "green", "unchecked": "dim", "warning": "yellow", "fault": "bold red"}
_MAX_OF_A_CHECK = 8


def draw(page: Page, diagnosis: Diagnosis) -> None:
    for check, same in groupby(diagnosis.findings, lambda entry: entry.check):
        entries = sorted(same, key=lambda entry: entry.level != "fault")
        shown = entries if page.is_wide else entries[:_MAX_OF_A_CHECK]
        for entry in shown:
            lead = Text.assemble((entry.level.ljust(11), _STYLES[entry.level]), (check.ljust(11), "bold"))
            page.hanging(lead, entry.message)
            if entry.advice:
                # Unwrapped, so that a command in it can be copied.
                page.line(" " * len(lead), Text(f"→ {entry.advice}", "cyan"))
        if more := len(entries) - len(shown):
            page.line(Text(f"and {more:,} more, which -o wide lists", "dim"))
    levels = Counter(entry.level for entry in diagnosis.findings)
    tally = f"{counted(levels['fault'], 'fault')}, {counted(levels['warning'], 'warning')}"
    page.gap()
    page.line(sentence(tally + f", {levels['unchecked']} unchecked" * bool(levels["unchecked"])))
