"""Three Apache Kafka brokers, ClickHouse, and a process for each role."""

import contextlib
from pathlib import Path

from benchmarks.chaos.deployment import Deployment
from benchmarks.chaos.offsets import Offsets
from forewarn.history.store import History
from forewarn.settings import Settings
from forewarn.streams.roles import CONTROLLER, GATEWAY, RECORDER, WORKER
from infra.clickhouse.front import clickhouse_front
from infra.kafka.local import free_port
from infra.kafka.replicated import NODES, ReplicatedKafka


class Cluster(Deployment):
    title = "On three Apache Kafka brokers, with two workers"
    partitions = Settings().partitions

    def __init__(self, folder: Path, sabotaged: str | None) -> None:
        self.kafka = ReplicatedKafka(folder / "kafka")
        self._history, self._history_port = contextlib.ExitStack(), free_port()
        self._clickhouse = f"http://127.0.0.1:{self._history_port}"
        places = {"kafka": self.kafka.servers, "clickhouse": self._clickhouse}
        super().__init__(folder, sabotaged, **places, bundles=f"{folder}/store")

    def open(self) -> None:
        self.start_clickhouse()
        self.kafka.start()
        for role in (GATEWAY, WORKER, WORKER, CONTROLLER, RECORDER):
            self.start(role)

    def close(self) -> None:
        super().close()
        self._history.close()
        self.kafka.kill()

    def final_history(self) -> History:
        return History.on_server(self._clickhouse, create=False)

    def start_clickhouse(self) -> None:
        self._history.enter_context(clickhouse_front(self.folder / "history", self._history_port))

    def stop_clickhouse(self) -> None:
        self._history.close()

    def leader(self, partition: int) -> int:
        """The broker that leads a partition of `steps`."""
        return int(self.offsets.layout()[self.offsets.topics.steps, partition].leader)

    def _connect(self) -> Offsets:
        return Offsets(self.kafka.servers, self.partitions)

    def _is_whole(self) -> bool:
        """Every broker must also have caught up with every partition."""
        if not super()._is_whole():
            return False
        in_sync = {len(partition.isrs) for partition in self.offsets.layout().values()}
        return in_sync == {len(NODES)} and self.offsets.in_flight() is not None
