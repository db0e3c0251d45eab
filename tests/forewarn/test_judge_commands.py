"""`forewarn judge` and `forewarn serve-model`, short of a running Triton."""

import json
import re
import shutil
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import DEFAULT_BUNDLE, load_bundle
from forewarn.serving.triton import launch
from tests.support.commands import command
from tests.support.models import judge_of
from tests.support.runs import make_runs, write_runs

ROOT = Path(__file__).parents[2]


def without(modules, *arguments):
    """Runs a command as on a machine that lacks these modules."""
    code = f"import sys; sys.modules.update(dict.fromkeys({modules})); import forewarn.__main__"
    run = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(run, capture_output=True, text=True, timeout=100)


@pytest.fixture(scope="module")
def bundle(tiny, tmp_path_factory):
    judge_of(tiny, folder := tmp_path_factory.mktemp("judge"))
    return folder


def test_run_files_calibrate_it(tiny, tmp_path):
    runs = make_runs("f")
    file = write_runs(tmp_path / "runs.jsonl", runs)
    made = command("judge", file, "--model", tiny, "--out", tmp_path / "b", "--far", 0.5, "--json")
    assert json.loads(made.stdout)["calibration"]["promise"] == "on-average"
    successful = [run for run in runs if run.outcome.success]
    audits = list(audit_runs(load_bundle(tmp_path / "b"), successful))
    assert 0 < sum(audit.alarm is not None for audit in audits) <= 0.5 * len(successful)
    assert all(verdict.calibrated for audit in audits for verdict in audit.verdicts)

    few = command("judge", file, "--model", tiny, "--out", tmp_path / "b", "--far", 0.01)
    assert "uncalibrated" in few.stdout and "99 successful groups" in few.stdout


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--context 9000", "at most 8,192"),
        ("--context 100", "at least 1,024"),
        ("--context 1024", "no room"),
        ("--threshold 2", "from 0 to 1"),
        ("--style agentforesight", "no prompts/system_prompt.txt"),
        ("--system-prompt missing.txt", "cannot read missing.txt"),
        ("--request [1]", "JSON object"),
        ('--request {"a":1}', "add --openai-url"),
        ("--openai-url localhost:8000", "http://HOST:PORT/v1"),
        ("--openai-url http://u:p@127.0.0.1:1", "goes in openai_key"),
    ],
)
def test_a_judge_that_cannot_be_made(tiny, tmp_path, flags, cause):
    done = command("judge", "--model", tiny, "--out", tmp_path / "b", *flags.split(), status=1)
    assert cause in done.stderr and not (tmp_path / "b").exists()


@pytest.mark.parametrize(
    ("lost", "cause"),
    [("chat_template.jinja", "no chat template"), ("model.safetensors", "no model")],
)
def test_a_folder_that_lacks_a_file(tiny, tmp_path, lost, cause):
    (shutil.copytree(tiny, tmp_path / "m") / lost).unlink()
    done = command("judge", "--model", tmp_path / "m", "--out", tmp_path / "b", status=1)
    assert cause in done.stderr


def test_the_repository_is_one_that_triton_can_read(bundle, tiny, tmp_path):
    copy = shutil.copytree(tiny, tmp_path / 'wé"ird\\ name')
    flags = ("--engine", "tensorrt-llm", "--gpus", 2, "--engine-options", '{"max_batch_size": 8}')
    where = ("--auditor", bundle, "--weights", copy, "--repository", tmp_path / "r")
    made = json.loads(command("serve-model", *where, *flags, "--write-only", "--json").stdout)
    text = (tmp_path / "r" / made["model"] / "config.pbtxt").read_text()
    parameters = text_format.Parse(text, ModelConfig()).parameters
    options = json.loads(parameters["options"].string_value)
    assert parameters["engine"].string_value == "tensorrt-llm"
    assert (options["folder"], options["gpus"]) == (str(copy), 2)
    assert options["extra"] == {"max_batch_size": 8}


def test_a_server_that_cannot_start_says_why(bundle, monkeypatch):
    def refusal(*flags):
        return command("serve-model", "--auditor", bundle, *flags, status=1).stderr

    assert "no model for Triton" in refusal("--auditor", DEFAULT_BUNDLE)
    assert "both --tls-cert and --tls-key" in refusal("--tls-cert", "c.pem")
    readme = ROOT / "README.md"
    assert "no private key" in refusal("--tls-cert", readme, "--tls-key", readme)
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    assert "make triton" in refusal()
    monkeypatch.setattr(launch, "find_triton", lambda: "tritonserver")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in refusal("--port", taken.getsockname()[1])


def test_a_missing_extra_is_named_and_a_worker_on_triton_needs_no_torch(bundle):
    audit = ("audit", ROOT / "examples/runs.jsonl", "--auditor", bundle)
    assert "extra `judge`" in without(["tokenizers"], *audit).stderr
    assert "extra `transformers`" in without(["torch"], *audit).stderr
    serve = ("serve-model", "--auditor", bundle, "--engine", "tensorrt-llm")
    assert "extra `tensorrt`" in without(["tensorrt_llm"], *serve).stderr
    done = without(["torch", "transformers"], *audit, "--triton", "127.0.0.1:1")
    assert done.returncode == 0 and "unaudited: Triton at 127.0.0.1:1" in done.stderr


def test_the_gpu_image_has_what_serving_imports_and_the_pinned_release(bundle, tmp_path):
    """No container engine runs here, so this holds the Dockerfile against the project."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    dockerfile = (ROOT / "infra/triton/Dockerfile").read_text()
    (pin,) = project["optional-dependencies"]["tensorrt"]
    assert f"version('tensorrt-llm') == '{pin.partition('==')[2]}'" in dockerfile
    assert "tensorrt" not in (ROOT / "constraints.txt").read_text()

    added = re.search(r"constraints\.txt ([a-z2 -]+)", dockerfile)[1].split()
    needed = {re.match(r"[a-z]+(?:-[cmk][a-z]+)?", line)[0] for line in project["dependencies"]}
    absent = [name.replace("-", "_") for name in needed - {*added, "numpy"}] + ["tritonclient"]
    assert {"faust", "confluent_kafka", "clickhouse_connect", "prometheus_client"} < set(absent)
    entry = json.loads(re.search(r"ENTRYPOINT (.*)", dockerfile)[1])
    flags = ("--auditor", bundle, "--repository", tmp_path, "--write-only")
    done = without(absent, *entry[1:], *flags)
    assert done.returncode == 0, done.stderr
