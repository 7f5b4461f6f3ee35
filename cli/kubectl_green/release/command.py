"""`kubectl green release`."""

from dataclasses import dataclass
from typing import Annotated

import typer

from green_api import names
from green_api.errors import SetupError
from kubectl_green import options
from kubectl_green.options import Target, namespace_option, option, parse_name


@dataclass(frozen=True)
class Query:
    """Which pods to release. With no names, it is all that wait in the namespace, or in all namespaces."""

    names: tuple[str, ...]
    selector: str | None
    namespace: str | None  # None means the context's namespace.
    all_namespaces: bool
    dry_run: bool

    def __post_init__(self) -> None:
        if self.names and (self.selector or self.all_namespaces):
            raise SetupError("name pods, or select them with -l or -A, but not both")
        if self.selector is not None and not self.selector.strip():  # An unset shell variable gives this.
            raise SetupError("-l is empty; leave it out to release every pod")


def release(
    pods: Annotated[
        list[str] | None, typer.Argument(metavar="[POD]...", help="Else all that wait.", show_default=False)
    ] = None,
    selector: Annotated[str | None, option("--selector -l", "Only pods with these labels.", "LABELS")] = None,
    dry_run: Annotated[bool, option("--dry-run", "Say what would happen, and change nothing.")] = False,
    namespace: Annotated[str | None, namespace_option("release", "Else the context's.")] = None,
    output: options.Output = options.Format.TABLE,
    all_namespaces: options.AllNamespaces = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    scheduler_namespace: options.SchedulerNamespace = names.NAMESPACE,
    scheduler_name: options.SchedulerName = names.SCHEDULER_NAME,
) -> None:
    """Start waiting pods now, even if the scheduler is down.

    A running scheduler is asked to start them. Without one, this lifts the scheduler's gate and binds the
    pods itself, under the same hard rules. The rest of a pod's gang or Job goes with it. It fails if a pod
    gets no node.
    """
    named = tuple(dict.fromkeys(parse_name([word], "pods") for word in pods or ()))
    query = Query(named, selector, namespace, all_namespaces, dry_run)

    from kubectl_green.release.run import draw, run
    from kubectl_green.terminal import show

    target = Target(kubeconfig, context, scheduler_namespace, scheduler_name)
    answer = target.run(lambda cluster: run(cluster, query), "Releasing pods")
    show(answer, output, draw)
    raise typer.Exit(int(answer.has_failed))
