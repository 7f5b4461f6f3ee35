"""When a pod starts and why, as its receipt has it."""

from typing import NamedTuple

from green_api import names
from green_api.times import spell_time
from green_scheduler.core.cluster.pod import Pod


class Saving(NamedTuple):
    """What the forecast gives for the planned start, against starting at once. It may be negative."""

    zones: str
    grams_per_kwh: float
    percent: float
    grams: float


class Timing(NamedTuple):
    because: str  # why it does not wait, or no longer; empty if it waits, or waited as planned
    start: float | None = None  # None if it never waited
    latest: float | None = None
    set_by: str = ""
    saving: Saving | None = None
    observed: bool = False
    zone: str | None = None  # that was planned along with the start


def waiting(pod: Pod, timing: Timing) -> str:
    release = f"kubectl annotate pod {pod.name} -n {pod.namespace} --overwrite {names.MAX_DELAY}=0"
    limit = f"; {timing.set_by} allows until {spell_time(timing.latest)}" if timing.latest else ""
    return f"Waiting {_until(timing)}{limit}. To start it now: {release}"


def started(timing: Timing) -> str:
    if timing.observed:
        would = f"started at once, since {timing.because}" if timing.because else f"waited {_until(timing)}"
        return f"Only observed: it would have {would}."
    if not timing.because:
        return f"Waited {_until(timing)}."
    return f"{'Not deferred' if timing.start is None else 'Released early'}, since {timing.because}."


def _until(timing: Timing) -> str:
    text = f"until {spell_time(timing.start or 0)}"
    if saving := timing.saving:
        change = f"{abs(saving.percent):.0f}% {'less' if saving.percent >= 0 else 'more'}"
        text += f", when {saving.zones} is forecast at {saving.grams_per_kwh:.0f} g/kWh"
        text += f", for an expected {change} carbon than at once"
    return text
