"""What the judge and the probe share: each keeps a run's window, and puts it to a model."""

import asyncio
import contextlib
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from forewarn.schemas.events import Step
from forewarn.serving.auditor import Auditor, Unaudited
from forewarn.serving.engines.interface import ModelError, Tokens
from forewarn.serving.judge.examiner import Assessment
from forewarn.serving.judge.window import Window, Windows
from forewarn.serving.meter import TOKENS_USED, Meter
from forewarn.serving.model_settings import ModelSettings
from forewarn.serving.remote.metrics import Usage
from forewarn.serving.remote.pool import Pool, Route


@dataclass(slots=True)
class State:
    window: Window
    route: Route = field(default_factory=Route)
    asked: bool = True
    judged: tuple[Window, Assessment] | None = None
    """The latest score and its window, which for a pending step is not the run's."""


class Reader(Auditor[State]):
    asks_model = True
    batch_size = 1
    """No run waits for another. The model's engine makes the batches."""

    def __init__(self, windows: Windows, context: int) -> None:
        self.windows, self.context = windows, context
        self.usage = Usage()
        self._meter: Meter | None = None
        self._connected: Pool[Any, Any] | None = None

    @abstractmethod
    def prompt(self, state: State) -> Tokens:
        """What an engine reads for the prefix that a state holds."""

    @abstractmethod
    async def _connect(self, settings: ModelSettings) -> Pool[Any, Any]: ...

    @abstractmethod
    async def _examine(self, window: Window, route: Route) -> Assessment: ...

    @contextlib.asynccontextmanager
    async def connected(self, settings: ModelSettings) -> AsyncIterator[None]:
        pool = await self._connect(settings)
        async with pool.watching():
            self._connected, self.requests, self._meter = pool, settings.requests, settings.meter
            try:
                yield
            finally:
                self._disconnect()

    @property
    def outage(self) -> str | None:
        return self._pool.outage

    def begin(self, task: str, instructions: str) -> State:
        return State(self.windows.begin(task, instructions))

    def skip(self, state: State, step: Step) -> None:
        state.window = self.windows.extend(state.window, step)

    async def score(self, batch: Sequence[tuple[State, Step]]) -> Sequence[float | Unaudited]:
        return await asyncio.gather(*(self._score(state, step) for state, step in batch))

    async def assess(self, state: State, step: Step) -> float:
        """As `score` for one run, but raises `ModelError`."""
        window = self.windows.extend(state.window, step)
        if step.phase == "done":
            state.window = window
        state.route.key, state.judged = f"{step.fleet}/{step.run_id}", None
        refusal = self._meter and self._meter.refusal(step)
        state.asked = not refusal
        if refusal:
            raise ModelError(refusal)
        with self._metered(step):
            finding = await self._examine(window, state.route)
        state.judged = window, finding
        return finding.score

    def asked(self, state: State) -> bool:
        return state.asked

    @contextlib.contextmanager
    def _metered(self, step: Step) -> Iterator[None]:
        with self.usage.counting() as tokens:
            try:
                yield
            finally:
                if (used := TOKENS_USED.get(None)) is not None:
                    used[step.fleet, step.run_id] += sum(tokens)
                if self._meter:
                    self._meter.spend(step, sum(tokens))

    @property
    def _pool(self) -> Pool[Any, Any]:
        assert self._connected is not None, "it works only inside `connected`"
        return self._connected

    def _disconnect(self) -> None:
        """Lets go of a model in this process."""
        self._connected = None

    async def _score(self, state: State, step: Step) -> float | Unaudited:
        try:
            return await self.assess(state, step)
        except ModelError as error:
            return Unaudited(str(error))
