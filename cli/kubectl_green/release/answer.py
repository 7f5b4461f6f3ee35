"""What a release did, for a person or a program."""

from collections.abc import Iterable
from typing import Literal, Self

from msgspec import Struct

from green_scheduler.rescue.outcome import Outcome, Result
from kubectl_green.formatting import first_few
from kubectl_green.holdings import Held, tally
from kubectl_green.terminal import Page

Scheduler = Literal["running", "down", "unknown"]


class Row(Struct):
    namespace: str
    name: str
    result: Result
    node: str | None
    message: str | None

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        namespace, _, name = outcome.key.partition("/")
        return cls(namespace, name, outcome.result, outcome.node or None, outcome.why or None)


class Answer(Struct, rename="camel"):
    namespace: str | None  # None for all
    scheduler: Scheduler
    dry_run: bool
    pods: list[Row]
    elsewhere: list[Held] | None  # what waits or is scaled beyond these pods; None if the user may not see it

    @property
    def has_failed(self) -> bool:
        return any(each.result == "Pending" for each in self.pods)


def rows(outcomes: Iterable[Outcome]) -> list[Row]:
    return list(map(Row.of, sorted(outcomes)))


def draw(page: Page, answer: Answer) -> None:
    if answer.pods:
        _table(page, answer)
    else:
        page.note(f"Found no pod that waits for us in {answer.namespace or 'any namespace'}.")
    if answer.elsewhere is None:
        page.note("You may not see what waits in other namespaces.")
    elif answer.elsewhere:
        namespaces = sorted({each.namespace for each in answer.elsewhere})
        page.note(f"Still held in {first_few(namespaces)}: {tally(answer.elsewhere)}.")
        page.note(
            "kubectl green release -A starts all waiting pods. kubectl green pause gives back everything."
        )


def _table(page: Page, answer: Answer) -> None:
    first, mark = bool(answer.namespace), " (dry run)" if answer.dry_run else ""
    cells = ((p.namespace, p.name, p.result + mark, p.node or "<none>", p.message or "") for p in answer.pods)
    page.table(("NAMESPACE", "NAME", "RESULT", "NODE", "MESSAGE")[first:], (each[first:] for each in cells))
