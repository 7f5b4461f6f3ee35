"""What a release did, for a person or a program."""

import json
from typing import Literal, NamedTuple

from green_scheduler.release.outcome import Outcome

Scheduler = Literal["running", "down", "unknown"]


class Answer(NamedTuple):
    outcomes: list[Outcome]
    scheduler: Scheduler
    dry_run: bool
    namespace: str  # empty for all

    @property
    def has_failed(self) -> bool:
        return any(each.result == "Pending" for each in self.outcomes)


def as_json(answer: Answer) -> str:
    pods = [
        {"namespace": namespace, "name": name, "result": result, "node": node or None, "message": why or None}
        for key, result, node, why in sorted(answer.outcomes)
        for namespace, name in [key.split("/")]
    ]
    return json.dumps({"scheduler": answer.scheduler, "dryRun": answer.dry_run, "pods": pods}, indent=2)


def as_table(answer: Answer) -> str:
    if not answer.outcomes:
        scope = f"the namespace {answer.namespace}" if answer.namespace else "any namespace"
        return f"Found no pod that waits for us in {scope}."
    rows = [("NAMESPACE", "NAME", "RESULT", "NODE", "MESSAGE")]
    for key, result, node, why in sorted(answer.outcomes):
        namespace, name = key.split("/")
        rows.append((namespace, name, result + " (dry run)" * answer.dry_run, node or "<none>", why))
    widths, first = [max(map(len, column)) for column in zip(*rows, strict=True)], bool(answer.namespace)
    return "\n".join("   ".join(list(map(str.ljust, row, widths))[first:]).rstrip() for row in rows)
