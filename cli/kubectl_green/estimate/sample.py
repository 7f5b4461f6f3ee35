"""Chooses the runs to replay: those that may wait, and of very many a fair part."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from green_api.errors import SetupError
from green_scheduler.core.model.arrays import Floats, Ints
from green_scheduler.core.model.series import DAY
from kubectl_green.estimate.rules import Verdict
from kubectl_green.estimate.work import Work
from kubectl_green.estimate.year import Span

MAX_PODS = 10_000
MAX_WORKLOADS = 2000
_MAX_PODS_EACH = 1500
_PROBES = 6
# Its multiples fall evenly between 0 and 1, however many are taken.
_GOLDEN = 0.6180339887498949


class Sample(NamedTuple):
    work: Work
    verdict: Verdict  # of the run that may wait longest
    runs: list[tuple[float, Verdict]]  # those that may wait, each with its time in the span
    weight: float  # how many of the year's runs each stands for
    is_thinned: bool = False


def sample(work: Sequence[Work], span: Span) -> list[Sample]:
    verdicts = [max(map(each.judge, _probes(each)), key=lambda verdict: verdict.delay) for each in work]
    places = [
        _places(each, span) if verdict.delay else [] for each, verdict in zip(work, verdicts, strict=True)
    ]
    if (count := sum(map(bool, places))) > MAX_WORKLOADS:
        raise SetupError(
            f"{count:,} workloads may wait, and the limit is {MAX_WORKLOADS:,}; pass -n NAMESPACE"
        )
    pods = np.array([len(each) * verdict.pods for each, verdict in zip(places, verdicts, strict=True)])
    allowance = _allowance(pods)
    samples = []
    for each, verdict, possible in zip(work, verdicts, places, strict=True):
        chosen = possible[: max(allowance // verdict.pods, 1)]
        runs = zip(span.laid(each.submits[chosen]).tolist(), map(each.judge, chosen), strict=True)
        # One that would outlast the data says nothing, for or against.
        covered = [(submit, run) for submit, run in runs if submit + run.seconds <= span.end]
        waiting = [(submit, run) for submit, run in covered if run.delay]
        weight = len(each.submits) / max(len(covered), 1)
        samples.append(Sample(each, verdict, waiting, weight, len(chosen) < len(possible)))
    return samples


def _allowance(pods: Ints) -> int:
    """The most pods of any one workload that keeps them all within the limit. Small ones are not cut."""
    caps = range(1, _MAX_PODS_EACH + 1)
    return bisect_right(caps, MAX_PODS, key=lambda cap: np.minimum(pods, cap).sum())


def _probes(work: Work) -> list[int]:
    """If none of these runs may wait, then none may: they include those with most time until the next."""
    count = len(work.submits)
    if not work.is_recurring or count <= 2 * _PROBES:
        return list(range(max(count, 1)))
    roomiest: Ints = np.argpartition(-np.diff(work.submits), _PROBES)[:_PROBES]
    return [*roomiest.tolist(), *(int(number * _GOLDEN % 1 * count) for number in range(_PROBES))]


def _places(work: Work, span: Span) -> list[int]:
    """The indices of the runs that could be replayed, the most wanted first.

    All workloads want the same days, so that they meet each other as they really would.
    """
    places = np.arange(len(work.submits))
    if work.is_recurring:  # a year folded onto a month would be twelve times as crowded
        inside = places[work.submits < span.end]
        places = inside if len(inside) else places[:1]
    days: Floats = work.submits[places] // DAY
    ordered: list[int] = places[np.lexsort((places * _GOLDEN % 1, days * _GOLDEN % 1))].tolist()
    return ordered[: _MAX_PODS_EACH + 1]
