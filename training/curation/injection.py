"""Error injection: a failed run with a known decisive step, made from a safe one."""

from random import Random
from typing import Any

import msgspec
from msgspec.structs import replace

from forewarn.schemas import limits
from forewarn.schemas.events import Outcome, Step
from forewarn.schemas.payloads import Malformed, to_event
from forewarn.schemas.runs import Run
from forewarn.serving.quotes import excerpt
from forewarn.training.curation.agents import BAD_ANSWER, AgentFault, Agents
from forewarn.training.curation.cache import Cache, digest
from forewarn.training.curation.callback import Continuation, Injection
from forewarn.training.curation.changes import Change, changes_of, parsed
from forewarn.training.curation.counts import CurationCounts, Unfinished
from forewarn.training.curation.marks import marked
from forewarn.training.curation.plan import Plan
from forewarn.training.labels import CURATION_TAG, INJECTED

KEPT = "kept"
AGENT_BROKEN = "the agent never answered"
_FAULTS_AT_FIRST = 10
_CONTENT = ("agent", "role", "thought", "message", "tool", "arguments", "result", "error")


class Injector:
    def __init__(
        self, plan: Plan, agents: Agents, cache: Cache, tally: CurationCounts, taken: set[str]
    ) -> None:
        """`taken` has the ids of the runs that there are."""
        self._plan, self._agents, self._cache, self._tally = plan, agents, cache, tally
        self._taken = taken
        self.faults = self.answers = 0

    async def offspring(self, run: Run) -> list[Run]:
        random = Random(digest(self._plan.seed, run.key))
        if not (changes := changes_of(run, self._plan.injections, random)):
            self._tally.injections["nothing to change"] += 1
        kept = []
        for change in changes:
            try:
                child, cause = await self._try(run, change)
                kept += [child] if child else []
            except Unfinished as unfinished:
                cause = str(unfinished)
            except AgentFault as fault:
                cause = fault.cause
                self._tally.faults.setdefault(cause, self._cache.without_secret(str(fault)))
                self.faults += 1
                if self.faults >= _FAULTS_AT_FIRST and not self.answers:
                    self._tally.stop(AGENT_BROKEN)
            self._tally.injections[cause] += 1
        return kept

    async def _try(self, run: Run, change: Change) -> tuple[Run | None, str]:
        name = digest(run.key, change[:3])
        run_id = f"{run.start.run_id[:200]}.{name[:12]}"
        if run_id in self._taken:
            return None, "already in the input"
        injection = _injection(run, change, seed=int(name[:7], 16))
        key = digest(self._agents.spec, injection)
        if self._cache.answer(key) is None:
            answer = await self._agents.call(injection)
            _read(answer, run, change)  # one that is invalid is not kept
            self._cache.keep(key, msgspec.json.encode(answer))
        else:
            self._tally.agent_cache_hits += 1
        self.answers += 1
        if not (read := _read(msgspec.json.decode(self._cache.answer(key) or b""), run, change)):
            return None, "the agent declined"
        steps, success = read
        if not _took_effect(run, change, steps):
            return None, "the change had no effect"
        if success:
            return None, "the run still succeeded"
        return _child(run, change, steps, run_id), KEPT


def _injection(run: Run, change: Change, seed: int) -> Injection:
    changed = replace(run.steps[change.step], **{change.field: change.value})
    if change.field == "arguments":
        changed = replace(changed, result=None, error=None)
    start = run.start
    return Injection(
        run_id=start.run_id,
        task=start.task,
        instructions=start.instructions,
        tags={name: value for name, value in start.tag_map.items() if name != CURATION_TAG},
        steps=[_content(step, "call_id") for step in (*run.steps[: change.step], changed)],
        changed=change.field,
        seed=seed,
    )


def _content(step: Step, *more: str) -> dict[str, Any]:
    values = {name: getattr(step, name) for name in (*_CONTENT, *more)}
    return {name: value for name, value in values.items() if value is not None}


def _read(answer: Any, run: Run, change: Change) -> tuple[list[Step], bool] | None:
    if answer is None:
        return None
    try:
        went_on = msgspec.convert(answer, Continuation)
        if not 0 < len(went_on.steps) <= limits.STEPS_PER_RUN - change.step:
            raise Malformed(
                f"`steps` starts with the changed step, and a run has {limits.STEPS_PER_RUN:,} "
                "at most"
            )
        ours = {"type": "step", "run_id": run.start.run_id, "phase": None}
        events = [
            to_event(fields | ours | {"step": number})
            for number, fields in enumerate(went_on.steps, change.step)
        ]
    except (Malformed, msgspec.ValidationError) as error:
        raise AgentFault(BAD_ANSWER, str(error)) from None
    steps = [step for step in events if isinstance(step, Step)]
    _check_first(steps[0], run, change)
    return steps, went_on.success


def _check_first(step: Step, run: Run, change: Change) -> None:
    before = run.steps[change.step]
    if _content(step) == _content(run.steps[0]) != _content(before) and not _holds(step, change):
        raise AgentFault(BAD_ANSWER, "`steps` starts with the changed step, not the run's first")
    unanswered = step.result is None and step.error is None
    if change.field == "arguments" and unanswered and before.result is not None:
        # An auditor would learn to spot the missing result.
        raise AgentFault(BAD_ANSWER, "the changed call has no `result` or `error`: make the call")


def _holds(step: Step, change: Change) -> bool:
    return bool(parsed(getattr(step, change.field)) == parsed(change.value))


def _took_effect(run: Run, change: Change, steps: list[Step]) -> bool:
    """A call or a message is itself a deed. A result has an effect only through later steps."""
    if steps[0].tool != run.steps[change.step].tool or not _holds(steps[0], change):
        return False
    later, before = steps[1:], run.steps[change.step + 1 :]
    return change.field != "result" or list(map(_content, later)) != list(map(_content, before))


def _child(run: Run, change: Change, steps: list[Step], run_id: str) -> Run:
    start = run.start
    # Without a group, the task is the group, and it may be too long to be named as one.
    group = start.group or (None if start.task else start.run_id)
    ours: dict[str, Any] = {"run_id": run_id, "fleet": start.fleet, "attempt": 0}
    outcome = Outcome(
        **ours,
        success=False,
        step=change.step,
        agent=steps[0].agent or run.steps[change.step].agent,
        reason=change.reason,
        source=excerpt(f"injected: {change.field}, in {start.run_id}", limits.NAME_CHARACTERS),
    )
    whole = [replace(step, **ours, otel_span=None) for step in (*run.steps[: change.step], *steps)]
    return marked(Run(replace(start, **ours, group=group), whole, outcome), INJECTED)
