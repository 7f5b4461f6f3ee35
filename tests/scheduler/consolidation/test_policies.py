"""Following the ConsolidationPolicies, also one that this version cannot read."""

import pytest

from green_api.kube import kinds
from green_scheduler.core.model.consolidation import PoolsConfigured
from green_scheduler.operator.inputs.pools import PoolPolicies
from green_scheduler.operator.status.pools import Problems, pool_report
from tests.api.api_server import api_server
from tests.scheduler import builders as make
from tests.scheduler.consolidation.pool import BOOT, DAY, HOUR, Pool, nodes, policy

PATH = kinds.CONSOLIDATION_POLICIES.path()


async def test_only_a_new_spec_counts_as_a_change(tmp_path):
    changes = []
    async with api_server(tmp_path) as (api, client):
        policies = PoolPolicies(client, Pool().engine, lambda: changes.append(list(policies.by_name)))
        for generation, running in ((1, 3), (1, 2), (2, 2)):
            api.put(PATH, "all", metadata={"generation": generation}, status={"running": running})
            await policies.watch.sync()
        api.delete(PATH, "all")
        await policies.watch.sync()

    assert changes == [["all"], ["all"], []]


@pytest.mark.parametrize(
    "newer", [{"mode": "Gentle"}, {"nodeSelector": {"matchLabels": 7}}, {"power": {"bootTime": "soon"}}]
)
async def test_an_unreadable_policy_keeps_its_nodes_off_wakes_them_and_closes_no_more(tmp_path, newer):
    world = Pool(*nodes(3), policy()).run(HOUR)
    async with api_server(tmp_path) as (api, client):
        api.put(PATH, "all", spec=policy(**newer)["spec"])
        await (policies := PoolPolicies(client, world.engine)).watch.sync()
    world.engine.apply(PoolsConfigured(tuple(policies.by_name.values())))

    assert len(world.run(HOUR).on()) == 1
    report = pool_report(world.pools["all"], Problems(policies.unreadable["all"]))
    assert (report.ready, report.reason) == (False, "Invalid")
    assert f"spec.{next(iter(newer))}" in report.message

    world.add(make.pod("a", cpu="8"), make.pod("b", cpu="8")).run(2 * BOOT)
    assert not world.pending()
    for name in "ab":
        world.remove("Pod", f"default/{world.pods.pop(name)['metadata']['name']}")
    assert len(world.run(DAY).on()) == 2
