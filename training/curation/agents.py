"""Calls the user's agent in processes of its own, so that no crash or hang reaches the command."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.payloads import parse_json, well_formed
from forewarn.training.curation import host
from forewarn.training.curation.callback import Injection
from forewarn.training.curation.counts import CurationCounts

ANSWER_BYTES = 32 * 2**20
_LOAD_SECONDS = 120
_END_SECONDS = 5
_RAISED, _HUNG, _DIED = "the agent raised an error", "the agent ran out of time", "the agent died"
BAD_ANSWER = "the agent's answer was invalid"


class AgentFault(Exception):
    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


class _Host:
    def __init__(self, spec: str) -> None:
        self._spec = spec
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> None:
        if self._process is None:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", host.__name__, self._spec, str(os.getpid())),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                limit=ANSWER_BYTES,
                start_new_session=True,
            )
            try:
                await self.exchange(b"", _LOAD_SECONDS)
            except AgentFault:
                await self.end()
                raise

    async def exchange(self, line: bytes, seconds: float) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        try:
            async with asyncio.timeout(seconds):
                process.stdin.write(line)
                answer = well_formed(parse_json(await process.stdout.readuntil()))
        except TimeoutError:
            fault = AgentFault(_HUNG, f"no answer within {seconds:g} s")
        except asyncio.IncompleteReadError:
            fault = AgentFault(_DIED, "its process ended without an answer")
        except (asyncio.LimitOverrunError, ValueError, RecursionError):
            fault = AgentFault(BAD_ANSWER, f"it is over {ANSWER_BYTES:,} bytes, or too deep")
        else:
            if "fault" in answer:
                raise AgentFault(_RAISED, answer["fault"])
            return answer.get("continuation")
        await self.end()
        raise fault

    async def end(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.communicate(b""), _END_SECONDS)


class Agents:
    def __init__(self, spec: str, processes: int, seconds: float, tally: CurationCounts) -> None:
        place, _, name = spec.rpartition(":")
        if not place or not name.isidentifier():
            raise ForewarnError(f"--agent must be MODULE:FUNCTION or FILE.py:FUNCTION, got {spec}")
        self.spec = spec
        self._seconds, self._tally = seconds, tally
        self._hosts = [_Host(spec) for _ in range(processes)]
        self._idle: asyncio.LifoQueue[_Host] = asyncio.LifoQueue()
        for one in self._hosts:
            self._idle.put_nowait(one)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Refuses an agent that does not load."""
        try:
            try:
                await self._hosts[-1].start()
            except AgentFault as fault:
                raise ForewarnError(f"cannot load the agent {self.spec}: {fault}") from None
            yield
        finally:
            await asyncio.gather(*(one.end() for one in self._hosts))

    async def call(self, injection: Injection) -> Any:
        """A `Continuation`'s fields, unchecked, or None. Raises `AgentFault` or `Unfinished`."""
        one = await self._idle.get()
        try:
            self._tally.check_going()
            self._tally.agent_calls += 1
            await one.start()
            return await one.exchange(msgspec.json.encode(injection) + b"\n", self._seconds)
        finally:
            self._idle.put_nowait(one)
