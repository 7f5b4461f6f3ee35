"""When a leader counts as stuck."""

from types import SimpleNamespace

import pytest

from green_api.kube.client import ApiError
from green_scheduler.operator.leader import health
from green_scheduler.operator.leader.health import Health
from green_scheduler.operator.writers.failures import WriteFailures
from green_scheduler.rescue.requests import background
from green_sim.sandbox.processes import until
from tests.scheduler.test_write_queue import WEBHOOK_DOWN


@pytest.mark.parametrize(
    ("now", "last_page_at", "is_stuck"), [(29, 0, False), (31, 0, True), (300, 299, False), (601, 600, True)]
)
def test_a_first_read_of_the_cluster_is_stuck_once_its_pages_stop_or_never_end(
    monkeypatch, now, last_page_at, is_stuck
):
    monkeypatch.setattr(health, "time", SimpleNamespace(monotonic=iter([0, now]).__next__))

    fault = Health(SimpleNamespace(last_page_at=last_page_at), "green-system").sync_fault()

    assert (fault is not None) == is_stuck


@pytest.mark.parametrize(
    ("answer", "is_stuck", "restart_may_help"),
    [
        ((404, 'pods "green-scheduler-canary" not found'), False, True),
        ((503, "unavailable"), True, True),
        ((403, 'User "u" cannot create resource "pods/binding"'), True, True),
        (WEBHOOK_DOWN, True, False),
        ((429, "too many requests"), True, False),
    ],
)
async def test_failing_bindings_count_against_the_leader_only_if_its_own_dry_run_fails_too(
    monkeypatch, answer, is_stuck, restart_may_help
):
    monkeypatch.setattr(health, "_CHECK_SECONDS", 0.001)
    monkeypatch.setattr(health, "_CANNOT_BIND_SECONDS", 0.002)
    monkeypatch.setattr(health, "FAILURES", WriteFailures())
    health.FAILURES.note("bindings", "tenant", ApiError(*WEBHOOK_DOWN))
    paths = []

    async def request(method, path, body):
        paths.append(path)
        raise ApiError(*answer)

    leader = Health(SimpleNamespace(request=request, last_bound_at=0), "green-system")
    async with background() as tasks:
        tasks.create_task(leader.check_bindings())
        await until("several dry runs", lambda: len(paths) > 5)

    assert (leader.binding_fault() is not None, leader.restart_may_help) == (is_stuck, restart_may_help)
    assert all("/namespaces/green-system/" in path and path.endswith("dryRun=All") for path in paths)


@pytest.mark.parametrize(("status", "is_stuck"), [(404, False), (403, False), (503, True), (0, True)])
async def test_a_leader_whose_patches_all_fail_can_lift_no_gate(monkeypatch, status, is_stuck):
    monkeypatch.setattr(health, "_CHECK_SECONDS", 0.001)
    monkeypatch.setattr(health, "_CANNOT_BIND_SECONDS", 0.002)
    monkeypatch.setattr(health, "FAILURES", WriteFailures())
    health.FAILURES.note("gates", "tenant", ApiError(503, "busy"))
    methods = []

    async def request(method, *_, **__):
        methods.append(method)
        raise ApiError(status, "")

    leader = Health(SimpleNamespace(request=request), "green-system")
    async with background() as tasks:
        tasks.create_task(leader.check_gates())
        await until("several dry runs", lambda: len(methods) > 5)

    assert (leader.gate_fault is not None) == is_stuck
