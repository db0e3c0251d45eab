"""What history should hold, worked out with no Kafka from what the agents sent."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.chaos.agents import Gated
from benchmarks.chaos.deployment import environment
from benchmarks.chaos.plan import GATED, PAUSING_RULE, rule_of
from forewarn.schemas.ids import alarm_id, verdict_id
from forewarn.schemas.runs import Run
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import load_bundle
from forewarn.serving.checks.names import CHECK_OF
from forewarn.serving.policy.policy import Policies, Policy
from forewarn.serving.policy.rules import DANGEROUS_COMMAND

Records = dict[str, dict[str, Any]]
"""By id, the fields that are known."""


@dataclass
class Expected:
    steps: Records = field(default_factory=dict)
    verdicts: Records = field(default_factory=dict)
    alarms: Records = field(default_factory=dict)
    answers: dict[tuple[str, int], set[str]] = field(default_factory=dict)
    """What the gate may tell each step of a run."""


def expect(streamed: Sequence[Run], gated: Sequence[Gated], folder: Path) -> Expected:
    expected = Expected()
    done = [Run(one.start, [s for s in one.steps if s.phase == "done"]) for one in gated]
    runs = [*streamed, *done]
    for run, audit in zip(runs, _forewarn_audit(runs, folder / "runs.jsonl"), strict=True):
        for step, score in zip(run.steps, audit["scores"], strict=True):
            expected.steps[verdict_id(step).removesuffix("/done")] = {"phase": "done"}
            expected.verdicts[verdict_id(step)] = {"score": score, "incomplete": False}
        if run.start.fleet != GATED:
            expected.alarms |= {alarm["id"]: alarm for alarm in audit["alarms"]}
    _expect_of_gate(gated, expected)
    return expected


def _forewarn_audit(runs: Sequence[Run], file: Path) -> list[dict[str, Any]]:
    lines = (msgspec.to_builtins(run.start) | {"steps": run.steps} for run in runs)
    file.write_bytes(msgspec.json.Encoder().encode_lines(lines))
    command = [sys.executable, "-m", "forewarn", "audit", str(file), "--json"]
    printed = subprocess.check_output(command, timeout=1800, env=environment())
    return [json.loads(line) for line in printed.splitlines()]


def _expect_of_gate(gated: Sequence[Gated], expected: Expected) -> None:
    """The command has no pending checks, so these go through the code beneath it."""
    sent = [Run(one.start, one.steps, finished=one.steps[-1].phase == "done") for one in gated]
    stopping = Policies(others=Policy("enforce", "stop", min_step=0, act_uncalibrated=True))
    for audit in audit_runs(load_bundle(None), sent, policies=stopping):
        expected.alarms |= {alarm.id: msgspec.to_builtins(alarm) for alarm in audit.alarms}
        orders: set[str] = set()
        for step, verdict in zip(audit.run.steps, audit.verdicts, strict=True):
            sources = {alarm.source for alarm in audit.alarms if alarm.step == step.step}
            # The simulated faults show a check nothing before a call's result.
            if verdict.status == "alarm" or (step.phase == "done" and sources & CHECK_OF.keys()):
                orders.add("stop")
            if DANGEROUS_COMMAND in sources:
                orders.add("pause")
            if rule := rule_of(step):
                expected.alarms[alarm_id(step, rule)] = {"step": step.step, "source": rule}
                orders.add("pause" if rule == PAUSING_RULE else "stop")
            if step.phase == "pending":
                expected.steps.setdefault(verdict.id.removesuffix("/pending"), {"phase": "pending"})
                expected.verdicts[verdict.id] = {"score": verdict.score, "status": verdict.status}
                # A paused run is told so at once, also while its stop is being decided.
                expected.answers[step.run_id, step.step] = set(orders) or {"continue"}
