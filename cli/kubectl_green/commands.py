"""The flags and the help of each command. The work is done in the module of the same name.

`--help` and completion load this module, so a command imports that module only when it runs. `estimate`,
`report`, `simulate` and `completion` keep their flags in their own modules.
"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from green_api.errors import SetupError
from kubectl_green.options import (
    WORKLOAD_KINDS,
    AllNamespaces,
    Format,
    Output,
    RightsizeFormat,
    SortBy,
    Target,
    in_scope,
    namespace_option,
    option,
    parse_name,
    parse_resource,
    with_target_flags,
)


@with_target_flags
def status(
    target: Target,
    namespace: Annotated[
        str | None, namespace_option("status", "Only this one; else all, if you may see them.")
    ] = None,
    all_namespaces: AllNamespaces = False,
    output: Output = Format.TABLE,
) -> None:
    """Show the scheduler, the zones, waiting pods and savings."""
    from kubectl_green.status import draw, gather

    target.show(in_scope(gather, namespace, all_namespaces), output, draw)


@with_target_flags
def explain(
    target: Target,
    pod: Annotated[
        list[str], typer.Argument(help="A pod, or a workload such as job/NAME.", metavar="POD|KIND/NAME")
    ],
    namespace: Annotated[str | None, namespace_option("explain", "Else the context's.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Say why a pod or a workload has its time, node and cores, or has none.

    It also gives the runners-up, the carbon and the cost, until a day after a pod has ended. For a Job,
    CronJob, Deployment, StatefulSet, DaemonSet or ReplicaSet it sums the receipts of all its pods. For any
    other kind that Kueue queues, such as a JobSet, give its name as workload/NAME.
    """
    from kubectl_green import explain, explain_workload, queueing

    has_kind = len(pod) > 1 or "/" in pod[0]
    kind = parse_resource(pod, "pods", *WORKLOAD_KINDS, "workloads")[0] if has_kind else "pods"
    name = parse_name(pod, kind)
    if kind == "pods":
        target.show(
            lambda cluster: explain.gather(cluster, cluster.namespace(namespace), name), output, explain.draw
        )
    elif kind == "workloads":
        target.show(
            lambda cluster: queueing.gather(cluster, cluster.namespace(namespace), name),
            output,
            queueing.draw,
        )
    else:
        target.show(
            lambda cluster: explain_workload.gather(cluster, cluster.namespace(namespace), kind, name),
            output,
            explain_workload.draw,
        )


@with_target_flags
def top(
    target: Target,
    what: Annotated[
        list[str], typer.Argument(help="With a node's name, each of its cores.", metavar="nodes|pods [NAME]")
    ],
    selector: Annotated[str, option("--selector -l", "Only those with these labels.", "KEY=VALUE")] = "",
    sort_by: Annotated[SortBy, option("--sort-by", "The highest first.")] = SortBy.NAME,
    limit: Annotated[int, option("--limit", "The most rows to read.", "N")] = 100,
    no_headers: Annotated[bool, option("--no-headers", "Print only the rows.")] = False,
    namespace: Annotated[str | None, namespace_option("top", "Of the pods; else the context's.")] = None,
    all_namespaces: AllNamespaces = False,
    output: Output = Format.TABLE,
) -> None:
    """Show the power of nodes or pods, and the heat of each core."""
    from kubectl_green.top import Query, draw_nodes, draw_pods, node_rows, pod_rows

    kind, name = parse_resource(what, "nodes", "pods")
    query = Query(name, selector, sort_by, limit)
    if kind == "nodes":
        draw = partial(draw_nodes, headed=not no_headers, by_core=name is not None)
        target.show(partial(node_rows, query=query), output, draw)
    elif name and all_namespaces:
        raise SetupError("a pod is found by name in one namespace; give -n in place of -A")
    else:
        target.show(
            lambda cluster: pod_rows(
                cluster, None if all_namespaces else cluster.namespace(namespace), query
            ),
            output,
            partial(draw_pods, headed=not no_headers),
        )


@with_target_flags
def forecast(
    target: Target,
    zone: Annotated[list[str] | None, typer.Argument(help="A GridZone; else each.", metavar="[ZONE]")] = None,
    hours: Annotated[int, option("--hours", "How far ahead, up to 48.", "N")] = 24,
    output: Output = Format.TABLE,
    namespace: Annotated[str | None, namespace_option("forecast", "Ignored, as zones have none.")] = None,
) -> None:
    """Plot the carbon intensity on which pods are planned."""
    from kubectl_green.forecast import draw, gather

    name = parse_name(zone, "gridzones") if zone else None
    if not 1 <= hours <= 48:
        raise SetupError(f"--hours {hours} is not from 1 to 48")
    target.show(lambda cluster: gather(cluster, name, hours), output, draw)


@with_target_flags
def release(
    target: Target,
    pods: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[POD|job/NAME|workload/NAME]...", help="Else all that wait.", show_default=False
        ),
    ] = None,
    selector: Annotated[
        str | None, option("--selector -l", "Only pods and Jobs with these labels.", "LABELS")
    ] = None,
    dry_run: Annotated[bool, option("--dry-run", "Say what would happen, and change nothing.")] = False,
    namespace: Annotated[str | None, namespace_option("release", "Else the context's.")] = None,
    output: Output = Format.TABLE,
    all_namespaces: AllNamespaces = False,
) -> None:
    """Start waiting pods now, even if the scheduler is down.

    A running scheduler is asked to start them. Without one, this lifts the scheduler's gate and binds the
    pods itself, under the same hard rules. The rest of a pod's gang or Job goes with it. It fails if a pod
    gets no node. Work that waits for the scheduler in Kueue is let into its queue.
    """
    from kubectl_green.release import Query, draw, run

    query = Query.of(pods or (), selector, namespace, all_namespaces, dry_run)
    answer = target.show(partial(run, query=query), output, partial(draw, target.flags), "Releasing pods")
    raise typer.Exit(int(answer.has_failed))


@with_target_flags
def pause(
    target: Target,
    duration: Annotated[
        str | None, option("--for", "Resume by itself after this long, such as 2h.", "DURATION")
    ] = None,
    reason: Annotated[str | None, option("--reason", "Why, for whoever runs status.", "TEXT")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Give back everything in every namespace, and hold nothing until resumed.

    Waiting pods start, pins are lifted, scaled workloads return to their owners' sizes, and nodes are woken
    and opened. New pods still get nodes. It works while the scheduler is down, and fails if anything is still
    held afterwards.
    """
    from kubectl_green.pause import MAX_REASON_CHARACTERS, draw_paused, parse_seconds, start_pause

    seconds = None if duration is None else parse_seconds(duration)
    if reason and len(reason) > MAX_REASON_CHARACTERS:
        raise SetupError(f"--reason may have at most {MAX_REASON_CHARACTERS:,} characters")
    answer = target.show(
        lambda cluster: start_pause(cluster, seconds, reason), output, draw_paused, "Pausing"
    )
    raise typer.Exit(int(bool(answer.still_held)))


@with_target_flags
def resume(target: Target, output: Output = Format.TABLE) -> None:
    """End a pause. New pods may wait and be pinned again, and the scalers go back to work."""
    from kubectl_green.pause import draw_resumed, end_pause

    target.show(end_pause, output, draw_resumed, "Resuming")


@with_target_flags
def wake(
    target: Target,
    namespace: Annotated[str | None, namespace_option("wake", "Else the context's.")] = None,
    duration: Annotated[
        str | None,
        option("--for", "How long from now; else 2h. 0 ends a wake.", "DURATION", "GREEN_WAKE_FOR"),
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Bring a sleeping namespace back for a while.

    It acts on each of the namespace's sleep scalers, which go back to their hours by themselves. Without
    --for, it never shortens an earlier wake. It fails if the scheduler does not wake the workloads.
    """
    from kubectl_green.wake import draw, parse_seconds, run

    seconds = None if duration is None else parse_seconds(duration)
    answer = target.show(
        lambda cluster: run(cluster, cluster.namespace(namespace), seconds), output, draw, "Waking"
    )
    raise typer.Exit(int(any(each.problem for each in answer.scalers)))


@with_target_flags
def doctor(
    target: Target,
    namespace: Annotated[
        str | None,
        namespace_option("doctor", "Only its pods, policies and scalers; else all that you may see."),
    ] = None,
    all_namespaces: AllNamespaces = False,
    output: Output = Format.TABLE,
) -> None:
    """Check the installation, and say how to mend each fault.

    It changes nothing. It exits with 1 if it finds a fault, and with 0 if there are only warnings.
    """
    from kubectl_green.doctor.diagnosis import draw, examine

    diagnosis = target.show(in_scope(examine, namespace, all_namespaces), output, draw)
    raise typer.Exit(0 if diagnosis.healthy else 1)


@with_target_flags
def rightsize(
    target: Target,
    prometheus: Annotated[
        str | None, option("--prometheus", "Read the use there; else the scheduler's history.", "URL")
    ] = None,
    token_file: Annotated[Path | None, option("--prometheus-token-file", "Its bearer token.", "FILE")] = None,
    namespace: Annotated[
        str | None, namespace_option("rightsize", "Only this one; else all, if you may see them.")
    ] = None,
    all_namespaces: AllNamespaces = False,
    output: Annotated[RightsizeFormat, option("--output -o", "The format.")] = RightsizeFormat.TABLE,
) -> None:
    """Propose requests from what containers really use.

    It gives each container's request, use and proposal, and the nodes, carbon and money that this frees. An
    autoscaler's target moves with the request. It changes nothing: -o patch prints the changes for you to
    commit. With --prometheus it needs nothing else installed.
    """
    from kubectl_green.rightsize.output import print_answer
    from kubectl_green.rightsize.run import Query, gather

    if token_file and not prometheus:
        raise SetupError("--prometheus-token-file needs --prometheus")
    query = Query(prometheus, token_file, counts_nodes=output is not RightsizeFormat.PATCH)
    print_answer(target.run(in_scope(partial(gather, query=query), namespace, all_namespaces)), output)


@with_target_flags
def consolidate(
    target: Target,
    selector: Annotated[
        str | None,
        option("--selector -l", "Try a default policy over the nodes with these labels.", "LABELS"),
    ] = None,
    file: Annotated[
        Path | None, option("--filename -f", "Try this ConsolidationPolicy, as if it were applied.", "FILE")
    ] = None,
    output: Output = Format.TABLE,
) -> None:
    """Show which nodes could go, and what keeps each of the others.

    It only reads the cluster, and needs nothing else installed. Where there is no ConsolidationPolicy, it
    supposes a default one over all nodes.
    """
    from kubectl_green.consolidate.output import draw
    from kubectl_green.consolidate.plan import gather
    from kubectl_green.consolidate.trial import Trial

    target.show(partial(gather, trial=Trial.of(selector, file)), output, draw)


def demo(
    keep: Annotated[bool, option("--keep", "Leave the cluster up until Ctrl-C.")] = False,
    gpus: Annotated[bool, option("--gpus", "As --keep, and add a node with stand-in GPUs.")] = False,
) -> None:
    """See the scheduler at work on a local cluster.

    The control plane, the scheduler and the agents are real; the hardware is simulated. It needs neither
    root nor Docker, and does not touch your own clusters. The first run downloads Kubernetes.
    """
    from kubectl_green.demo.power_limits import add_gpu_node
    from kubectl_green.demo.scenes import SCENES
    from kubectl_green.demo.stage import run

    raise typer.Exit(run((*SCENES, add_gpu_node) if gpus else SCENES, keep or gpus))


@with_target_flags
def version(
    target: Target,
    client: Annotated[bool, option("--client", "Only the plugin's; needs no cluster.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Print the versions of the plugin and the scheduler."""
    from green_api import release
    from kubectl_green.terminal import Page, show

    def draw(page: Page, versions: dict[str, str | None]) -> None:
        for key, number in versions.items():
            page.line(f"{key.removesuffix('Version').title()} Version: {number or 'unknown'}")

    versions = {"clientVersion": release.version()}
    try:
        if not client:
            from kubectl_green.installation import find_version

            versions["schedulerVersion"] = target.run(find_version)
    finally:  # Like kubectl, it gives its own version even if the cluster does not answer.
        show(versions, output, draw)
