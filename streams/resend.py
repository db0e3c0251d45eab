"""Sends dead letters again. What was taken the first time is then a copy, and changes nothing."""

from collections.abc import Iterable

from msgspec import Struct

from forewarn.schemas.payloads import read_events
from forewarn.schemas.records import DeadLetter
from forewarn.schemas.topics import Topics
from forewarn.streams.conflicts import LETTER_ID
from forewarn.streams.ingest import Ingest
from forewarn.streams.kafka.record import DEAD_LETTER_BYTES
from forewarn.streams.spans.records import KEY as SPANS_KEY


class Resent(Struct):
    """`cause` says why some or all of it was not sent."""

    id: str
    sent: bool
    cause: str | None = None


async def resend(letters: Iterable[DeadLetter], ingest: Ingest) -> list[Resent]:
    return [await _resend(letter, ingest) for letter in letters]


def obstacle(letter: DeadLetter, topics: Topics) -> str | None:
    """Why none of it can be sent again as it is."""
    if letter.id.startswith(LETTER_ID):
        return f"it would be refused again, since {letter.cause}"
    if letter.size > DEAD_LETTER_BYTES:
        return f"it is cut short: read it at offset {letter.offset} of its topic"
    if letter.masked and letter.topic == topics.steps:
        return f"its secrets are masked: read it at offset {letter.offset} of its topic"
    if letter.topic not in (topics.steps, topics.outcomes, topics.interventions, topics.notices):
        return f"it is no record of {letter.topic}: {letter.cause}"
    return None


def holds_events(letter: DeadLetter, topics: Topics) -> bool:
    """And not a record of Forewarn's own."""
    return letter.topic in (topics.steps, topics.outcomes) and not letter.key.startswith(SPANS_KEY)


async def _resend(letter: DeadLetter, ingest: Ingest) -> Resent:
    if cause := obstacle(letter, ingest.topics):
        return Resent(letter.id, False, cause)
    if not holds_events(letter, ingest.topics):
        await ingest.publish_record(letter.topic, letter.key, letter.value)
        return Resent(letter.id, True)
    events, refusals = read_events(letter.value)
    await ingest.publish(events)
    if refusals:
        return Resent(letter.id, False, f"{refusals[0]}. Mend it, and post it to /v1/events")
    return Resent(letter.id, True)
