"""Calls a Turnbook deployment. The types of its JSON are in turnbook.types."""

from ._async.client import AsyncTurnbook
from ._http import TurnbookError, UnreachableError
from ._sync.client import Turnbook
from ._updates import Update
from ._verify import ToolCaller, VerificationError, verify_notification, verify_tool_request

__all__ = [
    "AsyncTurnbook",
    "ToolCaller",
    "Turnbook",
    "TurnbookError",
    "UnreachableError",
    "Update",
    "VerificationError",
    "verify_notification",
    "verify_tool_request",
]
