"""The private records of spans on `steps`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from forewarn.schemas.events import SpanRef
from forewarn.schemas.spans import Call, Names, Span
from forewarn.schemas.tools import Tool

# No run has such a key, since a fleet's name is not empty.
KEY = b"/spans/"
RECORD_BYTES = 512 * 2**10


class Fragment(Struct, kw_only=True, omit_defaults=True):
    """One thing that one span shows. Other spans may show the same.

    A tool call is `asked` in a model's output, `ran` in a span of its own, and is `answered` in
    the model's next input. `task` and `instructions` serve the run's `start`.
    """

    kind: Literal["task", "instructions", "heard", "said", "asked", "ran", "answered"]
    id: str = ""
    span: SpanRef
    parent: str | None = None
    start: int
    end: int
    outer: bool = False
    """From an agent's span, which may sum up those inside it."""
    agent: str | None = None
    depth: int = 0
    """How many turns the model had had in this conversation."""
    after: str = ""
    """A hash of the model's words before it."""
    text: str = ""
    thought: str = ""
    call: Call | None = None


class ModelCall(Struct, kw_only=True, omit_defaults=True):
    """What one span says that a model call used. Another library's span may say it again."""

    span: SpanRef
    parent: str | None = None
    start: int
    end: int
    agent: str | None = None
    usage: dict[str, int | float] = {}
    """By the fields of a step."""


class Passage(Struct, kw_only=True, omit_defaults=True, tag="passage"):
    """The next fragments of a run, in order."""

    fleet: str
    run_id: str
    names: Names
    fragments: list[Fragment] = msgspec.field(default=[], name="sightings")
    lacks_content: bool = False
    ended: Literal["finished", "crashed"] | None = None
    """Once the trace's root is in."""
    model: str | None = None
    tools: list[Tool] = []
    model_calls: list[ModelCall] = []


class SpanTimer(Struct, frozen=True, tag="timer"):
    """`release` covers the spans up to the offset `mark`. The others lapse if any came after it."""

    action: Literal["release", "forget trace", "settle", "forget run"]
    """The last is in the logs of format 1, and has nothing left to do."""
    name: str
    mark: int


class Parcel(Struct):
    items: list[Span | Passage | SpanTimer]
    version: Literal[1] = 1


PARCELS = msgspec.json.Decoder(Parcel)


def to_records(items: Iterable[Span | Passage]) -> Iterator[tuple[bytes, bytes]]:
    """Key and value."""
    by_key: defaultdict[str, list[bytes]] = defaultdict(list)
    for item in items:
        name = item.trace_id if isinstance(item, Span) else f"{item.fleet}/{item.run_id}"
        by_key[name].append(msgspec.json.encode(item))
    for name, encoded in by_key.items():
        for some in in_lots(encoded):
            yield KEY + name.encode(), b'{"version":1,"items":[' + b",".join(some) + b"]}"


def in_lots(encoded: Iterable[bytes]) -> Iterator[list[bytes]]:
    lot: list[bytes] = []
    size = 0
    for one in encoded:
        if lot and size + len(one) > RECORD_BYTES:
            yield lot
            lot, size = [], 0
        lot.append(one)
        size += len(one) + 1
    yield lot
