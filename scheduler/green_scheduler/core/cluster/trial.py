"""Tries changes on the cluster, and takes them all back."""

from typing import Self

from green_scheduler.core.cluster.cluster import Cluster
from green_scheduler.core.cluster.pod import NOWHERE, Pod


class Trial:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._undo: list[tuple[Pod, str | None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._undo:
            self.undo()

    def place(self, pod: Pod, row: int) -> None:
        self._cluster.place(pod, row)
        self._undo.append((pod, None))

    def lift(self, pod: Pod) -> None:
        if pod.row != NOWHERE:
            self._undo.append((pod, self._cluster.names[pod.row]))
            self._cluster.remove(pod)

    def undo(self) -> None:
        """Take back the last change."""
        pod, node = self._undo.pop()
        if node is None:
            self._cluster.remove(pod)
        else:
            self._cluster.place(pod, self._cluster.row(node))
