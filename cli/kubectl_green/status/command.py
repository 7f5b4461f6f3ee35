"""The flags of `kubectl green status`."""

from typing import Annotated

from green_api import names
from kubectl_green import options
from kubectl_green.options import Format, Target, namespace_option


def status(
    namespace: Annotated[
        str | None, namespace_option("status", "Only this one; else all, if you may see them.")
    ] = None,
    all_namespaces: options.AllNamespaces = False,
    output: options.Output = Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    scheduler_namespace: options.SchedulerNamespace = names.NAMESPACE,
    scheduler_name: options.SchedulerName = names.SCHEDULER_NAME,
) -> None:
    """Show the scheduler, the zones, waiting pods and savings."""
    from kubectl_green.status.draw import draw
    from kubectl_green.status.gather import gather
    from kubectl_green.terminal import show

    target = Target(kubeconfig, context, scheduler_namespace, scheduler_name)
    show(target.run_in_scope(gather, namespace, all_namespaces), output, draw)
