"""Which versions of Kubernetes `doctor` vouches for."""

import pytest

from kubectl_green.doctor.checks import judge_kubernetes


@pytest.mark.parametrize(
    ("version", "level", "words"),
    [
        ("v1.29.15", "fault", "older than 1.30"),
        ("v1.30.0", "ok", "supported"),
        ("v1.34.1-gke.1829001", "ok", "supported"),
        ("v1.35.0-eks-3025e55", "warning", "newer than this release was tested on (1.34)"),
        ("v1.38.0+k3s1", "warning", "newer than this release knows"),
        ("v1.100.0", "warning", "newer than this release knows"),
        ("v2.0.0-alpha.1", "warning", "newer than this release knows"),
        ("", "unchecked", "gives its version as ''"),
    ],
)
def test_the_api_servers_version(version, level, words):
    finding = judge_kubernetes(version)
    assert (finding.level, words in finding.message) == (level, True)
