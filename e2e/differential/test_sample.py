"""A quick sample of what `make differential` runs."""

import pytest

from e2e.differential import report
from e2e.differential.court import court
from e2e.kernel.needs import needs_kubernetes

pytestmark = needs_kubernetes("1.34", "the kube-scheduler whose rules we follow")


async def test_both_schedulers_judge_random_pods_alike():
    async with court() as judge:
        cases = [case for seed in (1, 2) for case in await judge.hear(seed)]

    assert not [report.mismatch(case) for case in cases if not case.agrees]
    assert len(report.reasons(cases)) >= 15, "the sample should put most rules to the test"
    assert any(case.theirs.victims for case in cases)


@pytest.mark.slow
async def test_both_schedulers_judge_pods_with_device_claims_alike():
    async with court() as judge:
        cases = [case for seed in (1, 2) for case in await judge.hear(seed, with_devices=True)]

    assert not [report.mismatch(case) for case in cases if not case.agrees]
    assert report.reasons(cases)["cannot allocate all claims"] >= 20
    assert sum(case.ours.allocations for case in cases) >= 20
