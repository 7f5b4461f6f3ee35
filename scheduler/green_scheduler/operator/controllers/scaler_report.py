"""A scaler's status, from its review."""

from typing import Any

import msgspec

from green_api.times import spell_time
from green_scheduler.core.decisions import Reviewed
from green_scheduler.operator.controllers.report import Report

_YEAR_9000 = 221_845_392_000


def scaler_report(review: Reviewed) -> Report:
    """What is worth a write as soon as it changes."""
    verdict = review.verdict
    fields = {
        "gridZone": review.zone,
        "gramsPerKwh": _rounded(review.intensity, 1),
        "replicas": review.replicas,
        "nextReplicas": verdict.next_change and verdict.next_change[1],
        "source": {True: "Measured", False: "Estimated", None: None}[review.is_measured],
    }
    return Report(verdict.is_ready, verdict.reason, verdict.message, fields)


def drifting_fields(review: Reviewed) -> dict[str, Any]:
    """What can change at every review."""
    verdict, saving = review.verdict, review.verdict.saving
    return {
        "nextChange": _time(verdict.next_change[0] if verdict.next_change else None),
        "expectedFinish": _time(verdict.finish),
        "progressPercent": _rounded(verdict.progress and verdict.progress * 100, 1),
        "savedGrams": _rounded(saving.grams if saving else None, 4),
        "savingPercent": _rounded(saving.percent if saving else None, 1),
        "memory": msgspec.json.encode(review.memory, enc_hook=float).decode(),
    }


def _rounded(number: float | None, digits: int) -> float | None:
    return None if number is None else round(float(number), digits) + 0.0


def _time(moment: float | None) -> str | None:
    return spell_time(round(moment)) if moment and moment < _YEAR_9000 else None
