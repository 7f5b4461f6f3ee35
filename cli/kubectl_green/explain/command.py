"""The flags of `kubectl green explain`."""

from typing import Annotated

import typer

from green_api import names
from kubectl_green import options
from kubectl_green.options import Format, Target, namespace_option


def explain(
    pod: Annotated[
        list[str], typer.Argument(help="NAME, pod/NAME, or job/NAME for its newest pod.", metavar="POD")
    ],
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
    has_kind = len(pod) > 1 or "/" in pod[0]
    kind = options.parse_resource(pod, "pods", "jobs")[0] if has_kind else "pods"
    name = options.parse_name(pod, kind)

    from kubectl_green.cluster import Cluster
    from kubectl_green.explain.draw import draw
    from kubectl_green.explain.gather import Explanation, gather, newest_pod_of
    from kubectl_green.terminal import show

    async def answer(cluster: Cluster) -> Explanation:
        scope = cluster.namespace(namespace)
        return await gather(
            cluster, scope, await newest_pod_of(cluster, scope, name) if kind == "jobs" else name
        )

    show(Target(kubeconfig, context, scheduler_namespace, scheduler_name).run(answer), output, draw)
