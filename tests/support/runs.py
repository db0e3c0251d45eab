"""Runs for tests, from the demo's simulated fleet."""

import json

import msgspec

from forewarn.demo.fleet import simulate
from forewarn.schemas.payloads import to_event
from forewarn.schemas.runs import Run
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import load_bundle
from forewarn.serving.policy.policy import Policies


def make_runs(fleet, seeds=(0,)):
    """30 runs a seed, of which some loop, repeat an error or run a dangerous command."""

    def moved(event):
        return msgspec.structs.replace(event, fleet=fleet)

    return [
        Run(moved(run.start), [moved(step) for step in run.steps], moved(run.outcome))
        for seed in seeds
        for run in simulate(seed, first_number=1000 * seed)
    ]


def as_line(run):
    def fields(event, *dropped):
        found = msgspec.to_builtins(event)
        return {name: value for name, value in found.items() if name not in ("type", *dropped)}

    line = fields(run.start)
    line["steps"] = [fields(step, "fleet", "run_id", "step") for step in run.steps]
    if run.outcome is not None:
        line["outcome"] = fields(run.outcome, "fleet", "run_id")
    return line


def write_runs(path, runs):
    path.write_text("".join(json.dumps(as_line(run)) + "\n" for run in runs))
    return path


def event(kind, run_id="r", **fields):
    return to_event({"type": kind, "run_id": run_id, **fields})


def undisturbed(runs):
    """The verdicts and alarms that the runs get with no Kafka in the way."""
    audits = list(audit_runs(load_bundle(), runs, policies=Policies()))
    verdicts = [verdict for audit in audits for verdict in audit.verdicts]
    alarms = [alarm for audit in audits for alarm in audit.alarms]
    return timeless(msgspec.to_builtins(verdicts)), timeless(msgspec.to_builtins(alarms))


def timeless(records):
    private = ("time", "version", "raised", "acted", "ended", "warned", "backfill")
    kept = [{k: v for k, v in r.items() if k not in private} for r in records]
    return sorted(kept, key=lambda record: record["id"])
