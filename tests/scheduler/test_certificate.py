"""When the webhook's certificate is replaced."""

from datetime import UTC, datetime, timedelta

import pytest

from green_scheduler.operator.webhook.certificate import Certificate

HOST, NOW = "green-scheduler.green-system.svc", datetime(2030, 1, 1, tzinfo=UTC)
GOOD, OTHER = Certificate.issue(HOST, NOW), Certificate.issue(HOST, NOW)


def test_it_is_kept_until_90_days_before_its_end_and_then_trusted_beside_its_successor():
    assert GOOD.renewed(HOST, NOW + timedelta(days=274)) is GOOD
    successor = GOOD.renewed(HOST, NOW + timedelta(days=276))
    assert successor.key != GOOD.key
    assert successor.bundle == successor.served + GOOD.served


@pytest.mark.parametrize(
    "stored",
    [
        Certificate(b"", b"", b""),
        GOOD._replace(served=b"garbage"),
        GOOD._replace(key=b"x" * 1_000_000),
        GOOD._replace(key=OTHER.key),
        GOOD._replace(bundle=OTHER.bundle),
        Certificate.issue("green-scheduler.elsewhere.svc", NOW),
    ],
    ids=["empty", "garbled", "huge key", "wrong key", "wrong bundle", "wrong host"],
)
def test_one_that_cannot_serve_is_replaced_and_not_trusted(stored):
    new = stored.renewed(HOST, NOW)
    assert new.expiry(HOST) == NOW + timedelta(days=365)
    assert new.bundle == new.served
