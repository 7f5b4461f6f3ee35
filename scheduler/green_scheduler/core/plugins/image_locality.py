"""A node that already has a pod's large images starts it sooner."""

from sys import intern

import numpy as np

from green_api.objects import node as api
from green_scheduler.core.framework.cycle_state import CycleState
from green_scheduler.core.framework.plugin import ScorePlugin
from green_scheduler.core.model.node import Floats, Mask, Node
from green_scheduler.core.model.pod import Pod
from green_scheduler.core.model.settings import Settings
from green_scheduler.core.model.shape import Shape

_NEGLIGIBLE_BYTES = 23 * 2**20
_FULL_SCORE_BYTES_PER_CONTAINER = 1000 * 2**20


class ImageLocality(ScorePlugin):
    """Images are kept apart from `Node`, where every pull would count as a change and wake waiting pods."""

    weight = 1

    def setup(self) -> None:
        self.framework.on(api.Node, self._node_seen)
        self._on_node: dict[int, tuple[str, ...]] = {}
        self._rows: dict[str, int] = {}  # a bit for each row, since a column for each image would be too much
        self._bytes: dict[str, int] = {}

    def node_changed(self, row: int, node: Node | None) -> None:
        if node is None:
            self._set_images(row, ())

    def _node_seen(self, node: api.Node) -> None:
        if (row := self.cluster.present_row(node.metadata.name)) is not None:
            self._set_images(row, node.status.images)

    def _set_images(self, row: int, images: tuple[api.Image, ...]) -> None:
        sizes = {intern(name): image.size_bytes for image in images for name in image.names or ()}
        for name in sizes.keys() ^ self._on_node.pop(row, ()):
            self._rows[name] = self._rows.get(name, 0) ^ (1 << row)
            if not self._rows[name]:
                del self._rows[name], self._bytes[name]
        self._bytes |= sizes
        if sizes:
            self._on_node[row] = tuple(sizes)

    def score(self, state: CycleState, pod: Pod, settings: Settings, nodes: Mask) -> Floats | None:
        if not (known := [name for name in pod.shape.images if name in self._rows]):
            return None
        present = np.zeros(len(nodes))
        for name in known:
            # Scaled by how widespread it is, or every pod would follow its image to the first node.
            worth = self._bytes[name] * self._rows[name].bit_count() / np.count_nonzero(self.cluster.present)
            present += worth * self._holders(name)
        span = _FULL_SCORE_BYTES_PER_CONTAINER * len(pod.shape.images) - _NEGLIGIBLE_BYTES
        return np.floor(100 * np.clip((present - _NEGLIGIBLE_BYTES) / span, 0, 1))

    def bytes_to_pull(self, shape: Shape) -> Floats:
        """The bytes that each node lacks. An image that no node has is left out, as its size is unknown."""
        missing = np.zeros(self.cluster.table.size)
        for name in sorted(self._rows.keys() & shape.images):
            missing += float(self._bytes[name]) * ~self._holders(name)
        return missing

    def _holders(self, name: str) -> Mask:
        packed = np.frombuffer(self._rows[name].to_bytes(self.cluster.table.size // 8, "little"), np.uint8)
        return np.unpackbits(packed, bitorder="little").view(np.bool_)
