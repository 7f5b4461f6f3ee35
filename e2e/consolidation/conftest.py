"""Each test has a control plane of its own, since a pause, a kill and a policy reach the whole cluster."""

import pytest

from e2e.consolidation.rack import bare_metal

_FIGURE = "figure"


@pytest.fixture
async def rack(request):
    """With the parameter `proxied`, the scheduler reaches the API server through `rack.proxy`."""
    async with bare_metal(proxied=getattr(request, "param", None) == "proxied") as rack:
        yield rack


@pytest.fixture
def report(record_property):
    """Adds a line to the summary at the end of the run."""
    return lambda line: record_property(_FIGURE, line)


def pytest_terminal_summary(terminalreporter):
    for passed in terminalreporter.stats.get("passed", ()):
        if lines := [value for name, value in passed.user_properties if name == _FIGURE]:
            terminalreporter.write_sep("-", passed.head_line)
            terminalreporter.write_line("\n".join(lines))
