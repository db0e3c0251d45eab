"""Each of the doctor's checks can fail. tests/pipeline/test_triton.py has a healthy deployment."""

import asyncio
import json
import random

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource

from forewarn.doctor.model import check_auditor
from forewarn.doctor.stores import check_stores
from forewarn.serving.engines.interface import ModelError, Reply
from forewarn.serving.remote import engine_pool
from forewarn.settings import Settings
from forewarn.streams.kafka import broker
from infra.kafka.local import free_port
from tests.support.models import judge_of
from tests.support.processes import forewarn, fresh_prefix


def examine(check, **settings):
    async def results():
        return {(r.part, r.check): r async for r in check(Settings(**settings))}

    return asyncio.run(results())


def test_the_defaults_pass_and_nothing_is_created(tmp_path):
    assert "broker answers" in forewarn("doctor", cwd=tmp_path).stdout
    assert not list(tmp_path.iterdir())


def test_every_part_that_is_away_is_named(tiny, tmp_path):
    judge_of(tiny, tmp_path / "b")
    away = f"127.0.0.1:{free_port()}"
    flags = ("--clickhouse", f"http://u:secret@{away}", "--triton", f"{away}, {away},x")
    done = forewarn("doctor", "--auditor", tmp_path / "b", *flags, "--json", status=1)
    report = json.loads(done.stdout)
    failed = [check for check in report["checks"] if check["status"] == "failed"]
    assert [check["part"] for check in failed] == ["history", "model", "model"]
    assert away in failed[0]["detail"] and "refused" in failed[1]["detail"]
    assert not report["ok"] and "secret" not in done.stdout + done.stderr


@pytest.mark.filterwarnings("ignore:alter_configs")
def test_kafka(kafka, tmp_path, monkeypatch):
    where = {"topic_prefix": fresh_prefix(), "data": str(tmp_path)}

    def found(servers):
        return examine(check_stores, kafka=servers, **where)["broker", "answers"]

    assert found(kafka).status == found(kafka).status == "warning"
    broker.connect(kafka, where["topic_prefix"], 3)
    assert found(kafka).status == "ok" and "3 partitions" in found(kafka).detail
    admin, alarms = AdminClient({"bootstrap.servers": kafka}), f"{where['topic_prefix']}.alarms"
    wrong = ConfigResource(
        "topic", alarms, {"cleanup.policy": "compact", "max.message.bytes": "99"}
    )
    admin.alter_configs([wrong])[wrong].result(30)
    told = examine(check_stores, kafka=kafka, topic_days=1, **where)
    assert (told["broker", "settings"].status, told["broker", "rights"].status) == ("failed", "ok")
    mended = "cleanup.policy=delete,max.message.bytes=1048576,retention.ms=86400000"
    assert f"--topic {alarms} --add-config {mended}" in told["broker", "settings"].detail
    monkeypatch.setattr(broker, "CONNECT_SECONDS", 0.5)
    assert found(f"127.0.0.1:{free_port()}").status == "failed"


class Flawed:
    def __init__(self, flaw):
        self.flaw, self.odds = flaw, random.Random(0)

    async def run(self, request):
        if self.flaw == "context" and len(request.prompt) > 7_500:
            raise ModelError("too long")
        if request.max_tokens:
            step = 99 if self.flaw == "reason" else 1
            return Reply((), f' {step}, "agent": "coder", "reason": "why"}}', 0, 9)
        alarm = -4 * self.odds.random() if self.flaw == "determinism" else -1.0
        cached = 0 if self.flaw == "cache" else max(0, len(request.prompt) - 50)
        return Reply((alarm, -1.0)[: len(request.choices)], "", cached, 0)

    async def close(self):
        pass


@pytest.mark.parametrize("flaw", ["determinism", "cache", "reason", "context"])
def test_a_flawed_model_fails_that_check_alone(tiny, tmp_path, monkeypatch, flaw):
    monkeypatch.setattr(engine_pool, "load_engine", lambda *_: Flawed(flaw))
    judge_of(tiny, tmp_path / "b")
    results = examine(check_auditor, auditor=str(tmp_path / "b"))
    assert [key for key, result in results.items() if result.status == "failed"] == [
        ("model", flaw)
    ]


def test_a_model_server_that_the_auditor_would_not_ask():
    assert examine(check_auditor, triton="127.0.0.1:1")["model", "answers"].status == "failed"
