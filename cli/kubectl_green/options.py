"""The parts of a command line that all commands share, written as kubectl writes them.

`--help` and completion load this module, so it imports anything heavy only inside a function.
"""

import re
import shlex
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, fields
from enum import StrEnum
from functools import wraps
from inspect import Signature, signature
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from green_api import names
from green_api.errors import SetupError

if TYPE_CHECKING:
    from kubectl_green.cluster import Cluster
    from kubectl_green.terminal import Page

T = TypeVar("T")
Action = Callable[["Cluster"], Awaitable[T]]

_READING = "Reading the cluster"
_FLAGS_WITHOUT_VALUE = ("-A", "--all-namespaces", "-h", "--help", "--version", "--dry-run", "--no-headers")
WORKLOAD_KINDS = ("jobs", "cronjobs", "deployments", "statefulsets", "daemonsets", "replicasets")
_KIND_ALIASES = {
    "pods": ("po", "pod", "pods", "podcarbon", "podcarbons"),
    "cronjobs": ("cj", "cronjob", "cronjobs"),
    "daemonsets": ("ds", "daemonset", "daemonsets"),
    "deployments": ("deploy", "deployment", "deployments"),
    "jobs": ("job", "jobs"),
    "replicasets": ("rs", "replicaset", "replicasets"),
    "statefulsets": ("sts", "statefulset", "statefulsets"),
    "workloads": ("wl", "workload", "workloads"),  # Kueue's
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


class SortBy(StrEnum):
    NAME = "name"
    CPU = "cpu"
    POWER = "power"
    TEMPERATURE = "temperature"


class By(StrEnum):
    NAMESPACE = "namespace"
    WORKLOAD = "workload"
    TEAM = "team"
    DAY = "day"
    ZONE = "zone"
    CLUSTER = "cluster"


class ReportFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    YAML = "yaml"
    HTML = "html"


class RightsizeFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    PATCH = "patch"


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

    kubeconfig: Kubeconfig = None
    context: Context = None
    scheduler_namespace: SchedulerNamespace = names.NAMESPACE
    scheduler_name: SchedulerName = names.SCHEDULER_NAME

    @property
    def flags(self) -> str:
        """The flags that differ from their defaults, each after a space, to end a suggested command with."""
        given = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return "".join(f" --{name.replace('_', '-')} {shlex.quote(getattr(self, name))}" for name in given)

    def run(self, action: Action[T], label: str = _READING) -> T:
        """Connects and runs `action`. If it is slow, a terminal shows `label`, unless that is empty."""
        import asyncio
        import logging

        from green_api.kube.client import Client
        from green_api.kube.credentials import Credentials
        from kubectl_green.cluster import Cluster
        from kubectl_green.terminal import progress

        async def connected() -> T:
            async with Client(Credentials(self.kubeconfig, self.context), "kubectl-green") as client:
                cluster = Cluster(client, self.scheduler_namespace, self.scheduler_name, self.flags)
                with progress(label, after_seconds=0.5):
                    return await action(cluster)

        logging.disable()  # Whatever the user must know is raised as a SetupError, and printed as one line.
        return asyncio.run(connected())

    def show(
        self, action: Action[T], output: Format, draw: Callable[["Page", T], None], label: str = _READING
    ) -> T:
        """Runs `action`, and prints and returns its answer."""
        from kubectl_green.terminal import show

        answer = self.run(action, label)
        show(answer, output, draw)
        return answer


def with_target_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command a flag for each field of Target, and passes it the Target as its first argument.

    A command that declares one of those flags itself gets its value, and the Target keeps the default.
    """
    _, *own = signature(command).parameters.values()
    taken = {each.name for each in own}
    shared = {name: each for name, each in signature(Target).parameters.items() if name not in taken}

    @wraps(command)
    def run(**flags: Any) -> None:
        target = Target(**{name: flags.pop(name) for name in shared})
        command(target, **flags)

    run.__signature__ = Signature([*own, *shared.values()])  # type: ignore[attr-defined]  # typer reads it.
    return run


def in_scope(
    action: Callable[["Cluster", str | None], Awaitable[T]], namespace: str | None, all_namespaces: bool
) -> Action[T]:
    """Has `action` run on the namespace that `-n` names, or else on as many as the user may see."""

    async def scoped(cluster: "Cluster") -> T:
        return await action(cluster, None if all_namespaces else namespace or await cluster.widest_scope())

    return scoped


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
        taken = " or ".join(filter(None, (", ".join(kinds[:-1]), kinds[-1])))
        raise SetupError(f"this takes {taken}, and {alias!r} is another kind{hint}")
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
