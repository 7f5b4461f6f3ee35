"""Our scheduler in a large, full cluster: a lone pod's latency, time per decision, memory and takeover."""

import argparse
import asyncio
import json
import sys
import time

from benchmarks.scheduler import fleet, rig, running
from benchmarks.scheduler.latency import lone_pods, p99, renamed
from e2e.faults import strikes
from e2e.faults.proxy import proxy_for
from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.processes import until

LONE_PODS = 500


async def during_relists(plane):
    """The proxy ends both big watches with a 410, again and again. Its own delay counts against us."""
    async with proxy_for(plane) as proxy:
        account = await plane.token_kubeconfig(names.NAMESPACE, "green-scheduler")
        scheduler = await rig.ready_scheduler(
            plane, kubeconfig=proxy.reroute(account, plane.folder / "proxied")
        )
        latencies = []
        while len(latencies) < LONE_PODS:
            for path in (kinds.NODES.path(), kinds.PODS.path()):
                latencies += await during_relist(plane, proxy, path)
        await scheduler.process.stop()
    return latencies


async def during_relist(plane, proxy, path):
    def is_big(call):
        return call.path == path and "Pending" not in call.query.get("fieldSelector", "")

    def is_listing(_):
        pages = [call for call in proxy.calls if is_big(call) and "watch" not in call.query]
        return not pages or time.monotonic() < pages[-1].time + 0.5 or proxy.open_calls(pages.__contains__)

    [watch] = await until("the watch", lambda: proxy.open_calls(lambda call: is_big(call) and call.response))
    proxy.calls.clear()
    watch.muted = True
    await watch.response.write(strikes.error_line(410))
    await until(
        "the relist to begin", lambda: any("limit" in call.query for call in filter(is_big, proxy.calls))
    )
    return await lone_pods(plane, is_listing)


async def decision_ms(plane, scheduler):
    """CPU in the engine for each of a mix of plain, repelling and spreading pods."""
    pods = [renamed(pod) for kind in (fleet.plain, fleet.anti_affinity, fleet.spread) for pod in kind(1000)]
    before = await scheduler.metric("green_scheduler_deciding_seconds_total")
    async with rig.sightings(plane, kinds.PODS, "spec.nodeName!=") as bound:
        await rig.create(plane, pods)
        await until("the pods to be bound", lambda: len(bound) == len(pods), 600)
    milliseconds = (
        1000 * (await scheduler.metric("green_scheduler_deciding_seconds_total") - before) / len(pods)
    )
    print(
        f"  {milliseconds:.2f} ms a decision, {rig.peak_mib(scheduler.process):.0f} MiB at most", flush=True
    )
    return milliseconds


async def fill(plane, count, node_count, *, owned=False):
    print(f"{count} pods running", flush=True)
    await rig.restore(plane, "empty")
    await running.seed(plane, count, node_count, owned=owned)
    plane.api_server.start()
    await plane.until_served("/readyz")
    await rig.until_idle(plane.api_server)


async def latency(plane, options, targets):
    await fill(plane, options.running // 10, options.nodes)
    scheduler = await rig.ready_scheduler(plane)
    latencies = await lone_pods(plane, lambda count: count < LONE_PODS)
    targets.check("a lone pod's 99th percentile, ms", p99(latencies), most=50)
    await scheduler.process.stop()
    targets.check("the same during relists, ms", p99(await during_relists(plane)), most=100)


async def lone_pods_until(plane, what, is_reached):
    """Sends lone pods until the ConsolidationPolicy's status satisfies `is_reached`."""

    async def reached():
        status = json.loads(await plane.client.get(kinds.CONSOLIDATION_POLICIES, "all")).get("status", {})
        return "nodes" in status and is_reached(status) and status

    began, waiting = time.monotonic(), asyncio.create_task(until(what, reached, 900))
    latencies = await lone_pods(plane, lambda _: not waiting.done())
    status = await waiting
    closed = status["nodes"] - status["running"]
    seconds = time.monotonic() - began
    print(f"  {what} took {seconds:.0f} s: {status['unneeded']} nodes unneeded, {closed} closed", flush=True)
    return latencies


async def consolidation(plane, options, targets):
    """Every pod may move, and most nodes could go, so a pass has to find room for nearly all the pods."""
    policy = {"apiVersion": names.API_VERSION, "kind": "ConsolidationPolicy", "metadata": {"name": "all"}}
    for count in (options.running // 10, options.running):
        await fill(plane, count, options.nodes, owned=True)
        scheduler = await rig.ready_scheduler(plane)
        without = p99(await lone_pods(plane, lambda count: count < LONE_PODS))
        print(f"  a lone pod's 99th percentile with no ConsolidationPolicy, ms: {without:.2f}", flush=True)
        # A policy has no status until its first pass has ended.
        await rig.create(plane, [policy | {"spec": {"after": "20s"}}])
        latencies = await lone_pods_until(plane, "a pass", lambda _: True)
        targets.check("the same during a pass, ms", p99(latencies), most=100)
        latencies = await lone_pods_until(plane, "the first drain", lambda status: status["draining"])
        targets.check("the same while nodes are marked and closed, ms", p99(latencies), most=100)
        print(f"  {rig.peak_mib(scheduler.process):.0f} MiB at most", flush=True)
        scheduler.process.kill()


async def size(plane, options, targets):
    milliseconds = []
    for count in (options.running // 10, options.running):
        await fill(plane, count, options.nodes)
        scheduler = await rig.ready_scheduler(plane)
        milliseconds.append(await decision_ms(plane, scheduler))
        mib = rig.peak_mib(scheduler.process)
        scheduler.process.kill()
    targets.check("time per decision over that with a tenth", milliseconds[1] / milliseconds[0], most=2)
    targets.check("peak memory, MiB", mib, most=600)


async def takeover(plane, options, targets):
    """From `kill -9` of the leader, just after a renewal of its lease, until the standby has bound a pod."""

    async def renewed():
        lease = await plane.client.get(kinds.LEASES, f"{names.NAMESPACE}/{names.SCHEDULER_NAME}-scheduler")
        return json.loads(lease)["spec"]["renewTime"]

    await fill(plane, options.running, options.nodes)
    leader = await rig.ready_scheduler(plane)
    standby = await rig.ready_scheduler(plane)
    print(f"  the standby holds {rig.peak_mib(standby.process):.0f} MiB", flush=True)
    async with rig.sightings(plane, kinds.PODS, "metadata.name=orphan,spec.nodeName!=") as bound:
        before = await renewed()
        while await renewed() == before:
            await asyncio.sleep(0.02)
        leader.process.kill()
        killed_at, used = time.monotonic(), rig.cpu_seconds(standby.process)
        await rig.create(plane, [fleet.pod("orphan")])
        await until("the standby to bind", lambda: standby.process.check() or bound, 600)
    print(f"  taking over cost it {rig.cpu_seconds(standby.process) - used:.1f} s of CPU", flush=True)
    targets.check("from kill -9 to the standby's first Binding, s", bound["orphan"] - killed_at, most=20)
    targets.check("the standby's peak memory, MiB", rig.peak_mib(standby.process), most=600)
    standby.process.kill()


async def main():
    parts = {"latency": latency, "consolidation": consolidation, "size": size, "takeover": takeover}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--running", type=int, default=150_000, help="pods; some parts also run a tenth")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    targets = rig.Targets()
    async with rig.rig(options.nodes) as plane:
        await rig.save(plane, "empty")
        for part in options.parts:
            await parts[part](plane, options, targets)
    return targets.exit_status()


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
