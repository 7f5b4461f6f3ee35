"""Which pods are to be released. This is light enough for `--help`."""

from dataclasses import dataclass

from green_api.errors import SetupError


@dataclass(frozen=True)
class Query:
    """With no names, every pod of the scope that waits for us."""

    names: tuple[str, ...]
    selector: str | None
    namespace: str | None  # None for the context's
    all_namespaces: bool
    dry_run: bool

    def __post_init__(self) -> None:
        if self.names and (self.selector or self.all_namespaces):
            raise SetupError("name pods, or select them with -l or -A, but not both")
        if self.selector is not None and not self.selector.strip():  # as an unset shell variable gives
            raise SetupError("-l is empty; leave it out to release every pod")
