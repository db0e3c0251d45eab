"""A Kafka record, whichever client read it."""

from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

from confluent_kafka import Message

from forewarn.schemas.fields import to_moment
from forewarn.schemas.masking import SECRETS, Mask, without_secrets
from forewarn.schemas.records import DeadLetter
from forewarn.streams.asks import HEADER

# What is left of Kafka's default limit of 1 MiB a record once base64 has added a third.
DEAD_LETTER_BYTES = 720_000
_KEY_BYTES = 4_096
_CAUSES = 10


def ask_in(headers: Any) -> bytes | None:
    return dict(headers).get(HEADER) if headers else None


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    key: bytes
    value: bytes
    timestamp: float
    """In seconds. Producers set it, so it may be anything."""
    ask: bytes | None = None

    @classmethod
    def of(cls, message: Message) -> Self:
        return cls(
            message.topic() or "",
            message.partition() or 0,
            message.offset() or 0,
            message.key() or b"",
            message.value() or b"",
            message.timestamp()[1] / 1000,
            ask_in(message.headers()),
        )

    @property
    def time(self) -> datetime:
        try:
            return to_moment(self.timestamp)
        except ValueError:
            return datetime.now(UTC)

    def dead_letter(self, causes: list[str], mask: Mask) -> DeadLetter:
        more = [f"and {len(causes) - _CAUSES:,} more"] if len(causes) > _CAUSES else []
        sent = mask.raw(self.value)
        value, cause = SECRETS.raw(sent), mask.text("; ".join(causes[:_CAUSES] + more))
        key = self.key if b"/" in self.key else SECRETS.raw(mask.raw(self.key))  # ids stay
        return DeadLetter(
            # With the timestamp, since offsets start again in a new broker or topic.
            id=f"{self.topic}/{self.partition}/{self.offset}/{round(self.timestamp * 1000)}",
            time=datetime.now(UTC),
            cause=without_secrets(cause, sent, value),
            topic=self.topic,
            partition=self.partition,
            offset=self.offset,
            key=key[:_KEY_BYTES],
            value=value[:DEAD_LETTER_BYTES],
            size=len(self.value),
            masked=value != sent,
        )
