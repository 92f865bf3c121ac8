"""The few things that differ between the sync and the async client by more than await."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .types import Pending

Tool = Callable[[Any, Pending], Any]
AsyncTool = Callable[[Any, Pending], Awaitable[Any] | Any]

sleep = time.sleep
async_sleep = asyncio.sleep


def call_tool(tool: Tool, call: Pending) -> Any:
    return tool(call["arguments"], call)


async def async_call(tool: AsyncTool, call: Pending) -> Any:
    output = tool(call["arguments"], call)
    return await output if inspect.isawaitable(output) else output


def for_each(serve: Callable[[Pending], None], calls: Sequence[Pending]) -> None:
    with ThreadPoolExecutor() as threads:
        list(threads.map(serve, calls))


async def async_for_each(serve: Callable[[Pending], Awaitable[None]], calls: Sequence[Pending]) -> None:
    await asyncio.gather(*map(serve, calls))
