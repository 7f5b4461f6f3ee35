"""The pod's node selector and required node affinity."""

from collections.abc import Iterable

from green_scheduler.core.cluster.pod import Pod
from green_scheduler.core.filters.rule import Filter, Veto
from green_scheduler.core.policy.settings import Settings

_ANYWHERE = ((),)


class NodeAffinity(Filter):
    def vetoes(self, pod: Pod, settings: Settings) -> Iterable[Veto]:
        if pod.shape.required_nodes != _ANYWHERE:
            matching = self.cluster.matching_any(pod.shape.required_nodes)
            yield Veto(~matching, "node(s) didn't match Pod's node affinity/selector")
