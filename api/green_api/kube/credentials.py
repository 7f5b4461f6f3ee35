"""Finds the API server and who we are to it, through the official client's loaders."""

import os
import ssl
import time
from pathlib import Path
from urllib.parse import urlsplit

from kubernetes import config
from kubernetes.client import Configuration
from requests.utils import get_environ_proxies

from green_api.errors import SetupError

# A token file or an exec plugin is consulted again this often, and after any 401.
_RELOAD_SECONDS = 60.0
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class NoClusterError(SetupError):
    """Nothing says where a cluster is."""


class Credentials:
    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._context = context
        self._kubeconfig = kubeconfig or _default_kubeconfig(context)
        if kubeconfig and not Path(kubeconfig).exists():
            raise SetupError(
                f"the kubeconfig {kubeconfig} does not exist; give --kubeconfig a file that does"
            )
        self.reload()
        self.server: str = self._loaded.host.rstrip("/")
        self.server_name: str | None = self._loaded.tls_server_name
        self.proxy: str | None = self._loaded.proxy or _environment_proxy(self.server)

    @property
    def stale(self) -> bool:
        return time.monotonic() > self._fresh_until

    @property
    def namespace(self) -> str:
        """The context's, or the pod's own, as kubectl takes it."""
        if not self._kubeconfig:
            return _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else "default"
        merged = config.kube_config.KubeConfigMerger(self._kubeconfig).config
        context = config.kube_config.KubeConfigLoader(merged, self._context).current_context
        return str(context["context"].get("namespace") or "default")

    def expire(self) -> None:
        self._fresh_until = 0.0

    def reload(self) -> None:
        """Read the token again. This may run an exec plugin, so it may block."""
        self._fresh_until = time.monotonic() + _RELOAD_SECONDS
        loaded = Configuration(proxy="")  # else it takes the environment's, whatever NO_PROXY says
        try:
            if self._kubeconfig:
                config.load_kube_config(self._kubeconfig, self._context, loaded, persist_config=False)
            else:
                config.load_incluster_config(client_configuration=loaded)
        except Exception as error:  # the loaders raise whatever a malformed file provokes
            raise self._unusable(error) from None
        self._loaded = loaded
        self.authorization: str | None = loaded.api_key.get("BearerToken")

    def ssl_context(self) -> ssl.SSLContext:
        loaded = self._loaded
        try:
            context = ssl.create_default_context(cafile=loaded.ssl_ca_cert)
            if loaded.cert_file:
                context.load_cert_chain(loaded.cert_file, loaded.key_file)
        except OSError as error:
            raise self._unusable(error) from None
        # Python 3.13 is stricter than kubectl, and refuses the certificates of some managed clusters.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not loaded.verify_ssl:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context

    def _unusable(self, error: Exception) -> SetupError:
        source = f"the kubeconfig {self._kubeconfig}" if self._kubeconfig else "the pod's service account"
        if self._context:
            source = f"the context {self._context} of {source}"
        # Only the first line: a YAML error goes on to quote the file, secrets and all.
        cause = str(error).partition("\n")[0]
        wanted = "--context a name" if self._context else "--kubeconfig a file"
        return SetupError(f"cannot use {source} ({cause}); give {wanted} that kubectl accepts")


def _environment_proxy(server: str) -> str | None:
    """As kubectl: HTTPS_PROXY and its kin, but never for loopback or what NO_PROXY lists."""
    url = urlsplit(server)
    if url.hostname in ("localhost", "::1") or (url.hostname or "").startswith("127."):
        return None
    return get_environ_proxies(server).get(url.scheme)


def _default_kubeconfig(context: str | None) -> str | None:
    """None stands for the service account of the pod that we run in."""
    listed = os.environ.get("KUBECONFIG")
    if not (listed or context) and "KUBERNETES_SERVICE_HOST" in os.environ:
        return None
    paths = listed or os.path.expanduser("~/.kube/config")
    if not any(os.path.isfile(path) for path in paths.split(os.pathsep)):
        raise NoClusterError(
            f"found no kubeconfig at {paths}; pass --kubeconfig FILE, or run inside a cluster"
        )
    return paths
