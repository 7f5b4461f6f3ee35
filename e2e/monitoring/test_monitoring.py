import contextlib
import json
import re
import subprocess
import time
from functools import partial
from pathlib import Path

import pytest
import yaml

from e2e.deferral_steps import DIRTY, HOUR, PATIENT, add_zone, clean_in, window_in
from e2e.device_steps import submit_unsupported_pod
from e2e.kernel.needs import need_program, needs_kubernetes
from e2e.monitoring.prometheus import FILES, prometheus
from e2e.power_steps import create_policy, powered_nodes, redfish, until_state
from e2e.scaling_steps import TIERS, replicated, scaler
from e2e.steps import place
from e2e.test_sleep import sleeper
from green_api import names
from green_api.kube import kinds
from green_sim.hardware.makes import CLOUD_VM, INTEL
from green_sim.sandbox.control_plane import start_scheduler
from green_sim.sandbox.manifests import grid_zone, manifest, pod
from green_sim.sandbox.processes import LOOPBACK, NeverHappenedError, free_port, until

QUIET_SECONDS = 10
CASES = Path(__file__).with_name("alert_cases.yaml")
[_GROUP] = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"]
ALERTS = {rule["alert"]: rule["expr"] for rule in _GROUP["rules"]}
TARGETS = [
    (
        panel["title"],
        target.get("legendFormat", ""),
        re.sub(r"\$__(range|rate_interval)", "1m", target["expr"]),
    )
    for panel in json.loads((FILES / "dashboard.json").read_text())["panels"]
    for target in panel.get("targets", ())
]


def promtool(*arguments, stdin=None):
    command = [need_program("promtool", "prometheus"), *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert not done.returncode, done.stdout + done.stderr


@pytest.fixture
async def programs(cluster):
    """A leader, a standby and two agents, of which one has no sensors."""
    standby = await start_scheduler(cluster.plane)
    try:
        await cluster.add_node("metal", INTEL)
        await cluster.add_node("vm", CLOUD_VM)
        await add_zone(cluster, clean_in(window_in(HOUR)))
        price = {"spec": {"price": {"currency": "EUR", "fixed": {"perKwh": -0.05}}}}
        await cluster.plane.client.patch(kinds.GRID_ZONES, cluster.namespace, price)
        await cluster.create(manifest(names.API_VERSION, "PowerProfile", "all", spec={"pricePerHour": 2}))
        await cluster.until_agents_heard()
        await standby.until_ready()
        yield [cluster.scheduler, standby], [node.agent for node in cluster.nodes.values()]
    finally:
        standby.process.kill()
        print(
            *(node.agent.process.log() for node in cluster.nodes.values())
        )  # pytest shows it beside a failure


@pytest.fixture
async def bmc(cluster, programs):
    """That of the node `spare`, which is switched off, so that its agent does not answer."""
    async with powered_nodes(cluster, "spare") as bmc:
        silent = {names.AGENT_URL: f"http://{LOOPBACK}:{free_port()}"}
        await cluster.plane.client.patch(kinds.NODES, "spare", {"metadata": {"annotations": silent}})
        await create_policy(cluster, redfish(bmc))
        await until_state(cluster, "Off", "spare")
        yield bmc


async def until_it_passes(check, *arguments):
    """A change takes a scrape or two to show, and on a busy machine a scrape may fail."""

    async def passes():
        with contextlib.suppress(AssertionError):
            await check(*arguments)
            return True
        return False

    try:
        await until("a check to pass", passes)
    except NeverHappenedError:
        await check(*arguments)  # to show why not


async def dashboard_of(server):
    """By panel and legend, the values that Grafana would show."""
    shown = {}
    for title, legend, expression in TARGETS:
        series = await server.query(expression)
        assert series, f"no data from {expression}"
        for labels, value in series:
            name = legend.replace("{{", "{").replace("}}", "}").format_map(labels)
            assert (title, name) not in shown, "two series look alike"
            shown[title, name] = value
    return shown


async def check_dashboard(server, namespace):
    shown = await dashboard_of(server)
    assert shown["Leaders", ""] == shown["Deferred pods", ""] == 1
    assert shown["Agents", "ok"] == shown.get(("Replicas", f"{namespace}/web")) == 2
    assert shown["Nodes by state", "Off"] == shown["Workloads asleep", namespace] == 1
    assert shown["Power saved by switching off (estimated)", "saved"] > 0
    assert shown.get(("Power by namespace", "(off), estimated"))
    assert shown.get(("Grid intensity", namespace)) == DIRTY
    assert shown.get(("Carbon by namespace", namespace))
    assert shown.get(("Price of electricity", f"{namespace}, EUR")) == -0.05
    assert shown.get(("Prices of the nodes", "PowerProfile, USD")) == 4 * 2  # metal, vm, home and spare
    assert shown.get(("Cost by namespace", f"{namespace}, USD"), 0) > 0
    assert shown.get(("Cost by namespace", f"{namespace}, EUR"), 0) < 0
    assert shown.get(("Power by namespace", f"{namespace}, measured"))
    assert [name for title, name in shown if title == "Hottest CPU (measured)"] == ["metal"]
    assert sum(title == "Memory of the replicas" for title, _ in shown) == 2


async def check_alerts(server, expected):
    """Those whose condition holds now, and which would fire if it lasted, with their labels."""
    found = {name: await server.query(expression) for name, expression in ALERTS.items()}
    assert {name: [labels for labels, _ in series] for name, series in found.items() if series} == expected


async def check_quiet(server, since):
    """No alert's condition holds at any second from `since` on. It is judged once, and never tried again.

    A second in which Prometheus failed to scrape a program shows nothing about it, and lengthens the span.
    """

    async def long_enough():
        scraped = await server.seconds_of("min(up) == 1", since, max(since, int(time.time()) - 1))
        return scraped if len(scraped) >= QUIET_SECONDS else None

    span = await until(f"{QUIET_SECONDS} seconds in which every program was scraped", long_enough)
    held = {name: span & await server.seconds_of(ALERTS[name], since, max(span)) for name in ALERTS}
    assert {name: seconds for name, seconds in held.items() if seconds} == {}


async def keep_busy(cluster, servers):
    await cluster.create(replicated("web", 5), scaler("web", tiers=TIERS), pod("patient", 1, PATIENT))
    nightly = replicated("nightly", 1)
    nightly["metadata"]["labels"] = {"app": "nightly"}
    nights = sleeper()
    nights["spec"]["sleep"]["selector"] = {"matchLabels": {"app": "nightly"}}
    await cluster.create(nightly, nights)
    for server in servers:  # a rate needs a scrape before the last Binding
        await until("a scrape", partial(server.query, "green_scheduler_deferred_pods > 0"))
    await place(cluster, pod("hot", 2, nodeSelector={"kubernetes.io/hostname": "metal"}))


async def break_things(cluster, bmc):
    """One cause for each alert that this cluster can show."""
    await cluster.create(
        grid_zone("dark", {"configMap": {"name": "absent"}}),
        scaler("orphan", tiers=TIERS),
        pod("huge", 1000, {names.MAX_DELAY: "5s"}),
    )
    await submit_unsupported_pod(cluster, "claims")
    cluster.nodes["vm"].agent.process.kill()
    del bmc.power["spare"]


@pytest.mark.slow
@needs_kubernetes("1.34", "a pod that is Unsupported")
async def test_a_healthy_cluster_fills_the_dashboard_and_only_faults_raise_alerts(cluster, programs, bmc):
    async with (
        prometheus(cluster.plane, *programs, honor_labels=True) as honouring,
        prometheus(cluster.plane, *programs, honor_labels=False) as renaming,
    ):
        await keep_busy(cluster, servers := (honouring, renaming))
        for server in servers:
            await until_it_passes(check_dashboard, server, cluster.namespace)
        healthy_since = int(time.time()) + 1

        known = await honouring.api("metadata")
        assert set(re.findall(r"green_\w+", " ".join(ALERTS.values()))) <= known.keys()
        for program in (*programs[0], *programs[1]):
            promtool("check", "metrics", stdin=await program.get("/metrics"))
        for server in servers:
            await check_quiet(server, healthy_since)

        await break_things(cluster, bmc)
        expected = {
            "GreenZoneNotReady": [{"zone": "dark"}],
            "GreenScalerNotReady": [{"namespace": cluster.namespace, "scaler": "orphan"}],
            "GreenPodsUnsupported": [{}],
            "GreenPodsOverdue": [{}],
            "GreenAgentsUnreachable": [{}],
            "GreenBmcFailing": [{"pool": "pool", "node": "spare"}],
        }
        for server in servers:
            await until_it_passes(check_alerts, server, expected)


def test_each_alert_fires_when_it_should():
    promtool("check", "rules", "--lint-fatal", FILES / "alerts.yaml")
    promtool("test", "rules", CASES)
    checks = [
        check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["promql_expr_test"]
    ]
    fired = {sample["labels"] for check in checks for sample in check["exp_samples"]}
    assert set(re.findall(r'alertname="(\w+)"', " ".join(fired))) == ALERTS.keys()


def test_the_manual_says_what_to_do_about_each_alert(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/guides/alerts.md").read_text()
    assert re.findall(r"^### (Green\w+)$", manual, re.MULTILINE) == list(ALERTS)
