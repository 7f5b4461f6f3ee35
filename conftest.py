"""For every test: logging is on, and those that lack a public data set are reported together."""

import inspect
import logging
import sys

import pygal
import pytest

from tests import shared_data

# pygal installs an import hook for its map plugins that lacks `find_spec`, on which pytest's collection
# fails.
sys.meta_path[:] = [hook for hook in sys.meta_path if not isinstance(hook, pygal.PluginImportFixer)]


@pytest.fixture(autouse=True)
def logging_is_on():
    """The plugin's commands switch logging off, which would outlast a test that runs one in this process."""
    logging.disable(logging.NOTSET)


def pytest_addoption(parser):
    parser.addoption(
        "--data-tests", action="store_true", help="run only the files that read public data sets"
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--data-tests"):
        modules = {item.module for item in items}
        readers = {module for module in modules if _reaches_data(module, set())}
        config.hook.pytest_deselected(items=[item for item in items if item.module not in readers])
        items[:] = [item for item in items if item.module in readers]


def _reaches_data(module, seen):
    """Whether it imports from `shared_data`, itself or through other test code."""
    seen.add(module)
    sources = {inspect.getmodule(each) for each in vars(module).values()} - {None}
    ours = (source for source in sources if source.__name__.startswith(("tests.", "e2e.")))
    return module is shared_data or any(_reaches_data(source, seen) for source in ours if source not in seen)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A test that missed a data set is skipped, whatever became of the exception.

    One that is raised in a mock server's handler or in another task never reaches pytest, and the test then
    fails for some other reason. All these skips get one place, so that the summary has one line for them.
    """
    report = yield
    if shared_data.missed or (report.skipped and shared_data.SKIP_REASON in str(report.longrepr)):
        shared_data.missed.clear()
        report.outcome, report.longrepr = "skipped", (shared_data.__file__, 1, shared_data.SKIP_REASON)
    return report


def pytest_collection_finish():
    """A module that was skipped as it was imported must not take the first test with it."""
    shared_data.missed.clear()
