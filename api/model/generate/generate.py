"""Writes the schema table, src/schema/table.txt, whose format src/schema/table.rs describes.

    python3 api/model/generate/generate.py /path/to/kube-apiserver [--kubectl PROGRAM]

The binary gives Go's types, struct tags and protobuf numbers. kubectl must reach a server of the
same version, whose OpenAPI v3 documents give kinds, required fields, defaults, enums and list types.
Only facts are taken, no descriptions.
"""

import argparse
import json
import re
import subprocess
from pathlib import Path
from typing import Any

from descriptors import field_numbers
from gotypes import Binary, Field, Kind

TABLE = Path(__file__).resolve().parent.parent / "src/schema/table.txt"

DOCUMENTS = [
    "api/v1",
    "apis/apiextensions.k8s.io/v1",
    "apis/apps/v1",
    "apis/authentication.k8s.io/v1",
    "apis/authorization.k8s.io/v1",
    "apis/autoscaling/v1",
    "apis/batch/v1",
    "apis/certificates.k8s.io/v1",
    "apis/coordination.k8s.io/v1",
    "apis/discovery.k8s.io/v1",
    "apis/events.k8s.io/v1",
    "apis/networking.k8s.io/v1",
    "apis/node.k8s.io/v1",
    "apis/policy/v1",
    "apis/rbac.authorization.k8s.io/v1",
    "apis/scheduling.k8s.io/v1",
    "apis/storage.k8s.io/v1",
]

SCALARS: dict[int, str] = {
    Kind.BOOL: "bool",
    Kind.INT32: "int32",
    Kind.INT64: "int64",
    Kind.FLOAT64: "float64",
    Kind.STRING: "string",
}

# Structs with a JSON form of their own.
SPECIAL = {
    "meta.Time": "time",
    "meta.MicroTime": "microtime",
    "meta.FieldsV1": "raw",
    "resource.Quantity": "quantity",
    "intstr.IntOrString": "intorstring",
    "runtime.RawExtension": "raw",
    "apiextensions.JSON": "raw",
    "apiextensions.JSONSchemaPropsOrArray": "union",
    "apiextensions.JSONSchemaPropsOrBool": "union",
    "apiextensions.JSONSchemaPropsOrStringArray": "union",
}

Schema = dict[str, Any]


def openapi_name(package: str, name: str) -> str:
    _, *path = package.split("/")
    return ".".join(["io.k8s", *path, name])


def short_name(package: str, name: str) -> str:
    return f"{package.removesuffix('/v1').rsplit('/', 1)[-1]}.{name}"


def word(value: object) -> str:
    """JSON without a space, since spaces separate a line's words."""
    return json.dumps(value, separators=(",", ":")).replace(" ", "\\u0020")


class Table:
    """Collects the text of each type that is asked for, and of all that it refers to."""

    def __init__(self, binary: Binary, schemas: dict[str, Schema]) -> None:
        self.binary = binary
        self.schemas = schemas
        self.numbers = field_numbers(binary.data)
        self.blocks: dict[str, str] = {}

    def shape(self, type_: int) -> str:
        kind = self.binary.kind(type_)
        if kind == Kind.SLICE:
            element = self.binary.element(type_)
            return "bytes" if self.binary.kind(element) == Kind.UINT8 else "[]" + self.shape(element)
        if kind == Kind.MAP:
            return "{}" + self.shape(self.binary.element(type_))
        return self.add(type_) if kind == Kind.STRUCT else SCALARS[kind]

    def add(self, type_: int) -> str:
        package, name = self.binary.struct_name(type_)
        short = short_name(package, name)
        if short in SPECIAL:
            return SPECIAL[short]
        if short not in self.blocks:
            self.blocks[short] = ""  # A type may contain itself.
            schema = self.schemas[openapi_name(package, name)]
            header = [short, openapi_name(package, name)]
            kinds = schema.get("x-kubernetes-group-version-kind", [])
            # DeleteOptions and its like are in every group; the core group stands for all.
            for kind in kinds[:1]:
                header.append("apiVersion=" + f"{kind['group']}/{kind['version']}".lstrip("/"))
            if "x-kubernetes-map-type" in schema:
                header.append("map=" + schema["x-kubernetes-map-type"])
            fields = self.fields(type_, schema, [])
            if set(fields) != set(schema.get("properties", {})):
                raise SystemExit(f"{short} has different fields in the binary and on the server: match their versions")
            self.blocks[short] = "\n\t".join([" ".join(header), *(fields[key] for key in sorted(fields))]) + "\n"
        return short

    def fields(self, type_: int, schema: Schema, outer: list[int] | None) -> dict[str, str]:
        """The lines of a struct's fields, with those of inlined structs. `outer` numbers the way to it."""
        lines: dict[str, str] = {}
        numbers = self.numbers.get(self.binary.struct_name(type_), {})
        for field in self.binary.fields(type_):
            name = field.tags["json"].split(",")[0]
            tagged = re.search(r"name=(\w+)", field.tags.get("protobuf", ""))
            candidates = [name, field.name, tagged[1] if tagged else ""]
            number = next((numbers[key.lower()] for key in candidates if key.lower() in numbers), None)
            if number is None and not {field.name, self.binary.struct_name(type_)[1]} & {"TypeMeta"}:
                raise SystemExit(f"{field.name} of {self.binary.struct_name(type_)} has no protobuf number")
            path = None if outer is None or number is None else [*outer, number]
            if name:
                lines[name] = self.line(name, field, schema, path)
            else:
                lines |= self.fields(field.type, schema, path)
        return lines

    def line(self, name: str, field: Field, parent: Schema, path: list[int] | None) -> str:
        pointer = self.binary.kind(field.type) == Kind.POINTER
        shape = self.shape(self.binary.element(field.type) if pointer else field.type)
        words = [name, ".".join(map(str, path)) if path else "-", "*" * pointer + shape]
        words += [option for option in field.tags["json"].split(",")[1:] if option in ("omitempty", "omitzero")]
        if name in parent.get("required", []):
            words.append("required")
        schema = parent["properties"][name]
        facts = {
            "patch": field.tags.get("patchStrategy"),
            "mergekey": field.tags.get("patchMergeKey"),
            "list": schema.get("x-kubernetes-list-type"),
            "keys": ",".join(schema.get("x-kubernetes-list-map-keys", [])),
            "map": schema.get("x-kubernetes-map-type"),
            "default": word(schema["default"]) if "default" in schema else None,
        }
        if choices := schema.get("items", schema).get("enum"):
            facts["enum"] = word(choices)
        return " ".join(words + [f"{key}={value}" for key, value in facts.items() if value])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("apiserver", type=Path, help="a kube-apiserver binary")
    parser.add_argument("--kubectl", default="kubectl", help="the kubectl to fetch OpenAPI documents with")
    arguments = parser.parse_args()

    def fetch(path: str) -> Any:
        return json.loads(subprocess.check_output([arguments.kubectl, "get", "--raw", path]))

    schemas: dict[str, Schema] = {}
    for document in DOCUMENTS:
        schemas |= fetch(f"/openapi/v3/{document}")["components"]["schemas"]

    binary = Binary(arguments.apiserver)
    table = Table(binary, schemas)
    # A watch event is never a request body, and has no schema of its own for its object.
    wanted = {name for name, schema in schemas.items() if "x-kubernetes-group-version-kind" in schema}
    wanted.discard("io.k8s.apimachinery.pkg.apis.meta.v1.WatchEvent")
    for type_ in binary.named_structs():
        package, name = binary.struct_name(type_)
        if package.startswith("k8s.io/") and openapi_name(package, name) in wanted:
            wanted.remove(openapi_name(package, name))
            table.add(type_)
    if wanted:
        raise SystemExit(f"{arguments.apiserver} lacks {sorted(wanted)}")

    version = fetch("/version")["gitVersion"].split("-")[0].split("+")[0]
    heading = f"# Generated from Kubernetes {version} by api/model/generate/generate.py. Do not edit.\n"
    TABLE.write_text(heading + "".join(table.blocks[name] for name in sorted(table.blocks)))
    print(f"{TABLE}: {len(table.blocks)} types")


if __name__ == "__main__":
    main()
