import msgspec

from forewarn.streams.kafka.record import Record
from forewarn.streams.worker.partition import Partition
from forewarn.streams.worker.pins import Pins
from forewarn.streams.worker.progress import Marks
from forewarn.streams.worker.screen import Screen
from forewarn.streams.worker.timers import TIMER_KEY, RunLimits


class Log:
    """A partition, with a clock that the test turns."""

    def __init__(self, **patience):
        def home(key):
            return int(key == b"default/elsewhere")

        pins = Pins(lambda _: None)
        self.partition = Partition(0, home, RunLimits(**patience), Marks(0, 0), pins, Screen())
        self.now = 0

    def take(self, *items, key=b""):
        record = Record("t", 0, self.partition.position, key, msgspec.json.encode(items), 0)
        return self.partition.take(record, self.now)

    def timers_at(self, now):
        self.now = now
        return self.partition.due_timers(now)

    def fire(self, timers):
        return [work for _, work in self.take(*timers, key=TIMER_KEY).work]
