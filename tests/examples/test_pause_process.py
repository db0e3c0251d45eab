import contextlib
import json
import signal
import subprocess
import sys
import uuid

import psutil
import pytest

from examples.pause_process import take
from forewarn_sdk import Forewarn
from tests.support.enforcing import EXAMPLES, FLEET, Case
from tests.support.processes import eventually


@contextlib.contextmanager
def running(*arguments, **options):
    with subprocess.Popen([sys.executable, *arguments], **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def job():
    name = uuid.uuid4().hex
    with running("-c", "import time; time.sleep(300)", env={"FOREWARN_JOB": name}) as process:
        process.tags = {"job": name, "pid": str(process.pid)}
        process.is_paused = lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED
        yield process


def test_it_holds_a_process_until_every_pause_is_answered_also_over_a_restart(enforcing, job):
    consumer = EXAMPLES / "pause_process.py", enforcing.kafka
    with Forewarn(enforcing.url, fleet=FLEET) as client:
        run = client.run("A batch job", tags=job.tags)
        case = Case(enforcing, run.id)
        with running(*consumer):
            run.step("refund", {"amount": 900})
            run.step("refund", {"amount": 800})
            first, second = case.reaches("pause", count=2)
        case.decide(first, "resume")
        with running(*consumer, stdout=subprocess.PIPE, text=True) as restarted:
            assert restarted.stdout.readline() == f"{run.id} pause enforced\n"
            assert job.is_paused()
            case.decide(second, "resume")
            eventually(lambda: not job.is_paused())
            run.step("refund", {"amount": 700})
            (third,) = set(case.reaches("pause", count=3)) - {first, second}
            case.decide(third, "stop")
            assert job.wait(30) == -signal.SIGTERM
            assert case.reaches("stop") == [third]
    assert len(case.reaches("resume", count=2)) == 2


def test_it_ignores_shadow_records_repeats_and_a_process_that_is_not_the_jobs(job):
    jobs = {}

    def send(action, **fields):
        record = {"id": action, "alarm_id": "a", "action": action, "state": "requested"}
        return take(json.dumps(record | {"tags": job.tags} | fields).encode(), jobs)

    assert not send("pause", mode="shadow")
    assert not send("pause", state="expired")
    assert not send("pause", tags=job.tags | {"job": "another"})
    assert not take(b"[not a record", jobs)
    assert send("pause").pauses
    assert not send("resume").pauses
    assert not send("pause").pauses
