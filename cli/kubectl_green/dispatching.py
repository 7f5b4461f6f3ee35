"""What `explain` says of a Workload that MultiKueue's manager has dispatched: its receipt."""

import contextlib
from typing import Any

from rich.text import Text

from green_api.kube import kinds
from green_api.objects.meta import Metadata
from green_api.resources.pod_carbon import PodCarbon, PodCarbonStatus
from kubectl_green.cluster import Cluster, UnavailableError
from kubectl_green.formatting import grams
from kubectl_green.terminal import Page

Receipt = dict[str, Any]  # the status of a PodCarbon


def as_receipt(status: PodCarbonStatus) -> Receipt:
    return status.model_dump(by_alias=True, exclude_none=True)


async def find_receipt(cluster: Cluster, workload: Metadata) -> Receipt | None:
    """None if the Workload was not dispatched, or if its receipt is gone or may not be read."""
    with contextlib.suppress(UnavailableError):
        found = await cluster.get(kinds.POD_CARBONS, PodCarbon, workload.name, workload.namespace)
        if found and found.status and found.status.pod_uid == workload.uid:
            return as_receipt(found.status)
    return None


def draw(page: Page, receipt: Receipt) -> None:
    status = PodCarbonStatus.model_validate(receipt)
    page.field("Where", status.where or "")
    parts = (status.saved_by_place_grams, "by its cluster"), (status.saved_by_time_grams, "by waiting")
    if saved := [f"{grams(amount, '+')} {how}" for amount, how in parts if amount is not None]:
        page.field("Saved", f"An estimated {' and '.join(saved)}, against {status.baseline}.")
    if status.would_save_grams is not None:
        amount = grams(status.would_save_grams, "+")
        page.field("Observed", f"The cleanest cluster would have saved an estimated {amount}.")
    if status.basis:
        page.field("", Text(status.basis, "dim"))
    if status.clusters:
        states = dict.fromkeys(status.nominated_clusters or (), "nominated") | {
            status.cluster or "": "admitted"
        }
        rows = [
            (
                each.cluster,
                each.zone,
                grams(each.estimated_grams),
                grams(each.transfer_grams or 0),
                states.get(each.cluster, ""),
            )
            for each in status.clusters
        ]
        page.gap()
        page.table(("CLUSTER", "ZONE", "CO2e", "OF THAT, DATA", ""), rows)
