"""Finds field numbers in the gzipped protobuf descriptors that a Kubernetes binary embeds.

Go's struct tags name field numbers too, but nothing checks them, and some are wrong.
"""

import re
import zlib
from collections.abc import Iterator

GZIP_MAGIC = re.compile(b"\x1f\x8b\x08\x00\x00\x00\x00\x00")
LARGEST_DESCRIPTOR = 1 << 20


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def _records(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """The field number, varint and payload of each record. Descriptors use no other wire types."""
    at = 0
    while at < len(data):
        key, at = _varint(data, at)
        value, at = _varint(data, at)
        length = value if key & 7 == 2 else 0
        yield key >> 3, value, data[at : at + length]
        at += length


def _payloads(data: bytes, number: int) -> list[bytes]:
    return [payload for found, _, payload in _records(data) if found == number]


def field_numbers(binary: bytes) -> dict[tuple[str, str], dict[str, int]]:
    """Maps a Go package path and type name to the numbers of its fields, by lower-case name."""
    messages: dict[tuple[str, str], dict[str, int]] = {}
    for match in GZIP_MAGIC.finditer(binary):
        try:
            file = zlib.decompressobj(31).decompress(binary[match.start() : match.start() + LARGEST_DESCRIPTOR])
        except zlib.error:
            continue
        found = re.match(rb"\n.{1,2}?(k8s\.io/[\w./-]+)/generated\.proto", file, re.DOTALL)
        if not found:
            continue
        for message in _payloads(file, 4):
            messages[found[1].decode(), _payloads(message, 1)[0].decode()] = {
                _payloads(field, 1)[0].decode().lower(): value
                for field in _payloads(message, 2)
                for number, value, _ in _records(field)
                if number == 3
            }
    return messages
