"""A stand-in for Kueue's controller, which has no package. It is not Kueue.

It behaves as Kueue 0.19.2 does for batch Jobs, with an external dispatcher, and writes under Kueue's own
field managers, since who owns a field decides whether a dispatcher works. It has no cohorts, no preemption
and no flavor but a queue's first. `GREEN_KUEUE` runs the same tests against the real program.
"""

import asyncio
import base64
import contextlib
import copy
import json
import ssl
import time
from collections import Counter

from aiohttp import web

from green_api.kube import kinds
from green_api.kube.client import ApiError, Client, ignoring
from green_api.kube.credentials import Credentials
from green_api.kube.kinds import Kind
from green_api.quantities import nanos
from green_api.times import format_time
from green_sim.sandbox.cluster import condition
from green_sim.sandbox.processes import LOOPBACK

VERSION = "kueue.x-k8s.io/v1beta2"
NAMESPACE = "kueue-system"
WORKLOADS, CLUSTER_QUEUES, LOCAL_QUEUES, FLAVORS, CHECKS, CLUSTERS, CONFIGS = KINDS = [
    Kind(VERSION, plural)
    for plural in (
        "workloads",
        "clusterqueues",
        "localqueues",
        "resourceflavors",
        "admissionchecks",
        "multikueueclusters",
        "multikueueconfigs",
    )
]
QUEUE = "kueue.x-k8s.io/queue-name"
GATED_BY = "kueue.x-k8s.io/admission-gated-by"
MULTIKUEUE = "kueue.x-k8s.io/multikueue"
ORIGIN = "kueue.x-k8s.io/multikueue-origin"
_PREBUILT = "kueue.x-k8s.io/prebuilt-workload-name"
_JOB_UID = "kueue.x-k8s.io/job-uid"
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid", "job-name")

# Kueue applies all of these whenever it changes one. So it clears a field by leaving it out.
_ADMISSION_FIELDS = ("admission", "conditions", "admissionChecks", "clusterName", "nominatedClusterNames")
_POLL_SECONDS = 0.2


def is_true(found, name):
    return condition(found, name).get("status") == "True"


def key_of(found):
    return f"{found['metadata'].get('namespace', '')}/{found['metadata']['name']}"


def gates_of(found):
    return [gate for gate in found["metadata"].get("annotations", {}).get(GATED_BY, "").split(",") if gate]


def set_condition(found, name, status, reason, message=""):
    """Returns whether that changed anything."""
    before = condition(found, name)
    after = {"type": name, "status": str(status), "reason": reason, "message": message}
    if after.items() <= before.items():
        return False
    is_same = before.get("status") == after["status"]
    after["lastTransitionTime"] = before["lastTransitionTime"] if is_same else format_time(time.time())
    others = [each for each in found.setdefault("status", {}).get("conditions", ()) if each is not before]
    found["status"]["conditions"] = [*others, after]
    return True


def _check_state(name, state, message=""):
    return {"name": name, "state": state, "message": message, "lastTransitionTime": format_time(time.time())}


def _usage(workload):
    [pod_set] = workload["spec"]["podSets"]
    total = Counter()
    for container in pod_set["template"]["spec"]["containers"]:
        resources = container.get("resources", {})
        for name, amount in (resources.get("limits", {}) | resources.get("requests", {})).items():
            total[name] += nanos(amount) / 1e9 * pod_set["count"]
    return total


async def _read(client, kind, key):
    with ignoring(ApiError.is_not_found):
        return json.loads(await client.get(kind, key))
    return None


async def _put(client, kind, found, subresource=""):
    path = kind.path(key_of(found), subresource)
    await client.request("PUT", path, found, params={"fieldManager": "kueue"})


class StandIn:
    """Reads everything a few times a second, and takes each object one step further."""

    def __init__(self, plane):
        self._plane, self._client = plane, plane.client
        self._all = {kind: {} for kind in (*KINDS, kinds.JOBS)}
        self._workers = {}  # a client for each MultiKueueCluster
        self._closing = contextlib.AsyncExitStack()
        self.refused = []  # the writes that the API server refused for good, such as with a 422

    async def run(self):
        async with self._closing:
            while True:
                with ignoring(lambda error: error.transient):
                    await self._reconcile()
                await asyncio.sleep(_POLL_SECONDS)

    async def _reconcile(self):
        for kind in self._all:
            items = json.loads(await self._client.request("GET", kind.path()))["items"]
            items.sort(key=lambda each: each["metadata"]["creationTimestamp"])
            self._all[kind] = {key_of(each).lstrip("/"): each for each in items}
        steps = {
            CLUSTERS: self._connect,
            CHECKS: self._activate_check,
            CLUSTER_QUEUES: self._activate_queue,
            kinds.JOBS: self._follow_job,
            WORKLOADS: self._advance,
        }
        for kind, step in steps.items():
            for found in self._all[kind].values():
                try:
                    await step(found)
                except ApiError as error:
                    if not (error.is_outdated() or error.transient):
                        self.refused.append(f"{key_of(found)}: {error}")

    # What is ready to use.

    async def _connect(self, cluster):
        name = cluster["metadata"]["name"]
        if name not in self._workers:
            location = cluster["spec"]["clusterSource"]["kubeConfig"]["location"]
            secret = json.loads(await self._client.get(kinds.SECRETS, f"{NAMESPACE}/{location}"))
            file = self._plane.folder / f"worker-{name}.kubeconfig"
            file.write_bytes(base64.b64decode(secret["data"]["kubeconfig"]))
            client = Client(Credentials(str(file)), "kueue")
            self._workers[name] = await self._closing.enter_async_context(client)
        try:
            await self._workers[name].request("GET", WORKLOADS.path("default/"))
            verdict = True, "Active", "Connected"
        except ApiError:
            verdict = False, "ClientConnectionFailed", "the worker does not answer"
        if set_condition(cluster, "Active", *verdict):
            await _put(self._client, CLUSTERS, cluster, "status")

    def _connected(self, check):
        config = self._all[CONFIGS].get(check["spec"]["parameters"]["name"], {"spec": {"clusters": []}})
        listed = config["spec"]["clusters"]
        return {n: self._workers[n] for n in listed if is_true(self._all[CLUSTERS].get(n, {}), "Active")}

    async def _activate_check(self, check):
        if check["spec"]["controllerName"] == MULTIKUEUE:
            is_usable = bool(self._connected(check))
            if set_condition(check, "Active", is_usable, "Active" if is_usable else "NoUsableClusters"):
                await _put(self._client, CHECKS, check, "status")

    async def _activate_queue(self, queue):
        is_active = all(is_true(self._all[CHECKS].get(name, {}), "Active") for name in _checks_of(queue))
        reason = "Stopped" if _is_drained(queue) else "Ready" if is_active else "AdmissionCheckInactive"
        if set_condition(queue, "Active", reason == "Ready", reason):
            await _put(self._client, CLUSTER_QUEUES, queue, "status")

    def _queue_of(self, namespace, name):
        local = self._all[LOCAL_QUEUES].get(f"{namespace}/{name}")
        return local and self._all[CLUSTER_QUEUES].get(local["spec"]["clusterQueue"])

    def _multikueue_check(self, queue):
        checks = filter(None, map(self._all[CHECKS].get, _checks_of(queue)))
        return next((each for each in checks if each["spec"]["controllerName"] == MULTIKUEUE), None)

    # Jobs.

    async def _follow_job(self, job):
        metadata = job["metadata"]
        if QUEUE not in metadata.get("labels", {}) or "deletionTimestamp" in metadata:
            return
        prebuilt = metadata.get("annotations", {}).get(_PREBUILT)
        name = prebuilt or f"job-{metadata['name']}-{metadata['uid'][:5]}"
        workload = self._all[WORKLOADS].get(f"{metadata['namespace']}/{name}")
        if not workload:
            if not prebuilt:
                await self._client.create(WORKLOADS, metadata["namespace"], _workload_for(job, name))
        elif not workload["metadata"].get("ownerReferences"):
            workload["metadata"]["ownerReferences"] = [_reference_to(job)]
            await _put(self._client, WORKLOADS, workload)
        elif gates_of(workload) != gates_of(job):
            annotations = {GATED_BY: ",".join(gates_of(job)) or None}
            await self._client.patch(WORKLOADS, key_of(workload), {"metadata": {"annotations": annotations}})
        elif is_true(job, "Complete") or is_true(job, "Failed"):
            if set_condition(workload, "Finished", True, "Failed" if is_true(job, "Failed") else "Succeeded"):
                await self._apply(workload)
        elif job["spec"]["suspend"] == is_true(workload, "Admitted"):
            job["spec"]["suspend"] = not job["spec"]["suspend"]
            if not job["spec"]["suspend"]:
                self._add_pod_set_info(job["spec"]["template"], workload)
            await _put(self._client, kinds.JOBS, job)

    def _add_pod_set_info(self, template, workload):
        [assignment] = workload["status"]["admission"]["podSetAssignments"]
        flavor = self._all[FLAVORS][next(iter(assignment["flavors"].values()))]
        own = {
            "labels": {"kueue.x-k8s.io/podset": "main"},
            "annotations": {"kueue.x-k8s.io/workload": workload["metadata"]["name"]},
            "nodeSelector": flavor.get("spec", {}).get("nodeLabels", {}),
        }
        checks = workload["status"].get("admissionChecks", ())
        for update in (own, *(each for check in checks for each in check.get("podSetUpdates", ()))):
            for part, field in ("metadata", "labels"), ("metadata", "annotations"), ("spec", "nodeSelector"):
                present = template[part].setdefault(field, {})
                for name, value in update.get(field, {}).items():
                    if present.setdefault(name, value) != value:
                        self.refused.append(f"{key_of(workload)}: a check changes {name} in its {field}")

    # Workloads.

    async def _apply(self, workload):
        metadata = {part: workload["metadata"][part] for part in ("name", "namespace", "resourceVersion")}
        status = {field: value for field in _ADMISSION_FIELDS if (value := workload["status"].get(field))}
        answer = await self._client.request(
            "PATCH",
            WORKLOADS.path(key_of(workload), "status"),
            {"apiVersion": VERSION, "kind": "Workload", "metadata": metadata, "status": status},
            params={"fieldManager": "kueue-admission", "force": "true"},
            content_type="application/apply-patch+yaml",
        )
        workload |= json.loads(answer)

    async def _advance(self, workload):
        queue = self._queue_of(workload["metadata"]["namespace"], workload["spec"]["queueName"])
        if not queue:
            return
        if check := self._multikueue_check(queue):
            await self._follow_workers(workload, check)
        if is_true(workload, "Finished"):
            return
        status = workload.setdefault("status", {})
        states = {each["name"]: each["state"] for each in status.get("admissionChecks", ())}
        if missing := [name for name in _checks_of(queue) if name not in states]:
            status.setdefault("admissionChecks", []).extend(_check_state(name, "Pending") for name in missing)
            await _put(self._client, WORKLOADS, workload, "status")
        elif not is_true(workload, "QuotaReserved"):
            await self._reserve(workload, queue)
        elif "Retry" in states.values() or _is_drained(queue):
            await self._evict(workload, "ClusterQueueStopped" if _is_drained(queue) else "AdmissionCheck")
        elif set(states.values()) <= {"Ready"} and set_condition(workload, "Admitted", True, "Admitted"):
            await self._apply(workload)

    async def _reserve(self, workload, queue):
        name, [group] = queue["metadata"]["name"], queue["spec"]["resourceGroups"]
        flavor, needs, used = group["flavors"][0], _usage(workload), Counter()
        quota = {each["name"]: nanos(str(each["nominalQuota"])) / 1e9 for each in flavor["resources"]}
        for other in self._all[WORKLOADS].values():
            is_here = other.get("status", {}).get("admission", {}).get("clusterQueue") == name
            if is_here and not is_true(other, "Finished"):
                used += _usage(other)
        if gates := gates_of(workload):
            verdict = False, "AdmissionGated", f"Admission is gated by: {','.join(gates)}"
        elif not is_true(queue, "Active"):
            verdict = False, "Inadmissible", f"ClusterQueue {name} is inactive"
        elif any(used[each] + amount > quota.get(each, 0) for each, amount in needs.items()):
            verdict = False, "Pending", "couldn't assign flavors to pod set main: insufficient unused quota"
        else:
            verdict = True, "QuotaReserved", f"Quota reserved in ClusterQueue {name}"
            assignment = {
                "name": "main",
                "count": workload["spec"]["podSets"][0]["count"],
                "flavors": dict.fromkeys(needs, flavor["name"]),
                "resourceUsage": {each: f"{round(amount * 1000)}m" for each, amount in needs.items()},
            }
            workload["status"]["admission"] = {"clusterQueue": name, "podSetAssignments": [assignment]}
            if is_true(workload, "Evicted"):
                set_condition(workload, "Evicted", False, "QuotaReserved")
        if set_condition(workload, "QuotaReserved", *verdict):
            await self._apply(workload)

    async def _evict(self, workload, reason):
        status = workload["status"]
        checks = status.get("admissionChecks", ())
        status["admissionChecks"] = [_check_state(each["name"], "Pending") for each in checks]
        for field in ("admission", "clusterName", "nominatedClusterNames"):
            status.pop(field, None)
        set_condition(workload, "Evicted", True, reason)
        set_condition(workload, "QuotaReserved", False, "Pending")
        set_condition(workload, "Admitted", False, "NoReservation")
        await self._apply(workload)

    # MultiKueue.

    async def _follow_workers(self, workload, check):
        key, status, workers = key_of(workload), workload.get("status", {}), self._connected(check)
        job_key = f"{workload['metadata']['namespace']}/{workload['metadata']['ownerReferences'][0]['name']}"
        copies = {name: await _read(worker, WORKLOADS, key) for name, worker in workers.items()}
        states = {each["name"]: each for each in status.get("admissionChecks", ())}
        own = states.pop(check["metadata"]["name"], None)
        winner = next((name for name, each in copies.items() if each and is_true(each, "Admitted")), None)
        if not own or is_true(workload, "Finished") or not is_true(workload, "QuotaReserved"):
            wanted = []
        elif winner:
            wanted = [winner]
            await self._sync_job(workers[winner], job_key, workload)
            if own["state"] == "Pending":
                await self._hand_over(workload, own, winner)
        elif own["state"] == "Ready" and status["clusterName"] in workers:
            own |= _check_state(own["name"], "Retry", "Admitting remote no longer exists")
            return await self._apply(workload)
        elif own["state"] == "Pending" and all(each["state"] == "Ready" for each in states.values()):
            wanted = status.get("nominatedClusterNames", [])
        else:
            return None
        for name, worker in workers.items():
            if name in wanted and not copies[name]:
                await worker.create(WORKLOADS, workload["metadata"]["namespace"], _copy_of(workload))
            elif name not in wanted and copies[name]:
                with ignoring(ApiError.is_not_found):
                    await worker.delete(kinds.JOBS, job_key, {"propagationPolicy": "Background"})
                await worker.delete(WORKLOADS, key)
        return None

    async def _hand_over(self, workload, own, winner):
        """Kueue's webhook refuses a cluster that is not nominated, and the CRD both fields at once."""
        if winner in workload["status"].pop("nominatedClusterNames", ()):
            own |= _check_state(own["name"], "Ready", f'The workload was admitted on "{winner}"')
            workload["status"]["clusterName"] = winner
            await self._apply(workload)

    async def _sync_job(self, worker, key, workload):
        if not (job := self._all[kinds.JOBS].get(key)):
            return
        if not (remote := await _read(worker, kinds.JOBS, key)):
            remote = _copy_of(job) | {"apiVersion": "batch/v1", "kind": "Job"}
            remote["metadata"]["annotations"][_PREBUILT] = workload["metadata"]["name"]
            del remote["spec"]["selector"], remote["spec"]["managedBy"]
            for label in _JOB_LABELS:
                remote["spec"]["template"]["metadata"]["labels"].pop(label, None)
            await worker.create(kinds.JOBS, job["metadata"]["namespace"], remote)
            return
        # A Job's start may not move, and the worker's controller sets it only when it resumes the Job.
        is_waiting = job["spec"]["suspend"] or remote["spec"]["suspend"] or is_true(remote, "Suspended")
        if not is_waiting and job["status"] != remote["status"]:
            whole = job | {"apiVersion": "batch/v1", "kind": "Job", "status": remote["status"]}
            await _put(self._client, kinds.JOBS, whole, "status")

    # The webhooks for Jobs.

    @contextlib.asynccontextmanager
    async def serving(self, port, pair):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(*pair)
        application = web.Application()
        application.add_routes([web.post("/{path}", self._review)])
        await (runner := web.AppRunner(application, access_log=None)).setup()
        await web.TCPSite(runner, LOOPBACK, port, ssl_context=tls).start()
        try:
            yield
        finally:
            await runner.cleanup()

    async def _review(self, call):
        review = await call.json()
        request = review.pop("request")
        job, response = request["object"], {"uid": request["uid"], "allowed": True}
        before = request.get("oldObject") or job
        if call.path == "/mutate-batch-v1-job" and (name := job["metadata"].get("labels", {}).get(QUEUE)):
            fields = {"suspend": True}
            if (queue := self._queue_of(request["namespace"], name)) and self._multikueue_check(queue):
                fields["managedBy"] = MULTIKUEUE
            patch = [{"op": "add", "path": f"/spec/{field}", "value": each} for field, each in fields.items()]
            response |= {
                "patchType": "JSONPatch",
                "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
            }
        elif call.path == "/validate-batch-v1-job" and set(gates_of(job)) - set(gates_of(before)):
            response |= {"allowed": False, "status": {"message": "can only remove gates, not add new ones"}}
        return web.json_response(review | {"response": response})


def _is_drained(queue):
    return queue["spec"].get("stopPolicy") == "HoldAndDrain"


def _checks_of(queue):
    return [
        each["name"] for each in queue["spec"].get("admissionChecksStrategy", {}).get("admissionChecks", ())
    ]


def _reference_to(job):
    owner = {part: job["metadata"][part] for part in ("name", "uid")}
    return owner | {"apiVersion": "batch/v1", "kind": "Job", "controller": True}


def _workload_for(job, name):
    """Of the Job's annotations, only the gate is copied."""
    template = copy.deepcopy(job["spec"]["template"])
    for label in _JOB_LABELS:
        template["metadata"]["labels"].pop(label, None)
    metadata = {
        "name": name,
        "labels": {_JOB_UID: job["metadata"]["uid"]},
        "annotations": {GATED_BY: ",".join(gates_of(job))} if gates_of(job) else {},
        "ownerReferences": [_reference_to(job)],
    }
    pod_set = {"name": "main", "count": job["spec"]["parallelism"], "template": template}
    spec = {"queueName": job["metadata"]["labels"][QUEUE], "priority": 0, "podSets": [pod_set]}
    return {"apiVersion": VERSION, "kind": "Workload", "metadata": metadata, "spec": spec}


def _copy_of(found):
    """For a worker."""
    labels = found["metadata"].get("labels", {}) | {ORIGIN: "multikueue"}
    labels.pop(_JOB_UID, None)
    annotations = dict(found["metadata"].get("annotations", {}))
    metadata = {"name": found["metadata"]["name"], "labels": labels, "annotations": annotations}
    return {
        "apiVersion": VERSION,
        "kind": "Workload",
        "metadata": metadata,
        "spec": copy.deepcopy(found["spec"]),
    }
