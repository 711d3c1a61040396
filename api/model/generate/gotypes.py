"""Reads the type descriptors that the Go linker leaves in a 64-bit little-endian ELF binary.

They hold what no published schema does: which fields are pointers, and each field's struct tag.
The layouts are those of Go's `internal/abi` package, as of Go 1.24.
"""

import enum
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


class Kind(enum.IntEnum):
    """The values of `reflect.Kind` that API types use."""

    BOOL = 1
    INT32 = 5
    INT64 = 6
    UINT8 = 8
    FLOAT64 = 14
    MAP = 21
    POINTER = 22
    SLICE = 23
    STRING = 24
    STRUCT = 25


HEADER_SIZE = 48
STRUCT_SIZE = HEADER_SIZE + 32
FIELD_SIZE = 24
FLAG_NAMED = 4
NAME_HAS_TAG = 2
RELOCATION_RELATIVE = {8, 1027}  # x86-64 and AArch64


@dataclass(frozen=True)
class Field:
    name: str
    type: int
    tags: dict[str, str]


class Binary:
    """A Go program. A type is known by the address of its descriptor."""

    def __init__(self, path: Path) -> None:
        self.data = path.read_bytes()
        if self.data[:6] != b"\x7fELF\x02\x01":
            raise SystemExit(f"{path} is not a 64-bit little-endian ELF file")
        (table,) = struct.unpack_from("<Q", self.data, 0x28)
        count, names = struct.unpack_from("<HH", self.data, 0x3C)
        headers = [struct.unpack_from("<IIQQQQ", self.data, table + 64 * i) for i in range(count)]
        self.sections: dict[str, tuple[int, int, int]] = {}
        for name, _, _, address, offset, size in headers:
            start = headers[names][4] + name
            self.sections[self.data[start : self.data.index(0, start)].decode()] = (address, offset, size)

        # A position-independent binary keeps its descriptors, and their pointers, apart.
        prefix = ".data.rel.ro" if ".data.rel.ro.typelink" in self.sections else ""
        self.base, offset, size = self.sections[prefix or ".rodata"]
        self.to_offset = offset - self.base
        self.links = self._section(prefix + ".typelink")
        self.relocated = {
            address: target
            for address, info, target in struct.iter_unpack("<QQQ", self._section(".rela"))
            if info in RELOCATION_RELATIVE
        }

    def _section(self, name: str) -> bytes:
        _, offset, size = self.sections.get(name, (0, 0, 0))
        return self.data[offset : offset + size]

    def _int(self, address: int, size: int) -> int:
        start = address + self.to_offset
        return int.from_bytes(self.data[start : start + size], "little")

    def _pointer(self, address: int) -> int:
        return self.relocated.get(address) or self._int(address, 8)

    def _text(self, address: int) -> tuple[str, int]:
        """A string that follows its varint length, and the address after it."""
        length = shift = 0
        while True:
            byte = self._int(address, 1)
            address += 1
            length |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                start = address + self.to_offset
                return self.data[start : start + length].decode(), address + length

    def _name_at(self, address: int) -> str:
        return self._text(self.base + self._int(address, 4) + 1)[0]

    def kind(self, type_: int) -> int:
        return self._int(type_ + 23, 1) & 0x1F

    def element(self, type_: int) -> int:
        """What a pointer points to, or what a slice or map holds."""
        return self._pointer(type_ + HEADER_SIZE + (8 if self.kind(type_) == Kind.MAP else 0))

    def struct_name(self, type_: int) -> tuple[str, str]:
        """The package path and name of a named struct."""
        return self._name_at(type_ + STRUCT_SIZE), self._name_at(type_ + 40).rsplit(".", 1)[-1]

    def fields(self, type_: int) -> Iterator[Field]:
        first = self._pointer(type_ + HEADER_SIZE + 8)
        for index in range(self._int(type_ + HEADER_SIZE + 16, 8)):
            field = first + FIELD_SIZE * index
            address = self._pointer(field)
            name, end = self._text(address + 1)
            tag = self._text(end)[0] if self._int(address, 1) & NAME_HAS_TAG else ""
            yield Field(name, self._pointer(field + 8), dict(re.findall(r'(\w+):"([^"]*)"', tag)))

    def named_structs(self) -> Iterator[int]:
        """Every named struct that the program has a pointer type for."""
        for (offset,) in struct.iter_unpack("<i", self.links):
            if self.kind(self.base + offset) == Kind.POINTER:
                target = self.element(self.base + offset)
                if self.kind(target) == Kind.STRUCT and self._int(target + 20, 1) & FLAG_NAMED:
                    yield target
