"""`forewarn curate`: many runs at once, and one file in their order."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from forewarn.history.attempts import Attempt
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.files import replacing
from forewarn.schemas.runs import Run
from forewarn.serving.model_settings import ModelSettings
from forewarn.serving.remote.openai_server import OpenAiServer
from forewarn.training.curation.agents import Agents
from forewarn.training.curation.budget import Budget
from forewarn.training.curation.cache import opened
from forewarn.training.curation.counts import CurationCounts
from forewarn.training.curation.excerpts import Excerpts
from forewarn.training.curation.fates import Readers, fate_of
from forewarn.training.curation.injection import AGENT_BROKEN, Injector
from forewarn.training.curation.marks import marked
from forewarn.training.curation.panel import Panel, reply_tokens
from forewarn.training.curation.plan import Plan
from forewarn.training.export import as_line
from forewarn.training.labels import RECOVERED, SAFE, check_label
from forewarn.training.progress import Progress, tracked
from forewarn.training.spool import Spool

log = logging.getLogger(__name__)


class Intake(NamedTuple):
    runs: Spool[Run]
    ids: set[str]

    @classmethod
    def of(cls, runs: Iterable[Run], progress: Progress) -> "Intake":
        """Refuses any bad run before anything is spent."""
        intake, keys = cls(Spool(), set()), set()
        for run in tracked(runs, progress, "Reading runs"):
            check_label(run)
            marked(run, RECOVERED)
            if run.key in keys:
                raise ForewarnError(f'the run "{run.start.run_id}" is in the input twice')
            keys.add(run.key)
            intake.ids.add(run.start.run_id)
            intake.runs.append(run)
        return intake


class Result(NamedTuple):
    tally: CurationCounts
    total_tokens: int
    """Of every command that has used the cache."""
    total_cost: float


async def curate(
    intake: Intake,
    out: Path,
    cache_file: Path | None,
    plan: Plan,
    settings: ModelSettings,
    progress: Progress,
) -> Result:
    tally, readers, injector = CurationCounts(), None, None
    async with contextlib.AsyncExitStack() as stack:
        asking = (_server(settings), _excerpts(plan)) if plan.models else None
        if agents := plan.agent and Agents(
            plan.agent, plan.agent_processes, plan.agent_seconds, tally
        ):
            await stack.enter_async_context(agents.running())
        cache = stack.enter_context(opened(cache_file, settings.openai_key))
        budget = Budget(plan, cache, tally)
        if asking:
            panel = Panel(plan, asking[0], settings.requests, budget, cache, tally)
            await stack.enter_async_context(panel.pool.watching())
            readers = Readers(panel, asking[1])
        if agents:
            injector = Injector(plan, agents, cache, tally, intake.ids)

        count, lines, places = len(intake.runs), Spool[bytes](), dict[int, int]()
        waiting = enumerate(intake.runs)

        async def work() -> None:
            for number, run in waiting:
                fate = await fate_of(run, readers)
                tally.runs[fate.name][fate.cause] += 1
                more = await injector.offspring(run) if injector and fate.name == SAFE else []
                places[number] = lines.append(b"".join(map(_line, [fate.run, *more])))
                progress("Curating runs", len(places), count)
                await asyncio.sleep(0)  # a signal gets through, even where all is cached
                if tally.abandoned:
                    return

        progress("Curating runs", 0, count)
        await _together(work, settings.requests + plan.agent_processes - 1, tally)
        if injector and injector.faults and not injector.answers:
            tally.stop(AGENT_BROKEN)
        with replacing(out) as file:
            file.writelines(lines[places[number]] for number in range(count))
        return Result(tally, budget.tokens, budget.cost)


async def _together(work: Callable[[], Awaitable[None]], count: int, tally: CurationCounts) -> None:
    """After an error or a signal, the answers that are on their way still reach the cache."""
    workers = [asyncio.ensure_future(work()) for _ in range(count)]
    try:
        await asyncio.wait(workers, return_when=asyncio.FIRST_EXCEPTION)
    except asyncio.CancelledError:
        log.warning("waiting for the answers that are on their way; a second signal ends it now")
        raise
    finally:
        if not all(worker.done() for worker in workers):
            tally.abandon()
        ends = await asyncio.gather(*workers, return_exceptions=True)
    if errors := [end for end in ends if end is not None]:
        raise errors[0]


def _server(settings: ModelSettings) -> OpenAiServer:
    if not settings.openai_url:
        raise ForewarnError("--model needs an OpenAI-compatible server: name it with --openai-url")
    return OpenAiServer(settings.openai_url, settings.openai_key)


def _excerpts(plan: Plan) -> Excerpts:
    try:
        return Excerpts(plan.context, reply_tokens(plan))
    except ValueError:
        raise ForewarnError("--context leaves a run no room beside the limit on a reply") from None


def _line(run: Run) -> bytes:
    # msgspec knows a default by its identity, which a spool does not keep.
    steps = [replace(step, role="agent") if step.role == "agent" else step for step in run.steps]
    run = Run(run.start, steps, run.outcome, run.finished)
    return as_line(Attempt(run, intervened=False, alarmed=False))
