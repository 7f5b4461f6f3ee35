import pytest

from tests.scheduler.grid.provider import running_provider


@pytest.fixture
async def provider():
    async with running_provider() as provider:
        yield provider
