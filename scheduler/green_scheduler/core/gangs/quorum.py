"""How many of a gang's waiting pods must be placed together."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from green_api.objects.meta import OwnerReference
from green_api.objects.others import EndedPod, PodGroup
from green_scheduler.core.cluster.cluster import Cluster, Index
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.cluster.tally import Tallies, adjust
from green_scheduler.core.gangs.membership import KUEUE_SIZE, Gang, gang_of
from green_scheduler.core.queue.queue import Change

# A gang under one owner: what succeeded under an earlier Job says nothing of this one.
_Run = tuple[Gang, str]


class Quorum(Index):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.placed = Tallies[Gang](cluster.table)
        self._sizes: dict[Gang, int] = {}
        self._succeeded_in: dict[str, _Run] = {}
        self._succeeded = Counter[_Run]()

    def count(self, pod: Pod, change: int) -> None:
        if pod.gang and not pod.terminating:
            self.placed.add(pod.gang, pod.row, change)

    def set_group(self, gang: Gang, group: PodGroup | None) -> Iterable[Change]:
        before = self._sizes.pop(gang, None)
        if group:
            self._sizes[gang] = group.spec.min_member
        return (Change(gang),) if before != self._sizes.get(gang) else ()

    def set_ended(self, key: str, pod: EndedPod | None) -> Iterable[Change]:
        if run := self._succeeded_in.pop(key, None):
            adjust(self._succeeded, run, -1)
        if pod and pod.status.phase == "Succeeded" and (gang := gang_of(pod.metadata)):
            run = self._succeeded_in[key] = _run(gang, pod.metadata.controller)
            self._succeeded[run] += 1
            return (Change(gang),)
        return ()

    def rows(self, gang: Gang) -> Collection[int]:
        return self.placed[gang].by_row if gang in self.placed else ()

    def needed(self, gang: Gang, waiting: Sequence[Pod]) -> int | str:
        """Their number, or why none of them can be placed yet."""
        name = gang.key.partition("/")[2]
        if gang.convention == "Kueue":
            if not (gang.stated_size.isdecimal() and len(gang.stated_size) < 10):
                return f"the pod group {name} needs a number in the annotation {KUEUE_SIZE}"
            size = int(gang.stated_size)
        elif gang in self._sizes:
            size = self._sizes[gang]
        else:
            return f"the {gang.convention} PodGroup {name} does not exist"
        placed = sum(self.placed[gang].by_row.values()) if gang in self.placed else 0
        succeeded = self._succeeded[_run(gang, waiting[0].owner)]
        if succeeded >= size and not (placed or waiting[0].owner):
            succeeded = 0  # bare pods that follow a complete run are a new one
        if len(waiting) + placed + succeeded < size:
            return f"the gang {name} starts when {size} of its pods exist and have no scheduling gate"
        return min(max(size - placed, 1), len(waiting))


def _run(gang: Gang, owner: OwnerReference | None) -> _Run:
    return gang, owner.uid if owner else ""
