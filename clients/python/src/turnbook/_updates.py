"""Turns a stream's frames into text that only ever needs appending."""

from dataclasses import dataclass, field

from .types import Delta, Event

TERMINAL_TYPES = ("turn.completed", "turn.failed", "turn.cancelled")


@dataclass(frozen=True)
class Update:
    """The next event, the next piece of the agent's text, or both."""

    event: Event | None = None
    """None for text that is still being written."""
    text: str = ""
    """Continues the agent's message. With a message event, it is whatever of that had not been given yet."""
    anew: bool = False
    """The text given so far for this message came from a failed attempt, and text replaces it."""


@dataclass
class Preview:
    message_id: str
    attempt: int
    pieces: list[str] = field(default_factory=list)
    length: int = 0


@dataclass
class Position:
    """What a reader has had: the last event, its turn, and the start of the next message."""

    after: int
    turn_id: str | None = None
    preview: Preview | None = None

    def take_delta(self, delta: Delta) -> Update | None:
        """Skips a delta that does not continue what has been given. The whole message makes up for it."""
        if self.preview is None and delta["offset"] == 0:
            self.preview = Preview(delta["message_id"], delta["attempt"])
        preview = self.preview
        place = (delta["message_id"], delta["attempt"], delta["offset"])
        if preview is None or place != (preview.message_id, preview.attempt, preview.length):
            return None
        preview.pieces.append(delta["text"])
        preview.length += len(delta["text"])
        return Update(text=delta["text"])

    def take_event(self, event: Event) -> Update:
        self.after = event["seq"]
        self.turn_id = event.get("turn_id")
        preview = self.preview
        if event["type"] == "message" or event["type"] in TERMINAL_TYPES:
            self.preview = None
        if event["type"] != "message":
            return Update(event)
        message = event["data"]
        if preview is None:
            return Update(event, message["text"])
        if preview.message_id == message["message_id"] and message["text"].startswith("".join(preview.pieces)):
            return Update(event, message["text"][preview.length :])
        return Update(event, message["text"], anew=True)
