"""A registry on the hub, with two images that are built from this machine's static busybox."""

import gzip
import hashlib
import io
import json
import platform
import ssl
import subprocess
import tarfile
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import Path

from hosts import HUB_IP, REGISTRY, Failure, Host, wait_for
from programs import find
from rest import Json, listens

IMAGE, PAUSE = f"{REGISTRY}/busybox:1", f"{REGISTRY}/pause:1"
SLEEP = "trap exit TERM; sleep inf & wait"
OCI = "application/vnd.oci.image"
PLATFORM = {"os": "linux", "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine())}


def serve(hub: Host, lab: Path) -> None:
    (lab / "registry.yml").write_text(json.dumps({
        "version": "0.1", "storage": {"filesystem": {"rootdirectory": "/var/lib/registry"}},
        "log": {"level": "warn", "accesslog": {"disabled": True}},
        "http": {"addr": f"{HUB_IP}:443", "tls": {"certificate": f"{lab}/tls.crt", "key": f"{lab}/tls.key"}}}))
    hub.spawn("registry", ["docker-registry", "serve", f"{lab}/registry.yml"])
    wait_for("the registry listens", lambda: listens(HUB_IP, 443))
    layer = busybox()
    with closing(HTTPSConnection(HUB_IP, context=ssl.create_default_context(cafile=lab / "ca.crt"))) as registry:
        push(registry, "busybox", layer, {"Cmd": ["sh"]})
        push(registry, "pause", layer, {"Entrypoint": ["sh", "-c", SLEEP]})


def busybox() -> bytes:
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        def add(name: str, kind: bytes, content: bytes = b"", link: str = "") -> None:
            entry = tarfile.TarInfo(name)
            entry.type, entry.size, entry.linkname = kind, len(content), link
            entry.mode = 0o1777 if name == "tmp" else 0o755
            archive.addfile(entry, io.BytesIO(content))

        for folder in ("bin", "etc", "tmp", "root"):
            add(folder, tarfile.DIRTYPE)
        add("bin/busybox", tarfile.REGTYPE, find("busybox").read_bytes())
        for applet in subprocess.check_output(["busybox", "--list"], text=True).split():
            if applet != "busybox":
                add(f"bin/{applet}", tarfile.SYMTYPE, link="busybox")
        add("etc/passwd", tarfile.REGTYPE, b"root:x:0:0::/root:/bin/sh\n")
        add("etc/group", tarfile.REGTYPE, b"root:x:0:\n")
    return out.getvalue()


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def push(registry: HTTPSConnection, name: str, layer: bytes, config: Json) -> None:
    """The tag names an index, as most public images' tags do."""
    def send(method: str, url: str, data: bytes = b"", kind: str = "application/octet-stream") -> str:
        registry.request(method, url.removeprefix(f"https://{HUB_IP}"), data, {"Content-Type": kind})
        answer = registry.getresponse()
        text = answer.read()
        if answer.status >= 300:
            raise Failure(f"the registry refused {method} {url}: {answer.status} {text!r}")
        return answer.headers["Location"]

    def blob(kind: str, data: bytes) -> Json:
        send("PUT", f"{send('POST', f'/v2/{name}/blobs/uploads/')}&digest={digest(data)}", data)
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}

    def manifest(kind: str, fields: Json, tag: str = "") -> Json:
        data = json.dumps({"schemaVersion": 2, "mediaType": f"{OCI}.{kind}", **fields}).encode()
        send("PUT", f"/v2/{name}/manifests/{tag or digest(data)}", data, f"{OCI}.{kind}")
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}

    settings = PLATFORM | {
        "config": {"Env": ["PATH=/bin"], **config}, "rootfs": {"type": "layers", "diff_ids": [digest(layer)]}}
    image = manifest("manifest.v1+json", {
        "config": blob("config.v1+json", json.dumps(settings).encode()),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(layer, mtime=0))]})
    manifest("index.v1+json", {"manifests": [image | {"platform": PLATFORM}]}, tag="1")
