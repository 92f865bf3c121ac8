"""Checks that a request comes from Turnbook."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import unquote

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from .types import Author, Notification


class Headers(Protocol):
    """A request's headers, as any framework has them."""

    def items(self) -> Iterable[tuple[str, str]]: ...


class VerificationError(Exception):
    """A request was not signed with the secret, has been changed, or is over five minutes old."""


@dataclass(frozen=True)
class ToolCaller:
    """Whom a tool's request is for, and who approved it. Use call_id as the idempotency key of the side effect."""

    tenant: str
    session_id: str
    call_id: str
    user: str | None
    approved_by: list[Author]


def _verified(secret: str, headers: Headers, body: bytes) -> dict[str, str]:
    by_name = {name.lower(): value for name, value in headers.items()}
    webhook = Webhook(secret.strip())
    try:
        webhook.verify(body, by_name, json_parse=False)
    except (WebhookVerificationError, ValueError) as error:
        raise VerificationError(f"the request is not Turnbook's: {error}") from error
    return by_name


def verify_notification(secret: str, headers: Headers, body: bytes) -> Notification:
    """Checks a webhook's signature, and returns its notification. body must be the bytes as they came."""
    _verified(secret, headers, body)
    notification: Notification = json.loads(body)
    return notification


def verify_tool_request(secret: str, method: str, url: str, headers: Headers, body: bytes) -> ToolCaller:
    """Checks a request to an HTTP tool that has a secret. url is the whole URL as Turnbook sent it."""
    by_name = _verified(secret, headers, body)
    identity = [by_name.get(f"turnbook-{name}", "") for name in ("tenant", "session", "call", "user", "approved-by")]
    digest = hashlib.sha256("\n".join([method, url, *identity]).encode()).hexdigest()
    if by_name["webhook-id"] != f"req_{digest}":
        raise VerificationError("the request's method, URL or identity differs from what was signed")
    tenant, session_id, call_id, user, approved_by = identity
    return ToolCaller(tenant, session_id, call_id, unquote(user) or None, json.loads(approved_by or "[]"))
