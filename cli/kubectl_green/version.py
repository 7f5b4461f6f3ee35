"""`kubectl green version`."""

from typing import TYPE_CHECKING, Annotated

from green_api import names
from green_api.errors import SetupError
from kubectl_green import options
from kubectl_green.options import Format, Target, option

if TYPE_CHECKING:
    from kubectl_green.cluster import Cluster
    from kubectl_green.terminal import Page


def version(
    client: Annotated[bool, option("--client", "Only the plugin's; needs no cluster.")] = False,
    output: options.Output = Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    scheduler_namespace: options.SchedulerNamespace = names.NAMESPACE,
    scheduler_name: options.SchedulerName = names.SCHEDULER_NAME,
) -> None:
    """Print the versions of the plugin and the scheduler."""
    from green_api import release
    from kubectl_green.terminal import show

    versions = {"clientVersion": release.version()}
    try:
        if not client:
            target = Target(kubeconfig, context, scheduler_namespace, scheduler_name)
            versions["schedulerVersion"] = target.run(_scheduler_version)
    finally:  # as kubectl, which gives its own even where the cluster does not answer
        show(versions, output, _draw)


async def _scheduler_version(cluster: "Cluster") -> str | None:
    from kubectl_green.installation import find_leader

    leader = await find_leader(cluster, await cluster.now())
    if leader.state in ("Absent", "Unknown"):
        raise SetupError(f"cannot tell the scheduler's version: {leader.message}")
    return leader.version


def _draw(page: "Page", versions: dict[str, str | None]) -> None:
    for key, number in versions.items():
        page.line(f"{key.removesuffix('Version').title()} Version: {number or 'unknown'}")
