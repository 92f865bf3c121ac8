"""Joins streams into one, with no gap and no repeat."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from httpx_sse import EventSource

from .._http import Request, TurnbookError, UnreachableError, path_of, pause_after, pause_while_quiet
from .._runtime import async_sleep
from .._updates import TERMINAL_TYPES, Position, Update
from .transport import AsyncTransport


class AsyncFollower:
    """Follows a session, or one turn of it. Once it has connected, it outlasts any outage."""

    def __init__(
        self,
        transport: AsyncTransport,
        session_id: str,
        after: int = 0,
        turn_id: str | None = None,
        send: Request | None = None,
    ) -> None:
        """With send, the request that makes the turn, it also ends when that turn waits."""
        self._transport = transport
        self._session_id = session_id
        self._position = Position(after, turn_id)
        self._send = send
        self._ends_with_turn = turn_id is not None or send is not None
        self._was_waiting = False
        # Whether the last stream ended cleanly without any news.
        self._is_caught_up = False

    async def follow(self) -> AsyncGenerator[Update, None]:
        has_connected = False
        failures = 0
        last_news = time.monotonic()
        # Only a stream that began after the turn was seen waiting is sure to have had all its events.
        while not (self._was_waiting and self._is_caught_up):
            had_news = False
            try:
                async with aclosing(self._read(await self._next_request())) as updates:
                    async for update in updates:
                        had_news = True
                        has_connected = True
                        failures = 0
                        last_news = time.monotonic()
                        yield update
                        if self._ends_with_turn and update.event and update.event["type"] in TERMINAL_TYPES:
                            return
            except (TurnbookError, UnreachableError) as error:
                await async_sleep(pause_after(error, failures, forever=has_connected))
                failures += 1
                continue
            self._is_caught_up = not had_news
            has_connected = True
            failures = 0
            await async_sleep(pause_while_quiet(last_news))

    async def _next_request(self) -> Request:
        self._is_caught_up = False
        turn_id = self._position.turn_id
        if not self._ends_with_turn or turn_id is None:
            return self._send or Request("GET", path_of("sessions", self._session_id, "events"))
        path = path_of("sessions", self._session_id, "turns", turn_id)
        if self._send:
            turn = await self._transport.call(Request("GET", path))
            self._was_waiting = turn["status"] == "waiting"
        return Request("GET", path + "/events")

    async def _read(self, request: Request) -> AsyncGenerator[Update, None]:
        position = self._position
        headers = {**request.headers, "Accept": "text/event-stream", "Last-Event-ID": str(position.after)}
        # With until=idle the server ends a stream when nothing runs. On AWS an open stream holds a function.
        async with self._transport.open(replace(request, headers=headers, query={"until": "idle"})) as response:
            async for frame in EventSource(response).aiter_sse():
                if not frame.data:
                    continue
                take = position.take_delta if frame.event == "delta" else position.take_event
                if update := take(frame.json()):
                    yield update
