"""Makes outcomes wait for the steps that were written before them.

A consumer reads its topics in no order, and only `steps` tells whether an outcome's run has
taken another's id.
"""

import math
import time
from collections import deque

from forewarn.streams.kafka.record import Record

LONGEST_SECONDS = 30
HELD_BYTES = 32 * 2**20
_RECORD_BYTES = 300


class OutcomeQueue:
    """A record that waits is not committed, and each partition's records keep their order."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._held: deque[tuple[Record, float]] = deque()
        self._bytes = 0

    def sort(self, read: list[Record]) -> list[Record]:
        """The other topics' records, and then the outcomes whose turn has come.

        That is when a later read has brought nothing older, or when a limit is reached.
        """
        now, held = time.monotonic(), self._held
        due = [record for record in read if record.topic != self._topic]
        oldest = min((record.timestamp for record in due), default=math.inf)
        while held and (
            held[0][0].timestamp < oldest or held[0][1] < now or self._bytes > HELD_BYTES
        ):
            due.append(record := held.popleft()[0])
            self._bytes -= len(record.value) + _RECORD_BYTES
        for record in read:
            if record.topic == self._topic:
                held.append((record, now + LONGEST_SECONDS))
                self._bytes += len(record.value) + _RECORD_BYTES
        return due
