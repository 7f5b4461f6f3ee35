"""Rids the residents of clashes that no cluster has, and that kube-scheduler's bookkeeping rules out."""


def share_no_single_pod_claim(objects, residents):
    claims = (each for each in objects if each["kind"] == "PersistentVolumeClaim")
    for claim in (each for each in claims if "ReadWriteOncePod" in each["spec"]["accessModes"]):
        source = {"claimName": claim["metadata"]["name"]}
        uses = [
            (pod, volume)
            for pod in residents
            for volume in pod["spec"]["volumes"]
            if volume.get("persistentVolumeClaim") == source
        ]
        for pod, volume in uses[1:]:
            pod["spec"]["volumes"].remove(volume)


def share_no_host_port(residents):
    taken = set()
    for spec in (pod["spec"] for pod in residents):
        containers = (*spec["containers"], *spec.get("initContainers", ()))
        for port in (port for container in containers for port in container.get("ports", ())):
            use = (
                spec["nodeName"],
                port.get("hostIP", "0.0.0.0"),
                port.get("protocol", "TCP"),
                port["hostPort"],
            )
            if use in taken:
                port["hostPort"] = 0
            taken.add(use)
