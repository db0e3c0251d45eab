"""The records that were refused, each with what can be done about it."""

from typing import Annotated, NamedTuple

from msgspec import Meta

from forewarn.console.sources import Facts, Sources
from forewarn.gateway.http import Refused
from forewarn.history.dead_letter_list import find_dead_letters, list_dead_letters
from forewarn.history.paging import Paging
from forewarn.history.store import History
from forewarn.schemas.fields import RecordId
from forewarn.schemas.payloads import read_events, refused_parts
from forewarn.schemas.records import DeadLetter
from forewarn.schemas.topics import Topics
from forewarn.streams import resend

CHARACTERS = 10_000
"""Of each letter in the list. Its own page has it whole."""


class Filter(Paging, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=50)] = 20
    id: RecordId | None = None


class Shown(NamedTuple):
    letter: DeadLetter
    text: str
    """Its events that are at fault, or else all of it."""
    taken: int
    """Its other events."""
    needs_mending: bool
    obstacle: str | None


async def show(sources: Sources, asked: Filter) -> Facts:
    def read(history: History) -> Facts:
        page = None if asked.id else list_dead_letters(history, asked)
        ids = [letter.id for letter in page.items] if page else [asked.id or ""]
        letters = [_shown(one, sources.topics) for one in find_dead_letters(history, ids)[::-1]]
        return {"letters": letters, "later": page and page.next, "most": CHARACTERS}

    facts = await sources.lanes.searches.look_up(read)
    if asked.id and not facts["letters"]:
        raise Refused(404, "history has no such dead letter")
    return facts


def _shown(letter: DeadLetter, topics: Topics) -> Shown:
    obstacle, whole = resend.obstacle(letter, topics), letter.value.decode(errors="replace")
    if not resend.holds_events(letter, topics):
        return Shown(letter, whole, 0, False, obstacle)
    if not (parts := refused_parts(letter.value)):
        return Shown(letter, whole, 0, obstacle is not None, obstacle)
    text = b"\n".join(parts).decode(errors="replace")
    return Shown(letter, text, len(read_events(letter.value)[0]), True, obstacle)
