"""Each pod's fraction of each GPU's energy: by slice, within that by use, and failing that equally."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set

from green_agent import files
from green_agent.cgroups.tree import pod_uid
from green_agent.gpus.checkpoint import Checkpoint
from green_agent.gpus.nvml import Card
from green_agent.gpus.parts import Part
from green_agent.roots import Roots
from green_agent.sensors.probe import AbsentError, PartialError

_MPS_SERVER = "nvidia-cuda-mps"  # The kernel cuts a command's name at 15 characters.
_HOST = ""  # the owner of a process outside any pod


class Claims:
    def __init__(self, roots: Roots) -> None:
        self._proc = roots.proc
        self._checkpoint = Checkpoint(roots)

    def read(self, cards: Sequence[Card], running: Set[str]) -> dict[int, dict[str, float]]:
        """By the GPU's index and the pod's UID. What is left of a GPU is nobody's."""
        if not cards:
            raise AbsentError("there is no GPU")
        try:
            holders = self._checkpoint.holders()
        except (OSError, ValueError) as error:
            raise PartialError(self._claims(cards, {}, running), error) from None
        return self._claims(cards, holders, running)

    def _claims(
        self, cards: Sequence[Card], holders: Mapping[str, Set[str]], running: Set[str]
    ) -> dict[int, dict[str, float]]:
        claims: dict[int, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for gpu, parts in cards:
            for part in parts:
                holding = {uid for name in part.names for uid in holders.get(name, ())}
                for uid, fraction in self._fractions(part, holding, running):
                    claims[gpu.index][uid] += part.fraction * fraction
        return claims

    def _fractions(self, part: Part, holding: Set[str], running: Set[str]) -> Iterator[tuple[str, float]]:
        owners = {pid: self._owner(pid) for pid in part.processes | part.use.keys()}
        present = {uid for uid in running if uid in holding or uid in owners.values()}
        total = sum(part.use.values())
        # Use with no known owner, or all of it where NVML tells none, goes equally to the pods present.
        uses = [(owners[pid], use / total) for pid, use in part.use.items()] or [(None, 1.0)]
        for owner, fraction in uses:
            users = present if owner is None else present & {owner}
            yield from ((uid, fraction / len(users)) for uid in users)

    def _owner(self, pid: int) -> str | None:
        """None for a process that has gone or is hidden, and for the MPS server, which works for others."""
        cgroups = files.text_or_none(f"{self._proc}/{pid}/cgroup")
        if not cgroups or files.text_or_none(f"{self._proc}/{pid}/comm") == _MPS_SERVER:
            return None
        uids = (pod_uid(name) for name in re.split(r"[:/\n]", cgroups))
        return next(filter(None, uids), _HOST)
