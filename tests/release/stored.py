"""What a user has stored, for later releases to open. `make fixtures` writes this release's.

An archive in `fixtures/` never changes. Add one when a stored format does.
"""

import asyncio
import base64
import contextlib
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import msgspec
from aiokafka import AIOKafkaConsumer, TopicPartition

from forewarn.schemas.topics import Topics
from infra.kafka.local import apache_kafka, free_port
from tests.support import spans
from tests.support.bundles import variant
from tests.support.commands import command
from tests.support.processes import Up, eventually, json_lines
from tests.support.runs import make_runs, write_runs
from tests.support.topics import read_records

FIXTURES = Path(__file__).with_name("fixtures")
VIEWS = "runs steps verdicts shadow_verdicts alarms interventions outcomes feedback notices"
VIEWS += " dead_letters"
SETTINGS = """
partitions = 1
span_seconds = 0.5
mask = ["emails"]

[fleets.stored]
mode = "enforce"
action = "none"
pause_seconds = 2592000
on_expiry = "resume"
rules = [{name = "big-refund", when = 'tool == "refund"', action = "pause"}]
"""
OPEN, *FINISHED = sorted(make_runs("stored"), key=lambda run: -len(run.steps))
REFUND = {"fleet": "stored", "run_id": "held", "step": 0, "tool": "refund"}


def group(kafka, prefix, job):
    """Gives `job` the workers' consumer group, and their partition."""

    async def run():
        place = TopicPartition(f"{prefix}.steps", 0)
        options = {"group_id": f"{prefix}.worker", "enable_auto_commit": False}
        async with AIOKafkaConsumer(bootstrap_servers=kafka, **options) as consumer:
            consumer.assign([place])
            return await job(consumer, place)

    return asyncio.run(run())


def pipeline(kafka):
    """History, topics and promotions, with an open run, a stop, a checkpoint and an erasure."""
    brief = {"kafka": kafka, "closed_seconds": 1, "drift_seconds": 1}
    with Up(Path(), "--data", "data", tables=SETTINGS, **brief) as up:
        up.ready()
        for threshold, flags in ((0.01, ()), (0.5, ("--shadow",))):
            folder = variant(Path("scratch"), threshold).folder
            where = ("--fleet", "stored", "--new", "--url", up.url)
            command("promote", folder, *where, "--by", "ci", *flags)
        up.send(msgspec.to_builtins([e for run in FINISHED for e in run.events()]))
        eventually(lambda: up.rows("SELECT * FROM notices"))
        up.send(msgspec.to_builtins([OPEN.start, *OPEN.steps[:-1]]))
        held = up.gate(REFUND)["alarm_id"]
        up.decide(held, "stop", by="ci", reason="too much")
        up.post(f"/v1/alarms/{held}/feedback", {"correct": True, "by": "ci"})
        up.send({"type": "decision", "run_id": "r", "alarm_id": "wrong"})
        for n in range(8):
            run = {"run_id": f"erased-{n}", "subject": "erased", "steps": 0}
            up.send([{"type": "start", **run, "task": "x" * 300_000}, {"type": "end", **run}])
        eventually(lambda: up.metric("forewarn_checkpoints_total"))
        trace = spans.traces(spans.tool(1, "c", 5, "paid"), spans.root())
        up.post("/v1/traces", trace, headers={"Content-Type": "application/json"})
        up.wait_for("verdicts", "default", 1)
        command("erase", "--subject", "erased", "--url", up.url)
        for view in VIEWS.split():
            eventually(lambda v=view: up.rows(f"SELECT * FROM {v}"))
        eventually(lambda: read_records(kafka, "forewarn.erasures"))
        up.stop()
    for file in (up.config, up.log):
        file.unlink()
    Path("forewarn.toml").write_text(SETTINGS)

    def text(data):
        return data and base64.b64encode(data).decode()

    topics = {
        topic.partition(".")[2]: [
            [
                text(m.key()),
                text(m.value()),
                m.timestamp()[1],
                [(k, text(v)) for k, v in m.headers() or ()],
            ]
            for m in read_records(kafka, topic)
        ]
        for topic in Topics.with_prefix("forewarn")
    }
    (commit,) = group(
        kafka, "forewarn", lambda c, place: c._coordinator.fetch_committed_offsets([place])
    ).values()
    assert json.loads(commit.metadata[:-1])["parts"]
    command("backup", "--data", "data", "--out", "backup.zip")
    rights = ("--scope", "admin", "--all-fleets")
    made = command("token", "create", "ci", *rights, "--tokens", "tokens.toml", "--json")
    return {
        "topics": topics,
        "commit": commit,
        "views": views("data"),
        "token": json.loads(made.stdout),
    }


def views(data):
    found = {
        v: command("query", f"SELECT * FROM {v}", "--data", data, "--json") for v in VIEWS.split()
    }
    return {view: json_lines(done.stdout) for view, done in found.items()}


def tiny_encoder(folder, tokenizer):
    """A random vector for each token, since a real encoder would add 90 MB."""
    import numpy
    from onnx import numpy_helper, parser, save

    model = parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> tiny (int64[1, n] input_ids)'
        " => (float[1, n, 24] vectors) {vectors = Gather(table, input_ids)}"
    )
    table = numpy.random.default_rng(0).normal(size=(300, 24)).astype("float32")
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    save(model, folder / "model.onnx")
    shutil.copy(tokenizer, folder)
    return folder


def bundles():
    """One of each kind, and what it makes of some runs."""
    from tests.support.flow import order
    from tests.support.models import tiny_model
    from tests.support.planted import planted, trained

    model, out = tiny_model(Path("model")), Path("bundles")
    runs = write_runs(Path("scratch/runs.jsonl"), make_runs("stored", seeds=range(3)))
    command("train", "fast", runs, "--out", out / "fast", "--far", 0.2)
    runs = write_runs(Path("scratch/runs.jsonl"), [order(number) for number in range(40)])
    encoder = tiny_encoder(Path("scratch"), model / "tokenizer.json")
    command("train", "flow", runs, "--model", encoder, "--out", out / "flow", "--far", 0.2)
    for kind in ("judge", "probe"):
        changes = ("context=2048", "stage1.steps=2", "stage2.steps=2")
        trained(kind, model, out / kind, *changes, count=12)
        for file in (out / kind / "manifest.json", out / kind / "CARD.md"):
            file.write_text(file.read_text().replace(f"{Path.cwd()}/", ""))
    runs = write_runs(Path("scratch/runs.jsonl"), planted(30, seed=2))
    command(
        "train", "cascade", runs, "--costly", out / "probe", "--far", 0.2, "--out", out / "cascade"
    )
    write_runs(Path("runs.jsonl"), planted(1, seed=3))
    return {folder.name: audit(Path(), folder.name) for folder in out.iterdir()}


def audit(folder, kind):
    (folder / "model.toml").write_text(f"weights = {json.dumps(str(folder / 'model'))}")
    flags = ("--auditor", folder / "bundles" / kind, "--config", folder / "model.toml", "--json")
    return [
        run["scores"] for run in json_lines(command("audit", folder / "runs.jsonl", *flags).stdout)
    ]


def main(name):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        with apache_kafka(Path("scratch/kafka"), port := free_port()):
            expected = pipeline(f"127.0.0.1:{port}")
        expected["scores"] = bundles()
        expected["next"] = msgspec.to_builtins(OPEN.steps[-1])
        file, promoted = write_runs(Path("scratch/open.jsonl"), [OPEN]), "scratch/bundle-0.01"
        (whole,) = json_lines(command("audit", file, "--auditor", promoted, "--json").stdout)
        expected["next score"] = whole["scores"][-1]
        Path("expected.json").write_text(json.dumps(expected))
        shutil.rmtree("scratch")
        FIXTURES.mkdir(exist_ok=True)
        with tarfile.open(FIXTURES / f"{name}.tar.xz", "x:xz") as archive:
            archive.add(".", filter=lambda entry: entry.replace(uname="", gname="", deep=False))


if __name__ == "__main__":
    main(sys.argv[1])
