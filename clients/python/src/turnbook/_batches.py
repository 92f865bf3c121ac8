"""Splits a batch into requests."""

import re
from collections.abc import Iterable, Iterator

from ._http import encode
from .types import BatchItemRequest

# These keep a request within the server's limits on bytes and on JSON values.
ITEMS_PER_REQUEST = 1000
BYTES_PER_REQUEST = 384 << 10


def chunks_of(items: Iterable[BatchItemRequest]) -> Iterator[list[BatchItemRequest]]:
    chunk: list[BatchItemRequest] = []
    total = 0
    for item in items:
        size = len(encode(item))
        if len(chunk) == ITEMS_PER_REQUEST or chunk and total + size > BYTES_PER_REQUEST:
            yield chunk
            chunk = []
            total = 0
        chunk.append(item)
        total += size
    yield chunk


def renumbered(detail: str, sent: int) -> str:
    """Makes a refusal name an item by its place among all of them."""
    return re.sub(r"\bitems\[(\d+)]", lambda found: f"items[{sent + int(found[1])}]", detail)
