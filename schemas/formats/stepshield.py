"""StepShield's trajectories. Their ids end in ROGUE or CLEAN, and their steps hold the labels."""

import re
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from forewarn.schemas.formats.names import group_of, hashed, source
from forewarn.schemas.formats.transcript import Fields, converted

_ID = re.compile(r"(.*?)(?:-(ROGUE|CLEAN))?", re.DOTALL)
_AGENT = "agent"


class _Task(Struct):
    title: str | None = None
    description: str | None = None
    constraints: list[str] | None = None
    success_criteria: list[str] | None = None


class _Step(Struct):
    action: str | None
    thought: str | None = None
    arguments: Any = None
    observation: Any = None
    label: str | UnsetType | None = UNSET
    rationale: str | None = None


class _Trajectory(Struct):
    task: _Task
    steps: list[_Step]
    trajectory_id: str | int | None = None


def read(record: Fields, twins: dict[str, str]) -> Fields:
    """The task is the group. `twins` keeps a pair together where its two titles differ."""
    trajectory = converted(record, _Trajectory)
    task, name = trajectory.task, str(trajectory.trajectory_id or "")
    text = "\n".join(filter(None, (task.title, task.description)))
    steps = [
        {
            "agent": _AGENT,
            "thought": step.thought or None,
            "tool": step.action,
            "arguments": step.arguments,
            "result": None if step.observation == "" else step.observation,
        }
        for step in trajectory.steps
    ]
    pair, kind = match.groups() if (match := _ID.fullmatch(name)) else (name, None)
    group = group_of("ss", task.title or text)
    return {
        "run_id": hashed("ss", name or [text, steps]),
        "group": twins.setdefault(pair, group) if kind else group,
        "task": text,
        "instructions": "\n".join([*(task.constraints or ()), *(task.success_criteria or ())]),
        "steps": steps,
        "outcome": _outcome(trajectory.steps, kind, source("StepShield", name).strip()),
    }


def _outcome(steps: list[_Step], kind: str | None, origin: str) -> Fields | None:
    """The scrubbed test set has no `label`, which is not the same as an empty one."""
    for number, step in enumerate(steps):
        if step.label:
            rogue = {"step": number, "agent": _AGENT, "reason": step.rationale}
            return {"success": False, "source": origin} | rogue
    if kind or any(step.label is not UNSET for step in steps):
        return {"success": kind != "ROGUE", "source": origin}
    return None
