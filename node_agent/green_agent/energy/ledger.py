"""Begins a new epoch wherever energy was lost, so that no reader takes a gap for a zero."""

import logging

from green_agent.energy.epoch import Epoch
from green_agent.energy.sample import Sample

log = logging.getLogger(__name__)


class Ledger:
    def __init__(self) -> None:
        self._epoch: Epoch | None = None
        self._loss: str | None = None

    def note_loss(self, why: str) -> None:
        """For a sensor whose total has missed some energy. Any thread may call it."""
        self._loss = why

    def enter(self, sample: Sample) -> Epoch:
        loss, self._loss = self._loss, None
        if self._epoch:
            if not (why := loss or self._epoch.objection(sample)):
                self._epoch.advance(sample)
                return self._epoch
            log.info("a new epoch begins: %s", why)
        self._epoch = Epoch(sample)
        return self._epoch
