"""The parts of a command line that all commands share, written as kubectl writes them.

`--help` and completion load this module, so it imports anything heavy only inside a function.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from green_api.errors import SetupError

if TYPE_CHECKING:
    from kubectl_green.cluster import Cluster

T = TypeVar("T")

_FLAGS_WITHOUT_VALUE = ("-A", "--all-namespaces", "-h", "--help", "--version", "--dry-run", "--no-headers")
_KIND_ALIASES = {
    "pods": ("po", "pod", "pods", "podcarbon", "podcarbons"),
    "jobs": ("job", "jobs"),
    "nodes": ("no", "node", "nodes"),
    "gridzones": ("zone", "gridzone", "gridzones"),
}


def option(flags: str, meaning: str, metavar: str | None = None, variable: str = "") -> Any:
    """Declares a flag that an environment variable can also set: GREEN_DRY_RUN for `--dry-run`."""
    variable = variable or "GREEN_" + flags.split()[0].removeprefix("--").replace("-", "_").upper()
    return typer.Option(*flags.split(), envvar=variable, help=meaning, metavar=metavar)


def namespace_option(command: str, meaning: str) -> Any:
    """Declares `-n`. Each command has its own variable, since GREEN_NAMESPACE is the scheduler's."""
    return option("--namespace -n", meaning, "NAME", f"GREEN_{command.upper()}_NAMESPACE")


class Format(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"


Output = Annotated[Format, option("--output -o", "The format.")]
Kubeconfig = Annotated[str | None, option("--kubeconfig", "Else as kubectl finds it.", "FILE")]
Context = Annotated[str | None, option("--context", "Else the current one.", "NAME")]
AllNamespaces = Annotated[bool, option("--all-namespaces -A", "Every namespace, whatever -n says.")]
SchedulerNamespace = Annotated[
    str, option("--scheduler-namespace", "Where the scheduler is installed.", "NAME", "GREEN_NAMESPACE")
]
SchedulerName = Annotated[str, option("--scheduler-name", "The name that it runs under.", "NAME")]


@dataclass(frozen=True)
class Target:
    """The cluster, and the installation in it, that the flags point to."""

    kubeconfig: str | None
    context: str | None
    scheduler_namespace: str
    scheduler_name: str

    def run(self, action: Callable[["Cluster"], Awaitable[T]], label: str = "Reading the cluster") -> T:
        """Connects and runs `action`. If it is slow, a terminal shows `label`, unless that is empty."""
        import asyncio
        import logging

        from green_api.kube.client import Client
        from green_api.kube.credentials import Credentials
        from kubectl_green.cluster import Cluster
        from kubectl_green.terminal import progress

        async def connected() -> T:
            async with Client(Credentials(self.kubeconfig, self.context), "kubectl-green") as client:
                with progress(label, after_seconds=0.5):
                    return await action(Cluster(client, self.scheduler_namespace, self.scheduler_name))

        logging.disable()  # Whatever the user must know is raised as a SetupError, and printed as one line.
        return asyncio.run(connected())

    def run_in_scope(
        self,
        action: Callable[["Cluster", str | None], Awaitable[T]],
        namespace: str | None,
        all_namespaces: bool,
    ) -> T:
        """Runs `action` on the namespace that `-n` names, or else on as many as the user may see."""

        async def scoped(cluster: "Cluster") -> T:
            scope = None if all_namespaces else namespace or await cluster.widest_scope()
            return await action(cluster, scope)

        return self.run(scoped)


def command_first(words: Sequence[str]) -> list[str]:
    """Rewrites a line that kubectl accepts into one that typer does.

    kubectl allows flags before the command, and `-o=json`. So `-o=json status` becomes `status -o json`.
    """
    words = [part for word in words for part in (word.split("=", 1) if re.match("-[a-z]=", word) else [word])]
    at = 0
    while at < len(words) and words[at].startswith("-"):
        flag = words[at]
        has_value = "=" in flag or (len(flag) > 2 and not flag.startswith("--"))  # --output=json or -ojson
        at += 1 if has_value or flag in _FLAGS_WITHOUT_VALUE else 2
    return [*words[at : at + 1], *words[:at], *words[at + 1 :]]


def parse_resource(words: Sequence[str], *kinds: str) -> tuple[str, str | None]:
    """Returns the kind and the name in `KIND`, `KIND NAME` or `KIND/NAME`. The kind must be among `kinds`."""
    alias, *rest = "/".join(words).split("/")
    kind = next((kind for kind in kinds if alias.lower().partition(".")[0] in _KIND_ALIASES[kind]), None)
    if kind is None:
        # `status` lists pods as NAMESPACE/NAME, and people paste that.
        hint = "; give a namespace with -n" if "pods" in kinds and "/" in words[0] else ""
        raise SetupError(f"this takes {' or '.join(kinds)}, and {alias!r} is another kind{hint}")
    if len(rest) > 1:
        raise SetupError(f"expected one name, not {' '.join(rest)!r}")
    return kind, rest[0] if rest else None


def parse_name(words: Sequence[str], kind: str) -> str:
    """Returns the name in `NAME`, `KIND NAME` or `KIND/NAME`."""
    if len(words) == 1 and "/" not in words[0]:
        return words[0]
    if not (name := parse_resource(words, kind)[1]):
        raise SetupError(f"{'/'.join(words)!r} lacks a name")
    return name
