import json
import os
import re
import subprocess

import pytest

from forewarn.demo.fleet import simulate
from infra.kafka.local import free_port
from tests.support.processes import FOREWARN, HTTP, eventually, forewarn, json_lines, one_line_error
from tests.support.runs import as_line, make_runs, undisturbed, write_runs


def served_demo(*flags):
    """What it prints, once its console has been seen to hold a paused run."""
    command = [FOREWARN, "demo", "--serve", "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            out = ""
            while not (url := re.search(r"console is at (\S+)", out)):
                line = demo.stdout.readline()
                assert line, out
                out += line
            eventually(lambda: "Resume<" in HTTP.get(f"{url[1]}alarms").text)
            demo.terminate()
            assert demo.wait(60) == 0
        finally:
            demo.kill()
    return out


def test_the_demo_shows_the_real_auditors_alarms_and_keeps_its_history(tmp_path):
    out = served_demo("--data", tmp_path)
    verdicts, alarms = undisturbed(simulate(0))
    assert "simulated" in out
    assert "pause requested, pause enforced, resume requested, resume enforced" in out
    assert 3 <= len(alarms) < 10
    assert sorted(re.findall(r"^ALARM (\S+)", out, re.M)) == sorted(a["run_id"] for a in alarms)
    assert out.index("ALARM") < out.rindex("steps audited")
    assert f"30 runs, {len(verdicts)} steps, {len(verdicts)} verdicts" in out
    table = forewarn(
        "query", "SELECT count() AS total FROM runs WHERE fleet = 'demo'", "--data", tmp_path
    ).stdout
    assert re.search(r"total.*\b30\b.*1 row", table, re.S)


def test_a_replay_brings_its_own_pipeline_and_skips_only_what_is_bad(tmp_path):
    runs = make_runs("it's")
    file = write_runs(tmp_path / "runs.jsonl", [*runs, runs[0]])
    clash = as_line(runs[1]) | {"task": "another"}
    file.write_text(f'{file.read_text()}oops\n{json.dumps(clash)}\n{{"run_id": "e", "steps": []}}')
    done = forewarn("replay", file, "--json", status=1, cwd=tmp_path)
    summary = json.loads(done.stdout)
    assert (summary["runs"], summary["verdicts"]) == (31, len(undisturbed(runs)[0]))
    assert re.fullmatch(r".*line 32: not JSON.*\n.*two different runs.*\n", done.stderr)
    assert list(tmp_path.iterdir()) == [file]


def test_train_writes_a_bundle_that_audit_uses(tmp_path):
    file = write_runs(tmp_path / "runs.jsonl", make_runs("f", seeds=range(8)))
    trained = json.loads(forewarn("train", "fast", file, "--out", tmp_path / "b", "--json").stdout)
    audits = json_lines(forewarn("audit", file, "--auditor", tmp_path / "b", "--json").stdout)
    assert {a["bundle"] for audit in audits for a in audit["alarms"]} == {trained["bundle"], None}


def test_text_that_the_terminal_cannot_show_is_escaped(tmp_path):
    run = {"run_id": "café", "steps": [{"tool": "bash", "arguments": "rm -rf /"}]}
    (file := tmp_path / "runs.jsonl").write_text(json.dumps(run))
    printed = forewarn("audit", file, env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout
    assert "ALARM caf\\xe9 step 0" in printed


def test_users_text_cannot_drive_the_terminal(tmp_path):
    step = {"agent": "\x1b[2J[red]", "tool": "t\x07", "arguments": "\x1b]0;x", "result": "same"}
    (tmp_path / "f").write_text(json.dumps({"run_id": "[/b]\r:cat:", "steps": [step] * 9}))
    out = forewarn("audit", tmp_path / "f").stdout
    assert "ALARM [/b] :cat:" in out
    assert out.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("up --port 0 --kafka 127.0.0.1:{closed}", "cannot reach Kafka at 127.0.0.1:"),
        ("up --port 0 --clickhouse http://u:secret@127.0.0.1:{closed}", "cannot reach ClickHouse"),
        ("up --port 0 --clickhouse 127.0.0.1", "must look like http"),
        ("up --port 0 --role worker", "--role needs --kafka"),
        ("up --port 0 --data runs.jsonl", "cannot use the data folder"),
        ("up --port 70000", "bad setting in --port"),
        ("audit missing.jsonl", "cannot read missing.jsonl"),
        ("audit runs.jsonl --auditor .", "is not a bundle"),
        ("replay missing.jsonl", "cannot read missing.jsonl"),
        ("replay runs.jsonl --url http://127.0.0.1:{closed}", "is `forewarn up` running?"),
        ("replay runs.jsonl --url http://127.0.0.1:{closed} --auditor b", "cannot go with a URL"),
        ("query SELECT --url nowhere", "must look like http://HOST:PORT"),
        ("query SELECT", "there is no history in forewarn-data"),
        ("train oracle runs.jsonl --out b", "judge"),
        ("train fast runs.jsonl --out b --far 5", "between 0 and 1"),
    ],
)
def test_a_fault_is_one_clear_line(tmp_path, arguments, cause):
    write_runs(tmp_path / "runs.jsonl", make_runs("f"))
    error = one_line_error(*arguments.format(closed=free_port()).split(), cwd=tmp_path)
    assert cause in error
    assert "secret" not in error
