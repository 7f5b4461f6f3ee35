"""Each field of a GridZone's `spec.source` leads to a source."""

import pkgutil
from importlib import import_module

from green_api.resources.grid_zone import Source
from green_scheduler.grid import sources
from green_scheduler.grid.source import SourceContext


def test_each_kind_in_the_schema_has_a_module_that_creates_it():
    modules = {module.name for module in pkgutil.iter_modules(sources.__path__)}
    assert modules == set(Source.model_fields)
    assert all(callable(import_module(f"{sources.__name__}.{name}").create) for name in modules)


async def test_a_kind_that_only_a_newer_crd_knows_is_a_fault():
    source = await sources.source_for(Source.model_validate({"tides": {}}), SourceContext(None, "ns"))
    results = []
    await source.follow(results.append)
    assert [fault.reason for fault in results] == ["Unsupported"]
