"""The objects that the measurements create, and how to tell that they are done."""

from secrets import token_hex

from images import IMAGE, SLEEP
from rest import Client, Json, holds


def shell(script: str = SLEEP) -> Json:
    return {"name": "main", "image": IMAGE, "command": ["sh", "-c", script]}


def pod(script: str = SLEEP, /, **fields: object) -> Json:
    return {"terminationGracePeriodSeconds": 2, "containers": [shell(script)], **fields}


def config_maps(prefix: str, count: int, size: int = 1024) -> list[Json]:
    return [{"metadata": {"name": f"{prefix}{i}"}, "data": {"value": token_hex(size // 2)}} for i in range(count)]


def run_job(api: Client, name: str, **spec: object) -> None:
    job = api.create("jobs", name, spec={"template": {"spec": pod("true", restartPolicy="Never")}, **spec})
    api.until("jobs", job, lambda seen: holds(seen, "Complete"))


class Rolling:
    """A DaemonSet or a Deployment of sleeping pods. Each call returns once all its pods are new and available."""

    def __init__(self, api: Client, resource: str, name: str, pods: int) -> None:
        self.api, self.resource, self.name, self.pods = api, resource, name, pods
        labels = {"app": name}
        spec: Json = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod()}}
        self.counts = ["updatedNumberScheduled", "numberAvailable"]
        if resource == "deployments":
            spec["replicas"] = pods
            self.counts = ["replicas", "updatedReplicas", "availableReplicas"]
        self._finish(api.create(resource, name, spec=spec))

    def roll(self, mark: int) -> None:
        change = {"spec": {"template": {"metadata": {"annotations": {"round": str(mark)}}}}}
        self._finish(self.api.patch(self.resource, self.name, change))

    def _finish(self, obj: Json) -> None:
        wanted = {"observedGeneration": obj["metadata"]["generation"], **dict.fromkeys(self.counts, self.pods)}
        self.api.until(self.resource, obj, lambda seen: wanted.items() <= seen.get("status", {}).items())
