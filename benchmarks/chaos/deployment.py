"""Forewarn's processes on loopback, at their default settings, which a round can break."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.chaos.offsets import Offsets
from benchmarks.chaos.plan import POLICY
from benchmarks.chaos.waiting import Stuck, until
from forewarn.history.store import History
from forewarn.streams.roles import GATEWAY, WORKER
from infra.kafka.local import free_port

_STOP_SECONDS = 45
_LINES_SHOWN = 5
_ROOT = Path(__file__).parents[2]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_TOOK = re.compile(r"took the partitions (\[[\d, ]*\])")


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("FOREWARN_")}


class Process:
    """One `forewarn up`."""

    def __init__(
        self, roles: Sequence[str], module: str, config: Path, log: Path, port: int
    ) -> None:
        self.roles, self.log, self.port = roles, log, port
        flags = [*(f"--role={role}" for role in roles), f"--port={port}", f"--config={config}"]
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", module, "--verbose", "up", "--json", *flags],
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
            raise Stuck(f"a process ended by itself with status {status}: see {self.log}")
        try:
            with _DIRECT.open(f"http://127.0.0.1:{self.port}/healthz", timeout=5):
                return True
        except OSError:
            return False

    def describe(self) -> str:
        """With the end of its log, which a CI run does not keep."""
        health = "healthy" if self.is_healthy() else "not healthy"
        last = self.log.read_text(errors="replace").splitlines()[-_LINES_SHOWN:]
        return "\n    ".join([f"{self.log.stem} is {health}", *(line[:300] for line in last)])


class Deployment(ABC):
    title: str
    partitions: int
    """Of `steps`."""

    def __init__(self, folder: Path, sabotaged: str | None, **places: str) -> None:
        self.folder = folder
        self.processes: list[Process] = []
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self._sabotaged = sabotaged
        self._started: Counter[str] = Counter()
        self._offsets: Offsets | None = None
        self._config = folder / "forewarn.toml"
        folder.mkdir()
        head = "".join(f"{name} = {json.dumps(place)}\n" for name, place in places.items())
        self._config.write_text(head + POLICY, encoding="utf-8")

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def final_history(self) -> History:
        """No round can follow."""

    @abstractmethod
    def _connect(self) -> Offsets: ...

    @property
    def offsets(self) -> Offsets:
        self._offsets = self._offsets or self._connect()
        return self._offsets

    def close(self) -> None:
        self._disconnect()
        for process in list(self.processes):
            self.kill(process)

    def of(self, role: str) -> list[Process]:
        return [process for process in self.processes if role in process.roles]

    def start(self, *roles: str) -> Process:
        name = roles[0] if len(roles) == 1 else "up"
        self._started[name] += 1
        log = self.folder / f"{name}-{self._started[name]}.log"
        module = f"{__package__}.sabotage" if self._sabotaged in roles else "forewarn"
        port = self._port if GATEWAY in roles else free_port()
        self.processes.append(started := Process(roles, module, self._config, log, port))
        return started

    def kill(self, victim: Process) -> None:
        victim.process.kill()
        victim.process.wait(60)
        self.processes.remove(victim)

    def stop(self, leaver: Process) -> None:
        leaver.process.terminate()
        try:
            status = leaver.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            raise Stuck(f"a process outlived SIGTERM by {_STOP_SECONDS} s: {leaver.log}") from None
        if status:
            raise Stuck(f"a process answered SIGTERM with status {status}: see {leaver.log}")
        self.processes.remove(leaver)

    async def await_whole(self) -> None:
        try:
            await until("every role works", self._is_whole)
        except Stuck as cause:
            raise Stuck("\n".join([str(cause), *map(Process.describe, self.processes)])) from None

    def _is_whole(self) -> bool:
        """Whether every role is healthy, and every worker has a share of the partitions."""
        healthy = [process.is_healthy() for process in self.processes]
        shares = [worker.partitions for worker in self.of(WORKER)]
        owned = sorted(number for share in shares for number in share)
        return all(healthy) and all(shares) and owned == list(range(self.partitions))

    def _disconnect(self) -> None:
        if self._offsets is not None:
            self._offsets.close()
            self._offsets = None
