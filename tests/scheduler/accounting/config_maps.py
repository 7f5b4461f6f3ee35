"""As much of an API server as the stores use."""

from types import SimpleNamespace

import msgspec

from green_api.kube.client import ApiError


class ConfigMaps:
    def __init__(self):
        self.items = {}
        self.refused = set()  # names that cannot be written

    def add(self, name, topic, packed, version=1):
        labels = {"green-scheduler.io/store": topic, "green-scheduler.io/scheduler": "green"}
        self.items[name] = {
            "metadata": {"name": name, "labels": labels},
            "data": {"version": str(version)},
            "binaryData": {"packed": packed},
        }

    async def pages(self, path, selectors):
        labels = dict(pair.split("=") for pair in selectors["labelSelector"].split(","))
        only = selectors.get("fieldSelector", "").removeprefix("metadata.name=")
        named = (item for name, item in self.items.items() if only in ("", name))
        yield SimpleNamespace(
            items=[msgspec.json.encode(item) for item in named if item["metadata"]["labels"] == labels]
        )

    async def request(self, method, path, body):
        name = body["metadata"]["name"] if body else path.rpartition("/")[2]
        if name in self.refused:
            raise ApiError(403, "refused")
        if method != "POST" and name not in self.items:
            raise ApiError(404, "not found")
        if body:
            self.items[name] = body
        else:
            del self.items[name]
