import shutil

import pytest

from e2e.install.images import build_images
from e2e.kernel.kubelet.namespaces import need_namespaces


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    need_namespaces()
    folder = tmp_path_factory.mktemp("images")
    yield build_images(folder)
    shutil.rmtree(folder)  # over a gigabyte, which pytest would keep
