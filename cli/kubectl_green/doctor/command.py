"""The flags of `kubectl green doctor`."""

from typing import Annotated

import typer

from green_api import names
from kubectl_green import options
from kubectl_green.options import Format, Target, namespace_option


def doctor(
    namespace: Annotated[
        str | None,
        namespace_option("doctor", "Only its pods, policies and scalers; else all that you may see."),
    ] = None,
    all_namespaces: options.AllNamespaces = False,
    output: options.Output = Format.TABLE,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    scheduler_namespace: options.SchedulerNamespace = names.NAMESPACE,
    scheduler_name: options.SchedulerName = names.SCHEDULER_NAME,
) -> None:
    """Check the installation, and say how to mend each fault.

    It changes nothing. It exits with 1 if it finds a fault, and with 0 if there are only warnings.
    """
    from kubectl_green.doctor.diagnosis import draw, examine
    from kubectl_green.terminal import show

    target = Target(kubeconfig, context, scheduler_namespace, scheduler_name)
    diagnosis = target.run_in_scope(examine, namespace, all_namespaces)
    show(diagnosis, output, draw)
    raise typer.Exit(0 if diagnosis.healthy else 1)
