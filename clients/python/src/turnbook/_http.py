"""What the sync and the async client share about requests, refusals and pauses."""

import json
import os
import random
import re
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import httpx

MAX_TRIES = 5
FIRST_PAUSE = 0.2
MAX_PAUSE = 5.0
# This is longer than any wait, or any silence in a stream, so only a dead connection reaches it.
SILENCE = 90.0

Key = str | Callable[[], str]


class TurnbookError(Exception):
    """The server's refusal of a request. code is stable, and is empty if the answer was not Turnbook's."""

    def __init__(self, status: int, code: str, detail: str, retry_after: float = 0) -> None:
        super().__init__(status, code, detail)
        self.status = status
        self.code = code
        self.detail = detail
        self.retry_after = retry_after

    def __str__(self) -> str:
        return self.detail


class UnreachableError(ConnectionError):
    """A request got no whole answer. It may have taken effect."""


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body: Any = None
    query: Mapping[str, str | int | None] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    # once turns retries off, for a request that is not safe to repeat.
    once: bool = False


def path_of(*segments: str) -> str:
    # A URL parser would take these for steps in the path, and the request would reach another route.
    if any(segment in ("", ".", "..") for segment in segments):
        raise ValueError('an id cannot be "", "." or ".."')
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments)


def keyed(key: str | None = None) -> dict[str, str]:
    return {"Idempotency-Key": key or secrets.token_hex(16)}


def encode(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode()


class Endpoint:
    """A deployment's address, with the credential for it."""

    def __init__(self, url: str | None, key: Key | None, tenant: str | None) -> None:
        self.url = (url or os.environ.get("TURNBOOK_URL", "").strip() or "http://127.0.0.1:8787").strip().rstrip("/")
        self._key = key or os.environ.get("TURNBOOK_API_KEY", "").strip()
        self._tenant = tenant
        if not re.match(r"https?://", self.url, re.IGNORECASE):
            raise ValueError("write the URL in full, with http:// or https://")
        if not self._key:
            raise ValueError("there is no key; pass one, or set TURNBOOK_API_KEY")

    def arguments(self, request: Request) -> dict[str, Any]:
        """The request as httpx takes it."""
        key = (self._key if isinstance(self._key, str) else self._key()).strip()
        # httpx's own error would quote the key.
        if not (key.isascii() and key.isprintable()):
            raise ValueError("the key holds a line break or an odd character; pass the key alone")
        headers = {**request.headers, "Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        if self._tenant:
            headers["Turnbook-Tenant"] = self._tenant
        query = {name: value for name, value in request.query.items() if value is not None}
        return {
            "method": request.method,
            "url": self.url + request.path,
            "params": query or None,
            "headers": {name: value.encode() for name, value in headers.items()},
            "content": None if request.body is None else encode(request.body),
            "timeout": SILENCE,
            "follow_redirects": False,
        }

    def refusal(self, response: httpx.Response) -> TurnbookError:
        seconds = response.headers.get("Retry-After", "")
        retry_after = int(seconds) if seconds.isdigit() else 0
        try:
            problem = response.json()
            return TurnbookError(response.status_code, problem["code"], problem["detail"], retry_after)
        except (ValueError, KeyError, TypeError):
            detail = f"{self.url} answered {response.status_code}, and not as Turnbook does; check the URL"
            return TurnbookError(response.status_code, "", detail, retry_after)

    def unreachable(self) -> UnreachableError:
        return UnreachableError(f"no whole answer from {self.url}; check that it is running, and the URL")


def is_overloaded(error: Exception) -> bool:
    """A server that is overloaded has stored nothing, so any request may be repeated."""
    return isinstance(error, TurnbookError) and error.code == "overloaded"


def pause_after(error: TurnbookError | UnreachableError, failures: int, *, forever: bool = False) -> float:
    """How long to wait before the next try. It raises the error if there is to be none."""
    asked = 0.0
    if isinstance(error, TurnbookError):
        # A 429 without a code is a gateway's throttle.
        if error.status < 500 and not is_overloaded(error) and (error.status, error.code) != (429, ""):
            raise error
        asked = error.retry_after
    if failures + 1 >= MAX_TRIES and not forever:
        raise error
    longest = min(MAX_PAUSE, FIRST_PAUSE * (1 << min(failures, 10)))
    return asked + random.uniform(longest / 2, longest)


def pause_while_quiet(last_news: float) -> float:
    """How long to wait before asking again for news. It adds at most a tenth to the time since there was any."""
    return min(MAX_PAUSE, max(FIRST_PAUSE / 2, (time.monotonic() - last_news) / 10))
