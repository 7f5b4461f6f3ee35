"""What a hard rule is."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from green_scheduler.core.cluster.cluster import Index
from green_scheduler.core.cluster.columns import Mask
from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.policy.settings import Settings
from green_scheduler.core.queue.queue import Change

# Every rejected pod waits for this, whatever else it waits for.
NODE_CHANGED = Change("node")


class Veto(NamedTuple):
    """The nodes that a rule rejects, in kube-scheduler's words, and the changes that could lift it.

    `relief` gives the nodes on which evicting pods of lower priority might lift it. It may give too many.
    """

    nodes: Mask
    reason: str
    waits: tuple[Change, ...] = ()
    relief: Callable[[], Mask] | None = None
    fragile: bool = False  # an eviction can bring it about, so its changes matter even where it passes
    about_pod: bool = False  # the reason is the pod's own, and no node is to blame


class Filter(Index):
    """A pod goes only where no filter has a veto. `Filters` lists them all."""

    # Whether a node is counted under each of this rule's vetoes, or only under the first.
    gives_every_reason = False

    def vetoes(self, pod: Pod, settings: Settings) -> Iterable[Veto]:
        raise NotImplementedError

    def freed(self, pod: Pod, row: int) -> Iterable[Change]:
        """What changed when the pod left that row."""
        return ()

    def joined(self, pod: Pod) -> Iterable[Change]:
        """What changed when the pod entered its row."""
        return ()
