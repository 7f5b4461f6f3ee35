"""Real etcd, kube-apiserver and kube-controller-manager on loopback, and the programs that run against them.

The scheduler and the agent run under the ServiceAccounts that are shipped.
"""

import asyncio
import contextlib
import json
import platform
import ssl
import sysconfig
import tempfile
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import aiohttp
import trustme
from prometheus_client.parser import text_string_to_metric_families

from green_api import names
from green_api.errors import SetupError
from green_api.kube import kinds
from green_api.kube.client import ApiError, Client
from green_api.kube.credentials import Credentials
from green_sim.sandbox.binaries import Binaries, find_binaries, has_kubernetes
from green_sim.sandbox.processes import LOOPBACK, NO_FLAGS, Flags, Process, Progress, free_port, spell_flags

_NO_ADDRESS = "client.invalid"  # Go refuses a certificate whose list of alternative names is empty.


class KeyPair(NamedTuple):
    certificate: Path
    key: Path


class Authority:
    def __init__(self, folder: Path) -> None:
        self._authority = trustme.CA(path_length=0)
        self.certificate = folder / "authority.crt"
        self.certificate.write_bytes(self._authority.cert_pem.bytes())

    def issue(
        self, name: str, group: str = "", addresses: Sequence[str] = (), until: datetime | None = None
    ) -> KeyPair:
        """Issues a client certificate for the user `name` in `group`, which can also serve at `addresses`."""
        hosts, group = addresses or [_NO_ADDRESS], group or "green-sandbox"
        issued = self._authority.issue_cert(
            *hosts, common_name=name, organization_name=group, not_after=until
        )
        folder, stem = self.certificate.parent, name.replace(":", "-")
        pair = KeyPair(folder / f"{stem}.crt", folder / f"{stem}.key")
        pair.certificate.write_bytes(issued.cert_chain_pems[0].bytes())
        pair.key.write_bytes(issued.private_key_pem.bytes())
        return pair


# Simulated nodes send no heartbeats, so the node lifecycle controller is left out. Before Kubernetes 1.34 the
# controller for ResourceClaims is known, but does not start.
CONTROLLERS = (
    "deployment,replicaset,job,cronjob,daemonset,statefulset,clusterrole-aggregation,resourceclaim-controller,"
    "garbagecollector,namespace,serviceaccount,ttl-after-finished,podgc,disruption,resourcequota,horizontalpodautoscaling"
)
VOLUME_CONTROLLERS = "persistentvolume-binder,ephemeral-volume,pvc-protection,pv-protection"
# With this gate on, a watch that names no resourceVersion needs a later etcd than the sandbox's, and fails.
API_FEATURE_GATES = "WatchList=false"

# This folder has symbolic links to the CRDs and the RBAC, which become copies in a wheel. Each file has its
# own link, because an sdist would drop a link to a folder.
SHIPPED = Path(__file__).parent / "shipped"

_TOKEN_SECONDS = 30 * 86400


class KubectlError(SetupError):
    """kubectl failed. The text is what it said."""


class ControlPlane:
    """Made by `control_plane()`. `client`, `kubeconfig` and `kubectl` act as the administrator."""

    client: Client
    etcd: Process
    api_server: Process
    controller_manager: Process

    def __init__(self, binaries: Binaries, folder: Path, port: int) -> None:
        self.binaries = binaries
        self.folder = folder
        self.url = f"https://{LOOPBACK}:{port}"
        self.etcd_url = f"https://{LOOPBACK}:{free_port()}"
        self.authority = Authority(folder)
        # Any local user can reach a loopback port, and etcd lets in whoever its authority has signed for.
        # So it has an authority of its own, which signs only the one certificate that both ends use.
        (etcd_keys := folder / "etcd-keys").mkdir()
        self.etcd_authority = Authority(etcd_keys)
        self.etcd_pair = self.etcd_authority.issue("etcd", addresses=[LOOPBACK])
        self.kubeconfig = self.certificate_kubeconfig("admin", "system:masters")
        self.processes: list[Process] = []

    def spawn(self, name: str, command: Sequence[object], env: Mapping[str, str] = {}) -> Process:
        """Starts a process, which is killed with the control plane if it still runs then."""
        log_file = self.folder / f"{name}.log"
        if log_file.exists():
            log_file = self.folder / f"{name}-{len(self.processes)}.log"
        process = Process(command, log_file, env)
        self.processes.append(process)
        process.start()
        return process

    async def kubectl(self, *arguments: object, stdin: str = "") -> str:
        flags = spell_flags({"kubeconfig": self.kubeconfig, "cache-dir": self.folder / "kubectl-cache"})
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(
            self.binaries["kubectl"], *flags, *map(str, arguments), stdin=pipe, stdout=pipe, stderr=pipe
        )
        try:
            output, errors = await child.communicate(stdin.encode())
        finally:
            if child.returncode is None:
                child.kill()
                await child.wait()
        if child.returncode:
            raise KubectlError(f"kubectl {arguments[0]} failed: {' '.join(errors.decode().split())}")
        return output.decode()

    async def install(self) -> None:
        """Applies the shipped CRDs, RBAC and admission policies."""
        await self.kubectl("apply", "--server-side", f"--filename={SHIPPED}")
        configuration = kinds.CARBON_POLICIES, kinds.GRID_ZONES, kinds.POWER_PROFILES, kinds.SCALERS
        for kind in (
            *configuration,
            kinds.CONSOLIDATION_POLICIES,
            kinds.NAMESPACE_CARBONS,
            kinds.POD_CARBONS,
        ):
            await self.until_served(kind.path())

    async def until_served(self, path: str) -> None:
        async def served() -> bool:
            with contextlib.suppress(ApiError):
                return bool(await self.client.request("GET", path))
            return False

        await self.api_server.until(f"to serve {path}", served)

    def certificate_kubeconfig(self, user: str, group: str) -> Path:
        pair = self.authority.issue(user, group)
        user_fields = {"client-certificate": str(pair.certificate), "client-key": str(pair.key)}
        return self._write_kubeconfig(pair.key.stem, user_fields)

    async def token_kubeconfig(self, namespace: str, account: str) -> Path:
        """Writes a kubeconfig that has just the rights of a ServiceAccount."""
        path = kinds.SERVICE_ACCOUNTS.path(f"{namespace}/{account}", "token")
        reply = await self.client.request("POST", path, {"spec": {"expirationSeconds": _TOKEN_SECONDS}})
        token = json.loads(reply)["status"]["token"]
        return self._write_kubeconfig(f"{namespace}-{account}", {"token": token})

    def _write_kubeconfig(self, name: str, user: Mapping[str, str]) -> Path:
        cluster = {"server": self.url, "certificate-authority": str(self.authority.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": name}}],
            "current-context": "sandbox",
        }
        # The file is renamed into place, because a running program may be reading the previous one.
        draft = self.folder / f"{name}.draft"
        draft.write_text(json.dumps(config, indent=2))
        return draft.replace(draft.with_suffix(".kubeconfig"))

    def kill(self) -> None:
        for process in reversed(self.processes):
            process.kill()


@contextlib.asynccontextmanager
async def control_plane(
    *,
    api_flags: Flags = NO_FLAGS,
    controller_flags: Flags = NO_FLAGS,
    addresses: Iterable[str] = (),
    progress: Progress = contextlib.nullcontext,
) -> AsyncIterator[ControlPlane]:
    """Starts an empty cluster, and kills it on exit.

    The flags override the sandbox's own, and `addresses` are added to the API server's certificate.
    """
    binaries = await find_binaries(progress)
    port = int(str(api_flags.get("secure-port") or free_port()))
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="green-sandbox-")))
        plane = ControlPlane(binaries, folder, port)
        stack.callback(plane.kill)
        client = Client(Credentials(str(plane.kubeconfig)), "green-sandbox")
        plane.client = await stack.enter_async_context(client)

        serving = plane.authority.issue("kube-apiserver", addresses=[LOOPBACK, *addresses])
        with progress("Starting the control plane"):
            plane.etcd = _start(plane, "etcd", _etcd_flags(plane))
            plane.api_server = _start(
                plane, "kube-apiserver", {**_api_flags(plane, port, serving), **api_flags}
            )
            await plane.until_served("/readyz")
            plane.controller_manager = _start(
                plane, "kube-controller-manager", {**_controller_flags(plane), **controller_flags}
            )
            # No pod is admitted before its namespace has this account.
            await plane.until_served(kinds.SERVICE_ACCOUNTS.path("default/default"))
        yield plane


def _start(plane: ControlPlane, name: str, flags: Flags) -> Process:
    # etcd 3.4 refuses to start on Arm without this.
    on_arm = name == "etcd" and platform.machine() in ("aarch64", "arm64")
    env = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if on_arm else {}
    return plane.spawn(name, [plane.binaries[name], *spell_flags(flags)], env)


def _etcd_flags(plane: ControlPlane) -> Flags:
    url = plane.etcd_url
    peer_url = f"https://{LOOPBACK}:{free_port()}"
    tls = {
        "cert-file": plane.etcd_pair.certificate,
        "key-file": plane.etcd_pair.key,
        "trusted-ca-file": plane.etcd_authority.certificate,
        "client-cert-auth": "true",
    }
    return {
        **tls,
        **{f"peer-{flag}": value for flag, value in tls.items()},
        "data-dir": plane.folder / "etcd",
        "listen-client-urls": url,
        "advertise-client-urls": url,
        "listen-peer-urls": peer_url,
        "initial-advertise-peer-urls": peer_url,
        "initial-cluster": f"default={peer_url}",
        "unsafe-no-fsync": "true",
    }


def _api_flags(plane: ControlPlane, port: int, serving: KeyPair) -> Flags:
    signing = plane.authority.issue("service-accounts")
    return {
        "etcd-servers": plane.etcd_url,
        "etcd-cafile": plane.etcd_authority.certificate,
        "etcd-certfile": plane.etcd_pair.certificate,
        "etcd-keyfile": plane.etcd_pair.key,
        "anonymous-auth": "false",
        "bind-address": LOOPBACK,
        "secure-port": port,
        "advertise-address": LOOPBACK,
        "endpoint-reconciler-type": "none",  # An Endpoints object may not name a loopback address.
        "tls-cert-file": serving.certificate,
        "tls-private-key-file": serving.key,
        "client-ca-file": plane.authority.certificate,
        "authorization-mode": "RBAC",
        "feature-gates": API_FEATURE_GATES,
        "service-account-issuer": "https://kubernetes.default.svc",
        "service-account-key-file": signing.certificate,
        "service-account-signing-key-file": signing.key,
        "service-cluster-ip-range": "10.96.0.0/16",
        "disable-admission-plugins": "TaintNodesByCondition",  # Nothing here would lift its taint.
    }


def _controller_flags(plane: ControlPlane) -> Flags:
    return {
        "kubeconfig": plane.kubeconfig,
        "controllers": CONTROLLERS,
        "leader-elect": "false",
        "secure-port": 0,
        "root-ca-file": plane.authority.certificate,
        "kube-api-qps": 500,
        "kube-api-burst": 500,
        "horizontal-pod-autoscaler-sync-period": "1s",
    }


SCHEDULER = "green-scheduler"
AGENT = "green-agent"

_KUBE_SCHEDULER = "kube-scheduler"
_NO_RATE_LIMIT = -1
_TIMEOUT = aiohttp.ClientTimeout(total=10)


@dataclass(frozen=True)
class Program:
    """A running scheduler or agent, and the address of its HTTP server."""

    process: Process
    url: str
    tls: ssl.SSLContext | bool = True  # What an HTTPS address is verified with.

    async def get(self, path: str) -> str | None:
        """Returns the body of a successful answer, or None."""
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with aiohttp.request("GET", self.url + path, timeout=_TIMEOUT, ssl=self.tls) as response:
                return await response.text() if response.ok else None
        return None

    async def metric(self, name: str, **labels: str) -> float:
        """Returns the sum of the samples that have these labels."""
        families = text_string_to_metric_families(await self.get("/metrics") or "")
        samples = (sample for family in families for sample in family.samples)
        return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())

    async def until_ready(self) -> None:
        await self.process.until("to be ready", lambda: self.get("/readyz"))

    async def restart(self) -> None:
        """Kills the program if it still runs, starts it as before, and waits until it is ready."""
        self.process.kill()
        self.process.start()
        await self.until_ready()


def executable(program: str) -> Path:
    """Finds a program that was installed with this Python, whose folder need not be on PATH."""
    beside_python = Path(sysconfig.get_path("scripts"), program)
    return beside_python if beside_python.exists() else Path(program)


async def start_scheduler(plane: ControlPlane, flags: Flags = NO_FLAGS) -> Program:
    return await _start_program(plane, SCHEDULER, SCHEDULER, flags)


async def start_agent(
    plane: ControlPlane, node: str, flags: Flags = NO_FLAGS, env: Mapping[str, str] = {}
) -> Program:
    return await _start_program(plane, AGENT, f"{AGENT}-{node}", {"node-name": node, **flags}, env)


async def _start_program(
    plane: ControlPlane, program: str, name: str, flags: Flags, env: Mapping[str, str] = {}
) -> Program:
    """Returns at once, so that several programs can start side by side. Call `until_ready` next."""
    kubeconfig = await plane.token_kubeconfig(names.NAMESPACE, program)
    flags = {"kubeconfig": kubeconfig, "listen": f"{LOOPBACK}:{free_port()}", **flags}
    process = plane.spawn(name, [executable(program), *spell_flags(flags)], env)
    return Program(process, f"http://{flags['listen']}")


async def start_kube_scheduler(plane: ControlPlane, config: Mapping[str, object] = {}) -> Process:
    """Returns once kube-scheduler is ready. `config` holds fields of a KubeSchedulerConfiguration."""
    kubeconfig = plane.certificate_kubeconfig("system:kube-scheduler", "")
    defaults = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": _NO_RATE_LIMIT},
        "leaderElection": {"leaderElect": False},
    }
    config_file = plane.folder / f"{_KUBE_SCHEDULER}.json"
    config_file.write_text(json.dumps({**defaults, **config}))
    port, serving = free_port(), plane.authority.issue(_KUBE_SCHEDULER, addresses=[LOOPBACK])
    flags = {
        "config": config_file,
        "bind-address": LOOPBACK,
        "secure-port": port,
        "tls-cert-file": serving.certificate,
        "tls-private-key-file": serving.key,
    }
    process = plane.spawn(_KUBE_SCHEDULER, [plane.binaries[_KUBE_SCHEDULER], *spell_flags(flags)])
    tls = ssl.create_default_context(cafile=plane.authority.certificate)
    program = Program(process, f"https://{LOOPBACK}:{port}", tls)
    probe = "/readyz" if has_kubernetes("1.31") else "/healthz"
    await process.until("to be ready", lambda: program.get(probe))
    return process
