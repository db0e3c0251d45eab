"""Sends dead letters again. What was taken the first time is then a copy, and changes nothing."""

from collections.abc import Iterable

from msgspec import Struct

from forewarn.schemas.payloads import read_events
from forewarn.schemas.records import DeadLetter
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


async def _resend(letter: DeadLetter, ingest: Ingest) -> Resent:
    topics = ingest.topics
    if letter.id.startswith(LETTER_ID):
        return Resent(letter.id, False, f"it would be refused again, since {letter.cause}")
    if letter.size > DEAD_LETTER_BYTES:
        cause = f"it is cut short: read it at offset {letter.offset} of its topic"
        return Resent(letter.id, False, cause)
    if letter.masked and letter.topic == topics.steps:
        cause = f"its secrets are masked: read it at offset {letter.offset} of its topic"
        return Resent(letter.id, False, cause)
    if letter.topic in (topics.interventions, topics.notices) or (
        letter.topic == topics.steps and letter.key.startswith(SPANS_KEY)
    ):
        await ingest.publish_record(letter.topic, letter.key, letter.value)
        return Resent(letter.id, True)
    if letter.topic not in (topics.steps, topics.outcomes):
        return Resent(letter.id, False, f"it is no record of {letter.topic}: {letter.cause}")
    events, refusals = read_events(letter.value)
    await ingest.publish(events)
    if refusals:
        return Resent(letter.id, False, f"{refusals[0]}. Mend it, and post it to /v1/events")
    return Resent(letter.id, True)
