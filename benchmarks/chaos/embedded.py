"""One `forewarn up` with its embedded broker and history."""

import re
from pathlib import Path

from benchmarks.chaos.deployment import Deployment
from benchmarks.chaos.offsets import Offsets
from forewarn.history.store import History
from forewarn.streams.embedded.config import PARTITIONS
from forewarn.streams.roles import RECORDER, ROLES

_BROKER = re.compile(r'"kafka":\s*"([^"]+)"')


class Embedded(Deployment):
    title = "On the embedded default"
    partitions = PARTITIONS

    def __init__(self, folder: Path) -> None:
        self._data = folder / "data"
        super().__init__(folder, None, data=str(self._data))

    def open(self) -> None:
        """Also after a stop or a kill. The broker has a new port each time."""
        self.start(*ROLES)
        self._disconnect()

    def final_history(self) -> History:
        self.stop(*self.processes)
        return History.in_folder(self._data, create=False)

    def _connect(self) -> Offsets:
        identity = (self._data / "clickhouse" / "forewarn-id").read_text(encoding="ascii")
        return Offsets(self._announced()[0], self.partitions, f"{RECORDER}-{identity}")

    def _is_whole(self) -> bool:
        return super()._is_whole() and bool(self._announced())

    def _announced(self) -> list[str]:
        return _BROKER.findall(self.processes[0].log.read_text(errors="replace"))
