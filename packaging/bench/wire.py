"""Many requests at once, over bare HTTP/1.1 connections, so that the load generator is not the bottleneck."""

import asyncio
import json
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Self

from hosts import Failure
from rest import JSON, PORT, SERVER_IP, Json, path

PIECE = 64 * 1024
BROKEN = (OSError, asyncio.IncompleteReadError)


class Wire:
    """One kept-alive connection."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self.head = b""

    @classmethod
    async def open(cls, tls: ssl.SSLContext) -> Self:
        return cls(*await asyncio.open_connection(SERVER_IP, PORT, ssl=tls))

    def close(self) -> None:
        self.writer.transport.abort()

    async def ask(self, method: str, url: str, header: str, body: bytes = b"") -> int:
        """Returns the answer's status. Its body must be read before the next request."""
        head = f"{method} {url} HTTP/1.1\r\nHost: {SERVER_IP}\r\n{header}\r\nContent-Length: {len(body)}\r\n\r\n"
        self.writer.write(head.encode() + body)
        self.head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        return int(self.head[9:12])

    async def pieces(self) -> AsyncIterator[bytes]:
        """The answer's body, as it comes."""
        if b"content-length:" in self.head:
            size = int(self.head.split(b"content-length:")[1].split()[0])
            for start in range(0, size, PIECE):
                yield await self.reader.readexactly(min(PIECE, size - start))
            return
        while size := int(await self.reader.readuntil(b"\r\n"), 16):
            for start in range(0, size, PIECE):
                yield await self.reader.readexactly(min(PIECE, size - start))
            await self.reader.readexactly(2)
        await self.reader.readexactly(2)


async def open_many(tls: ssl.SSLContext, count: int, greet: Callable[[Wire], Awaitable[None]]) -> list[Wire]:
    """Opens a few at a time, as the server bounds the connections that have yet to show a credential."""
    turns = asyncio.Semaphore(16)

    async def one() -> Wire:
        async with turns:
            wire = await Wire.open(tls)
            await greet(wire)
            return wire

    return await asyncio.gather(*(one() for _ in range(count)))


async def post(tls: ssl.SSLContext, resource: str, objects: list[Json], clients: int) -> list[float]:
    """Creates the objects, and returns the seconds that each took."""
    url, waiting = path(resource), [json.dumps(obj).encode() for obj in reversed(objects)]
    latencies: list[float] = []

    async def client() -> None:
        wire = await Wire.open(tls)
        while waiting:
            body, began = waiting.pop(), time.perf_counter()
            status = await wire.ask("POST", url, f"Content-Type: {JSON}", body)
            answer = [piece async for piece in wire.pieces()]
            if status != 201:
                raise Failure(f"POST {url}: {status} {b''.join(answer)[:500]!r}")
            latencies.append(time.perf_counter() - began)
        wire.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return latencies


def post_all(tls: ssl.SSLContext, resource: str, objects: list[Json], clients: int) -> list[float]:
    return asyncio.run(post(tls, resource, objects, clients))
