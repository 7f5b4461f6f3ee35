"""The flags of `kubectl green explain`."""

from typing import Annotated

import typer

from green_api import names
from kubectl_green import options
from kubectl_green.options import Format, Target, namespace_option


def explain(
    pod: Annotated[list[str], typer.Argument(help="NAME or pod/NAME.", metavar="POD")],
    namespace: Annotated[str | None, namespace_option("explain", "Else the context's.")] = None,
    output: options.Output = Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    scheduler_namespace: options.SchedulerNamespace = names.NAMESPACE,
    scheduler_name: options.SchedulerName = names.SCHEDULER_NAME,
) -> None:
    """Say why a pod has its time, node and cores, or has none.

    It also gives the runners-up and what the pod has cost, until a day after the pod has ended.
    """
    name = options.parse_name(pod, "pods")

    from kubectl_green.explain.draw import draw
    from kubectl_green.explain.gather import gather
    from kubectl_green.terminal import show

    target = Target(kubeconfig, context, scheduler_namespace, scheduler_name)
    show(target.run(lambda cluster: gather(cluster, cluster.namespace(namespace), name)), output, draw)
