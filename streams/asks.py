"""What a gateway asks of a run's worker, and the reply. Both are private.

An ask is a header on a record of `steps`, and is about that record's last event. So it reaches the
worker together with what it is about, and other readers of the topic see only the events.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from forewarn.schemas.gate import GateAnswer

HEADER = "forewarn-ask"
LONGEST_WAIT_SECONDS = 60


class Ask(Struct, frozen=True, omit_defaults=True):
    id: Annotated[str, Meta(max_length=64)]
    partition: Annotated[int, Meta(ge=0)]
    """Of `replies`: the one that the gateway reads."""
    seconds: Annotated[float, Meta(gt=0, le=LONGEST_WAIT_SECONDS)]
    paused_by: str | None = None
    """While that pause is still the answer, the worker replies again when it changes."""
    fleet: str | None = None
    """With this it asks only for a receipt: an empty reply, once the worker has read the record
    and has room for more of that fleet's work."""
    version: Literal[1] = 1


class Reply(Struct, frozen=True, omit_defaults=True):
    """Its key is the ask's id."""

    answer: GateAnswer | None = None
    refusal: str | None = None
    unknown_run: bool = False
    """The refusal is that the worker knows no such run."""
    alarm_id: str | None = None
    """What a decision that stands is recorded under. A stop with no alarm gets an id of its own."""
    pauses: int = 0
    """Those that hold the run after that decision."""
    unchecked: bool = False
    """The answer is about a result whose call never asked, or was reported as not run."""
    version: Literal[1] = 1


_ASK = msgspec.json.Decoder(Ask)


def read_ask(header: bytes | None) -> Ask | None:
    try:
        return _ASK.decode(header) if header else None
    except ValueError:
        return None
