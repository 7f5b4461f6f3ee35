"""An estimate, and its form as JSON."""

import json
from typing import Any, NamedTuple

from green_api import names
from kubectl_green.estimate.savings import Row


class Answer(NamedTuple):
    rows: list[Row]
    max_delay: str
    suspended: int
    notes: list[str]

    @property
    def default_kg(self) -> float:
        return sum(row.saving.default_kg for row in self.rows if row.saving)

    @property
    def saved_kg(self) -> float:
        return sum(row.saving.saved_kg for row in self.rows if row.saving)

    def should_annotate(self, row: Row) -> bool:
        return bool(
            row.saving and row.saving.saved_kg > 0 and row.saving.longest_delay and not row.is_annotated
        )


def as_json(answer: Answer) -> str:
    body = {
        "simulated": True,
        "total": {"defaultKgPerYear": answer.default_kg, "savedKgPerYear": answer.saved_kg},
        "workloads": [_workload(answer, row) for row in answer.rows],
        "suspended": answer.suspended,
        "notes": answer.notes,
    }
    return json.dumps(body, indent=2)


def _workload(answer: Answer, row: Row) -> dict[str, Any]:
    fields = row.name._asdict() | {
        "runsPerYear": row.runs,
        "runtimeSeconds": row.runtime,
        "runtimeFrom": row.timed_by,
        "replayed": row.saving is not None,
        "savedKgPerYear": row.saving.saved_kg if row.saving else 0.0,
    }
    if row.saving is None:
        return fields | {"reason": row.because}
    return fields | {
        "defaultKgPerYear": row.saving.default_kg,
        "meanDelaySeconds": row.saving.mean_delay,
        "longestDelaySeconds": row.saving.longest_delay,
        "lateRunsPerYear": row.saving.late_runs,
        "delayLimitedBy": row.because,
        "annotationsToAdd": {names.MAX_DELAY: answer.max_delay} if answer.should_annotate(row) else {},
    }
