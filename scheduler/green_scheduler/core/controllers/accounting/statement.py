"""A pod's figures, as its PodCarbon has them. What is unknown is left out, and never zero."""

import math

from green_api.times import format_time
from green_scheduler.core.controllers.accounting.account import Account
from green_scheduler.core.controllers.accounting.book import NodeEnergyAccount
from green_scheduler.core.controllers.accounting.ledger import Status
from green_scheduler.core.controllers.accounting.plant import NodePowerInfo
from green_scheduler.core.model.decisions import Settled

_MEASURED_FROM = 0.95
_NEGLIGIBLE_SECONDS = 2.0


def statement(settled: Settled) -> Status:
    account, book, plant = settled
    figures = account.figures
    if plant is None or not (figures.joules or figures.cpu_seconds):
        return _identity(account)
    has_gap = figures.has_grams and figures.missing_seconds > 0
    is_partial = account.unaccounted_seconds > _NEGLIGIBLE_SECONDS
    by_time = figures.saved_by_time if figures.has_grams and account.has_baseline else None
    by_place = figures.saved_by_place if figures.has_grams and account.mean_over_own else None
    savings = [each for each in (by_time, by_place) if each is not None]
    numbers = {
        "energyJoules": figures.joules,
        "cpuSeconds": figures.cpu_seconds,
        "carbonGrams": figures.grams if figures.has_grams else None,
        "marketGrams": figures.market_grams if plant.tariff.grid.market is not None else None,
        "embodiedGrams": figures.embodied_grams or None,
        "savedByTimeGrams": by_time,
        "savedByPlaceGrams": by_place,
        "savedGrams": sum(savings) if savings else None,
    }
    rounded = {name: None if number is None else float(f"{number:.5g}") for name, number in numbers.items()}
    is_measured = figures.measured_share >= _MEASURED_FROM and not (has_gap or is_partial)
    return {
        **_identity(account),
        **rounded,
        "measuredPercent": round(100 * figures.measured_share, 1),
        "source": "Measured" if is_measured else "Estimated",
        "basis": _basis(account, book, plant),
    }


def _identity(account: Account) -> Status:
    return {
        "workload": account.group.workload,
        "team": account.group.team or None,
        "requestedCpus": account.requested_cpus,
        "heldGpus": round(account.gpus, 4) or None,
        "startedAt": format_time(account.since, "milliseconds") if math.isfinite(account.since) else None,
    }


def _basis(account: Account, book: NodeEnergyAccount, plant: NodePowerInfo) -> str:
    figures, grid, share = account.figures, plant.tariff.grid, account.figures.measured_share
    energy = [f"{share:.0%} measured by the node's {book.meter or 'GPU'} meter"] if share else []
    if round(share, 2) < 1:
        curve = f"its power curve ({plant.model.origin})"
        energy.append(f"{1 - share:.0%} estimated from {curve} and CPU use by {account.usage_origin}")
    if not figures.has_grams:
        carbon = "unknown, as no average intensity is known for the node; add a GridZone"
    else:
        signal = plant.tariff.signal
        origin = f"GridZone {grid.zone}" if signal and not signal.marginal else grid.yearly_origin
        carbon = f"by {origin}, at PUE {grid.pue:g}"
        if figures.missing_seconds:
            what = "left out" if figures.unpriced_joules else "estimated"
            carbon += f", with {figures.missing_seconds:.0f} s of missing grid data {what}"
    basis = f"Energy: {' and '.join(energy)}. Carbon: {carbon}."
    if account.unaccounted_seconds > _NEGLIGIBLE_SECONDS:
        basis += (
            f" The figures lack {account.unaccounted_seconds:.0f} s of its run, for which no books were kept."
        )
    return basis
