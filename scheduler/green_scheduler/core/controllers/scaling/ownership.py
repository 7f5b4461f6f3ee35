"""Works out which size a target's owner wants, although we and other tools write to the same field.

A write of ours records the owner's size and our own on the target. Any other value that appears in the field
is taken as the owner's new size, with one exception. Tools such as a night-time downscaler save the size that
they find, change it, and restore it later. If they found our size, they restore our size:

    who         writes   the owner wants   remembered
    the owner   10       10
    we          3        10
    the tool    0        0                 3 stands for 10
    the tool    3        10

So when someone replaces a size of ours, we remember what it stood for. That is a `Restore`.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self

from msgspec import Struct

from green_api import names
from green_api.objects.meta import Metadata

# How long a tool may take to restore what it changed. A target that it holds at 0 has no limit.
RESTORE_SECONDS = 7 * 86_400.0

# Kubernetes keeps a size in 32 bits. Two Restores of the largest sizes still fit the 63 letters of a label.
_MAX_REPLICAS = 2**31 - 1
_MAX_RESTORES = 2
_COUNT = re.compile(r"[0-9]{1,10}")


class Restore(NamedTuple):
    """A size of ours that someone may write back, and the owner's size that it stood for."""

    size: int
    owners: int


class Record(NamedTuple):
    """Our labels and annotations on a target."""

    is_labelled: bool = False  # as scaled
    owners: int | None = None
    sizes: tuple[int, ...] = ()  # ours; while a change takes two writes, the sizes before and after it
    restores: tuple[Restore, ...] = ()

    @classmethod
    def of(cls, metadata: Metadata) -> Self:
        labels, annotations = metadata.labels, metadata.annotations
        pairs = (_counts(each, "-to-") for each in labels.get(names.RESTORE, "").split("."))
        return cls(
            is_labelled=names.SCALED in labels,
            owners=count(annotations.get(names.OWNER_REPLICAS, "")),
            sizes=_counts(annotations.get(names.SCALED_TO, ""), ","),
            restores=tuple(Restore(*pair) for pair in pairs if len(pair) == len(Restore._fields)),
        )

    def as_patch(self) -> dict[str, dict[str, str | None]]:
        """For a merge patch of the metadata, in which None removes a key.

        The Restores go into a label, such as `3-to-10`. A label can be searched for, and unlike an
        annotation it is not replaced by `kubectl rollout undo`.
        """
        return {
            "labels": {
                names.SCALED: "true" if self.is_labelled else None,
                names.RESTORE: ".".join(f"{size}-to-{owners}" for size, owners in self.restores) or None,
            },
            "annotations": {
                names.OWNER_REPLICAS: None if self.owners is None else str(self.owners),
                names.SCALED_TO: ",".join(map(str, self.sizes)) or None,
            },
        }


def after_write(
    replicas: int, owners: int, ours: Iterable[int], restores: tuple[Restore, ...], floor: int
) -> tuple[int, tuple[Restore, ...]]:
    """Returns the owner's size and the Restores to keep, once someone else has written `replicas`.

    Until then the owner wanted `owners`, and the field held one of `ours`. `floor` is an autoscaler's
    minimum after the write.
    """
    for position, restore in enumerate(restores):
        if restore.size == replicas:
            return restore.owners, restores[:position]
    # No restore is coming once the owner's size is back, or once the owner has overruled a tool that had
    # shrunk the target: py-kube-downscaler and kube-green both leave alone what has changed meanwhile.
    # But while the minimum stands above a size of ours, the tool that raised it may still restore both.
    kept = {
        size: meant
        for size, meant in restores
        if size < floor or (meant != replicas and not owners < size < replicas)
    }
    for size in ours:
        # Writing the owner's size is a GitOps sync, which nobody undoes, unless a raised minimum needed it.
        is_sync = replicas == owners and floor <= size
        # A 0 always means "stop", so it never stands for another size.
        if size not in (0, owners) and not is_sync:
            kept.pop(size, None)
            kept[size] = owners
    return replicas, tuple(Restore(*each) for each in kept.items())[-_MAX_RESTORES:]


class Minimum(Struct, array_like=True):
    """The highest minimum that an autoscaler has had lately. This is stored.

    A tool may lower the minimum for the night. If we followed it down with the maximum, the API server would
    refuse the old minimum in the morning, and the owner's value would be lost.
    """

    replicas: int = 0
    owners_maximum: int = 0
    lowered_at: float | None = None

    def update(self, minimum: int, owners_maximum: int, now: float) -> int:
        """Returns the least to which the maximum may be set."""
        # Whoever sets both bounds anew, and leaves room for the old minimum, is not putting it to sleep.
        is_new_range = self.replicas <= owners_maximum != self.owners_maximum and self.lowered_at is None
        self.lowered_at, self.owners_maximum = self.lowered_at or now, owners_maximum
        if minimum >= self.replicas or is_new_range or now >= self.lowered_at + RESTORE_SECONDS:
            self.replicas, self.lowered_at = minimum, None
        return self.replicas


def count(text: str) -> int | None:
    """Reads a number of replicas, or returns None if Kubernetes could not hold it."""
    return int(text) if _COUNT.fullmatch(text) and int(text) <= _MAX_REPLICAS else None


def _counts(text: str, separator: str) -> tuple[int, ...]:
    return tuple(number for part in text.split(separator, 2) if (number := count(part)) is not None)
