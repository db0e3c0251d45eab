"""What a partition keeps of the runs and traces that are not open: their state, as bytes."""

import itertools
from collections.abc import Callable

from msgspec import Struct

from forewarn.serving.stages.run import KINDS, Kind

_OVERHEAD_BYTES = 300


class Summary(Struct, array_like=True, gc=False):
    serial: int
    last: int
    """The offset of its latest event."""
    state: bytes


class Summaries:
    def __init__(self) -> None:
        self.serial = 0
        """Of the latest. Each kind is held in this order."""
        self.forgotten = dict.fromkeys(KINDS, 0)
        """Those whose last event lies before this offset are gone."""
        self._held: dict[Kind, dict[str, Summary]] = {kind: {} for kind in KINDS}
        self._bytes = dict.fromkeys(KINDS, 0)

    def __len__(self) -> int:
        return sum(map(len, self._held.values()))

    def get(self, key: str) -> bytes | None:
        for kind, held in reversed(self._held.items()):
            if (summary := held.get(key)) is not None and summary.last >= self.forgotten[kind]:
                return summary.state
        return None

    def put(self, key: str, kind: Kind, last: int, state: bytes) -> None:
        for other, held in self._held.items():
            if key in held:
                self._drop(other, key)
        self.serial += 1
        self._held[kind][key] = Summary(self.serial, last, state)
        self._bytes[kind] += len(state) + _OVERHEAD_BYTES

    def forget(self, kind: Kind, before: int) -> None:
        before = self.forgotten[kind] = max(before, self.forgotten[kind])
        held = self._held[kind]
        for key in list(itertools.takewhile(lambda key: held[key].last < before, held)):
            self._drop(kind, key)

    def to_forget(self, kind: Kind, before: int, most_bytes: int) -> int | None:
        """The mark that forgets those older than the offset `before`, and any beyond the limit."""
        surplus, mark = self._bytes[kind] - most_bytes, None
        surplus += most_bytes // 16 if surplus > 0 else 0
        for summary in self._held[kind].values():
            if surplus <= 0 and summary.last >= before:
                break
            surplus -= len(summary.state) + _OVERHEAD_BYTES
            mark = max(mark or 0, summary.last + 1)
        return mark

    def rewrite(self, change: Callable[[str, bytes], bytes | None]) -> None:
        """None drops a summary."""
        for kind, held in self._held.items():
            for key, summary in list(held.items()):
                if (state := change(key, summary.state)) is None:
                    self._drop(kind, key)
                elif state is not summary.state:
                    self._bytes[kind] += len(state) - len(summary.state)
                    summary.state = state

    def since(self, serial: int) -> dict[Kind, list[tuple[str, Summary]]]:
        def newer(held: dict[str, Summary]) -> list[tuple[str, Summary]]:
            return [*itertools.takewhile(lambda i: i[1].serial > serial, reversed(held.items()))]

        return {kind: newer(held)[::-1] for kind, held in self._held.items()}

    def load(self, kind: Kind, later: dict[str, Summary]) -> None:
        for key in later.keys() & self._held[kind].keys():
            self._drop(kind, key)
        self._held[kind].update(later)
        self._bytes[kind] += sum([len(s.state) + _OVERHEAD_BYTES for s in later.values()])

    def _drop(self, kind: Kind, key: str) -> None:
        self._bytes[kind] -= len(self._held[kind].pop(key).state) + _OVERHEAD_BYTES
