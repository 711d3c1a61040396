"""A client of the cluster's API, for one request at a time. Resources go by their plural, such as "pods"."""

import json
import select
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import urlencode

from hosts import Failure

SERVER_IP, PORT = "10.99.0.11", 6443
SERVER = f"https://{SERVER_IP}:{PORT}"
JSON, MERGE = "application/json", "application/merge-patch+json"
COLLECTIONS = {
    "nodes": "/api/v1/nodes",
    "jobs": "/apis/batch/v1/namespaces/default/jobs",
    "daemonsets": "/apis/apps/v1/namespaces/default/daemonsets",
    "deployments": "/apis/apps/v1/namespaces/default/deployments",
    "leases": "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases",
}
Json = dict[str, Any]


def path(resource: str, name: str = "", **query: object) -> str:
    collection = COLLECTIONS.get(resource, f"/api/v1/namespaces/default/{resource}")
    return collection + (f"/{name}" if name else "") + (f"?{urlencode(query)}" if query else "")


def name_of(obj: Json) -> str:
    return str(obj["metadata"]["name"])


def holds(obj: Json, condition: str) -> bool:
    conditions = obj.get("status", {}).get("conditions") or []
    return any(each["type"] == condition and each["status"] == "True" for each in conditions)


def listens(ip: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((ip, port), timeout=1):
        return True
    return False


class Client:
    """Keeps one connection. A watch uses it up, so the request after a watch pays for a TLS handshake."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        self.tls = tls
        self.connection = HTTPSConnection(SERVER_IP, PORT, context=tls, timeout=300)

    def close(self) -> None:
        self.connection.close()

    def send(self, method: str, url: str, body: Json | None = None) -> HTTPResponse:
        """Returns a successful answer, unread."""
        if self.connection.sock and select.select([self.connection.sock], [], [], 0)[0]:
            self.close()  # the server has hung up
        headers = {"Content-Type": MERGE if method == "PATCH" else JSON} if body else {}
        self.connection.request(method, url, json.dumps(body).encode() if body else None, headers)
        answer = self.connection.getresponse()
        if answer.status >= 300:
            raise Failure(f"{method} {url}: {answer.status} {answer.read().decode()[:500]}")
        return answer

    def call(self, method: str, url: str, body: Json | None = None) -> Json:
        return dict(json.load(self.send(method, url, body)))

    def read(self, url: str) -> bytes | None:
        """None while the server is away or refuses."""
        try:
            return self.send("GET", url).read()
        except Failure:
            return None
        except (OSError, HTTPException):
            self.close()
            return None

    def create(self, resource: str, name: str, labels: Json | None = None, **fields: Json) -> Json:
        metadata = {"name": name, **({"labels": labels} if labels else {})}
        return self.call("POST", path(resource), {"metadata": metadata, **fields})

    def patch(self, resource: str, name: str, change: Json) -> Json:
        return self.call("PATCH", path(resource, name), change)

    def delete(self, resource: str, name: str, propagation: str) -> None:
        self.call("DELETE", path(resource, name), {"propagationPolicy": propagation})

    def items(self, resource: str, **query: object) -> list[Json]:
        return list(self.call("GET", path(resource, "", **query))["items"])

    def watch(self, resource: str, since: Json) -> Iterator[Json]:
        """The objects that change after `since`, an object or a list. It ends if the history has run out."""
        url = path(resource, watch="true", resourceVersion=since["metadata"]["resourceVersion"])
        with closing(self), self.send("GET", url) as answer:
            for event in map(json.loads, answer):
                if event["type"] == "ERROR":
                    return
                yield event["object"]

    def until(self, resource: str, obj: Json, done: Callable[[Json], bool]) -> None:
        if not any(name_of(seen) == name_of(obj) and done(seen) for seen in self.watch(resource, obj)):
            raise Failure(f"the watch of {resource} ended before {name_of(obj)} was done")

    def until_ready(self, resource: str, count: int) -> None:
        """Follows a collection until `count` of its objects are Ready."""
        while True:
            listed = self.call("GET", path(resource))
            ready = {name_of(obj) for obj in listed["items"] if holds(obj, "Ready")}
            if len(ready) >= count:
                return
            for obj in self.watch(resource, listed):
                (ready.add if holds(obj, "Ready") else ready.discard)(name_of(obj))
                if len(ready) >= count:
                    return
