"""The client."""

import itertools
import json
import secrets
import time
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self, Unpack, cast

import httpx

from .. import types
from .._batches import chunks_of, renumbered
from .._http import (
    MAX_PAUSE,
    Endpoint,
    Key,
    Request,
    TurnbookError,
    UnreachableError,
    keyed,
    path_of,
    pause_after,
    pause_while_quiet,
)
from .._runtime import AsyncTool, async_call, async_for_each, async_sleep
from .._updates import Update
from .follower import AsyncFollower
from .transport import AsyncTransport

LONGEST_WAIT: dict[str, str | int] = {"wait": 60, "until": "idle"}
IN_PROGRESS = ("scheduled", "queued", "running")


def send_request(session_id: str, key: str | None, request: types.TurnRequest) -> Request:
    return Request("POST", path_of("sessions", session_id, "turns"), request, headers=keyed(key))


class AsyncTurnbook:
    """A client of one deployment. It makes idempotency keys, retries what is safe to repeat, and resumes streams."""

    def __init__(
        self,
        url: str | None = None,
        key: Key | None = None,
        *,
        tenant: str | None = None,
        http: httpx.AsyncClient | None = None,
    ) -> None:
        """url and key default to TURNBOOK_URL and TURNBOOK_API_KEY. tenant is whom an operator key acts for."""
        self._transport = AsyncTransport(Endpoint(url, key, tenant), http or httpx.AsyncClient())
        self._call = self._transport.call

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._transport.http.aclose()

    async def request(self, method: str, path: str, body: Any = None) -> Any:
        """Calls a route that has no method of its own. A POST is not retried, since it might act twice."""
        return await self._call(Request(method, path, body, once=method.upper() == "POST"))

    def paginate(self, path: str, **query: str | int | None) -> AsyncGenerator[Any, None]:
        """Yields every item of every page of a list."""
        return self._pages(path, {"limit": 100, **query}, "cursor")

    async def _pages(self, path: str, query: dict[str, str | int | None], cursor: str) -> AsyncGenerator[Any, None]:
        while True:
            page = await self._call(Request("GET", path, query=query))
            for item in page["data"]:
                yield item
            if not page["next_cursor"]:
                return
            query[cursor] = page["next_cursor"]

    async def open_session(self, **options: Unpack[types.SessionRequest]) -> types.Session:
        """Opens a session, or returns it if it is open with the same options. Without an id, it makes one up."""
        body = {**options, "id": options.get("id") or f"sess_{secrets.token_hex(16)}"}
        return cast(types.Session, await self._call(Request("POST", "/v1/sessions", body)))

    async def session(self, session_id: str) -> types.Session:
        return cast(types.Session, await self._call(Request("GET", path_of("sessions", session_id))))

    def sessions(self, user: str | None = None) -> AsyncGenerator[types.Session, None]:
        """Lists an end user's sessions, or everyone's, newest first."""
        return self.paginate("/v1/sessions", user=user)

    def find_sessions(
        self,
        *,
        user: str | None = None,
        agent: str | None = None,
        status: str | None = None,
        since: datetime | None = None,
        before: datetime | None = None,
        metadata: Mapping[str, str | int | float | bool] | None = None,
    ) -> AsyncGenerator[types.Session, None]:
        """Lists the sessions that match every filter, newest first. since and before bound when one was opened."""
        query: dict[str, str | None] = {"user": user, "agent": agent, "status": status}
        for name, moment in (("from", since), ("to", before)):
            query[name] = moment.astimezone(UTC).isoformat() if moment else None
        for key, value in (metadata or {}).items():
            query[f"metadata.{key}"] = value if isinstance(value, str) else json.dumps(value)
        return self.paginate("/v1/sessions", **query)

    async def update_session(self, session_id: str, **patch: Unpack[types.SessionUpdateRequest]) -> types.Session:
        """Changes a session's title or metadata. Metadata is merged key by key, and None removes a key."""
        return cast(types.Session, await self._call(Request("PATCH", path_of("sessions", session_id), patch)))

    async def erase_user(self, user: str) -> types.ErasedUser:
        """Has an end user's sessions purged, and their id taken out of the bill. Repeat it until purged is true."""
        return cast(types.ErasedUser, await self._call(Request("DELETE", path_of("users", user))))

    async def delete_session(self, session_id: str) -> types.DeletedSession:
        return cast(types.DeletedSession, await self._call(Request("DELETE", path_of("sessions", session_id))))

    async def create_token(self, session_id: str, **options: Unpack[types.TokenRequest]) -> types.Token:
        """Makes a credential for one session, to give to a browser."""
        return cast(types.Token, await self._call(Request("POST", path_of("sessions", session_id, "tokens"), options)))

    def events(self, session_id: str, after: int = 0) -> AsyncGenerator[types.Event, None]:
        """Lists a session's events so far."""
        return self._pages(path_of("sessions", session_id, "events"), {"after": after, "limit": 1000}, "after")

    async def send(
        self, session_id: str, *, idempotency_key: str | None = None, **request: Unpack[types.TurnRequest]
    ) -> types.Turn:
        """Returns once a turn is accepted. Set the key if your own process may repeat the request after a crash."""
        return cast(types.Turn, await self._call(send_request(session_id, idempotency_key, request)))

    async def run(
        self, session_id: str, *, idempotency_key: str | None = None, **request: Unpack[types.TurnRequest]
    ) -> types.Turn:
        """send and then wait. A turn that fails is no error: see its status."""
        sending = replace(send_request(session_id, idempotency_key, request), query=LONGEST_WAIT)
        turn: types.Turn = await self._call(sending)
        return await self.wait(turn) if turn["status"] in IN_PROGRESS else turn

    async def wait(self, turn: types.Turn) -> types.Turn:
        """Returns a turn once it has ended, or waits for a person, a client or an async tool."""
        request = Request("GET", path_of("sessions", turn["session_id"], "turns", turn["id"]), query=LONGEST_WAIT)
        last_news = time.monotonic()
        while True:
            asked = time.monotonic()
            turn = await self._call(request)
            if turn["status"] not in IN_PROGRESS:
                return turn
            # A quick answer means that nothing runs. After a long one, the turn may end at any moment.
            if time.monotonic() - asked > MAX_PAUSE:
                last_news = time.monotonic()
            await async_sleep(pause_while_quiet(last_news))

    async def turn(self, session_id: str, turn_id: str) -> types.Turn:
        return cast(types.Turn, await self._call(Request("GET", path_of("sessions", session_id, "turns", turn_id))))

    def turns(self, session_id: str) -> AsyncGenerator[types.Turn, None]:
        """Lists a session's turns, oldest first."""
        return self.paginate(path_of("sessions", session_id, "turns"))

    def model_requests(self, turn: types.Turn) -> AsyncGenerator[types.ModelStep, None]:
        """Lists what a turn has sent to its model, step by step. It needs the scope admin."""
        return self.paginate(path_of("sessions", turn["session_id"], "turns", turn["id"], "requests"))

    async def cancel(self, turn: types.Turn) -> types.Turn:
        """Ends a turn. One that has ended stays as it is."""
        path = path_of("sessions", turn["session_id"], "turns", turn["id"], "cancel")
        return cast(types.Turn, await self._call(Request("POST", path)))

    def stream(
        self, session_id: str, *, idempotency_key: str | None = None, **request: Unpack[types.TurnRequest]
    ) -> AsyncGenerator[Update, None]:
        """Sends a turn, and yields its events and text until it ends or waits. The first event has the turn's id."""
        send = send_request(session_id, idempotency_key, request)
        return AsyncFollower(self._transport, session_id, send=send).follow()

    def follow_turn(self, turn: types.Turn, after: int = 0) -> AsyncGenerator[Update, None]:
        """Yields a turn through its waits, until it ends. Text comes as it is written if it was sent with stream."""
        return AsyncFollower(self._transport, turn["session_id"], after, turn["id"]).follow()

    def follow(self, session_id: str, after: int = 0) -> AsyncGenerator[Update, None]:
        """Yields what happens in a session after an event, for as long as you read."""
        return AsyncFollower(self._transport, session_id, after).follow()

    def approvals(self) -> AsyncGenerator[types.Approval, None]:
        """Lists what waits for a person, longest wait first."""
        return self.paginate("/v1/approvals")

    async def answer(
        self,
        session_id: str,
        call: types.Pending | types.Approval | types.ApprovalRequested,
        **answer: Unpack[types.ApprovalRequest],
    ) -> types.ApprovalResolved:
        """Allows or denies a call as it is here. An allow is refused if it has changed. Pass arguments to edit it."""
        body: dict[str, Any] = {"revision": call.get("revision"), **answer}
        if call.get("revision", 1) > 1:
            body.setdefault("arguments", call["arguments"])
        path = path_of("sessions", session_id, "calls", call["call_id"], "approval")
        return cast(types.ApprovalResolved, await self._call(Request("POST", path, body, headers=keyed())))

    async def post_result(
        self, session_id: str, call_id: str, **result: Unpack[types.ResultRequest]
    ) -> types.PostedResult:
        """Gives the result of a client tool or an async tool, or says how an unknown call ended."""
        if result["output"] is None:
            result["output"] = ""
        path = path_of("sessions", session_id, "calls", call_id, "result")
        return cast(types.PostedResult, await self._call(Request("POST", path, result)))

    async def serve_tools(self, turn: types.Turn, tools: Mapping[str, AsyncTool]) -> types.Turn:
        """Runs a turn's client tools until it has ended, or waits only for something else.

        A tool gets the arguments and the call, and the model is told what it returns or raises. A round's calls run at
        once. If the process dies before a result is posted, the call is offered again, so use its call_id as the
        idempotency key of any side effect.
        """
        while True:
            turn = await self.wait(turn)
            mine = [call for call in turn["pending"] if (call["kind"], call["runner"]) == ("result", "client")]
            calls = [call for call in mine if call["name"] in tools]
            if not calls:
                return turn
            await async_for_each(partial(self._serve, turn["session_id"], tools), calls)

    async def _serve(self, session_id: str, tools: Mapping[str, AsyncTool], call: types.Pending) -> None:
        result: types.ResultRequest
        try:
            result = {"output": await async_call(tools[call["name"]], call)}
        except Exception as error:  # noqa: BLE001 - the model is told of any error.
            result = {"output": str(error) or type(error).__name__, "is_error": True}
        try:
            await self._deliver(session_id, call["call_id"], result)
        except TurnbookError as error:
            # A conflict means that the call has already ended some other way.
            if error.status != 409:
                raise

    async def _deliver(self, session_id: str, call_id: str, result: types.ResultRequest) -> None:
        try:
            await self.post_result(session_id, call_id, **result)
        except (TypeError, ValueError, TurnbookError) as error:
            if isinstance(error, TurnbookError) and error.status not in (413, 422):
                raise
            output = f"The tool ran, but its output could not be delivered: {error}"
            await self.post_result(session_id, call_id, output=output, is_error=True)

    async def send_batch(
        self,
        agent: str,
        items: Iterable[types.BatchItemRequest],
        *,
        id: str | None = None,
        output_schema: Any = None,
        notify: list[str] | None = None,
    ) -> types.Batch:
        """Sends any number of items, in as many requests as they need. With the same id, no item runs twice."""
        batch_id = id or f"batch_{secrets.token_hex(16)}"
        body = {"id": batch_id, "agent": agent, "output_schema": output_schema, "notify": notify}
        sent = 0
        for chunk in chunks_of(items):
            try:
                batch = await self._call(Request("POST", "/v1/batches", {**body, "items": chunk}))
            except TurnbookError as error:
                error.detail = renumbered(error.detail, sent)
                raise
            sent += len(chunk)
        return cast(types.Batch, batch)

    async def batch(self, batch_id: str) -> types.Batch:
        return cast(types.Batch, await self._call(Request("GET", path_of("batches", batch_id))))

    def batches(self) -> AsyncGenerator[types.Batch, None]:
        """Lists batches, newest first."""
        return self.paginate("/v1/batches")

    async def follow_batch(self, batch_id: str) -> AsyncGenerator[types.Batch, None]:
        """Yields a batch now, and whenever its counts have changed, until it has ended."""
        counts = None
        failures = 0
        last_news = time.monotonic()
        while True:
            try:
                batch = await self._call(Request("GET", path_of("batches", batch_id), once=True))
            except (TurnbookError, UnreachableError) as error:
                await async_sleep(pause_after(error, failures, forever=counts is not None))
                failures += 1
                continue
            failures = 0
            if batch["counts"] != counts or batch["status"] != "running":
                counts = batch["counts"]
                last_news = time.monotonic()
                yield batch
            if batch["status"] != "running":
                return
            await async_sleep(pause_while_quiet(last_news))

    async def batch_results(self, batch_id: str, status: str | None = None) -> AsyncGenerator[types.BatchResult, None]:
        """Yields the items that have a status, or all of them, in the order of their keys."""
        request = Request("GET", path_of("batches", batch_id, "results"), query={"status": status})
        # After a broken connection the results are read again, and these are skipped.
        given: set[str] = set()
        for failures in itertools.count():
            try:
                async with aclosing(self._transport.lines(request)) as results:
                    async for result in results:
                        if result["key"] not in given:
                            given.add(result["key"])
                            yield result
                return
            except (TurnbookError, UnreachableError) as error:
                await async_sleep(pause_after(error, failures))

    async def retry_batch(self, batch_id: str) -> types.Batch:
        """Gives each failed item another attempt, in its own session."""
        request = Request("POST", path_of("batches", batch_id, "retry"), headers=keyed())
        return cast(types.Batch, await self._call(request))

    async def cancel_batch(self, batch_id: str) -> types.Batch:
        """Has every item cancelled that has not ended. follow_batch shows when that is done."""
        return cast(types.Batch, await self._call(Request("POST", path_of("batches", batch_id, "cancel"))))
