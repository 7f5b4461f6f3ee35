import pytest

from tests.agent import trees


@pytest.fixture
def roots(tmp_path):
    return trees.roots_in(tmp_path)
