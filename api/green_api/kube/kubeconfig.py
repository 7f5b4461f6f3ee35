"""Reads a kubeconfig, or the pod's service account, and runs the exec plugin that a kubeconfig names.

The official client's loaders parse the files. Where they differ from kubectl, this module follows kubectl: in
exec plugins, in impersonation, and in which of several files names the current context.
"""

import base64
import os
import subprocess
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import msgspec
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

Headers = tuple[tuple[str, str], ...]

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PLUGIN_GROUP = "client.authentication.k8s.io"
# This applies only without a terminal. At a terminal, the user may take any time to log in.
_PLUGIN_TIMEOUT_SECONDS = 60


class TlsSettings(NamedTuple):
    """Everything that goes into a TLS context. The certificates and the key are in PEM."""

    verifies: bool
    authority: bytes
    certificate: bytes
    key: bytes


class Access(NamedTuple):
    """Where the API server is, and how we authenticate to it."""

    server: str
    server_name: str | None
    proxy: str | None
    tls: TlsSettings
    authorization: str | None
    impersonation: Headers = ()
    namespace: str = "default"
    context: str | None = None
    run_plugin: "Callable[[], Issued] | None" = None


def from_service_account() -> Access:
    loaded = _blank()
    config.load_incluster_config(client_configuration=loaded)
    namespace = _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else "default"
    return _access(loaded)._replace(namespace=namespace)


def from_files(paths: str, context_name: str | None) -> Access:
    """Reads the kubeconfigs in `paths`, a list as in $KUBECONFIG. It does not run an exec plugin."""
    files = [path for path in map(os.path.expanduser, paths.split(os.pathsep)) if not _is_empty(path)]
    merger = KubeConfigMerger(os.pathsep.join(files))
    if (merged := merger.config) is None:
        raise ValueError("it is empty")
    # The library takes the last file's current context, where kubectl takes the first.
    currents = (each.get("current-context") for each in merger.config_files.values())
    loader = KubeConfigLoader(
        merged, context_name or next(filter(None, currents), None), config_base_path=None
    )
    context = loader.current_context["context"]
    entry = merged["users"].get_with_name(context.get("user"), safe=True)
    user = (entry and entry.value.get("user")) or {}
    plugin = user.pop("exec", None)  # so that the library does not run it
    loaded = _blank()
    loader.load_and_set(loaded)
    access = _access(loaded)._replace(
        impersonation=_impersonation(user),
        namespace=str(context.get("namespace") or "default"),
        context=loader.current_context["name"],
    )
    if not plugin or access.authorization or access.tls.certificate:
        return access  # As in kubectl, a token or a certificate in the file wins over a plugin.
    cluster = merged["clusters"].get_with_name(context["cluster"]).value["cluster"]
    run, folder = msgspec.convert(plugin, ExecPlugin).run, Path(entry.path).absolute().parent
    return access._replace(run_plugin=partial(run, folder, cluster, access.tls.authority))


def _is_empty(path: str) -> bool:
    return os.path.isfile(path) and not os.path.getsize(path)


def _blank() -> Configuration:
    return Configuration(proxy="")  # Else it takes the environment's proxy, whatever NO_PROXY says.


def _access(loaded: Configuration) -> Access:
    files = (loaded.ssl_ca_cert, loaded.cert_file, loaded.key_file)
    authority, certificate, key = (Path(path).read_bytes() if path else b"" for path in files)
    return Access(
        server=loaded.host.rstrip("/"),
        server_name=loaded.tls_server_name,
        proxy=loaded.proxy or None,
        tls=TlsSettings(loaded.verify_ssl, authority, certificate, key),
        authorization=loaded.api_key.get("BearerToken", "").strip() or None,
    )


class _Impersonated(msgspec.Struct):
    name: str = msgspec.field(default="", name="as")
    uid: str = msgspec.field(default="", name="as-uid")
    groups: list[str] | None = msgspec.field(default=None, name="as-groups")
    extra: dict[str, list[str]] | None = msgspec.field(default=None, name="as-user-extra")


def _impersonation(user: dict[str, Any]) -> Headers:
    other = msgspec.convert(user, _Impersonated)
    headers = [("Impersonate-Uid", other.uid)] if other.uid else []
    headers += (("Impersonate-Group", group) for group in other.groups or ())
    for key, values in (other.extra or {}).items():
        headers += ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)
    if headers and not other.name:
        raise ValueError("as-uid, as-groups and as-user-extra need a user in as")
    return (("Impersonate-User", other.name), *headers) if other.name else ()


class PluginError(Exception):
    """The plugin gave no credentials. The message never quotes its output, which may be secret."""


class Issued(msgspec.Struct, rename="camel"):
    """The status of an ExecCredential. It has a token, a client certificate, or both."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str = ""
    status: Issued | None = None


class _Variable(msgspec.Struct):
    name: str
    value: str = ""


class ExecPlugin(msgspec.Struct, rename="camel"):
    """A kubeconfig's `exec` entry: a program that prints credentials.

    The official client can run one too, but when it fails the client only logs that, and goes on without
    credentials.
    """

    command: str
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"]
    args: list[str] | None = None
    env: list[_Variable] | None = None
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always", ""] = "IfAvailable"

    def run(self, folder: Path, cluster: dict[str, Any], authority: bytes) -> Issued:
        """Runs the program. `folder` holds the kubeconfig, and `cluster` is its entry for the cluster."""
        interactive = self.interactive_mode != "Never" and os.isatty(0)
        if self.interactive_mode == "Always" and not interactive:
            raise self._error("needs a terminal")
        spec: dict[str, object] = {"interactive": interactive}
        if self.provide_cluster_info:
            spec["cluster"] = _cluster_info(cluster, authority)
        request = {"kind": "ExecCredential", "apiVersion": self.api_version, "spec": spec}
        variables = {each.name: each.value for each in self.env or ()}
        variables["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
        try:
            # It keeps our standard error, on which it may ask the user to open a page and log in.
            ended = subprocess.run(
                [folder / self.command if os.sep in self.command else self.command, *(self.args or ())],
                env=os.environ | variables,
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                timeout=None if interactive else _PLUGIN_TIMEOUT_SECONDS,
                check=False,
            )
        except FileNotFoundError:
            hint = " ".join(self.install_hint.split())
            raise self._error(f"is not installed. {hint}".strip().rstrip(".")) from None
        except OSError as error:
            raise self._error(f"cannot be run: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise self._error(f"did not answer within {_PLUGIN_TIMEOUT_SECONDS} s") from None
        if ended.returncode:
            raise self._error(f"failed with exit code {ended.returncode}")
        return self._issued(ended.stdout)

    def _issued(self, output: bytes) -> Issued:
        try:
            # YAML is a superset of JSON, and client-go takes either.
            decode = msgspec.json.decode if output.lstrip().startswith(b"{") else msgspec.yaml.decode
            reply = decode(output, type=_ExecCredential)
        except msgspec.DecodeError:
            raise self._error("printed no ExecCredential") from None
        if reply.api_version != self.api_version:
            raise self._error(f"did not answer in {self.api_version}")
        issued = reply.status or Issued()
        if bool(issued.client_certificate_data) != bool(issued.client_key_data):
            raise self._error("gave only one of a certificate and its key")
        if not (issued.token or issued.client_key_data):
            raise self._error("gave neither a token nor a certificate")
        return issued

    def _error(self, what: str) -> PluginError:
        return PluginError(f"the exec plugin {self.command} {what}")


def _cluster_info(cluster: dict[str, Any], authority: bytes) -> dict[str, object]:
    passed_on = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
    info = {key: cluster[key] for key in passed_on if key in cluster}
    if authority:
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    extensions = {each["name"]: each.get("extension") for each in cluster.get("extensions") or ()}
    return info | {"config": extensions.get(f"{_PLUGIN_GROUP}/exec")}
