"""Which proxy a kubeconfig and the environment give. No request is sent."""

import json

import pytest

from green_api.kube.credentials import Credentials

PROXY = "http://proxy.invalid:3128"


@pytest.mark.parametrize(
    ("cluster", "proxy"),
    [
        ({"server": "https://api.invalid"}, PROXY),
        ({"server": "https://127.0.0.1:6443"}, None),
        ({"server": "https://api.inside.invalid"}, None),
        ({"server": "https://192.0.2.7"}, None),
        ({"server": "https://127.0.0.1:6443", "proxy-url": "http://own.invalid"}, "http://own.invalid"),
    ],
)
def test_proxies_are_chosen_as_kubectl_does(cluster, proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("https_proxy", PROXY)
    monkeypatch.setenv("no_proxy", ".inside.invalid,192.0.2.0/24")
    kubeconfig = {
        "clusters": [{"name": "c", "cluster": cluster}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    }
    (tmp_path / "config").write_text(json.dumps(kubeconfig))
    assert Credentials(str(tmp_path / "config")).proxy == proxy
