"""A partition's runs. One that is not open becomes a summary, and comes back from it unchanged."""

from forewarn.serving.stages.run import KINDS, Kind, Run, pack, unpack
from forewarn.streams.worker.summaries import Summaries


class Runs:
    def __init__(self) -> None:
        self.live: dict[str, Run] = {}
        """Those that are open, paused, or have work on its way."""
        self.summaries = Summaries()

    def find(self, key: str) -> Run | None:
        """Whoever takes one out must `retire` it when its work is done."""
        if (run := self.live.get(key)) is None and (state := self.summaries.get(key)):
            run = self.live[key] = unpack(state)
        return run

    def has_begun(self, key: str) -> bool:
        """Whether it has had a `start` or a step."""
        state = None if key in self.live else self.summaries.get(key)
        run = unpack(state) if state else self.live.get(key)
        return run is not None and bool(run.orders)

    def retire(self, run: Run) -> None:
        kind: Kind = "closed"
        for order in run.orders.values():
            if order.status == "open":
                return
            if order.kept != kind:
                kind = max(kind, order.kept, key=KINDS.index)
        if not run.is_paused:
            kind = "stopped" if run.is_stopped else kind
            self.summaries.put(run.key, kind, run.last, pack(self.live.pop(run.key)))
