"""The private records of spans on `steps`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec
from msgspec import Struct

from forewarn.schemas.spans import Span
from forewarn.schemas.traces.passages import Passage, in_lots

# No run has such a key, since a fleet's name is not empty.
KEY = b"/spans/"


class SpanTimer(Struct, frozen=True, tag="timer"):
    """`release` covers the spans up to the offset `mark`. The others lapse if any came after it."""

    action: Literal["release", "forget trace", "settle", "forget run"]
    """The last is in the logs of format 1, and has nothing left to do."""
    name: str
    mark: int


class SpanBatch(Struct):
    items: list[Span | Passage | SpanTimer]
    version: Literal[1] = 1


PARCELS = msgspec.json.Decoder(SpanBatch)


def to_records(items: Iterable[Span | Passage]) -> Iterator[tuple[bytes, bytes]]:
    """Key and value."""
    by_key: defaultdict[str, list[bytes]] = defaultdict(list)
    for item in items:
        name = item.trace_id if isinstance(item, Span) else f"{item.fleet}/{item.run_id}"
        by_key[name].append(msgspec.json.encode(item))
    for name, encoded in by_key.items():
        for some in in_lots(encoded):
            yield KEY + name.encode(), b'{"version":1,"items":[' + b",".join(some) + b"]}"
