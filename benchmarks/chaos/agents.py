"""The simulated agents. They reach the gateway over HTTP, and repeat what it did not accept."""

import asyncio
import contextlib
import math
import time
import zlib
from collections import deque
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

import aiohttp
import msgspec
from msgspec.structs import replace

from benchmarks.chaos.plan import Parcel, make_burst
from benchmarks.chaos.waiting import PATIENCE_SECONDS, Stuck, until
from forewarn.schemas.events import End, Event, Start, Step
from forewarn.schemas.runs import Run
from forewarn.serving.audit import through_gate

_TICK_SECONDS = 0.01
_TRICKLE_SECONDS = 20
_RETRY_SECONDS = 0.25
_KNOCK_SECONDS = 1
_PARCELS_A_TICK = 200
_PARCELS_A_REQUEST = 100
_SENDERS = 8
_TIMEOUT = aiohttp.ClientTimeout(total=60)


@dataclass
class Gated:
    """What one gated agent has sent and heard."""

    start: Start
    steps: list[Step] = field(default_factory=list)
    """In both phases, and in the order sent."""
    answers: dict[int, str] = field(default_factory=dict)
    asked_at: float = math.inf
    """The first try of the call that it is waiting on, if any."""


class Agents:
    """Works through a timeline, up to the item `limit`.

    Outside a surge it slows as it nears the limit, so that traffic outlasts an outage.
    """

    def __init__(self, http: aiohttp.ClientSession, url: str, timeline: list[Parcel | Run]) -> None:
        self.timeline = timeline
        self.position = self.limit = 0
        self.gated: list[Gated] = []
        self.bursts: list[Run] = []
        self.open_runs: set[str] = set()
        self.retries = 0
        self.waits: list[float] = []
        """The seconds from each gate call's first try to its answer."""
        self._http = http
        self._url = url
        self._jobs: set[asyncio.Task[None]] = set()
        self._knocks: list[asyncio.Queue[bool]] = []
        self._unsent: dict[int, deque[Parcel]] = {}
        """Of each sender that is at work. A run has one sender, which keeps its order."""
        self._surge_ends, self._surge_rate = 0, 0.0
        self._ending = False
        self._failure: BaseException | None = None

    async def run(self) -> None:
        """Until it is cancelled."""
        due, before = 0.0, time.monotonic()
        try:
            while self._failure is None:
                await asyncio.sleep(_TICK_SECONDS)
                left, now = self.limit - self.position, time.monotonic()
                surging = self.position < self._surge_ends
                rate = self._surge_rate if surging else left / _TRICKLE_SECONDS
                # A tick that comes late is not made up for, or a surge could pass in one.
                due = min(left, due + rate * min(now - before, 0.05))
                before = now
                if due >= (1 if surging else min(left, 10)) and left:
                    count = min(int(due), _PARCELS_A_TICK)
                    self._let_out(self.timeline[self.position : self.position + count])
                    self.position, due = self.position + count, due - count
            raise self._failure
        finally:
            for job in self._jobs:
                job.cancel()

    def surge(self, share: float, seconds: float) -> None:
        """Sends that share of what is left before the limit in about that time."""
        count = math.ceil((self.limit - self.position) * share)
        self._surge_ends, self._surge_rate = self.position + count, count / seconds

    async def burst(self, seed: int) -> None:
        self.bursts += (runs := make_burst(seed, len(self.bursts)))
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                await self._post("/v1/events", [event for run in runs for event in run.events()])
        except TimeoutError:
            raise Stuck(f"the gateway took no burst within {PATIENCE_SECONDS} s") from None

    async def hold(self, runs: Sequence[Run]) -> None:
        """Returns once the gate has answered each. They then try again and again, to the end."""
        for run in runs:
            self._spawn(self._act(run, _KNOCK_SECONDS))
        await until("the gate answers", lambda: len(self.waits) >= len(runs))

    async def await_answers(self) -> None:
        """To the gate calls that are open now."""
        now = time.monotonic()
        await until("the gate answers", lambda: all(a.asked_at > now for a in self.gated))

    def knock(self) -> None:
        """Each agent that is stopped or paused tries another call."""
        for knocks in self._knocks:
            if knocks.empty():
                knocks.put_nowait(True)

    async def finish(self, seconds: float) -> int:
        """Returns how many senders are still waiting for an answer after that time."""
        self._ending = True
        for knocks in self._knocks:
            knocks.put_nowait(False)
        return len((await asyncio.wait(self._jobs, timeout=seconds))[1]) if self._jobs else 0

    def _let_out(self, items: Sequence[Parcel | Run]) -> None:
        for item in items:
            if isinstance(item, Run):
                self._spawn(self._act(item))
                continue
            for event in item:
                if isinstance(event, Start):
                    self.open_runs.add(event.run_id)
                elif isinstance(event, End):
                    self.open_runs.discard(event.run_id)
            if (sender := zlib.crc32(item[0].run_id.encode()) % _SENDERS) not in self._unsent:
                self._unsent[sender] = deque()
                self._spawn(self._stream(sender))
            self._unsent[sender].append(item)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        def note(job: asyncio.Task[None]) -> None:
            self._jobs.discard(job)
            if not job.cancelled():
                self._failure = self._failure or job.exception()

        self._jobs.add(job := asyncio.create_task(work))
        job.add_done_callback(note)

    async def _stream(self, sender: int) -> None:
        while unsent := self._unsent[sender]:
            parcels = [unsent.popleft() for _ in range(min(len(unsent), _PARCELS_A_REQUEST))]
            await self._post("/v1/events", [event for parcel in parcels for event in parcel])
        del self._unsent[sender]

    async def _act(self, run: Run, knock_seconds: float | None = None) -> None:
        """Like the SDK, it sends its unsent steps along with a gate call."""
        self.gated.append(agent := Gated(run.start))
        random = Random(run.start.run_id)
        unsent: list[Event] = [run.start]
        for step in through_gate(run.steps):
            agent.steps.append(step)
            if step.phase == "done":
                unsent.append(step)
                await asyncio.sleep(0 if self._ending else random.uniform(0.05, 2))
            elif await self._ask(agent, unsent, step) == "continue":
                unsent = []
            else:
                await self._keep_knocking(agent, step, knock_seconds)
                return
        end = End(fleet=run.start.fleet, run_id=run.start.run_id, steps=len(run.steps))
        await self._post("/v1/events", [*unsent, end])

    async def _keep_knocking(self, agent: Gated, step: Step, seconds: float | None) -> None:
        self._knocks.append(knocks := asyncio.Queue[bool]())
        going = True
        while going:
            with contextlib.suppress(TimeoutError):
                going = not self._ending and await asyncio.wait_for(knocks.get(), seconds)
            step = replace(step, step=step.step + 1, tool="list_tables", arguments={})
            agent.steps.append(step)
            await self._ask(agent, [], step)

    async def _ask(self, agent: Gated, unsent: list[Event], step: Step) -> str:
        agent.asked_at = time.monotonic()
        answer = await self._post("/v1/gate?wait=5", [*unsent, step])
        self.waits.append(time.monotonic() - agent.asked_at)
        agent.asked_at = math.inf
        agent.answers[step.step] = msgspec.json.decode(answer)["action"]
        return agent.answers[step.step]

    async def _post(self, path: str, events: Sequence[Event]) -> bytes:
        """`burst` and `finish` set the deadline."""
        body = msgspec.json.encode(events)
        while True:
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                async with self._http.post(self._url + path, data=body, timeout=_TIMEOUT) as reply:
                    answer = await reply.read()
                if reply.ok:
                    return answer
                if reply.status not in (429, 503):
                    raise Stuck(f"{path} answered {reply.status}: {answer[:300]!r}")
            self.retries += 1
            await asyncio.sleep(_RETRY_SECONDS)
