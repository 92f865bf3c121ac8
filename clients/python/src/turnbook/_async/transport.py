"""Sends requests, and reads their answers."""

import itertools
import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx

from .._http import Endpoint, Request, TurnbookError, UnreachableError, is_overloaded, pause_after
from .._runtime import async_sleep


class AsyncTransport:
    def __init__(self, endpoint: Endpoint, http: httpx.AsyncClient) -> None:
        self.endpoint = endpoint
        self.http = http

    @asynccontextmanager
    async def open(self, request: Request) -> AsyncIterator[httpx.Response]:
        """Sends a request once."""
        try:
            async with self.http.stream(**self.endpoint.arguments(request)) as response:
                if not response.is_success:
                    await response.aread()
                    raise self.endpoint.refusal(response)
                yield response
        except httpx.TransportError as error:
            raise self.endpoint.unreachable() from error

    async def call(self, request: Request) -> Any:
        """Sends a request, with retries, and parses its answer."""
        for failures in itertools.count():
            try:
                async with self.open(request) as response:
                    content = await response.aread()
                break
            except (TurnbookError, UnreachableError) as error:
                if request.once and not is_overloaded(error):
                    raise
                await async_sleep(pause_after(error, failures))
        try:
            return json.loads(content)
        except ValueError:
            raise self.endpoint.refusal(response) from None

    async def lines(self, request: Request) -> AsyncGenerator[Any, None]:
        """Reads JSON Lines. httpx's own lines also end at characters that JSON allows in a string."""
        async with self.open(request) as response:
            unfinished = bytearray()
            async for piece in response.aiter_bytes():
                *ends, rest = piece.split(b"\n")
                for end in ends:
                    yield json.loads(unfinished + end)
                    unfinished.clear()
                unfinished += rest
