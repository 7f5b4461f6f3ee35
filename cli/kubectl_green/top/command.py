"""The flags of `kubectl green top`."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from green_api import names
from green_api.errors import SetupError
from kubectl_green import options
from kubectl_green.options import Format, Target, namespace_option, option

MAX_ROWS = 5000


class SortBy(StrEnum):
    NAME = "name"
    CPU = "cpu"
    POWER = "power"
    TEMPERATURE = "temperature"


@dataclass(frozen=True)
class Query:
    name: str | None = None
    labels: str = ""
    sort_by: SortBy = SortBy.NAME
    limit: int = 100

    def __post_init__(self) -> None:
        if not 1 <= self.limit <= MAX_ROWS:
            raise SetupError(f"--limit {self.limit} is not from 1 to {MAX_ROWS}")
        if self.name is not None and self.labels:
            raise SetupError("give a name or --selector, not both")

    def cut_note(self, plural: str) -> str:
        return f"Only the first {self.limit:,} {plural} by name were read. Choose with -l, or raise --limit."


def top(
    what: Annotated[
        list[str], typer.Argument(help="With a node's name, each of its cores.", metavar="nodes|pods [NAME]")
    ],
    selector: Annotated[str, option("--selector -l", "Only those with these labels.", "KEY=VALUE")] = "",
    sort_by: Annotated[SortBy, option("--sort-by", "The highest first.")] = SortBy.NAME,
    limit: Annotated[int, option("--limit", "The most rows to read.", "N")] = Query.limit,
    no_headers: Annotated[bool, option("--no-headers", "Print only the rows.")] = False,
    namespace: Annotated[str | None, namespace_option("top", "Of the pods; else the context's.")] = None,
    all_namespaces: options.AllNamespaces = False,
    output: options.Output = Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    scheduler_namespace: options.SchedulerNamespace = names.NAMESPACE,
    scheduler_name: options.SchedulerName = names.SCHEDULER_NAME,
) -> None:
    """Show the power of nodes or pods, and the heat of each core."""
    kind, name = options.parse_resource(what, "nodes", "pods")
    query = Query(name, selector, sort_by, limit)
    if kind == "pods" and name and all_namespaces:
        raise SetupError("a pod is found by name in one namespace; give -n in place of -A")

    from kubectl_green.terminal import show
    from kubectl_green.top import draw, gather

    target = Target(kubeconfig, context, scheduler_namespace, scheduler_name)
    if kind == "nodes":
        found = target.run(lambda cluster: gather.node_rows(cluster, query))
        show(found, output, partial(draw.nodes, headed=not no_headers, by_core=name is not None))
    else:
        running = target.run(
            lambda cluster: gather.pod_rows(
                cluster, None if all_namespaces else cluster.namespace(namespace), query
            )
        )
        show(running, output, partial(draw.pods, headed=not no_headers))
