"""`kubectl green release`."""

from typing import Annotated

import typer

from green_api import names
from kubectl_green import options
from kubectl_green.options import Target, namespace_option, option, parse_name
from kubectl_green.release.query import Query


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

    A running scheduler is asked to start them. Without one, this lifts our gates and binds our pods itself,
    under the same hard rules. The rest of a pod's gang or Job goes with it. It fails if a pod gets no node.
    """
    named = tuple(dict.fromkeys(parse_name([word], "pods") for word in pods or ()))
    query = Query(named, selector, namespace, all_namespaces, dry_run)

    from kubectl_green.release.answer import draw
    from kubectl_green.release.run import run
    from kubectl_green.terminal import show

    target = Target(kubeconfig, context, scheduler_namespace, scheduler_name)
    answer = target.run(lambda cluster: run(cluster, query, lambda note: typer.echo(note, err=True)))
    show(answer, output, draw)
    raise typer.Exit(int(answer.has_failed))
