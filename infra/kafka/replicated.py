"""Three Apache Kafka nodes on loopback. A record is on two of them before it is acknowledged."""

import contextlib
import subprocess
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from infra.kafka.local import fetch_jars, free_port, new_cluster_id, node, node_properties

NODES = (1, 2, 3)


class ReplicatedKafka:
    def __init__(self, folder: Path) -> None:
        self._folder, self._cluster = folder, new_cluster_id()
        self._ports = {number: free_port() for number in NODES}
        self._controllers = {number: free_port() for number in NODES}
        self._running: dict[int, tuple[subprocess.Popen[bytes], contextlib.ExitStack]] = {}
        self.servers = ",".join(f"127.0.0.1:{port}" for port in self._ports.values())

    def start(self) -> None:
        """Starts those that are not running, side by side, since each waits for a majority."""
        fetch_jars()
        with ThreadPoolExecutor(len(NODES)) as threads:
            list(threads.map(self._start, set(NODES) - self._running.keys()))

    def stop(self, number: int) -> None:
        """Cleanly, so that it hands its partitions over first."""
        self._running.pop(number)[1].close()

    def kill(self, numbers: Collection[int] = NODES) -> None:
        running = self._running.keys() & numbers
        for number in running:
            self._running[number][0].kill()
        for number in running:
            self.stop(number)

    def _start(self, number: int) -> None:
        folder, port, stack = (
            self._folder / str(number),
            self._ports[number],
            contextlib.ExitStack(),
        )
        properties = node_properties(folder, port, number, self._controllers)
        process = stack.enter_context(node(folder, port, properties, self._cluster))
        self._running[number] = (process, stack)
