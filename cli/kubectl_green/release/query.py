"""Which pods are to be released. This is light enough for `--help`."""

import re
from dataclasses import dataclass
from enum import StrEnum

from green_api.errors import SetupError

_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


@dataclass(frozen=True)
class Query:
    """With no names, every pod of the scope that waits for us."""

    names: tuple[str, ...]
    selector: str
    namespace: str | None  # None for the context's
    all_namespaces: bool
    dry_run: bool

    def __post_init__(self) -> None:
        if self.names and (self.selector or self.all_namespaces):
            raise SetupError("name pods, or select them with -l or -A, but not both")
        for name in filter(None, [self.namespace]):
            _check(name, "namespace")
        for name in self.names:
            _check(name, "pod", "; for a Job's pods use -l job-name=NAME" * ("/" in name))


def pod_name(argument: str) -> str:
    """As `kubectl get pods -o name` prints it, or bare."""
    return re.sub(r"^(po|pods?)/", "", argument)


def _check(name: str, kind: str, advice: str = "") -> None:
    if not _NAME.fullmatch(name):
        raise SetupError(f"{name!r} is not the name of a {kind}{advice}")
