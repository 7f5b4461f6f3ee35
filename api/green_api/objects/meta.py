"""What all objects have in common."""

from typing import Protocol

from msgspec import Struct


class Part(Struct, rename="camel", gc=False, omit_defaults=True):
    """Decoded JSON holds no cycles, so the garbage collector need not track it."""


class OwnerReference(Part):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Part):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def key(self) -> str:
        """`namespace/name`, or the name alone outside namespaces."""
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class HasMetadata(Protocol):
    @property
    def metadata(self) -> Metadata: ...


class Condition(Part):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""


class Expression(Part):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class LabelSelector(Part):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()
