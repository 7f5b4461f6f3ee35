"""A quick sample of what `make differential` runs."""

from e2e.differential import report
from e2e.differential.court import court


async def test_both_schedulers_judge_random_pods_alike():
    async with court() as judge:
        cases = [case for seed in (1, 2) for case in await judge.hear(seed)]

    assert not [report.mismatch(case) for case in cases if not case.agrees]
    assert len(report.reasons(cases)) >= 15, "the sample should put most rules to the test"
    assert any(case.theirs.victims for case in cases)
