"""Events and records as rows of the private tables."""

import time
from collections import defaultdict
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import asdict

from forewarn.history.seen import Difference, Reuse
from forewarn.history.store import History
from forewarn.schemas.events import End, Feedback, Outcome, Start, Step, as_text
from forewarn.schemas.fields import to_moment
from forewarn.schemas.records import (
    Alarm,
    DeadLetter,
    Intervention,
    Notice,
    ShadowVerdict,
    SignOut,
    Verdict,
)

_Record = Verdict | Alarm | Intervention | DeadLetter | Notice | SignOut
Storable = Start | Step | End | Outcome | Feedback | _Record | Difference | Reuse

JSON_FIELDS = ("arguments", "result", "error")

_TABLES: dict[type[Storable], str] = {
    Start: "private_starts",
    Step: "private_steps",
    # On either side of the `end`, so that a batch that is cut short is judged the same again.
    Difference: "private_differences",
    End: "private_ends",
    Reuse: "private_reuses",
    Outcome: "private_outcomes",
    Feedback: "private_feedback",
    Verdict: "private_verdicts",
    Alarm: "private_alarms",
    Intervention: "private_interventions",
    DeadLetter: "private_dead_letters",
    ShadowVerdict: "private_shadow_verdicts",
    Notice: "private_notices",
    SignOut: "private_sign_outs",
}
_DONE = 2**63
_LABEL = 2**62
"""Above any time by itself: see migration 11."""
_TEXT = (str, type(None))
_ENCODER = msgspec.json.Encoder()


class Batch:
    """Rows on their way into history. Writing a batch twice changes nothing."""

    def __init__(self) -> None:
        self.rows: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        self._arrival = time.time_ns()

    def __len__(self) -> int:
        return sum(map(len, self.rows.values()))

    def add(
        self, item: Storable, received: datetime, digests: dict[str, int | None] | None = None
    ) -> None:
        """`received` stands in for a missing `time`. Raises ValueError for one out of range."""
        row = asdict(item)
        del row["version"]
        if digests:
            row |= digests
        moment = row["time"] = to_moment(item.time or received)
        self._arrival += 1
        # The first copy of a record stands.
        row["precedence"] = _DONE - self._arrival
        if type(item) is Step:
            row["json_fields"] = [n for n in JSON_FIELDS if not isinstance(row[n], _TEXT)]
            for name in row["json_fields"]:
                row[name] = as_text(row[name])
            if span := row.pop("otel_span"):
                row["trace_id"], row["span_id"] = span.trace_id, span.span_id
            if item.phase == "done":
                row["precedence"] += _DONE
        elif type(item) is Start:
            del row["or_step"]
            row["earliest"] = min(moment, to_moment(received)).timestamp()
            row["undated"] = item.backfill and item.time is None
            row["tags"] = item.tag_map
            row["tools"] = as_text(item.tools) if item.tools else None
        elif type(item) in (Outcome, Feedback):
            # The latest label stands, and none is later than its arrival. Of two with one time,
            # ClickHouse keeps the later insert.
            row["precedence"] = _LABEL + round(min(moment, to_moment(received)).timestamp() * 1e6)
        self.rows[_TABLES[type(item)]].append(row)

    def write(self, history: History) -> None:
        """Fills the tables in a fixed order, so that a step is there before its verdict."""
        with history.client(readonly=False) as client:
            for table in _TABLES.values():
                if rows := self.rows.get(table):
                    block = _ENCODER.encode_lines(rows)
                    client.raw_insert(table, insert_block=block, fmt="JSONEachRow")
