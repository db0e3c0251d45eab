"""Apache Kafka, ClickHouse and each role, as processes on loopback that can be broken."""

import contextlib
import json
import os
import re
import subprocess
import sys
import urllib.request
from collections import Counter
from pathlib import Path

from benchmarks.chaos.plan import POLICY
from benchmarks.chaos.waiting import Stuck
from forewarn.streams.roles import CONTROLLER, GATEWAY, RECORDER, WORKER
from infra.clickhouse.front import clickhouse_front
from infra.kafka.local import apache_kafka, free_port

PARTITIONS = 8
# No step is ever given up, since its verdict would then rightly differ from `forewarn audit`.
# Closed runs are forgotten soon enough for that, and so checkpoints, to come in the rounds.
_SETTINGS = f"partitions = {PARTITIONS}\ngap_seconds = 3600\nclosed_seconds = 8\n"
_ROOT = Path(__file__).parents[2]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_TOOK = re.compile(r"took the partitions (\[[\d, ]*\])")


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("FOREWARN_")}


class Role:
    """One `forewarn up --role`."""

    def __init__(self, role: str, module: str, config: Path, log: Path, port: int) -> None:
        self.role, self.log, self.port = role, log, port
        flags = ["--role", role, "--port", str(port), "--config", str(config)]
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", module, "--verbose", "up", *flags],
                stdout=output,
                stderr=output,
                cwd=_ROOT,
                env=environment(),
            )

    @property
    def partitions(self) -> list[int]:
        """Those that a worker last took."""
        taken = _TOOK.findall(self.log.read_text(errors="replace"))
        return json.loads(taken[-1]) if taken else []

    def is_healthy(self) -> bool:
        if (status := self.process.poll()) is not None:
            raise Stuck(f"a {self.role} ended by itself with status {status}: see {self.log}")
        try:
            with _DIRECT.open(f"http://127.0.0.1:{self.port}/healthz", timeout=5):
                return True
        except OSError:
            return False


class Cluster:
    def __init__(self, folder: Path, sabotaged: str | None) -> None:
        self.folder = folder
        self.roles: list[Role] = []
        self._kafka_port, self._history_port, self._port = free_port(), free_port(), free_port()
        self.kafka = f"127.0.0.1:{self._kafka_port}"
        self.clickhouse = f"http://127.0.0.1:{self._history_port}"
        self.url = f"http://127.0.0.1:{self._port}"
        self._sabotaged = sabotaged
        self._started: Counter[str] = Counter()
        self._kafka, self._history = contextlib.ExitStack(), contextlib.ExitStack()
        self._config = folder / "forewarn.toml"
        places = {"kafka": self.kafka, "clickhouse": self.clickhouse, "bundles": f"{folder}/store"}
        head = "".join(f"{name} = {json.dumps(place)}\n" for name, place in places.items())
        self._config.write_text(head + _SETTINGS + POLICY, encoding="utf-8")

    def open(self) -> None:
        self.start_clickhouse()
        self.start_kafka()
        for role in (GATEWAY, WORKER, WORKER, CONTROLLER, RECORDER):
            self.start(role)

    def close(self) -> None:
        for role in list(self.roles):
            self.kill(role)
        self._history.close()
        self._kafka.close()

    def of(self, role: str) -> list[Role]:
        return [one for one in self.roles if one.role == role]

    def start(self, role: str) -> Role:
        self._started[role] += 1
        log = self.folder / f"{role}-{self._started[role]}.log"
        module = f"{__package__}.sabotage" if role == self._sabotaged else "forewarn"
        port = self._port if role == GATEWAY else free_port()
        self.roles.append(started := Role(role, module, self._config, log, port))
        return started

    def kill(self, role: Role) -> None:
        role.process.kill()
        role.process.wait(60)
        self.roles.remove(role)

    def start_kafka(self) -> None:
        starting = apache_kafka(self.folder / "kafka", self._kafka_port)
        self._broker = self._kafka.enter_context(starting)

    def stop_kafka(self, *, cleanly: bool) -> None:
        if not cleanly:
            self._broker.kill()
        self._kafka.close()

    def start_clickhouse(self) -> None:
        self._history.enter_context(clickhouse_front(self.folder / "history", self._history_port))

    def stop_clickhouse(self) -> None:
        self._history.close()

    def is_whole(self) -> bool:
        """Whether every role is healthy, and every worker has a share of the partitions."""
        healthy = [role.is_healthy() for role in self.roles]
        shares = [worker.partitions for worker in self.of(WORKER)]
        owned = sorted(number for share in shares for number in share)
        return all(healthy) and all(shares) and owned == list(range(PARTITIONS))
